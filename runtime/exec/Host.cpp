#include "exec/Host.h"

#include "exec/Derivations.h"

#include <array>

namespace gnnc::runtime::run {
namespace {

class RuntimeHost final : public Host {
public:
  using Host::Host;

  Array allocate(gnnc_dtype_t dtype, std::span<const int64_t> shape) override {
    return {device, dtype, shape};
  }
  void perform(const std::function<void()> &work) override {
    work();
    synchronize(device);
  }
  std::vector<int64_t> read(const Array &indices) override { return indices.readIndices(); }
};

} // namespace

std::shared_ptr<Host> Host::ofRuntime(int device) { return std::make_shared<RuntimeHost>(device); }

Array Host::lendWorkspace(gnnc_context_t &context, size_t bytes) {
  if (bytes == 0)
    return {};
  Array words = allocate(GNNC_INT64, std::array{static_cast<int64_t>((bytes + 7) / 8)});
  context.workspace = words.tensor().data;
  context.workspace_bytes = bytes;
  return words;
}

std::vector<Array> Host::derive(gnnc_derivation_t derivation, const gnnc_graph_t &graph) {
  Derivations one(*this);
  std::vector<Array> outputs = one.add(derivation, graph);
  one.finish();
  return outputs;
}

void Host::performInWorkspace(const std::function<size_t(const graph::Request &)> &work) {
  graph::Request room{.stream = stream(), .onlyMeasure = true};
  gnnc_context_t context{};
  Array workspace = lendWorkspace(context, work(room));
  room = {room.stream, context.workspace, context.workspace_bytes};
  perform([&] { work(room); });
}

} // namespace gnnc::runtime::run
