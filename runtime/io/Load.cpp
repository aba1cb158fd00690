#include "io/Load.h"

#include "base/Profiling.h"
#include "base/Tensor.h"
#include "cpu/Threads.h"
#include "io/gpu/Device.h"
#include "io/gpu/RingLane.h"

#include <algorithm>
#include <thread>

namespace gnnc::runtime::io {
namespace {

class HostLane : public Lane {
public:
  static constexpr BatchLimits kLimits = {1024, INT64_MAX, 1 << 20};

  explicit HostLane(Tally &tally) : reader(tally) {}

  void submit(const Batch &batch) override {
    const Source &source = batch.part.source;
    const gnnc_tensor_t &out = batch.part.out;
    for (const Tile &tile : batch.tiles) {
      Box box = batch.part.boxOf(tile);
      // A checksum is read with its tile, and would land on the next one.
      bool isDirect = isPlainCopy(box, out.dtype) &&
                      box.elements * source.elementBytes() == tile.decodedBytes &&
                      (source.codec != Codec::None || !source.hasChecksum);
      decoded.resize(isDirect ? 0 : TileReader::roomFor(tile));
      reader.decode(source, tile, isDirect ? batch.part.addressOf(box) : decoded.data());
      if (!isDirect && !place(box, decoded.data(), out.data, out.dtype))
        batch.part.refuseMisfit(tile);
    }
  }

private:
  TileReader reader;
  Buffer<char> decoded;
};

/// Each lane takes the next batch until there is none, or one has failed. All have ended, and
/// waited for their work on the device, when this returns or throws.
void drive(std::span<const Batch> batches, int lanes, const gnnc_read_options_t &options,
           const std::function<std::unique_ptr<Lane>()> &makeLane) {
  std::atomic<size_t> next = 0;
  std::thread::id caller = std::this_thread::get_id();
  parallelForChecked(lanes, [&](int64_t) {
    if (next >= batches.size())
      return;
    std::unique_ptr<Lane> lane = makeLane();
    try {
      for (size_t number = next++; number < batches.size(); number = next++) {
        if (std::this_thread::get_id() == caller)
          tellProgress(options.progress, options.user_data,
                       static_cast<double>(number) / static_cast<double>(batches.size()));
        lane->submit(batches[number]);
      }
      lane->finish();
    } catch (...) {
      next = batches.size();
      throw;
    }
  });
}

} // namespace

void tellProgress(gnnc_progress_fn progress, void *userData, double share) {
  if (progress && !progress(userData, share))
    fail(GNNC_CANCELLED, "the caller cancelled");
}

gnnc_read_report_t load(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                        Device *device, const gnnc_read_options_t &options) {
  ProfiledRange range("load");
  require(options.gpu_decoding <= GNNC_ALWAYS && options.cufile <= GNNC_ALWAYS,
          "a choice must be GNNC_AUTO, GNNC_NEVER or GNNC_ALWAYS");
  require(device || (options.gpu_decoding != GNNC_ALWAYS && options.cufile != GNNC_ALWAYS),
          "GPU decoding and cuFile need a destination on a GPU");
  Tally tally;
  std::vector<Part> parts = planParts(sources, out, options, tally);
  if (device)
    device->checkDestination(out);
  else if (hasLayout(out, 1, 0))
    adviseLargePages(out.data, spannedBytes(out));

  gnnc_read_report_t report{};
  std::vector<Batch> batches;
  int lanes = threadCount();
  for (Part &part : parts) {
    const char *why = device ? whyDecodedOnHost(part, *device, options) : nullptr;
    report.why_cpu_decoding = why ? why : report.why_cpu_decoding;
    part.isDecodedOnDevice = device && !why && part.source.codec != Codec::None;
    addBatches(part, device ? ringLimits(part) : HostLane::kLimits, batches);
    lanes = device ? std::min(lanes, mostRingLanes(part)) : lanes;
    report.tiles += std::ssize(part.tiles);
    for (const Tile &tile : part.tiles)
      report.stored_bytes += static_cast<int64_t>(tile.storedBytes);
  }

  report.threads = static_cast<int>(std::min<size_t>(batches.size(), lanes));
  drive(batches, report.threads, options, [&]() -> std::unique_ptr<Lane> {
    return device ? makeRingLane(*device, options, tally) : std::make_unique<HostLane>(tally);
  });
  tellProgress(options.progress, options.user_data, 1);

  report.route = tally.route;
  report.checking_seconds = 1e-9 * static_cast<double>(tally.checking);
  report.checksum_seconds = 1e-9 * static_cast<double>(tally.checksums);
  if ((report.route & GNNC_ROUTE_CPU_DECODING) && device && !report.why_cpu_decoding)
    report.why_cpu_decoding = "some tiles are not one frame that states its size";
  return report;
}

template <typename T>
Buffer<T> loadAll(const Source &source, gnnc_dtype_t dtype) {
  const auto &stored = format::describe(source.type);
  expect(format::isConvertible(stored, format::describe(dtype)), source.name, "it holds ",
         stored.name, ", but must hold whole numbers");
  checkTiles(source, source.whole(), /*allowsAbsent=*/false);
  Buffer<T> elements(checkedBytes(source.shape, 1, source.name));
  load(std::array{&source}, contiguous(elements.data(), dtype, source.shape), nullptr, {});
  return elements;
}

template Buffer<int64_t> loadAll(const Source &, gnnc_dtype_t);
template Buffer<double> loadAll(const Source &, gnnc_dtype_t);

} // namespace gnnc::runtime::io
