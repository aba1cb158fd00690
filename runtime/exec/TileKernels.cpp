#include "exec/TileKernels.h"

#include "base/Library.h"
#include "base/Tensor.h"
#include "exec/Module.h"

#include <algorithm>

namespace gnnc::runtime::io {

static const Module &tileKernels() {
  static const Module *module = [] {
    SharedFile file = openFile(Library::findFile(format::kTileKernels));
    return new Module(textOf(file->read(0, file->size)));
  }();
  return *module;
}

void placeByKernel(const Placing &placing, int device, void *stream) {
  constexpr int64_t kBlockElements = 4096, kBoxWords = sizeof(Box) / sizeof(int64_t);
  gnnc_dtype_t type = placing.out.dtype;
  const Function &function =
      tileKernels().find(concat("place_", format::describe(type).name), device);
  int64_t tiles = placing.tiles, parts = (placing.mostElements - 1) / kBlockElements + 1,
          staged = std::ssize(placing.staged),
          span = spannedBytes(placing.out) / elementBytes(type);

  std::vector<int64_t> sizes;
  for (const std::string &name : function.program().sizes)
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
  function.call({sizes.data(), inputs.data(), outputs.data()}, {device, stream});
}

} // namespace gnnc::runtime::io
