#include "cpu/Emulator.h"

#include "base/Error.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <ucontext.h>
#include <unordered_set>
#include <utility>

namespace gnnc::runtime {
namespace {

constexpr uint32_t kWarpThreads = 32;
constexpr uint32_t kTf32Bits = 0xffffe000;
constexpr size_t kStackBytes = size_t{1} << 20;

std::array<float, 2> unpack(simt::Factors type, uint32_t bits) {
  if (type == simt::Factors::Tf32)
    return {std::bit_cast<float>(bits & kTf32Bits), 0};
  if (type == simt::Factors::BFloat16)
    return {std::bit_cast<float>(bits << 16), std::bit_cast<float>(bits & 0xffff0000)};
  auto halves = std::bit_cast<std::array<_Float16, 2>>(bits);
  return {halves[0], halves[1]};
}

struct Lane {
  enum class State : uint8_t {
    Runnable,
    Shuffling,
    Multiplying,
    LoadingMatrices,
    AtBarrier,
    Finished
  };
  State state = State::Finished;
  ucontext_t fiber{};
  /// The shuffle that it is in, which is a vote if it has no source.
  uint32_t members = 0, offered = 0, received = 0;
  std::optional<uint32_t> source;
  /// Its fragments of the product that it is in.
  simt::Factors type{};
  std::array<uint32_t, 6> factors{};
  std::array<float, 4> sums{};
  /// The row that it gives to `ldmatrix`, and what it gets.
  std::array<uint16_t, 8> row{};
  bool isTransposed = false;
  std::array<uint32_t, 4> matrices{};
  struct Copy {
    void *to;
    uint32_t bytes;
    std::array<std::byte, 16> contents;
  };
  std::vector<Copy> copies;
  /// How many blocks meet at the barrier that it is at.
  uint32_t scope = 0;
};

struct Warp {
  bool isAll(Lane::State state) const {
    return std::ranges::all_of(lanes, [&](const Lane &lane) { return lane.state == state; });
  }

  /// Completes each shuffle whose members all wait in it, and says whether there was one.
  bool completeShuffles() {
    uint32_t completed = 0, examined = 0;
    for (uint32_t first = 0; first < kWarpThreads; ++first) {
      const Lane &leader = lanes[first];
      if (leader.state != Lane::State::Shuffling || examined >> first & 1)
        continue;
      uint32_t arrived = 0, votes = 0;
      for (uint32_t index = first; index < kWarpThreads; ++index) {
        const Lane &lane = lanes[index];
        if (lane.state == leader.state && lane.members == leader.members &&
            lane.source.has_value() == leader.source.has_value()) {
          arrived |= 1U << index;
          votes |= uint32_t{lane.offered != 0} << index;
        }
      }
      examined |= arrived;
      for (uint32_t index = first; index < kWarpThreads && arrived == leader.members; ++index) {
        Lane &lane = lanes[index];
        if (arrived >> index & arrived >> lane.source.value_or(index) & 1) {
          lane.received = lane.source ? lanes[*lane.source].offered : votes;
          completed |= 1U << index;
        }
      }
    }
    for (uint32_t index = 0; index < kWarpThreads; ++index)
      if (completed >> index & 1)
        lanes[index].state = Lane::State::Runnable;
    return completed != 0;
  }

  /// The fragments lie as the PTX manual lays them out. A register holds one TF32 factor, or two of
  /// 16 bits that are neighbours along the depth.
  bool completeProduct() {
    if (!isAll(Lane::State::Multiplying))
      return false;
    // Eight rows of the left factor, eight more, and the columns of the right one.
    std::array<std::array<std::array<float, 16>, 8>, 3> lines{};
    for (uint32_t index = 0; index < kWarpThreads; ++index) {
      for (uint32_t held = 0; held < 6; ++held) {
        uint32_t half = held < 4 ? held / 2 : held % 2;
        std::ranges::copy(unpack(lanes[0].type, lanes[index].factors[held]),
                          &lines[held < 4 ? held % 2 : 2][index / 4][half * 8 + index % 4 * 2]);
      }
    }
    for (uint32_t index = 0; index < kWarpThreads; ++index) {
      for (uint32_t held = 0; held < 4; ++held) {
        const auto &row = lines[held / 2][index / 4], &column = lines[2][index % 4 * 2 + held % 2];
        float &sum = lanes[index].sums[held];
        sum = std::inner_product(row.begin(), row.end(), column.begin(), sum);
      }
      lanes[index].state = Lane::State::Runnable;
    }
    return true;
  }

  bool completeMatrixLoad() {
    if (!isAll(Lane::State::LoadingMatrices))
      return false;
    for (uint32_t index = 0; index < kWarpThreads; ++index) {
      for (uint32_t matrix = 0; matrix < 4; ++matrix) {
        auto at = [&](uint32_t along) -> uint32_t {
          return lanes[0].isTransposed ? lanes[matrix * 8 + along].row[index / 4]
                                       : lanes[matrix * 8 + index / 4].row[along];
        };
        lanes[index].matrices[matrix] = at(index % 4 * 2) | at(index % 4 * 2 + 1) << 16;
      }
      lanes[index].state = Lane::State::Runnable;
    }
    return true;
  }

  uint32_t block = 0, firstThread = 0;
  std::array<Lane, kWarpThreads> lanes;
  std::unique_ptr<char[]> stacks;
};

/// Runs each warp as far as it can go before the next. So without a barrier between them, one warp
/// is as likely to miss what another writes as to see it.
class Emulator {
public:
  Emulator(const EmulatedLaunch &launch, uint32_t seed)
      : launch(launch), reversed(seed % 2), random(seed), outer(std::exchange(current, this)) {
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
  }

  Emulator(const Emulator &) = delete;
  ~Emulator() { current = outer; }

  void run() {
    int64_t warps = launch.blocks * warpsPerBlock();
    for (int64_t step = 0; step < warps && fault.empty(); ++step) {
      int64_t number = reversed ? warps - 1 - step : step;
      if (!warp)
        warp = std::make_unique<Warp>();
      warp->block = number / warpsPerBlock();
      warp->firstThread = number % warpsPerBlock() * kWarpThreads;
      if (parked.empty() && step % warpsPerBlock() == 0)
        sharedArrays.clear();
      launch.cooperative ? startWarp() : runWarp();
      while (fault.empty() && passBarrier()) {
      }
    }
    if (!parked.empty()) {
      warp = std::move(parked.front());
      lane = 0;
      report("a barrier that not all of its threads reach");
    }
    if (!fault.empty())
      fail(GNNC_DEVICE_ERROR, "emulated kernel ", launch.name, ": ", fault);
  }

  uint32_t threadId() const { return warp->firstThread + lane; }
  uint32_t blockId() const { return warp->block; }
  Lane &currentLane() { return warp->lanes[lane]; }

  void wait(Lane::State state) {
    if (!launch.cooperative)
      return report("a wait for other threads, which this kernel was not known to have,");
    currentLane().state = state;
    swapcontext(&currentLane().fiber, &scheduler);
  }

  void *shared(uint32_t array, uint32_t bytes) {
    return sharedArrays[blockId()].try_emplace(array, bytes, std::byte{0xcd}).first->second.data();
  }

  void *access(void *address, uint32_t bytes, uint32_t alignment, simt::Access kind) {
    bool isStore = kind == simt::Access::Store;
    auto start = reinterpret_cast<uintptr_t>(address);
    auto holds = [&](const EmulatedLaunch::Region &region) {
      uintptr_t offset = start - reinterpret_cast<uintptr_t>(region.bytes.data());
      return offset <= region.bytes.size() && bytes <= region.bytes.size() - offset &&
             (region.writable || !isStore);
    };
    bool inside = std::ranges::any_of(launch.regions, holds) ||
                  std::ranges::any_of(sharedArrays[blockId()], [&](auto &array) {
                    return holds({array.second, /*writable=*/true});
                  });
    if (!inside || start % alignment != 0) {
      report(inside ? "a misaligned " : "a stray ", isStore ? "store" : "load", " of ", bytes,
             " bytes");
      return harmless.data();
    }
    // Only a kernel with barriers has any business reading what it wrote.
    if (isStore && hasBarriers)
      for (uint32_t byte = 0; byte < bytes; ++byte)
        stored.insert(start + byte);
    if (kind == simt::Access::InvariantLoad && stored.contains(start))
      report("a read-only load of what the kernel has stored");
    return address;
  }

  static thread_local Emulator *current;

private:
  int64_t warpsPerBlock() const { return launch.threads / kWarpThreads; }

  template <typename... Parts>
  void report(const Parts &...parts) {
    if (fault.empty())
      fault = concat(parts..., " in thread ", threadId(), " of block ", blockId());
  }

  void runWarp() {
    for (uint32_t next : order) {
      stopIfAsked();
      lane = next;
      launch.thread(launch.arguments, warp->block);
    }
  }

  static void runFiber() {
    current->launch.thread(current->launch.arguments, current->blockId());
    current->currentLane().state = Lane::State::Finished;
  }

  void startFiber(uint32_t index) {
    ucontext_t &fiber = warp->lanes[index].fiber;
    warp->lanes[index].copies.clear();
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = &warp->stacks[index * kStackBytes];
    fiber.uc_stack.ss_size = kStackBytes;
    fiber.uc_link = &scheduler;
    makecontext(&fiber, runFiber, 0);
  }

  void startWarp() {
    if (!warp->stacks)
      warp->stacks = std::make_unique_for_overwrite<char[]>(kWarpThreads * kStackBytes);
    for (uint32_t index : order)
      startFiber(index);
    advanceWarp();
  }

  /// Runs all lanes to their end, or else to a barrier, where it parks the warp.
  void advanceWarp() {
    for (Lane &each : warp->lanes)
      each.state = Lane::State::Runnable;
    do {
      stopIfAsked();
      for (uint32_t next : order) {
        lane = next;
        if (currentLane().state == Lane::State::Runnable)
          swapcontext(&scheduler, &currentLane().fiber);
      }
    } while (warp->completeProduct() || warp->completeMatrixLoad() || warp->completeShuffles());

    auto isElsewhere = [&](const Lane &each) {
      return each.state != Lane::State::AtBarrier || each.scope != warp->lanes[0].scope;
    };
    if (std::ranges::none_of(warp->lanes, isElsewhere)) {
      hasBarriers = true;
      parked.push_back(std::move(warp));
      return;
    }
    for (lane = 0; lane < kWarpThreads; ++lane)
      if (currentLane().state != Lane::State::Finished)
        report(currentLane().state == Lane::State::AtBarrier
                   ? "a barrier that not all of its threads reach"
                   : "a shuffle or product that not all of its lanes reach");
  }

  /// Lets the warps go on, in a new order, that have all reached a barrier. Says whether any had.
  bool passBarrier() {
    for (const std::unique_ptr<Warp> &waiting : parked) {
      uint32_t scope = waiting->lanes[0].scope, group = waiting->block / scope;
      auto meets = [&](const std::unique_ptr<Warp> &other) {
        return other->lanes[0].scope == scope && other->block / scope == group;
      };
      if (std::ranges::count_if(parked, meets) != scope * warpsPerBlock())
        continue;
      auto met = std::ranges::partition(parked, std::not_fn(meets));
      std::vector released(std::move_iterator(met.begin()), std::move_iterator(met.end()));
      parked.resize(parked.size() - released.size());
      std::shuffle(released.begin(), released.end(), random);
      for (std::unique_ptr<Warp> &next : released) {
        warp = std::move(next);
        advanceWarp();
      }
      return true;
    }
    return false;
  }

  alignas(64) std::array<std::byte, 4096> harmless{};
  const EmulatedLaunch &launch;
  bool reversed, hasBarriers = false;
  std::minstd_rand random;
  /// A signal's handler may launch a kernel in the middle of another.
  Emulator *outer;
  std::array<uint32_t, kWarpThreads> order{};
  /// The one that runs, whose stacks the next one takes over; and those that wait at barriers.
  std::unique_ptr<Warp> warp;
  std::vector<std::unique_ptr<Warp>> parked;
  std::unordered_set<uintptr_t> stored;
  /// By block, and then by number.
  std::map<uint32_t, std::map<uint32_t, std::vector<std::byte>>> sharedArrays;
  ucontext_t scheduler{};
  uint32_t lane = 0;
  std::string fault;
};

thread_local Emulator *Emulator::current = nullptr;

} // namespace

void emulate(const EmulatedLaunch &launch) {
  // A simple count would give a function of two launches the same direction in every call.
  static std::atomic<uint32_t> launches = 0;
  std::make_unique<Emulator>(launch, std::mt19937(++launches)())->run();
}

uint32_t simt::threadId() { return Emulator::current->threadId(); }
uint32_t simt::blockId() { return Emulator::current->blockId(); }

static uint32_t exchange(uint32_t members, uint32_t value, std::optional<uint32_t> source) {
  Lane &self = Emulator::current->currentLane();
  self.members = members;
  self.offered = value;
  self.source = source;
  Emulator::current->wait(Lane::State::Shuffling);
  return self.received;
}

uint32_t simt::shuffle(uint32_t members, uint32_t value, uint32_t source) {
  return exchange(members, value, source % kWarpThreads);
}

uint32_t simt::ballot(uint32_t members, uint32_t condition) {
  return exchange(members, condition, std::nullopt);
}

void *simt::shared(uint32_t array, uint32_t bytes) {
  return Emulator::current->shared(array, bytes);
}

void simt::barrier(uint32_t blocks) {
  Emulator::current->currentLane().scope = std::max(blocks, 1U);
  Emulator::current->wait(Lane::State::AtBarrier);
}

float simt::exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
float simt::log2(float x) { return std::log2(x); }

void simt::multiplyFragments(Factors type, std::array<uint32_t, 6> factors,
                             std::array<float, 4> sums) {
  Lane &self = Emulator::current->currentLane();
  self.type = type;
  self.factors = factors;
  self.sums = sums;
  Emulator::current->wait(Lane::State::Multiplying);
}

void simt::loadMatrices(void *row, uint32_t transposed) {
  Lane &self = Emulator::current->currentLane();
  std::memcpy(self.row.data(), access(row, sizeof self.row, sizeof self.row, Access::Load),
              sizeof self.row);
  self.isTransposed = transposed != 0;
  Emulator::current->wait(Lane::State::LoadingMatrices);
}

uint32_t simt::matrix(uint32_t index) { return Emulator::current->currentLane().matrices[index]; }

void simt::beginCopy(void *to, void *from, uint32_t bytes, uint32_t given) {
  Lane::Copy copy{access(to, bytes, bytes, Access::Store), bytes};
  std::memcpy(copy.contents.data(), access(from, bytes, bytes, Access::InvariantLoad),
              std::min(given, bytes));
  std::memset(copy.to, 0xff, bytes);
  Emulator::current->currentLane().copies.push_back(copy);
}

void simt::finishCopies() {
  for (const Lane::Copy &copy : std::exchange(Emulator::current->currentLane().copies, {}))
    std::memcpy(copy.to, copy.contents.data(), copy.bytes);
}

float simt::product(uint32_t index) { return Emulator::current->currentLane().sums[index]; }

void *simt::access(void *address, uint32_t bytes, uint32_t alignment, Access kind) {
  return Emulator::current->access(address, bytes, alignment, kind);
}

} // namespace gnnc::runtime
