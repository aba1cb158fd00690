#ifndef GNNC_TARGET_DEVICE_H
#define GNNC_TARGET_DEVICE_H

#include "gnnc/Target/Target.h"

namespace mlir::gnn {

/// The limits of a common GPU of one compute capability. Its other GPUs differ in size, which costs
/// them some speed and nothing else.
struct Device {
  unsigned sm;
  int64_t multiprocessors;
  /// The most threads on one multiprocessor.
  int64_t residentThreads;
  /// The most shared memory of one thread block.
  int64_t sharedKibibytes;
  double gigahertz;
  double memoryGigabytesPerSecond;
  double l2Megabytes;

  // These are the same from sm_80 on. Rates are those of one multiprocessor.
  static constexpr int64_t kRegisters = 65536, kThreadRegisters = 255, kRegisterGranule = 8;
  static constexpr int64_t kWarpInstructionsPerCycle = 4, kL2BytesPerCycle = 64;
  /// The widest access of a thread, and the units in which L2, memory and L1 are read.
  static constexpr int64_t kAccessBytes = 16, kSectorBytes = 32, kBurstBytes = 64, kLineBytes = 128;

  /// The table's latest device that is no later than `target`, which has GPU kernels. The emulator
  /// is an H100.
  static const Device &of(const Target &target);
};

} // namespace mlir::gnn

#endif
