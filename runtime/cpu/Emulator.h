// SIMT emulation: runs a GPU kernel's own code on the host, to test it where there is no GPU.

#ifndef GNNC_RUNTIME_CPU_EMULATOR_H
#define GNNC_RUNTIME_CPU_EMULATOR_H

#include "cpu/HostImage.h"

#include <span>

namespace gnnc::runtime {

struct EmulatedLaunch {
  struct Region {
    std::span<std::byte> bytes;
    bool writable;
  };

  std::string_view name;
  HostKernel thread;
  const uint64_t *arguments;
  int64_t blocks;
  uint32_t threads;
  /// Whether threads exchange values, and so need a stack each.
  bool cooperative;
  /// All the memory that the kernel may touch.
  std::vector<Region> regions;
};

/// Throws on what a GPU would fault or hang on: a stray or misaligned access, or a shuffle that
/// some of its lanes never reach. Successive launches run their threads in different orders, so
/// that a kernel that depends on the order gives different results.
void emulate(const EmulatedLaunch &launch);

/// What emulated kernels call in place of NVVM's intrinsics.
namespace simt {
uint32_t threadId();
uint32_t blockId();
uint32_t shuffleXor(uint32_t members, uint32_t value, uint32_t distance);
void *access(void *address, uint32_t bytes, uint32_t alignment, uint32_t isStore);
} // namespace simt

} // namespace gnnc::runtime

#endif
