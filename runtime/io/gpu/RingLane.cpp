#include "io/gpu/RingLane.h"

#include <algorithm>
#include <utility>

namespace gnnc::runtime::io {
namespace {

/// A GPU decodes each tile serially, and far slower than a core does.
constexpr int64_t kLargestDeviceTile = 1 << 20;
/// With more tiles than this, one kernel costs less than a copy for each.
constexpr size_t kMostCopies = 4;

/// Hands out offsets in a slot. The pinned memory mirrors the start of the device's.
class Offsets {
public:
  size_t take(size_t bytes, size_t alignment = 16) {
    size_t start = (end + alignment - 1) / alignment * alignment;
    end = start + bytes;
    return start;
  }
  size_t end = 0;
};

/// An array with an entry for each tile, at the same offset in both memories of a slot.
template <typename T>
struct Column {
  Column(Offsets &offsets, size_t tiles) : offset(offsets.take(tiles * sizeof(T))) {}
  T *in(char *memory) const { return reinterpret_cast<T *>(memory + offset); }
  size_t offset;
};

/// It stands before the tiles' bytes. The device writes the first three columns.
struct Table {
  explicit Table(size_t tiles) : tiles(tiles) {}

  size_t tiles;
  Offsets offsets;
  Column<int32_t> statuses{offsets, tiles}, misfits{offsets, tiles};
  Column<size_t> sizes{offsets, tiles};
  size_t verdictBytes = offsets.end;
  Column<Box> boxes{offsets, tiles};
  Column<const void *> from{offsets, tiles};
  Column<void *> to{offsets, tiles};
  Column<size_t> fromBytes{offsets, tiles}, toBytes{offsets, tiles};
};

/// A slot, and the tiles whose verdicts it will hold.
struct Flight {
  std::unique_ptr<Slot> slot;
  char *pinned = nullptr, *onDevice = nullptr;
  const Part *part = nullptr;
  std::vector<Tile> tiles;
  std::optional<Table> table;
};

class RingLane : public Lane {
public:
  RingLane(Device &device, const gnnc_read_options_t &options, Tally &tally)
      : device(device), options(options), tally(tally), reader(tally) {}

  ~RingLane() override {
    for (Flight &flight : flights) {
      if (!flight.slot)
        continue;
      try {
        flight.slot->wait();
        device.giveBack(std::move(flight.slot));
      } catch (const std::exception &) {
        device.abandon(std::move(flight.slot));
      }
    }
  }

  void submit(const Batch &batch) override {
    if (readDirect(batch))
      return;
    if (batch.part.isDecodedOnDevice && !batch.tiles[0].isAbsent)
      decodeOnDevice(batch);
    else
      decodeOnHost(batch);
  }

  void finish() override {
    for (size_t left = flights.size(); left > 0; --left)
      land(flights[turn++ % flights.size()]);
  }

private:
  /// The one point at which a slot's work is waited for, and so checked.
  void land(Flight &flight) {
    if (flight.slot)
      flight.slot->wait();
    std::optional<Table> table = std::exchange(flight.table, std::nullopt);
    if (!table)
      return;
    Stopwatch timed(tally.checking);
    for (size_t at = 0; at < flight.tiles.size(); ++at) {
      const Tile &tile = flight.tiles[at];
      if (int32_t status = table->statuses.in(flight.pinned)[at])
        refuse(flight.part->source.nameOf(tile), "the GPU could not decode it (status ", status,
               ")");
      if (size_t size = table->sizes.in(flight.pinned)[at];
          std::cmp_not_equal(size, tile.decodedBytes))
        refuse(flight.part->source.nameOf(tile), "it decodes to ", size, " bytes, not ",
               tile.decodedBytes);
      if (table->misfits.in(flight.pinned)[at])
        flight.part->refuseMisfit(tile);
    }
  }

  Flight &nextFlight(const Part &part) {
    Flight &flight = flights[turn++ % flights.size()];
    land(flight);
    if (!flight.slot)
      flight.slot = device.takeSlot();
    flight.part = &part;
    flight.tiles.clear();
    tally.route |= GNNC_ROUTE_PINNED_RING;
    return flight;
  }

  static bool arePlainCopies(const Batch &batch) {
    return std::ranges::all_of(batch.tiles, [&](const Tile &tile) {
      return isPlainCopy(batch.part.boxOf(tile), batch.part.out.dtype);
    });
  }

  bool readDirect(const Batch &batch) {
    const Source &source = batch.part.source;
    bool isForced = options.cufile == GNNC_ALWAYS;
    bool isPossible = options.cufile != GNNC_NEVER && source.codec == Codec::None &&
                      !source.hasChecksum && !source.needsInspection() &&
                      !batch.tiles[0].isAbsent && arePlainCopies(batch);
    require(isPossible || !isForced, "cuFile cannot read ", source.name,
            ", whose bytes must be checked, decoded or rearranged");
    return isPossible && std::ranges::all_of(batch.tiles, [&](const Tile &tile) {
             return readDirect(batch.part, tile, isForced);
           });
  }

  bool readDirect(const Part &part, const Tile &tile, bool isForced) {
    Box box = part.boxOf(tile);
    std::span<char> to(part.addressOf(box), box.elements * part.source.elementBytes());
    const File &file = reader.fileOf(part.source, tile);
    bool bypassesHost = !wasDirectReadRefused && device.bypassesHost(file, to.size());
    if (!bypassesHost && !isForced)
      return false;
    try {
      device.readDirect(file, tile.offset + tile.firstByte, to);
    } catch (const Error &error) {
      // The kind of storage does not tell all. The report shows the route that is taken instead.
      if (isForced || error.status != GNNC_UNAVAILABLE)
        throw;
      wasDirectReadRefused = true;
      return false;
    }
    tally.route |= bypassesHost ? GNNC_ROUTE_GPUDIRECT : GNNC_ROUTE_CUFILE_COMPATIBLE;
    return true;
  }

  void decodeOnHost(const Batch &batch) {
    const Part &part = batch.part;
    Flight &flight = nextFlight(part);
    Table table(batch.tiles.size());
    std::vector<size_t> starts;
    for (const Tile &tile : batch.tiles)
      starts.push_back(table.offsets.take(TileReader::roomFor(tile)));
    size_t bytes = table.offsets.end;
    flight.pinned = flight.slot->pinnedMemory(bytes);
    for (size_t at = 0; at < table.tiles; ++at) {
      reader.decode(part.source, batch.tiles[at], flight.pinned + starts[at]);
      table.boxes.in(flight.pinned)[at] = part.boxOf(batch.tiles[at], starts[at]);
      table.statuses.in(flight.pinned)[at] = 0;
      table.sizes.in(flight.pinned)[at] = batch.tiles[at].decodedBytes;
    }

    // While the caller's work runs, the bytes can at least wait on the device.
    bool isCopied = table.tiles <= kMostCopies && arePlainCopies(batch),
         isStaged = !isCopied || !device.isCallerDone();
    std::fill_n(table.misfits.in(flight.pinned), table.tiles, 0);
    if (isStaged) {
      flight.onDevice = flight.slot->deviceMemory(bytes);
      flight.slot->copy(flight.onDevice, flight.pinned, bytes);
    }
    if (!isCopied) {
      flight.tiles.assign(batch.tiles.begin(), batch.tiles.end());
      return place(flight, table);
    }
    if (isStaged)
      flight.slot->followCaller();
    for (const Box &box : std::span(table.boxes.in(flight.pinned), table.tiles))
      flight.slot->copy(part.addressOf(box),
                        (isStaged ? flight.onDevice : flight.pinned) + box.from,
                        box.elements * part.source.elementBytes());
  }

  void decodeOnDevice(const Batch &batch) {
    const Part &part = batch.part;
    Codec codec = part.source.codec;
    Flight &flight = nextFlight(part);
    Table table(batch.tiles.size());
    Offsets room = table.offsets;
    for (const Tile &tile : batch.tiles)
      room.take(tile.storedBytes);
    char *pinned = flight.pinned = flight.slot->pinnedMemory(room.end);

    std::vector<std::string_view> frames;
    std::vector<const Tile *> others;
    for (const Tile &tile : batch.tiles) {
      std::string_view frame =
          reader.fetch(part.source, tile, pinned + table.offsets.take(tile.storedBytes));
      if (isOneFrame(codec, frame, tile.decodedBytes)) {
        frames.push_back(frame);
        flight.tiles.push_back(tile);
      } else {
        others.push_back(&tile);
      }
    }
    if (!frames.empty())
      launchDecoder(flight, table, frames);
    for (const Tile *tile : others)
      decodeOnHost({part, {tile, 1}});
  }

  void launchDecoder(Flight &flight, Table table, std::span<const std::string_view> frames) {
    constexpr size_t kAlignment = 256;
    Codec codec = flight.part->source.codec;
    size_t uploaded = table.offsets.end, tileBytes = flight.tiles[0].decodedBytes,
           pitch = Offsets{tileBytes}.take(0, kAlignment),
           decoded = table.offsets.take(frames.size() * pitch, kAlignment),
           scratchBytes = flight.slot->scratchBytes(codec, frames.size(), tileBytes),
           scratch = table.offsets.take(scratchBytes, kAlignment);
    char *pinned = flight.pinned,
         *onDevice = flight.onDevice = flight.slot->deviceMemory(table.offsets.end);
    for (size_t at = 0; at < frames.size(); ++at) {
      // A tile fails unless the decoder says otherwise.
      table.statuses.in(pinned)[at] = -1;
      table.sizes.in(pinned)[at] = table.misfits.in(pinned)[at] = 0;
      table.boxes.in(pinned)[at] = flight.part->boxOf(flight.tiles[at], decoded + at * pitch);
      table.from.in(pinned)[at] = onDevice + (frames[at].data() - pinned);
      table.fromBytes.in(pinned)[at] = frames[at].size();
      table.to.in(pinned)[at] = onDevice + decoded + at * pitch;
      table.toBytes.in(pinned)[at] = tileBytes;
    }
    flight.slot->copy(onDevice, pinned, uploaded);
    flight.slot->decode({codec, frames.size(), tileBytes, table.from.in(onDevice),
                         table.fromBytes.in(onDevice), table.to.in(onDevice),
                         table.toBytes.in(onDevice), table.sizes.in(onDevice),
                         table.statuses.in(onDevice), std::span(onDevice + scratch, scratchBytes)});
    tally.route |= GNNC_ROUTE_NVCOMP;
    place(flight, table);
  }

  void place(Flight &flight, const Table &table) {
    char *onDevice = flight.onDevice;
    std::span boxes(table.boxes.in(flight.pinned), flight.tiles.size());
    flight.slot->followCaller();
    flight.slot->place({std::ssize(boxes), std::ranges::max(boxes, {}, &Box::elements).elements,
                        table.boxes.in(onDevice), table.statuses.in(onDevice),
                        table.sizes.in(onDevice), std::span(onDevice, table.offsets.end),
                        flight.part->out, table.misfits.in(onDevice)});
    flight.slot->copy(flight.pinned, onDevice, table.verdictBytes);
    flight.table = table;
    tally.route |= GNNC_ROUTE_PLACING_KERNEL;
  }

  Device &device;
  const gnnc_read_options_t &options;
  Tally &tally;
  TileReader reader;
  std::array<Flight, 2> flights;
  size_t turn = 0;
  bool wasDirectReadRefused = false;
};

} // namespace

const char *whyDecodedOnHost(const Part &part, Device &device, const gnnc_read_options_t &options) {
  const Source &source = part.source;
  if (source.codec == Codec::None || part.tiles.empty() || part.tiles[0].isAbsent)
    return nullptr;
  if (options.gpu_decoding == GNNC_NEVER)
    return "the caller asked for it";
  // A crafted tile can make nvCOMP fault, and its author can give it the right checksum.
  const char *why = options.trusted ? nullptr : "the file is not declared trusted";
  if (options.gpu_decoding != GNNC_ALWAYS && part.tiles[0].decodedBytes > kLargestDeviceTile)
    why = "tiles above 1 MiB decode sooner there";
  if (source.codec != Codec::Gzip && source.codec != Codec::Zstd)
    why = "a GPU decodes only gzip and zstd";
  why = why ? why : device.whyNoDecoder();
  if (why && options.gpu_decoding == GNNC_ALWAYS)
    fail(GNNC_UNAVAILABLE, "cannot decode ", source.name, " on the GPU: ", why);
  return why;
}

BatchLimits ringLimits(const Part &part) {
  // The rest of a slot is for its table.
  constexpr int64_t kTiles = 1024, kPayload = 4 << 20;
  if (part.isDecodedOnDevice)
    return {kTiles, kPayload, 16 << 20};
  return {kTiles, INT64_MAX, kPayload / 2};
}

int mostRingLanes(const Part &part) {
  constexpr int64_t kMostLanes = 16, kMostPinned = 1 << 30;
  int64_t tileBytes = part.tiles.empty() ? 1 : part.tiles[0].decodedBytes;
  return static_cast<int>(std::clamp<int64_t>(kMostPinned / (2 * tileBytes), 1, kMostLanes));
}

std::unique_ptr<Lane> makeRingLane(Device &device, const gnnc_read_options_t &options,
                                   Tally &tally) {
  return std::make_unique<RingLane>(device, options, tally);
}

} // namespace gnnc::runtime::io
