#include "exec/PointGraph.h"

#include "base/Error.h"

#include <array>

namespace gnnc::runtime::run {

PointGraph joinPoints(Host &host, const graph::PointSearch &search) {
  using graph::PointFault;
  using Stage = graph::PointRequest::Stage;
  require(!host.isCapturing(), "neighbours cannot be found while a CUDA graph is captured, since "
                               "counting them waits for the device");
  graph::PointRequest request{.search = search, .stream = host.stream()};
  auto perform = [&](Stage stage) {
    request.stage = stage;
    host.perform([&] { graph::searchPoints(request, host.device); });
  };
  Array workspace;
  auto count = [&] {
    perform(Stage::Measure);
    gnnc_context_t context{};
    workspace = host.lendWorkspace(context, request.workspaceBytes);
    request.workspace = context.workspace;
    perform(Stage::Count);
  };
  count();
  if (request.fault == PointFault::HopeFailed) {
    request.isHopeful = false;
    count();
  }
  if (request.fault != PointFault::None)
    return {{}, request.fault, request.faultPosition};

  std::vector<Array> arrays;
  auto add = [&](gnnc_dtype_t dtype, auto... shape) {
    return arrays
        .emplace_back(host.allocate(dtype, std::array<int64_t, sizeof...(shape)>{shape...}))
        .tensor()
        .data;
  };
  request.offsets = static_cast<int64_t *>(add(GNNC_INT64, search.count + 1));
  request.sources = static_cast<int64_t *>(add(GNNC_INT64, request.numEdges));
  if (search.cells)
    request.shifts = static_cast<int32_t *>(add(GNNC_INT32, request.numEdges, int64_t{3}));
  perform(Stage::List);
  return {arrays};
}

} // namespace gnnc::runtime::run
