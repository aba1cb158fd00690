// The emulator is what checks GPU kernels without a GPU, so it must itself catch planted faults.

#include "cpu/Emulator.h"
#include "base/Error.h"

#include <gtest/gtest.h>

#include <set>

using namespace gnnc::runtime;

alignas(16) static std::array<uint32_t, 64> memory;

static void store(void *address, uint32_t value, uint32_t alignment = 4) {
  *static_cast<uint32_t *>(simt::access(address, 4, alignment, simt::Access::Store)) = value;
}

static std::string faultOf(HostKernel thread, bool cooperative = false, bool writable = true,
                           size_t words = 64, uint32_t threads = 32) {
  try {
    Emulation rules{cooperative,
                    {{std::as_writable_bytes(std::span(memory).first(words)), writable}}};
    emulate({rules, "planted", thread, nullptr, 2, threads});
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

TEST(Emulator, CatchesStrayAndMisalignedAccesses) {
  HostKernel fill = [](const void *, int64_t) {
    store(&memory[simt::blockId() * 32 + simt::threadId()], 1);
  };
  EXPECT_EQ(faultOf(fill), "");
  EXPECT_EQ(faultOf(fill, false, true, 63),
            "emulated kernel planted: a stray store of 4 bytes in thread 31 of block 1");
  EXPECT_NE(faultOf(fill, false, /*writable=*/false), "");
  EXPECT_NE(faultOf([](const void *, int64_t) { store(&memory[1], 1, 16); }).find("misaligned"),
            std::string::npos);
}

TEST(Emulator, VariesTheOrderOfThreads) {
  std::set<uint32_t> winners;
  for (int launch = 0; launch < 20; ++launch) {
    faultOf([](const void *, int64_t) {
      store(memory.data(), simt::blockId() * 32 + simt::threadId());
    });
    winners.insert(memory[0]);
  }
  EXPECT_LT(*winners.begin(), 32U);
  EXPECT_GE(*winners.rbegin(), 32U);
  EXPECT_GT(winners.size(), 4U);
}

TEST(Emulator, ShufflesWithinGroupsAndCatchesAMissingLane) {
  HostKernel swapPairs = [](const void *, int64_t) {
    uint32_t lane = simt::threadId();
    store(&memory[lane], simt::shuffle(3U << (lane & 30), lane, lane ^ 1));
  };
  ASSERT_EQ(faultOf(swapPairs, true), "");
  for (uint32_t lane = 0; lane < 32; ++lane)
    EXPECT_EQ(memory[lane], lane ^ 1);

  HostKernel oneLeaves = [](const void *, int64_t) {
    if (simt::threadId() != 5)
      simt::shuffle(~0U, 0, 1);
  };
  EXPECT_NE(faultOf(oneLeaves, true).find("not all of its lanes reach"), std::string::npos);
}

/// Each warp of two blocks of two stores its number, and then reads that of the warp `kDistance`
/// away.
template <uint32_t kScope, uint32_t kDistance, simt::Access kLoad = simt::Access::Load>
static void passAlong(const void *, int64_t) {
  uint32_t warp = simt::blockId() * 2 + simt::threadId() / 32;
  simt::barrier(kScope);
  store(&memory[warp], warp + 1);
  simt::barrier(kScope);
  void *other = simt::access(&memory[warp ^ kDistance], 4, 4, kLoad);
  store(&memory[4 + warp], *static_cast<uint32_t *>(other));
}

static std::vector<uint32_t> passedBy(HostKernel thread) {
  memory.fill(0);
  EXPECT_EQ(faultOf(thread, true, true, 64, 64), "");
  return {&memory[4], &memory[8]};
}

TEST(Emulator, ABarrierOrdersItsOwnScopeAndNoMore) {
  using Seen = std::vector<uint32_t>;
  for (int launch = 0; launch < 4; ++launch) {
    EXPECT_EQ(passedBy(passAlong<1, 1>), Seen({2, 1, 4, 3}));
    EXPECT_EQ(passedBy(passAlong<2, 2>), Seen({3, 4, 1, 2}));
    EXPECT_NE(passedBy(passAlong<1, 2>), Seen({3, 4, 1, 2}));
  }
}

TEST(Emulator, CatchesABarrierThatNotAllReach) {
  HostKernel aLaneLeaves = [](const void *, int64_t) {
    if (simt::threadId() != 5)
      simt::barrier(1);
  };
  HostKernel aWarpLeaves = [](const void *, int64_t) {
    if (simt::threadId() < 32)
      simt::barrier(1);
  };
  HostKernel aBlockLeaves = [](const void *, int64_t) {
    if (simt::blockId() == 0)
      simt::barrier(2);
  };
  for (HostKernel thread : {aLaneLeaves, aWarpLeaves, aBlockLeaves})
    EXPECT_NE(faultOf(thread, true, true, 64, 64).find("a barrier that not all"),
              std::string::npos);
}

TEST(Emulator, CatchesAReadOnlyLoadOfWhatWasStored) {
  std::string fault = faultOf(passAlong<1, 1, simt::Access::InvariantLoad>, true, true, 64, 64);
  EXPECT_NE(fault.find("a read-only load"), std::string::npos);
}
