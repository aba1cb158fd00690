#include "io/arrays/Zarr.h"

#include "base/Tensor.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

namespace gnnc::runtime::io::zarr {
namespace {

class ZarrSource : public Source {
public:
  ZarrSource(SharedFolder opened, ArrayMetadata given)
      : folder(std::move(opened)), metadata(std::move(given)) {
    name = folder->name;
    type = metadata.type;
    shape = metadata.shape;
    tileShape = metadata.tileShape;
    const Encoding &encoding = metadata.encoding;
    isSwapped = encoding.isSwapped;
    codec = encoding.codec;
    hasChecksum = encoding.hasChecksum;
    fillValue = metadata.fillValue;
    if (isSwapped)
      std::reverse(fillValue.begin(), fillValue.begin() + elementBytes());
    tileStrides.resize(rank());
    for (int64_t position = rank() - 1, step = 1; position >= 0; --position) {
      tileStrides[encoding.order[position]] = step;
      step *= tileShape[encoding.order[position]];
    }
    tileBytes = checkedBytes(tileShape, elementBytes(), name);
  }

  std::vector<Tile> locate(const Region &wanted, bool allowsAbsent) const override {
    Sizes tilesInChunk = metadata.tilesInChunk(), indexStrides = stridesOf(tilesInChunk);
    Region cells = wanted.cells(tileShape);
    Point grid = whole().cells(tileShape).end;
    Sizes cellStrides = stridesOf(Sizes(grid.begin(), grid.begin() + rank()));
    std::vector<Tile> tiles;
    // The count is only a claim until the files have been seen.
    tiles.reserve(std::min<int64_t>(cells.count(), 1 << 16));
    wanted.cells(metadata.chunkShape).forEach([&](const Point &position) {
      Region own = Region::ofCell(position, tilesInChunk);
      int64_t number = numberOf(own.begin);
      const Chunk *chunk = find(number, position);
      int64_t firstEntry = dot(own.begin, indexStrides);
      (own & cells).forEach([&](const Point &cell) {
        Extent extent = chunk ? chunk->index[dot(cell, indexStrides) - firstEntry] : Extent();
        if (extent == Extent()) {
          expect(allowsAbsent || metadata.mayOmitTiles, name, "tile ",
                 describe(std::span(cell).first(rank())), " is missing",
                 chunk ? " from " : ", with all of ", metadata.keyOf(position),
                 "; gnnc writes every tile, but to read it as the fill value, ask for fill_absent");
          tiles.push_back(
              {.cell = numberOf(cell), .decodedBytes = elementBytes(), .isAbsent = true});
          return;
        }
        int64_t first = 0;
        for (int axis = 0; axis < rank(); ++axis)
          first += std::max<int64_t>(wanted.begin[axis] - cell[axis] * tileShape[axis], 0) *
                   tileStrides[axis];
        tiles.push_back({dot(cell, cellStrides), extent.offset, extent.bytes, tileBytes,
                         first * elementBytes(), number});
      });
    });
    return tiles;
  }

  void checkBounds(std::span<const Tile> tiles) const override {
    const Chunk *chunk = nullptr;
    for (size_t at = 0; at < tiles.size(); ++at) {
      if (!chunk || tiles[at].file != tiles[at - 1].file)
        chunk = known(tiles[at].file);
      checkTile(tiles[at], *chunk);
    }
  }

  SharedFile open(const Tile &tile) const override {
    const Chunk &chunk = *known(tile.file);
    SharedFile file = folder->file(chunk.key);
    expect(file != nullptr, name, chunk.key, " has gone since the array was opened");
    file->checkUnchanged(chunk.version);
    return file;
  }

private:
  /// What is known of a file. It is not kept open, since there may be very many.
  struct Chunk {
    std::string key;
    File::Version version;
    /// The part of it that is not the index.
    uint64_t begin, end;
    std::vector<Extent> index;
  };

  const Chunk *known(int64_t number) const {
    std::lock_guard lock(mutex);
    auto found = chunks.find(number);
    return found == chunks.end() ? nullptr : &found->second;
  }

  /// Null if the file is absent.
  const Chunk *find(int64_t number, const Point &position) const {
    if (const Chunk *chunk = known(number))
      return chunk;
    std::string key = metadata.keyOf(position);
    SharedFile file = folder->file(key);
    if (!file)
      return nullptr;
    Chunk chunk{key, file->version(), 0, file->size, {{0, file->size}}};
    if (metadata.sharding)
      readIndex(*file, chunk);
    std::lock_guard lock(mutex);
    return &chunks.emplace(number, std::move(chunk)).first->second;
  }

  void readIndex(const File &file, Chunk &chunk) const {
    const auto &[encoding, isLast] = *metadata.sharding;
    uint64_t entryBytes = checkedBytes(metadata.tilesInChunk(), sizeof(Extent), file.name),
             bytes = entryBytes + (encoding.hasChecksum ? kChecksumBytes : 0);
    expect(bytes <= file.size, file.name, "it is truncated: its index alone needs ", bytes,
           " bytes, but it has ", file.size);
    uint64_t offset = isLast ? file.size - bytes : 0;
    (isLast ? chunk.end : chunk.begin) = isLast ? offset : bytes;
    Buffer<char> stored = file.read(offset, bytes);
    expect(!encoding.hasChecksum || withoutChecksum(textOf(stored)), file.name,
           "it is truncated or damaged: the checksum of its index, at offset ", offset,
           ", does not match");
    chunk.index.resize(entryBytes / sizeof(Extent));
    std::memcpy(chunk.index.data(), stored.data(), entryBytes);
    if (encoding.isSwapped)
      for (Extent &extent : chunk.index)
        extent = {__builtin_bswap64(extent.offset), __builtin_bswap64(extent.bytes)};
  }

  void checkTile(const Tile &tile, const Chunk &chunk) const {
    uint64_t checksumBytes = hasChecksum ? kChecksumBytes : 0;
    bool isInside = tile.offset >= chunk.begin && tile.offset <= chunk.end &&
                    tile.storedBytes <= chunk.end - tile.offset;
    if (!isInside || tile.storedBytes <= checksumBytes ||
        !canHold(codec, tile.storedBytes - checksumBytes, tileBytes))
      refuse(concat(nameOf(tile), " of ", name, "/", chunk.key), "its ", tile.storedBytes,
             isInside ? concat(" bytes cannot be a tile of ", tileBytes)
                      : " bytes reach outside the file's data");
  }

  SharedFolder folder;
  ArrayMetadata metadata;
  int64_t tileBytes = 0;
  mutable std::mutex mutex;
  mutable std::map<int64_t, Chunk> chunks;
};

} // namespace

SharedSource openArray(SharedFolder folder, ArrayMetadata metadata) {
  return std::make_shared<ZarrSource>(std::move(folder), std::move(metadata));
}

SharedSource openMember(const Folder &group, const std::string &member, bool mustBeComplete) {
  std::filesystem::path path(member);
  require(!member.empty() && path.is_relative() && std::ranges::count(path, "..") == 0,
          excerpt(member), " is not the name of an array in ", group.name);
  SharedFolder folder = group.folder(member);
  if (!folder)
    return nullptr;
  Metadata metadata = readMetadata(*folder);
  auto *array = std::get_if<ArrayMetadata>(&metadata);
  expect(array != nullptr, folder->name, "it is a group, not an array");
  array->mayOmitTiles &= !mustBeComplete;
  return openArray(folder, *array);
}

} // namespace gnnc::runtime::io::zarr
