// The loader's guarantees, L1 to L16 of docs/io.md, under injected faults.

#include "LoadSupport.h"
#include "Support.h"
#include "cpu/Threads.h"
#include "io/arrays/Npy.h"
#include "io/arrays/Open.h"
#include "io/arrays/Zarr.h"
#include "io/graphs/EdgeList.h"

#include <zlib.h>
#include <zstd.h>

#include <deque>
#include <future>
#include <numeric>

using namespace gnnc::test;
using io::Codec;

namespace {

constexpr int32_t kUnwritten = -7;
using Numbers = std::vector<int32_t>;

Numbers ramp(size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::string_view bytesOf(std::span<const int32_t> numbers) {
  return {reinterpret_cast<const char *>(numbers.data()), numbers.size_bytes()};
}

class Loads : public testing::Test {
protected:
  /// Three batches of tiles on a GPU, and four of a .npy file.
  static constexpr int64_t kTiles = 2100, kTileNumbers = 4, kLargeArray = 2'000'000;

  Loads() { setThreadCount(3); }
  ~Loads() override {
    setThreadCount(threads);
    EXPECT_EQ(gpu.slotsOut, 0);
    EXPECT_EQ(gpu.busyReturns, 0);
    EXPECT_EQ(gpu.earlyWrites, 0);
    EXPECT_EQ(faults.openFiles, 0);
  }

  io::SharedSource npy(const Numbers &numbers, gnnc_dtype_t dtype = GNNC_INT32) {
    int64_t count = std::ssize(numbers);
    std::string &bytes =
        kept.emplace_back(io::printNpyHeader(contiguous(nullptr, dtype, {&count, 1})));
    return io::openNpy(
        std::make_shared<FaultyFile>("x.npy", bytes.append(bytesOf(numbers)), faults));
  }

  /// A ramp in one shard. `change` may edit a tile before it gets its checksum.
  io::SharedSource zarr(Codec codec, int64_t tiles = kTiles, int64_t each = kTileNumbers,
                        const std::function<void(int64_t, std::string &)> &change = nullptr) {
    io::zarr::ArrayMetadata metadata{io::Stored::I32,
                                     {tiles * each},
                                     {tiles * each},
                                     {each},
                                     {.codec = codec, .hasChecksum = hasChecksums},
                                     {{{.hasChecksum = true}}}};
    Numbers numbers = ramp(tiles * each);
    std::string shard, index;
    for (int64_t at = 0; at < tiles; ++at) {
      std::string tile = io::encode(codec, bytesOf(std::span(numbers).subspan(at * each, each)));
      if (change)
        change(at, tile);
      if (hasChecksums)
        io::appendChecksum(tile);
      io::zarr::Extent extent{shard.size(), tile.size()};
      index.append(reinterpret_cast<const char *>(&extent), sizeof extent);
      shard += tile;
    }
    io::appendChecksum(index);
    folder = std::make_shared<MemoryFolder>(faults);
    folder->files = {{"zarr.json", io::zarr::print(metadata)}, {"c/0", shard + index}};
    return io::openArray(folder, nullptr);
  }

  /// Returns the fault, or "none".
  std::string read(const io::SharedSource &source, io::Device *device, Numbers &into) {
    into.assign(source->shape[0], kUnwritten);
    return read({source.get()}, contiguous(into.data(), GNNC_INT32, source->shape), device);
  }
  std::string read(const io::SharedSource &source, io::Device *device) {
    return read(source, device, out);
  }
  std::string read(const std::vector<const io::Source *> &sources, const gnnc_tensor_t &into,
                   io::Device *device) {
    try {
      gnnc_read_report_t done = io::load(sources, into, device, options);
      std::lock_guard lock(mutex);
      report = done;
      return "none";
    } catch (const Error &error) {
      return error.what();
    }
  }

  std::array<io::Device *, 2> places() { return {nullptr, &gpu}; }

  int threads = threadCount();
  bool hasChecksums = true;
  StorageFaults faults;
  MockDevice gpu;
  std::deque<std::string> kept;
  std::shared_ptr<MemoryFolder> folder;
  gnnc_read_options_t options{.trusted = true};
  std::mutex mutex;
  gnnc_read_report_t report{};
  Numbers out;
};

#define EXPECT_FAULT(fault, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, fault)

TEST_F(Loads, L1RangesAndDestinationsAreCheckedBeforeAnyRead) {
  io::SharedSource source = npy(ramp(10));
  out.assign(10, kUnwritten);
  faults.reads = 0;
  auto fault = [&](int64_t first, int64_t rows, int64_t stride) {
    options.first_row = first;
    return read({source.get()}, {out.data(), GNNC_INT32, 1, {rows}, {stride}}, &gpu);
  };
  EXPECT_FAULT(fault(8, 3, 1), "cannot read 3 rows from row 8 of x.npy, which has 10");
  EXPECT_FAULT(fault(-1, 3, 1), "cannot read");
  EXPECT_FAULT(fault(INT64_MAX, 2, 1), "cannot read");
  EXPECT_FAULT(fault(2, INT64_MAX, 1), "larger than any memory");
  EXPECT_FAULT(fault(0, 3, INT64_MAX), "larger than any memory");
  EXPECT_FAULT(fault(0, 3, 0), "overlap");
  EXPECT_FAULT(fault(0, 3, -1), "negative stride");
  EXPECT_FAULT(fault(0, -3, 1), "negative size");
  EXPECT_EQ(faults.reads, 0);
  EXPECT_EQ(out, Numbers(10, kUnwritten));
}

TEST_F(Loads, L1AnIndexCannotPointOutsideItsShard) {
  for (io::zarr::Extent extent :
       {io::zarr::Extent{0, 1000}, {UINT64_MAX - 3, 20}, {8, UINT64_MAX}}) {
    io::SharedSource source = zarr(Codec::None, 1);
    std::string index(reinterpret_cast<const char *>(&extent), sizeof extent);
    io::appendChecksum(index);
    folder->files["c/0"].replace(20, 20, index);
    EXPECT_FAULT(read(source, &gpu), "reach outside the file's data");
  }
}

TEST_F(Loads, L2ShortReadsAreContinuedAndAnEarlyEndIsNamed) {
  io::SharedSource source = npy(ramp(1000));
  faults.longestRead = 7;
  for (io::Device *device : places()) {
    faults.end = UINT64_MAX;
    EXPECT_EQ(read(source, device), "none");
    EXPECT_EQ(out, ramp(1000));
    faults.end = 2000;
    EXPECT_FAULT(read(source, device), "x.npy: it ended at offset 2000");
  }
}

TEST_F(Loads, L3MembersOfABatchAgreeBeforeAnythingIsWritten) {
  io::SharedSource first = npy(ramp(4));
  out.assign(8, kUnwritten);
  gnnc_tensor_t stack = contiguous(out.data(), GNNC_INT32, std::array<int64_t, 2>{2, 4});
  for (const io::SharedSource &other : {npy(ramp(5)), npy(ramp(4), GNNC_FLOAT32)})
    EXPECT_FAULT(read({first.get(), other.get()}, stack, nullptr),
                 "in the same batch holds int32[4]");
  EXPECT_EQ(out, Numbers(8, kUnwritten));
  EXPECT_EQ(read({first.get(), zarr(Codec::Zstd, 2, 2).get()}, stack, &gpu), "none");
  EXPECT_EQ(out, (Numbers{0, 1, 2, 3, 0, 1, 2, 3}));
}

TEST_F(Loads, L4EveryTilesStatusIsChecked) {
  setThreadCount(1);
  io::SharedSource source = zarr(Codec::Zstd);
  for (int tile : {0, 1023, 1024, 2099}) {
    gpu.decodedTiles = 0;
    gpu.failingTile = tile;
    EXPECT_FAULT(read(source, &gpu), concat("store: tile [", tile, "], at offset"));
  }
  gpu.decodedTiles = 0;
  gpu.failingTile = -1;
  gpu.silentTile = 5;
  EXPECT_FAULT(read(source, &gpu), "could not decode it (status -1)");

  for (Codec codec : {Codec::Gzip, Codec::Zstd}) {
    auto cut = [](int64_t at, std::string &tile) { tile.resize(tile.size() - 3 * (at == 2)); };
    for (io::Device *device : places())
      EXPECT_FAULT(read(zarr(codec, 4, 4, cut), device),
                   "store/c/0: its compressed bytes are damaged");
  }
}

TEST_F(Loads, L5EveryTilesSizeIsChecked) {
  gpu.shortTile = 1500;
  EXPECT_FAULT(read(zarr(Codec::Zstd), &gpu), "it decodes to 15 bytes, not 16");
  for (Codec codec : {Codec::Gzip, Codec::Zstd, Codec::None})
    for (size_t count : {3, 5})
      for (io::Device *device : places()) {
        auto resize = [&](int64_t at, std::string &tile) {
          tile = at == 2 ? io::encode(codec, bytesOf(ramp(count))) : tile;
        };
        EXPECT_FAULT(read(zarr(codec, 4, 4, resize), device), codec == Codec::None
                                                                  ? "cannot be a tile of 16"
                                                              : count < 4 ? "fewer bytes"
                                                                          : "more bytes");
      }
}

// TileKernelsTest.cpp shows the same of the real kernels.
TEST_F(Loads, L6AFailedTileIsNotPlacedAndItsErrorArrives) {
  gpu.failingTile = 1;
  EXPECT_FAULT(read(zarr(Codec::Gzip, 3, 2), &gpu), "tile [1]");
  EXPECT_EQ(out, (Numbers{0, 1, kUnwritten, kUnwritten, 4, 5}));
}

TEST_F(Loads, L7BatchesOverlapAndAreWaitedForOnce) {
  setThreadCount(1);
  EXPECT_EQ(read(zarr(Codec::Zstd), &gpu), "none");
  EXPECT_EQ(gpu.batches, 3);
  EXPECT_EQ(gpu.waitsWithWork, 3);
  EXPECT_EQ(gpu.mostInFlight, 2);
}

TEST_F(Loads, L8ALoneDecodeIsCheckedBeforeItReturns) {
  gpu.failingTile = 0;
  EXPECT_FAULT(read(zarr(Codec::Zstd, 1), &gpu), "could not decode it (status 12)");
  io::SharedSource source = npy({1, 300});
  std::array<int8_t, 2> narrow{};
  EXPECT_FAULT(read({source.get()}, contiguous(narrow.data(), GNNC_INT8, source->shape), &gpu),
               "does not fit int8");
}

TEST_F(Loads, L9NoReadOutlivesAFailedLoad) {
  io::SharedSource source = npy(ramp(kLargeArray));
  faults.delay = std::chrono::milliseconds(30);
  faults.failingOffset = 3 << 20;
  for (io::Device *device : places()) {
    EXPECT_FAULT(read(source, device), "cannot read x.npy: Input/output error");
    EXPECT_EQ(faults.running, 0);
    int reads = faults.reads;
    std::this_thread::sleep_for(2 * faults.delay);
    EXPECT_EQ(faults.reads, reads);
  }
}

TEST_F(Loads, L9ALoadDoesNotWaitForUnrelatedWork) {
  std::atomic<int> busy = 0;
  std::atomic<bool> isLoaded = false;
  auto other = std::async(std::launch::async, [&] {
    parallelFor(3, [&](int64_t) {
      ++busy;
      isLoaded.wait(false);
    });
  });
  while (busy < 3)
    std::this_thread::yield();
  EXPECT_EQ(read(zarr(Codec::Zstd), &gpu), "none");
  isLoaded = true;
  isLoaded.notify_all();
  other.get();
}

TEST_F(Loads, L10GoodLoadsSucceedBesideAndAfterFailedOnes) {
  io::SharedSource good = zarr(Codec::Zstd), bad = zarr(Codec::Zstd);
  folder->files["c/0"][20'000] ^= 1;
  auto repeat = [&](MockDevice *device) {
    Numbers own;
    for (int round = 0; round < 2; ++round) {
      EXPECT_FAULT(read(bad, device, own), "checksum does not match");
      EXPECT_EQ(read(good, device, own), "none");
      EXPECT_EQ(own, ramp(kTiles * kTileNumbers));
    }
  };
  auto onHost = std::async(std::launch::async, repeat, nullptr);
  repeat(&gpu);
  onHost.get();
  EXPECT_LE(gpu.idle.size(), 6U);
}

TEST_F(Loads, L11MemoryIsKeptIfCompletionCannotBeConfirmed) {
  io::SharedSource source = zarr(Codec::Zstd, 4);
  gpu.cannotConfirm = true;
  EXPECT_FAULT(read(source, &gpu), "does not answer");
  ASSERT_EQ(gpu.abandoned.size(), 1U);
  EXPECT_TRUE(gpu.idle.empty());
  // The work runs late, on memory that must still be there.
  gpu.cannotConfirm = false;
  gpu.abandoned[0]->wait();
  EXPECT_EQ(out, ramp(16));
}

TEST_F(Loads, L12MemoryLastsUntilItsWorkHasRun) {
  setThreadCount(1);
  io::SharedSource source = npy(ramp(kLargeArray));
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_TRUE(out == ramp(kLargeArray));
  // The first batch is in flight when the second fails.
  faults.failingOffset = 3 << 20;
  EXPECT_FAULT(read(source, &gpu), "Input/output error");
  EXPECT_EQ(out[1000], 1000);
}

TEST_F(Loads, L13TheCallersWorkIsPolledAndFollowed) {
  io::SharedSource source = npy(ramp(kLargeArray));
  for (int polls : {2, 100}) {
    gpu.pollsUntilDone = polls;
    EXPECT_EQ(read(source, &gpu), "none");
    EXPECT_LT(gpu.pollsUntilDone, polls);
    EXPECT_TRUE(out == ramp(kLargeArray));
  }
  gpu.pollsUntilDone = 100;
  EXPECT_EQ(read(zarr(Codec::Gzip, 4), &gpu), "none");
  gpu.pollsUntilDone = 0;
}

constexpr unsigned kReadIntoRing = GNNC_ROUTE_PREAD | GNNC_ROUTE_PINNED_RING;

TEST_F(Loads, L13TheRingTakesOverWhereCuFileRefuses) {
  io::SharedSource source = npy(ramp(kLargeArray));
  gpu.hasGpuDirect = true;
  std::pair<int, unsigned> routes[] = {
      {100, GNNC_ROUTE_GPUDIRECT}, {2, GNNC_ROUTE_GPUDIRECT | kReadIntoRing}, {0, kReadIntoRing}};
  for (auto [served, route] : routes) {
    gpu.directReadsUntilFault = served;
    EXPECT_EQ(read(source, &gpu), "none");
    EXPECT_EQ(report.route, route);
    EXPECT_TRUE(out == ramp(kLargeArray));
  }
  gpu.directFault = GNNC_DEVICE_ERROR;
  EXPECT_FAULT(read(source, &gpu), "cuFile cannot use x.npy");
}

TEST_F(Loads, L13CuFileIsUsedWithoutGpuDirectOnlyOnRequest) {
  io::SharedSource source = npy(ramp(kLargeArray));
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_EQ(report.route, kReadIntoRing);
  options.cufile = GNNC_ALWAYS;
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_EQ(report.route, GNNC_ROUTE_CUFILE_COMPATIBLE);
  EXPECT_TRUE(out == ramp(kLargeArray));
  gpu.directReadsUntilFault = 0;
  EXPECT_FAULT(read(source, &gpu), "cuFile cannot use x.npy");
}

// AbiTest.cpp does the same for nvCOMP and cuFile.
TEST_F(Loads, L13TheCodecsMatchTheirHeaders) {
  EXPECT_EQ(ZSTD_versionNumber(), unsigned{ZSTD_VERSION_NUMBER});
  EXPECT_STREQ(zlibVersion(), ZLIB_VERSION);
  EXPECT_EQ(2U << (zlibCompileFlags() >> 6 & 3), sizeof(z_off_t));
}

TEST_F(Loads, L14CodecsAndBatchesDoNotChangeTheResult) {
  for (Codec codec : {Codec::None, Codec::Gzip, Codec::Zstd})
    for (int64_t each : {2, 35, 2100})
      for (io::Device *device : places()) {
        EXPECT_EQ(read(zarr(codec, 2100 / each, each), device), "none");
        EXPECT_EQ(out, ramp(2100));
      }
  Numbers numbers = ramp(2100), decoded(2100);
  std::string gzip = io::encode(Codec::Gzip, bytesOf(numbers));
  EXPECT_EQ(io::decode(Codec::Deflate, std::string_view(gzip).substr(10, gzip.size() - 18),
                       {reinterpret_cast<char *>(decoded.data()), 4 * decoded.size()}),
            nullptr);
  EXPECT_EQ(decoded, numbers);
}

TEST_F(Loads, L14LargeReadsAreSplitAndSmallOnesAreNot) {
  io::SharedSource small = npy(ramp(100)), large = npy(ramp(kLargeArray));
  faults.reads = 0;
  EXPECT_EQ(read(small, nullptr), "none");
  EXPECT_EQ(std::pair(report.threads, faults.reads.load()), std::pair(1, 1));
  EXPECT_EQ(read(large, nullptr), "none");
  EXPECT_EQ(std::pair(report.threads, faults.reads.load()), std::pair(3, 5));
}

TEST_F(Loads, L15NoFlippedBitIsAcceptedOrReachesTheGpusDecoder) {
  EXPECT_EQ(io::crc32c("123456789"), 0xe3069283U);
  for (Codec codec : {Codec::None, Codec::Gzip, Codec::Zstd}) {
    zarr(codec, 1);
    std::string &shard = folder->files["c/0"];
    for (size_t bit = 0; bit < 8 * shard.size(); ++bit) {
      shard[bit / 8] ^= static_cast<char>(1 << bit % 8);
      EXPECT_FAULT(read(io::openArray(folder, nullptr), places()[bit % 2]), "does not match");
      shard[bit / 8] ^= static_cast<char>(1 << bit % 8);
    }
  }
  EXPECT_EQ(gpu.decodedTiles, 0);
}

TEST_F(Loads, L15TheGpuDecodesOnlyWhatIsTrusted) {
  options.trusted = false;
  io::SharedSource source = zarr(Codec::Zstd, 4);
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_EQ(gpu.decodedTiles, 0);
  EXPECT_FAULT(report.why_cpu_decoding, "not declared trusted");
  options.gpu_decoding = GNNC_ALWAYS;
  EXPECT_FAULT(read(source, &gpu), "cannot decode store on the GPU: the file is not declared");
  options.trusted = true;
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_EQ(gpu.decodedTiles, 4);
  EXPECT_TRUE(report.route & GNNC_ROUTE_NVCOMP);

  options.gpu_decoding = GNNC_AUTO;
  gpu.missingDecoder = "there is none";
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_STREQ(report.why_cpu_decoding, "there is none");
}

TEST_F(Loads, ATileOfSeveralFramesIsDecodedOnTheHost) {
  for (Codec codec : {Codec::Gzip, Codec::Zstd}) {
    auto split = [&](int64_t at, std::string &tile) {
      if (at == 1)
        tile = io::encode(codec, bytesOf(Numbers{2})) + io::encode(codec, bytesOf(Numbers{3}));
    };
    gpu.decodedTiles = 0;
    EXPECT_EQ(read(zarr(codec, 3, 2, split), &gpu), "none");
    EXPECT_EQ(out, ramp(6));
    EXPECT_EQ(gpu.decodedTiles, 2);
  }
}

// test_io_graphs.py damages each array of a stored graph.
TEST_F(Loads, L16OffsetsIdsAndNarrowingAreChecked) {
  auto faultOf = [](const auto &work) -> std::string {
    try {
      work();
      return "none";
    } catch (const Error &error) {
      return error.what();
    }
  };
  auto expand = [&](io::Buffer<int64_t> offsets) {
    return faultOf([&] { io::expandOffsets(offsets, 2, 3, "g"); });
  };
  EXPECT_EQ(expand({0, 1, 3}), "none");
  EXPECT_FAULT(expand({1, 1, 3}), "run from 1 to 3");
  EXPECT_FAULT(expand({0, 1, 2}), "not from 0 to 3");
  EXPECT_FAULT(expand({0, 4, 3}), "decrease at position 2");
  EXPECT_FAULT(expand({0, 3}), "2 offsets for 2 rows");
  io::EdgeList edges{2, 2, {0, 2}, {1, 1}};
  EXPECT_FAULT(faultOf([&] { io::complete(edges, {}, "g"); }), "edge 1 has the source 2");

  io::SharedSource wide =
      io::vectorSource("g", io::Stored::I64, std::vector<int64_t>{1, 1LL << 31});
  for (io::Device *device : places())
    EXPECT_FAULT(read(wide, device), "does not fit int32");
}

TEST_F(Loads, ProgressRisesAndCanCancel) {
  setThreadCount(1);
  std::vector<double> shares;
  options.user_data = &shares;
  options.progress = [](void *seen, double share) {
    auto &all = *static_cast<std::vector<double> *>(seen);
    all.push_back(share);
    return all.size() != 8;
  };
  io::SharedSource source = npy(ramp(kLargeArray));
  EXPECT_EQ(read(source, &gpu), "none");
  EXPECT_EQ(shares, (std::vector<double>{0, 0.25, 0.5, 0.75, 1}));
  EXPECT_FAULT(read(source, &gpu), "cancelled");
  EXPECT_EQ(out.back(), kUnwritten);
}

} // namespace
