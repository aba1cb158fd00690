#include "cpu/Emulator.h"

#include "core/Error.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>
#include <ucontext.h>

namespace gnnc::runtime {
namespace {

constexpr uint32_t kWarpThreads = 32;
constexpr uint32_t kTf32Bits = 0xffffe000;
constexpr size_t kStackBytes = size_t{1} << 20;

struct Lane {
  enum class State : uint8_t { Runnable, Waiting, Multiplying, Finished };
  State state = State::Finished;
  ucontext_t fiber{};
  /// The shuffle that a waiting lane is in.
  uint32_t members = 0, offered = 0, distance = 0, received = 0;
  /// Its fragments of the product that it is in.
  std::array<uint32_t, 4> left{};
  std::array<uint32_t, 2> right{};
  std::array<float, 4> sums{};
};

class Emulator {
public:
  Emulator(const EmulatedLaunch &launch, uint32_t seed) : launch(launch), reversed(seed % 2) {
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::minstd_rand(seed));
    if (launch.cooperative)
      stacks = std::make_unique_for_overwrite<char[]>(kWarpThreads * kStackBytes);
  }

  void run() {
    int64_t warpsPerBlock = launch.threads / kWarpThreads, warps = launch.blocks * warpsPerBlock;
    for (int64_t step = 0; step < warps && fault.empty(); ++step) {
      int64_t warp = reversed ? warps - 1 - step : step;
      block = warp / warpsPerBlock;
      firstThread = warp % warpsPerBlock * kWarpThreads;
      launch.cooperative ? interleaveWarp() : runWarp();
    }
    if (!fault.empty())
      fail(GNNC_DEVICE_ERROR, "emulated kernel ", launch.name, ": ", fault);
  }

  uint32_t threadId() const { return firstThread + lane; }
  uint32_t blockId() const { return block; }

  uint32_t shuffleXor(uint32_t members, uint32_t value, uint32_t distance) {
    Lane &self = lanes[lane];
    self.state = Lane::State::Waiting;
    self.members = members;
    self.offered = value;
    self.distance = distance;
    swapcontext(&self.fiber, &scheduler);
    return self.received;
  }

  Lane &currentLane() { return lanes[lane]; }

  void awaitProduct() {
    lanes[lane].state = Lane::State::Multiplying;
    swapcontext(&lanes[lane].fiber, &scheduler);
  }

  void *access(void *address, uint32_t bytes, uint32_t alignment, bool isStore) {
    auto start = reinterpret_cast<uintptr_t>(address);
    bool inside = std::ranges::any_of(launch.regions, [&](const EmulatedLaunch::Region &region) {
      uintptr_t offset = start - reinterpret_cast<uintptr_t>(region.bytes.data());
      return offset <= region.bytes.size() && bytes <= region.bytes.size() - offset &&
             (region.writable || !isStore);
    });
    if (inside && start % alignment == 0)
      return address;
    report(inside ? "a misaligned " : "a stray ", isStore ? "store" : "load", " of ", bytes,
           " bytes");
    return harmless.data();
  }

  static thread_local Emulator *current;

private:
  template <typename... Parts>
  void report(const Parts &...parts) {
    if (fault.empty())
      fault = concat(parts..., " in thread ", threadId(), " of block ", block);
  }

  void runWarp() {
    for (uint32_t next : order) {
      lane = next;
      launch.thread(launch.arguments, block);
    }
  }

  static void runFiber() {
    current->launch.thread(current->launch.arguments, current->block);
    current->lanes[current->lane].state = Lane::State::Finished;
  }

  void startFiber(uint32_t index) {
    ucontext_t &fiber = lanes[index].fiber;
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = &stacks[index * kStackBytes];
    fiber.uc_stack.ss_size = kStackBytes;
    fiber.uc_link = &scheduler;
    makecontext(&fiber, runFiber, 0);
    lanes[index].state = Lane::State::Runnable;
  }

  void interleaveWarp() {
    for (uint32_t index : order)
      startFiber(index);
    do {
      for (uint32_t next : order) {
        lane = next;
        if (lanes[lane].state == Lane::State::Runnable)
          swapcontext(&scheduler, &lanes[lane].fiber);
      }
    } while (completeShuffles() || completeProduct());
    for (lane = 0; lane < kWarpThreads; ++lane)
      if (lanes[lane].state != Lane::State::Finished)
        report("a shuffle or product that not all of its lanes reach");
  }

  /// Completes each shuffle whose members all wait in it, and says whether there was one.
  bool completeShuffles() {
    uint32_t completed = 0;
    for (uint32_t index = 0; index < kWarpThreads; ++index) {
      Lane &self = lanes[index];
      uint32_t arrived = 0, partner = (index ^ self.distance) % kWarpThreads;
      for (uint32_t other = 0; other < kWarpThreads; ++other)
        if (lanes[other].state == Lane::State::Waiting && lanes[other].members == self.members)
          arrived |= 1U << other;
      if (arrived == self.members && (arrived >> index & 1) && (arrived >> partner & 1)) {
        self.received = lanes[partner].offered;
        completed |= 1U << index;
      }
    }
    for (uint32_t index = 0; index < kWarpThreads; ++index)
      if (completed >> index & 1)
        lanes[index].state = Lane::State::Runnable;
    return completed != 0;
  }

  /// The fragments lie as the PTX manual lays them out for `mma.m16n8k8` on TF32.
  bool completeProduct() {
    if (!std::ranges::all_of(
            lanes, [](const Lane &each) { return each.state == Lane::State::Multiplying; }))
      return false;
    auto number = [](uint32_t bits) { return std::bit_cast<float>(bits & kTf32Bits); };
    for (uint32_t index = 0; index < kWarpThreads; ++index) {
      for (uint32_t held = 0; held < 4; ++held) {
        uint32_t group = index / 4, lower = held / 2, column = index % 4 * 2 + held % 2;
        for (uint32_t depth = 0; depth < 8; ++depth)
          lanes[index].sums[held] +=
              number(lanes[group * 4 + depth % 4].left[depth / 4 * 2 + lower]) *
              number(lanes[column * 4 + depth % 4].right[depth / 4]);
      }
      lanes[index].state = Lane::State::Runnable;
    }
    return true;
  }

  alignas(64) std::array<std::byte, 4096> harmless{};
  const EmulatedLaunch &launch;
  bool reversed;
  std::array<uint32_t, kWarpThreads> order{};
  std::array<Lane, kWarpThreads> lanes;
  std::unique_ptr<char[]> stacks;
  ucontext_t scheduler{};
  uint32_t block = 0, firstThread = 0, lane = 0;
  std::string fault;
};

thread_local Emulator *Emulator::current = nullptr;

} // namespace

void emulate(const EmulatedLaunch &launch) {
  // A simple count would give a function of two launches the same direction in every call.
  static std::atomic<uint32_t> launches = 0;
  auto emulator = std::make_unique<Emulator>(launch, std::mt19937(++launches)());
  Emulator::current = emulator.get();
  emulator->run();
}

uint32_t simt::threadId() { return Emulator::current->threadId(); }
uint32_t simt::blockId() { return Emulator::current->blockId(); }

uint32_t simt::shuffleXor(uint32_t members, uint32_t value, uint32_t distance) {
  return Emulator::current->shuffleXor(members, value, distance);
}

float simt::exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
float simt::log2(float x) { return std::log2(x); }

void simt::multiply(uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1,
                    float c0, float c1, float c2, float c3) {
  Lane &self = Emulator::current->currentLane();
  self.left = {a0, a1, a2, a3};
  self.right = {b0, b1};
  self.sums = {c0, c1, c2, c3};
  Emulator::current->awaitProduct();
}

float simt::product(uint32_t index) { return Emulator::current->currentLane().sums[index]; }

void *simt::access(void *address, uint32_t bytes, uint32_t alignment, uint32_t isStore) {
  return Emulator::current->access(address, bytes, alignment, isStore != 0);
}

} // namespace gnnc::runtime
