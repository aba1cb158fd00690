// A stored array, as a regular grid of tiles that can each be read alone.

#ifndef GNNC_RUNTIME_IO_SOURCE_H
#define GNNC_RUNTIME_IO_SOURCE_H

#include "format/Elements.h"
#include "io/Codecs.h"

#include <functional>

namespace gnnc::runtime::io {

using format::Stored;
using Sizes = std::vector<int64_t>;
using Point = std::array<int64_t, GNNC_MAX_RANK>;

constexpr int64_t kMostTiles = 1 << 24, kLargestTile = INT32_MAX;

/// From `begin` up to `end` along each axis.
struct Region {
  int rank = 0;
  Point begin{}, end{};

  bool isEmpty() const;
  int64_t count() const;
  Region operator&(const Region &other) const;
  /// The cells of a grid that it touches.
  Region cells(const Sizes &cellShape) const;
  /// The elements of one such cell.
  static Region ofCell(const Point &cell, const Sizes &cellShape);
  /// With the last axis varying fastest.
  void forEach(const std::function<void(const Point &)> &visit) const;
};

/// The stored bytes that hold the wanted elements of one cell.
struct Tile {
  /// The cell's number in its grid.
  int64_t cell = 0;
  uint64_t offset = 0, storedBytes = 0;
  int64_t decodedBytes = 0;
  /// Where the first wanted element is in the decoded bytes.
  int64_t firstByte = 0;
  /// A number for `Source::open`.
  int64_t file = 0;
  /// It has no bytes, and its elements are the fill value.
  bool isAbsent = false;
};

class Source {
public:
  virtual ~Source() = default;

  /// The tiles of a region that is not empty.
  virtual std::vector<Tile> locate(const Region &wanted, bool allowsAbsent) const = 0;
  /// Refuses a tile that does not lie within its file.
  virtual void checkBounds(std::span<const Tile> tiles) const = 0;
  virtual SharedFile open(const Tile &tile) const = 0;
  /// Whether a tile's bytes hold anything but elements, and so must go through `inspect`.
  virtual bool needsInspection() const { return false; }
  virtual void inspect(const Tile &tile, std::string_view bytes) const {}

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elementBytes() const { return format::describe(type).bytes; }
  /// The narrowest type in memory that holds its elements; for uint64, nearly all of them.
  gnnc_dtype_t naturalType() const;
  Region whole() const;
  int64_t numberOf(const Point &cell) const;
  Point cellOf(const Tile &tile) const;
  /// For a message.
  std::string nameOf(const Tile &tile) const;

  std::string name;
  Stored type = Stored::U8;
  bool isSwapped = false;
  /// Whether it was parsed from a table, which states no type.
  bool isText = false;
  /// The strides are those of a decoded tile, in elements.
  Sizes shape, tileShape, tileStrides;
  Codec codec = Codec::None;
  /// Whether a CRC32C follows each tile's stored bytes.
  bool hasChecksum = false;
  /// One element, as it would be stored.
  std::array<char, 8> fillValue{};
};

using SharedSource = std::shared_ptr<const Source>;

/// Of a contiguous array, in which an empty axis counts as 1. Refuses the file if it overflows.
int64_t checkedBytes(const Sizes &shape, int64_t elementBytes, std::string_view name);
Sizes stridesOf(const Sizes &shape);
/// The largest leading part of a contiguous array with at most `elements`, and at least one.
Sizes leadingPart(const Sizes &shape, int64_t elements);
int64_t dot(const Point &point, const Sizes &strides);

} // namespace gnnc::runtime::io

#endif
