#include "io/Plan.h"

#include "base/Tensor.h"

#include <algorithm>
#include <cstring>

namespace gnnc::runtime::io {

Box Part::boxOf(const Tile &tile, int64_t stagedAt) const {
  constexpr Point kRepeated{};
  Region region = Region::ofCell(source.cellOf(tile), source.tileShape) & wanted;
  Box box{static_cast<int64_t>(source.type), source.isSwapped, tile.decodedBytes,
          stagedAt + tile.firstByte};
  for (int axis = 0; axis < region.rank; ++axis)
    box.to += (region.begin[axis] - wanted.begin[axis]) * out.strides[axis];
  setAxes(box, region, tile.isAbsent ? kRepeated.data() : source.tileStrides.data(), out.strides);
  return box;
}

char *Part::addressOf(const Box &box) const {
  return static_cast<char *>(out.data) + box.to * elementBytes(out.dtype);
}

void Part::refuseMisfit(const Tile &tile) const {
  refuse(source.nameOf(tile), "it holds a number that does not fit ",
         format::describe(out.dtype).name);
}

Region rowsOf(const Source &source, int64_t first, int64_t count) {
  Region wanted = source.whole();
  if (wanted.rank == 0) {
    require(first == 0, source.name, " holds one number, and so has no rows");
    return wanted;
  }
  require(first >= 0 && count >= 0 && first <= wanted.end[0] && count <= wanted.end[0] - first,
          "cannot read ", count, " rows from row ", first, " of ", source.name, ", which has ",
          wanted.end[0]);
  wanted.begin[0] = first;
  wanted.end[0] = first + count;
  return wanted;
}

static std::vector<Tile> tilesOf(const Source &source, const Region &wanted, bool allowsAbsent,
                                 Tally &tally) {
  if (wanted.isEmpty())
    return {};
  int64_t count = wanted.cells(source.tileShape).count();
  expect(count <= kMostTiles, source.name, "these rows claim to be ", count,
         " tiles, but one read takes at most ", kMostTiles);
  std::vector<Tile> tiles = source.locate(wanted, allowsAbsent);
  std::vector<Tile> absent;
  std::ranges::copy_if(tiles, std::back_inserter(absent), &Tile::isAbsent);
  std::erase_if(tiles, std::mem_fn(&Tile::isAbsent));
  {
    Stopwatch timed(tally.checking);
    source.checkBounds(tiles);
  }
  tiles.insert(tiles.end(), absent.begin(), absent.end());
  return tiles;
}

void checkTiles(const Source &source, const Region &wanted, bool allowsAbsent) {
  Tally unreported;
  tilesOf(source, wanted, allowsAbsent, unreported);
}

static void checkDestination(const gnnc_tensor_t &out) {
  require(static_cast<unsigned>(out.dtype) < format::kTypesInMemory, "out has an unknown type");
  require(out.rank >= 0 && out.rank <= GNNC_MAX_RANK, "out cannot have rank ", out.rank);
  require(std::ranges::all_of(shapeOf(out), [](int64_t size) { return size >= 0; }),
          "out has an axis of negative size");
  if (std::ranges::count(shapeOf(out), 0))
    return;
  int64_t bytes = elementBytes(out.dtype);
  require(out.data && reinterpret_cast<uintptr_t>(out.data) % bytes == 0,
          "out is null, or is not aligned for its elements");

  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < out.rank; ++axis)
    if (out.shape[axis] > 1)
      axes.emplace_back(out.strides[axis], out.shape[axis]);
  std::ranges::sort(axes);
  constexpr int64_t kFurthest = int64_t{1} << 56;
  int64_t span = 1;
  for (auto [stride, size] : axes) {
    require(stride >= span, "the elements of out overlap, or it has a negative stride");
    require(size <= kFurthest / stride, "out is larger than any memory");
    span += (size - 1) * stride;
  }
}

static gnnc_tensor_t memberOf(const gnnc_tensor_t &stack, int64_t position) {
  gnnc_tensor_t member{stack.data, stack.dtype, stack.rank - 1};
  if (stack.data)
    member.data =
        static_cast<char *>(stack.data) + position * stack.strides[0] * elementBytes(stack.dtype);
  std::copy_n(stack.shape + 1, member.rank, member.shape);
  std::copy_n(stack.strides + 1, member.rank, member.strides);
  return member;
}

static std::string summaryOf(const Source &source) {
  return concat(format::describe(source.type).name, describe(source.shape));
}

std::vector<Part> planParts(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                            const gnnc_read_options_t &options, Tally &tally) {
  require(!sources.empty(), "there are no files to read");
  const Source &first = *sources.front();
  for (const Source *other : sources)
    if (other->shape != first.shape || other->type != first.type)
      refuse(other->name, "it holds ", summaryOf(*other), ", but ", first.name,
             " in the same batch holds ", summaryOf(first));

  checkDestination(out);
  require(format::isConvertible(format::describe(first.type), format::describe(out.dtype)),
          first.name, " holds ", summaryOf(first), ", which would lose something as ",
          format::describe(out.dtype).name, "; read it as it is, and convert it then");
  bool isStack = sources.size() > 1 || out.rank == first.rank() + 1;
  Sizes shape = first.shape;
  int64_t rows = shape.empty() || out.rank <= isStack ? 1 : shape[0] = out.shape[isStack];
  if (isStack)
    shape.insert(shape.begin(), std::ssize(sources));
  checkTypeAndShape("out", out, out.dtype, shape);

  std::vector<Part> parts;
  for (const Source *source : sources) {
    Region wanted = rowsOf(*source, options.first_row, rows);
    parts.push_back({*source, wanted, isStack ? memberOf(out, std::ssize(parts)) : out,
                     tilesOf(*source, wanted, options.fill_absent, tally)});
  }
  return parts;
}

void addBatches(const Part &part, BatchLimits limits, std::vector<Batch> &batches) {
  for (std::span rest(part.tiles); !rest.empty();) {
    BatchLimits left = limits;
    size_t count = 0;
    for (; count < rest.size() && rest[count].isAbsent == rest[0].isAbsent; ++count) {
      left.storedBytes -= static_cast<int64_t>(rest[count].storedBytes);
      left.decodedBytes -= rest[count].decodedBytes;
      if (std::min({--left.tiles, left.storedBytes, left.decodedBytes}) < 0 && count > 0)
        break;
    }
    batches.push_back({part, rest.first(count)});
    rest = rest.subspan(count);
  }
}

const File &TileReader::fileOf(const Source &source, const Tile &tile) {
  if (std::pair wanted(&source, tile.file); wanted != opened) {
    file = source.open(tile);
    opened = wanted;
  }
  return *file;
}

void TileReader::refuseTile(const Source &source, const Tile &tile, const char *why) const {
  refuse(concat(source.nameOf(tile), " of ", file->name), why);
}

std::string_view TileReader::fetch(const Source &source, const Tile &tile, char *to) {
  fileOf(source, tile).read(tile.offset, {to, tile.storedBytes});
  tally.route |= GNNC_ROUTE_PREAD | (source.hasChecksum ? GNNC_ROUTE_CHECKSUM : 0);
  std::string_view bytes(to, tile.storedBytes);
  source.inspect(tile, bytes);
  if (!source.hasChecksum)
    return bytes;
  Stopwatch timed(tally.checksums);
  std::optional<std::string_view> covered = withoutChecksum(bytes);
  if (!covered)
    refuseTile(source, tile, "its checksum does not match");
  return *covered;
}

void TileReader::decode(const Source &source, const Tile &tile, char *to) {
  if (tile.isAbsent) {
    std::memcpy(to, source.fillValue.data(), tile.decodedBytes);
  } else if (source.codec == Codec::None) {
    fetch(source, tile, to);
  } else {
    stored.resize(tile.storedBytes);
    std::span decoded(to, static_cast<size_t>(tile.decodedBytes));
    if (const char *fault = io::decode(source.codec, fetch(source, tile, stored.data()), decoded))
      refuseTile(source, tile, fault);
    tally.route |= GNNC_ROUTE_CPU_DECODING;
  }
}

} // namespace gnnc::runtime::io
