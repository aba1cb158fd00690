#include "io/arrays/Zarr.h"

#include "base/Tensor.h"
#include "cpu/Threads.h"
#include "io/Load.h"

#include <algorithm>

namespace gnnc::runtime::io::zarr {
namespace {

/// The size at which nvCOMP is fastest, and few enough for a shard to be compressed in memory.
constexpr int64_t kWrittenTileBytes = 64 << 10, kTilesInShard = 1024;

/// That of an array if it is damaged, so that such a store can be replaced too.
Metadata metadataOf(const Folder &folder) {
  try {
    return readMetadata(folder);
  } catch (const Error &) {
    return {};
  }
}

bool isPartOf(const Metadata &metadata, std::string_view entry) {
  if (const auto *group = std::get_if<GroupMetadata>(&metadata))
    return group->graphSources && std::ranges::count(kGraphMembers, entry);
  if (!std::get<ArrayMetadata>(metadata).hasOldKeys) {
    if (entry != "c" && !entry.starts_with("c."))
      return false;
    entry.remove_prefix(1);
  }
  return entry.find_first_not_of("0123456789.") == entry.npos;
}

void checkGroupsAbove(const std::string &path) {
  std::filesystem::path above = std::filesystem::absolute(path + "/..").lexically_normal();
  for (; above.has_relative_path(); above = (above / "..").lexically_normal()) {
    SharedFolder folder = openFolder(above);
    Metadata metadata = folder ? metadataOf(*folder) : Metadata();
    const auto *group = std::get_if<GroupMetadata>(&metadata);
    if (!group)
      return;
    require(!group->isConsolidated, "will not write ", path, ", since ", folder->name,
            " has consolidated metadata, which would then mislead its readers");
  }
}

/// A folder may hold a user's other files, which must not go with it.
void checkReplaceable(const std::string &path) {
  checkGroupsAbove(path);
  SharedFolder folder = openFolder(path);
  if (std::error_code ignored; !folder && std::filesystem::exists(path, ignored))
    failOn("write the folder", path, EEXIST);
  if (!folder || folder->entries().empty())
    return;
  require(folder->file(kMetadataFile) != nullptr, "will not replace ", path,
          ", a folder that is not a Zarr v3 store");
  Metadata metadata = metadataOf(*folder);
  for (const std::string &entry : folder->entries()) {
    require(entry == kMetadataFile || isPartOf(metadata, entry), "will not replace ", path,
            ", since its ", excerpt(entry), " would be lost; move that, or remove the folder");
  }
}

ArrayMetadata metadataFor(const gnnc_tensor_t &array, gnnc_compression_t compression) {
  constexpr std::array kCodecs = {Codec::Zstd, Codec::None, Codec::Gzip, Codec::Zstd};
  const auto &type = format::describe(array.dtype);
  // Measured floats hardly compress.
  if (compression == GNNC_COMPRESS_AUTO && type.kind == format::ElementType::Float)
    compression = GNNC_COMPRESS_NONE;
  ArrayMetadata metadata{static_cast<Stored>(array.dtype), {array.shape, array.shape + array.rank}};
  metadata.encoding = {.codec = kCodecs[compression], .hasChecksum = true};
  metadata.tileShape = leadingPart(metadata.shape, kWrittenTileBytes / type.bytes);

  Sizes grid(array.rank);
  for (int axis = 0; axis < array.rank; ++axis) {
    // As many tiles, but even ones, so that the last is not mostly padding.
    int64_t size = std::max<int64_t>(array.shape[axis], 1), &tile = metadata.tileShape[axis];
    grid[axis] = (size + tile - 1) / tile;
    tile = (size + grid[axis] - 1) / grid[axis];
  }
  metadata.chunkShape = leadingPart(grid, kTilesInShard);
  for (int axis = 0; axis < array.rank; ++axis)
    metadata.chunkShape[axis] *= metadata.tileShape[axis];
  if (array.rank > 0)
    metadata.sharding = {{.hasChecksum = true}};
  return metadata;
}

Region regionOf(const gnnc_tensor_t &array) {
  Region region{array.rank};
  std::ranges::copy(shapeOf(array), region.end.begin());
  return region;
}

/// Nothing if the tile lies outside the array.
std::string encodeTile(const ArrayMetadata &metadata, const Point &cell,
                       const gnnc_tensor_t &array) {
  Region region = Region::ofCell(cell, metadata.tileShape) & regionOf(array);
  if (region.isEmpty())
    return {};
  int64_t bytes = elementBytes(array.dtype);
  Box box{.type = array.dtype,
          .from = dot(region.begin, {array.strides, array.strides + array.rank}) * bytes};
  setAxes(box, region, array.strides, stridesOf(metadata.tileShape).data());
  std::string elements(checkedBytes(metadata.tileShape, bytes, ""), '\0');
  std::ignore = place(box, static_cast<const char *>(array.data), elements.data(), array.dtype);
  std::string stored = encode(metadata.encoding.codec, elements);
  appendChecksum(stored);
  return stored;
}

std::string replaceable(std::string path) {
  checkReplaceable(path);
  return path;
}

} // namespace

Writer::Writer(const std::string &path, const gnnc_write_options_t &options, int64_t totalBytes)
    : path(path), options(options), folder(replaceable(path)), totalBytes(totalBytes) {
  require(options.compression <= GNNC_COMPRESS_ZSTD, "there is no such compression");
}

void Writer::writeChunk(const std::string &prefix, const ArrayMetadata &metadata,
                        const Point &chunk, const gnnc_tensor_t &array) {
  std::vector<Point> cells;
  Region::ofCell(chunk, metadata.tilesInChunk()).forEach([&](auto cell) { cells.push_back(cell); });
  std::vector<std::string> tiles(cells.size());
  parallelForChecked(std::ssize(cells),
                     [&](int64_t at) { tiles[at] = encodeTile(metadata, cells[at], array); });

  std::vector<std::string_view> parts(tiles.begin(), tiles.end());
  std::string index;
  uint64_t offset = 0;
  for (const std::string &tile : tiles) {
    Extent extent = tile.empty() ? Extent() : Extent{offset, tile.size()};
    index.append(reinterpret_cast<const char *>(&extent), sizeof extent);
    offset += tile.size();
    doneBytes += tile.empty() ? 0 : checkedBytes(metadata.tileShape, elementBytes(array.dtype), "");
  }
  appendChecksum(index);
  if (metadata.sharding)
    parts.push_back(index);
  folder.write(prefix + metadata.keyOf(chunk), parts);
  tellProgress(options.progress, options.user_data,
               std::min(static_cast<double>(doneBytes) / static_cast<double>(totalBytes), 1.0));
}

void Writer::write(const std::string &member, const gnnc_tensor_t &array) {
  std::string prefix = member.empty() ? "" : member + "/";
  ArrayMetadata metadata = metadataFor(array, options.compression);
  regionOf(array).cells(metadata.chunkShape).forEach([&](const Point &chunk) {
    writeChunk(prefix, metadata, chunk, array);
  });
  folder.write(prefix + kMetadataFile, std::array<std::string_view, 1>{print(metadata)});
}

void Writer::write(const GroupMetadata &group) {
  folder.write(kMetadataFile, std::array<std::string_view, 1>{print(group)});
}

void Writer::commit() {
  checkReplaceable(path);
  folder.commit();
}

} // namespace gnnc::runtime::io::zarr
