// What a load will read and write. All of it is checked before any of it is done.

#ifndef GNNC_RUNTIME_IO_PLAN_H
#define GNNC_RUNTIME_IO_PLAN_H

#include "gnnc/io.h"
#include "io/Place.h"

#include <atomic>
#include <chrono>

namespace gnnc::runtime::io {

/// What the threads of a load have done.
struct Tally {
  using Nanoseconds = std::atomic<int64_t>;

  std::atomic<unsigned> route = 0;
  Nanoseconds checking = 0, checksums = 0;
};

/// Adds its lifetime to a total.
class Stopwatch {
public:
  explicit Stopwatch(Tally::Nanoseconds &total) : total(total) {}
  Stopwatch(const Stopwatch &) = delete;
  Stopwatch &operator=(const Stopwatch &) = delete;
  ~Stopwatch() { total += std::chrono::nanoseconds(Clock::now() - start).count(); }

private:
  using Clock = std::chrono::steady_clock;
  Tally::Nanoseconds &total;
  Clock::time_point start = Clock::now();
};

/// The share of a load that one source fills.
struct Part {
  const Source &source;
  Region wanted;
  gnnc_tensor_t out;
  /// The absent ones come last.
  std::vector<Tile> tiles;
  bool isDecodedOnDevice = false;

  /// For decoded bytes that start at `stagedAt`.
  Box boxOf(const Tile &tile, int64_t stagedAt = 0) const;
  char *addressOf(const Box &box) const;
  [[noreturn]] void refuseMisfit(const Tile &tile) const;
};

/// Tiles that one thread takes at once. All of them are absent, or none.
struct Batch {
  const Part &part;
  std::span<const Tile> tiles;
};

struct BatchLimits {
  int64_t tiles, storedBytes, decodedBytes;
};

/// Rows of a source, or all of it if it has no axes.
Region rowsOf(const Source &source, int64_t first, int64_t count);
/// Refuses what a read of them would, before there is memory for it.
void checkTiles(const Source &source, const Region &wanted, bool allowsAbsent);

std::vector<Part> planParts(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                            const gnnc_read_options_t &options, Tally &tally);
/// A tile that is past the limits is a batch alone.
void addBatches(const Part &part, BatchLimits limits, std::vector<Batch> &batches);

/// Reads tiles and decodes them on the CPU, for one thread.
class TileReader {
public:
  explicit TileReader(Tally &tally) : tally(tally) {}

  const File &fileOf(const Source &source, const Tile &tile);
  /// Reads the stored bytes into `to`, and returns those that the checksum covers.
  std::string_view fetch(const Source &source, const Tile &tile, char *to);
  /// Leaves the decoded bytes in `to`, which has `roomFor` the tile.
  void decode(const Source &source, const Tile &tile, char *to);
  static int64_t roomFor(const Tile &tile) { return tile.decodedBytes + kChecksumBytes; }

private:
  [[noreturn]] void refuseTile(const Source &source, const Tile &tile, const char *why) const;

  Tally &tally;
  std::pair<const Source *, int64_t> opened;
  SharedFile file;
  Buffer<char> stored;
};

} // namespace gnnc::runtime::io

#endif
