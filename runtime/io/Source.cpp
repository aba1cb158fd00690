#include "io/Source.h"

#include "base/Tensor.h"

#include <algorithm>
#include <numeric>

namespace gnnc::runtime::io {

static int64_t cellsAlong(int64_t size, int64_t cellSize) {
  return size / cellSize + (size % cellSize != 0);
}

bool Region::isEmpty() const {
  return !std::equal(begin.begin(), begin.begin() + rank, end.begin(), std::less());
}

int64_t Region::count() const {
  return std::transform_reduce(end.begin(), end.begin() + rank, begin.begin(), int64_t{1},
                               std::multiplies(), std::minus());
}

Region Region::operator&(const Region &other) const {
  Region both{rank};
  for (int axis = 0; axis < rank; ++axis) {
    both.begin[axis] = std::max(begin[axis], other.begin[axis]);
    both.end[axis] = std::min(end[axis], other.end[axis]);
  }
  return both;
}

Region Region::cells(const Sizes &cellShape) const {
  Region touched{rank};
  for (int axis = 0; axis < rank; ++axis) {
    touched.begin[axis] = begin[axis] / cellShape[axis];
    touched.end[axis] = cellsAlong(end[axis], cellShape[axis]);
  }
  return touched;
}

Region Region::ofCell(const Point &cell, const Sizes &cellShape) {
  Region region{static_cast<int>(cellShape.size())};
  for (int axis = 0; axis < region.rank; ++axis) {
    region.begin[axis] = cell[axis] * cellShape[axis];
    region.end[axis] = region.begin[axis] + cellShape[axis];
  }
  return region;
}

void Region::forEach(const std::function<void(const Point &)> &visit) const {
  if (isEmpty())
    return;
  for (Point point = begin;;) {
    visit(point);
    int axis = rank - 1;
    for (; axis >= 0 && ++point[axis] == end[axis]; --axis)
      point[axis] = begin[axis];
    if (axis < 0)
      return;
  }
}

gnnc_dtype_t Source::naturalType() const {
  if (static_cast<int>(type) < format::kTypesInMemory)
    return static_cast<gnnc_dtype_t>(type);
  return elementBytes() == 2 ? GNNC_INT32 : GNNC_INT64;
}

Region Source::whole() const {
  Region region{rank()};
  std::ranges::copy(shape, region.end.begin());
  return region;
}

int64_t Source::numberOf(const Point &cell) const {
  int64_t number = 0;
  for (int axis = 0; axis < rank(); ++axis)
    number = number * cellsAlong(shape[axis], tileShape[axis]) + cell[axis];
  return number;
}

Point Source::cellOf(const Tile &tile) const {
  Point cell{};
  int64_t number = tile.cell;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    int64_t count = cellsAlong(shape[axis], tileShape[axis]);
    cell[axis] = number % count;
    number /= count;
  }
  return cell;
}

std::string Source::nameOf(const Tile &tile) const {
  Point cell = cellOf(tile);
  return concat(name, ": tile ", describe(std::span(cell).first(rank())), ", at offset ",
                tile.offset);
}

int64_t checkedBytes(const Sizes &shape, int64_t elementBytes, std::string_view name) {
  // Well short of overflow, so that a sum of a few of them is safe too.
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  expect(shape.size() <= GNNC_MAX_RANK, name, "it has more than ", GNNC_MAX_RANK, " axes");
  int64_t bytes = elementBytes;
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMostBytes)
      refuse(name, "the shape ", describe(shape), " is too large");
  return std::ranges::count(shape, 0) ? 0 : bytes;
}

Sizes stridesOf(const Sizes &shape) {
  gnnc_tensor_t tensor = contiguous(nullptr, GNNC_UINT8, shape);
  return {tensor.strides, tensor.strides + tensor.rank};
}

Sizes leadingPart(const Sizes &shape, int64_t elements) {
  Sizes part(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    part[axis] = std::max<int64_t>(std::min(shape[axis], elements), 1);
    elements /= std::max<int64_t>(shape[axis], 1);
  }
  return part;
}

int64_t dot(const Point &point, const Sizes &strides) {
  return std::inner_product(strides.begin(), strides.end(), point.begin(), int64_t{0});
}

} // namespace gnnc::runtime::io
