// The generated kernels that place tiles, emulated, against the CPU's own code.

#include "io/gpu/TileKernels.h"
#include "Support.h"
#include "base/Library.h"
#include "base/Tensor.h"

#include <cstring>
#include <numeric>
#include <random>

using namespace gnnc::runtime;
using gnnc::format::kElementTypes;

namespace {

constexpr int64_t kStagedBytes = 512, kSpan = 128;

struct Tiles {
  explicit Tiles(gnnc_dtype_t type) : type(type) { Library::addFolder(GNNC_LIBRARY_FOLDER); }

  void add(io::Box box, int32_t status = 0, size_t size = kStagedBytes) {
    box.decodedBytes = kStagedBytes;
    boxes.push_back(box);
    statuses.push_back(status);
    sizes.push_back(size);
  }

  /// Emulation fills all outputs with ones first.
  void run() {
    misfits.resize(boxes.size());
    io::placeByKernel({std::ssize(boxes), 5000, boxes.data(), statuses.data(), sizes.data(), staged,
                       contiguous(out.data(), type, {&kSpan, 1}), misfits.data()},
                      GNNC_DEVICE_CPU, nullptr);
  }

  gnnc_dtype_t type;
  std::vector<io::Box> boxes;
  std::vector<int32_t> statuses, misfits;
  std::vector<size_t> sizes;
  alignas(8) std::array<char, kStagedBytes> staged{};
  std::vector<int64_t> out = std::vector<int64_t>(kSpan, -1);
};

io::Box boxOf(int64_t type, const io::Region &region, const io::Point &from, const io::Point &to) {
  io::Box box{type};
  io::setAxes(box, region, from.data(), to.data());
  return box;
}

/// One conversion keeps a NaN's payload, and another does not.
void forgetPayloads(std::vector<int64_t> &words, gnnc_dtype_t type) {
  constexpr std::array<uint64_t, 4> kInfinities = {0x7c00, 0x7f80, 0x7f800000, 0x7ffULL << 52};
  int64_t bytes = elementBytes(type);
  for (int64_t at = 0; type <= GNNC_FLOAT64 && at < kSpan; ++at) {
    char *element = reinterpret_cast<char *>(words.data()) + at * bytes;
    uint64_t bits = 0;
    std::memcpy(&bits, element, bytes);
    if ((bits & ~(1ULL << (8 * bytes - 1))) > kInfinities[type])
      std::memset(element, 0xff, bytes);
  }
}

TEST(TileKernels, ConvertAsTheCpuDoes) {
  std::mt19937_64 random(0);
  int misfits = 0, fits = 0;
  for (int to = 0; to < gnnc::format::kTypesInMemory; ++to)
    for (int64_t from = 0; from < std::ssize(kElementTypes); ++from) {
      if (!isConvertible(kElementTypes[from], kElementTypes[to]))
        continue;
      // A tile for each element, so that each has its own verdict.
      Tiles tiles(static_cast<gnnc_dtype_t>(to));
      std::vector<int64_t> expected = tiles.out;
      std::vector<int32_t> verdicts;
      for (int64_t at = 0; at < kStagedBytes / 8; ++at) {
        int64_t bits = static_cast<int64_t>(random()) >> (at % 2 ? at : 0);
        std::memcpy(&tiles.staged[8 * at], &bits, 8);
        io::Box box = boxOf(from, {}, {}, {});
        box.isSwapped = at % 3 == 0;
        box.from = 8 * at;
        box.to = at;
        tiles.add(box);
        bool isFit = io::place(box, tiles.staged.data(), expected.data(), tiles.type);
        verdicts.push_back(isFit ? -1 : 1);
        ++(isFit ? fits : misfits);
      }
      tiles.run();
      SCOPED_TRACE(concat(kElementTypes[from].name, " to ", kElementTypes[to].name));
      forgetPayloads(tiles.out, tiles.type);
      forgetPayloads(expected, tiles.type);
      EXPECT_EQ(tiles.misfits, verdicts);
      EXPECT_EQ(tiles.out, expected);
    }
  EXPECT_GT(std::min(fits, misfits), 500);
}

TEST(TileKernels, FollowStridesOnBothSides) {
  Tiles tiles(GNNC_INT64);
  std::iota(tiles.staged.begin(), tiles.staged.end(), 0);
  tiles.add(boxOf(GNNC_UINT8, {3, {}, {2, 3, 4}}, {1, 2, 6}, {50, 10, 2}));
  tiles.run();
  std::vector<int64_t> expected(kSpan, -1);
  for (int at = 0; at < 24; ++at)
    expected[at / 12 * 50 + at / 4 % 3 * 10 + at % 4 * 2] = at / 12 + at / 4 % 3 * 2 + at % 4 * 6;
  EXPECT_EQ(tiles.out, expected);
}

TEST(TileKernels, L6WriteNothingForATileWithABadStatusOrSize) {
  Tiles tiles(GNNC_INT64);
  for (auto [status, size] :
       {std::pair(0, 512), {12, 512}, {0, 511}, {0, 513}, {-1, 0}, {0, 512}}) {
    io::Box box = boxOf(GNNC_INT64, {}, {}, {});
    box.to = std::ssize(tiles.boxes);
    tiles.add(box, status, size);
  }
  tiles.run();
  tiles.out.resize(6);
  EXPECT_EQ(tiles.out, (std::vector<int64_t>{0, -1, -1, -1, -1, 0}));
}

} // namespace
