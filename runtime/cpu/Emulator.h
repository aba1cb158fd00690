// SIMT emulation: runs a GPU kernel's own code on the host, to test it where there is no GPU.

#ifndef GNNC_RUNTIME_CPU_EMULATOR_H
#define GNNC_RUNTIME_CPU_EMULATOR_H

#include "cpu/HostImage.h"

#include <array>
#include <span>

namespace gnnc::runtime {

struct Emulation {
  struct Region {
    std::span<std::byte> bytes;
    bool writable;
  };

  /// Whether threads wait for each other, and so need a stack each.
  bool cooperative;
  /// All the memory that the kernel may touch.
  std::vector<Region> regions;
};

struct EmulatedLaunch : Emulation {
  std::string_view name;
  HostKernel thread;
  const void *arguments;
  int64_t blocks;
  uint32_t threads;
};

/// Throws on what a GPU would fault or hang on: a stray or misaligned access, or a shuffle, product
/// or barrier that some of its threads never reach; and on a load that a GPU's read-only cache
/// could answer with stale data. Successive launches run their threads in different orders, so that
/// a kernel that depends on the order gives different results.
void emulate(const EmulatedLaunch &launch);

/// What emulated kernels call in place of NVVM's intrinsics.
namespace simt {
uint32_t threadId();
uint32_t blockId();
uint32_t shuffle(uint32_t members, uint32_t value, uint32_t source);
uint32_t ballot(uint32_t members, uint32_t condition);
/// This block's copy of an array in shared memory, which starts as rubbish.
void *shared(uint32_t array, uint32_t bytes);
/// For all threads of this block's aligned group of `blocks`.
void barrier(uint32_t blocks);
float exp2(float x);
float log2(float x);
enum class Factors : uint8_t { Tf32, BFloat16, Float16 };
void multiplyFragments(Factors type, std::array<uint32_t, 6> factors, std::array<float, 4> sums);
/// `mma.m16n8k8`, or for 16 bits `m16n8k16`, on this lane's fragments. `product` then gives each of
/// its four sums.
template <Factors Type>
void multiply(uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1,
              float c0, float c1, float c2, float c3) {
  multiplyFragments(Type, {a0, a1, a2, a3, b0, b1}, {c0, c1, c2, c3});
}
float product(uint32_t index);
/// `ldmatrix.x4`, given this lane's row. `matrix` then gives its share of each of the four.
void loadMatrices(void *row, uint32_t transposed);
uint32_t matrix(uint32_t index);
/// `cp.async`, which reads `given` bytes and pads them with zeros. Until the thread finishes its
/// copies, their destinations hold rubbish.
void beginCopy(void *to, void *from, uint32_t bytes, uint32_t given);
void finishCopies();
// NOLINTNEXTLINE(performance-enum-size): generated code passes 32 bits.
enum class Access : uint32_t { Load, Store, InvariantLoad };
void *access(void *address, uint32_t bytes, uint32_t alignment, Access kind);
} // namespace simt

} // namespace gnnc::runtime

#endif
