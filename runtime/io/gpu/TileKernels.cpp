#include "io/gpu/TileKernels.h"

#include "base/Library.h"
#include "base/Tensor.h"
#include "gnnc/run.h"

#include <algorithm>
#include <cerrno>

namespace gnnc::runtime::io {

/// Turns a failure of the C API back into an exception.
static void succeed(gnnc_status_t status) {
  if (int cause = errno; status != GNNC_OK)
    throw Error(status, gnnc_last_error(), cause);
}

static const gnnc_module_t *tileKernels() {
  static const gnnc_module_t *module = [] {
    gnnc_module_t *opened = nullptr;
    succeed(gnnc_module_open(Library::findFile(format::kTileKernels).c_str(), &opened));
    return opened;
  }();
  return module;
}

void placeByKernel(const Placing &placing, int device, void *stream) {
  constexpr int64_t kBlockElements = 4096, kBoxWords = sizeof(Box) / sizeof(int64_t);
  gnnc_dtype_t type = placing.out.dtype;
  const gnnc_function_t *function = nullptr;
  succeed(gnnc_module_find(tileKernels(), concat("place_", format::describe(type).name).c_str(),
                           device, &function));
  int64_t tiles = placing.tiles, parts = (placing.mostElements - 1) / kBlockElements + 1,
          staged = std::ssize(placing.staged),
          span = spannedBytes(placing.out) / elementBytes(type);

  std::vector<int64_t> sizes;
  const gnnc_signature_t &signature = *gnnc_function_signature(function);
  for (std::string_view name : std::span(signature.size_names, signature.num_sizes))
    sizes.push_back(name == "tiles"   ? tiles
                    : name == "parts" ? parts
                    : name == "span"  ? span
                                      : staged);
  auto tensor = [](const void *data, gnnc_dtype_t dtype, const Sizes &shape) {
    return contiguous(const_cast<void *>(data), dtype, shape);
  };
  std::array inputs = {tensor(placing.boxes, GNNC_INT64, {tiles, kBoxWords}),
                       tensor(placing.statuses, GNNC_INT32, {tiles}),
                       tensor(placing.sizes, GNNC_INT64, {tiles}),
                       tensor(placing.staged.data(), GNNC_UINT8, {staged})};
  std::array outputs = {tensor(placing.out.data, type, {span}),
                        tensor(placing.misfits, GNNC_INT32, {tiles})};
  gnnc_context_t context{device, stream};
  succeed(gnnc_function_call(function, sizes.data(), inputs.data(), outputs.data(), &context));
}

} // namespace gnnc::runtime::io
