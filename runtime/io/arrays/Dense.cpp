#include "io/arrays/Dense.h"

#include "base/Tensor.h"

#include <algorithm>
#include <cstring>
#include <mutex>

namespace gnnc::runtime::io {
namespace {

constexpr int64_t kLengthBytes = 4, kDenseTileBytes = 2 << 20;

/// The shape in the order of storage, with the rows' lengths as elements.
Sizes storedShape(const DenseLayout &layout) {
  Sizes shape = layout.shape;
  if (layout.hasRowLengths)
    shape.back() += kLengthBytes / format::describe(layout.type).bytes;
  if (layout.isFortran)
    std::ranges::reverse(shape);
  return shape;
}

class DenseSource : public Source {
public:
  DenseSource(const DenseLayout &layout, SharedFile file, std::string given,
              std::function<SharedFile()> make)
      : start(layout.offset), lead(layout.hasRowLengths ? kLengthBytes : 0),
        container(std::move(file)), make(std::move(make)) {
    name = std::move(given);
    type = layout.type;
    isSwapped = layout.isSwapped;
    isText = layout.isText;
    shape = layout.shape;
    tileShape = leadingPart(storedShape(layout), kDenseTileBytes / elementBytes());
    tileStrides = stridesOf(storedShape(layout));
    if (layout.isFortran) {
      std::ranges::reverse(tileShape);
      std::ranges::reverse(tileStrides);
    }
    if (layout.hasRowLengths)
      tileShape.back() = shape.back();
  }

  std::vector<Tile> locate(const Region &wanted, bool) const override {
    open({}); // which may inflate it, and that is no part of the checks' time
    std::vector<Tile> tiles;
    wanted.cells(tileShape).forEach([&](const Point &cell) {
      Region region = Region::ofCell(cell, tileShape) & wanted;
      Point last = region.end;
      std::ranges::for_each(last, [](int64_t &position) { --position; });
      int64_t first = dot(region.begin, tileStrides),
              bytes = lead + (dot(last, tileStrides) + 1 - first) * elementBytes();
      uint64_t offset = start + first * elementBytes();
      tiles.push_back({numberOf(cell), offset, static_cast<uint64_t>(bytes), bytes, lead});
    });
    return tiles;
  }

  void checkBounds(std::span<const Tile> tiles) const override {
    SharedFile file = open({});
    for (const Tile &tile : tiles)
      file->checkRange(tile.offset, tile.storedBytes);
  }

  SharedFile open(const Tile &) const override {
    container->checkUnchanged(version);
    std::lock_guard lock(mutex);
    return made ? made : made = make();
  }

  bool needsInspection() const override { return lead > 0; }

  void inspect(const Tile &tile, std::string_view bytes) const override {
    for (size_t at = 0; lead > 0 && at < bytes.size(); at += tileStrides[0] * elementBytes()) {
      int32_t length = 0;
      std::memcpy(&length, &bytes[at], sizeof length);
      expect(length == shape[1], name, "the row at offset ", tile.offset + at, " claims ", length,
             " elements, but the first has ", shape[1]);
    }
  }

private:
  uint64_t start;
  int64_t lead;
  SharedFile container;
  File::Version version = container->version();
  std::function<SharedFile()> make;
  mutable std::mutex mutex;
  mutable SharedFile made;
};

} // namespace

void checkExtent(const DenseLayout &layout, uint64_t size, std::string_view name) {
  const auto &type = format::describe(layout.type);
  uint64_t bytes = checkedBytes(storedShape(layout), type.bytes, name),
           held = size - std::min(size, layout.offset);
  expect(layout.offset <= size && bytes == held, name, "its header claims ", type.name,
         describe(layout.shape), ", which is ", bytes, " bytes from offset ", layout.offset,
         ", but it holds ", held);
}

SharedSource denseSource(const DenseLayout &layout, SharedFile container, std::string name,
                         std::function<SharedFile()> make) {
  return std::make_shared<DenseSource>(layout, std::move(container), std::move(name),
                                       std::move(make));
}

SharedSource denseSource(const DenseLayout &layout, SharedFile file) {
  checkExtent(layout, file->size, file->name);
  return denseSource(layout, file, file->name, [file] { return file; });
}

} // namespace gnnc::runtime::io
