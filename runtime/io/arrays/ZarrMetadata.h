// A store's metadata, for as much of Zarr's versions 2 and 3 as gnnc reads.

#ifndef GNNC_RUNTIME_IO_ARRAYS_ZARRMETADATA_H
#define GNNC_RUNTIME_IO_ARRAYS_ZARRMETADATA_H

#include "io/Source.h"

#include <variant>

namespace gnnc::runtime::io::zarr {

constexpr const char *kMetadataFile = "zarr.json";

/// How elements become bytes.
struct Encoding {
  /// The axes, the slowest first.
  std::vector<int> order;
  bool isSwapped = false;
  Codec codec = Codec::None;
  bool hasChecksum = false;
};

struct Sharding {
  Encoding index;
  bool isIndexLast = true;
};

struct ArrayMetadata {
  Stored type = Stored::U8;
  /// A chunk is a file. It is one tile, unless it is a shard.
  Sizes shape, chunkShape, tileShape;
  Encoding encoding;
  std::optional<Sharding> sharding;
  /// Little-endian.
  std::array<char, 8> fillValue{};
  char separator = '/';
  bool hasOldKeys = false;
  /// Other writers leave out tiles that hold only the fill value. In an array that gnnc wrote, such
  /// a tile has been lost.
  bool mayOmitTiles = false;

  std::string keyOf(const Point &chunk) const;
  Sizes tilesInChunk() const;
};

struct GroupMetadata {
  /// Only a graph that gnnc stored has these. It lists its arrays, so that a lost one is missed.
  std::optional<int64_t> graphSources;
  std::vector<std::string> members;
  /// Whether it keeps a copy of the metadata of all that it holds.
  bool isConsolidated = false;
};

using Metadata = std::variant<ArrayMetadata, GroupMetadata>;

bool isStore(const Folder &folder);
Metadata readMetadata(const Folder &folder);
/// An array must be as the writer makes them: little-endian, in C order and filled with zeros.
std::string print(const Metadata &metadata);

} // namespace gnnc::runtime::io::zarr

#endif
