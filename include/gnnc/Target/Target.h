#ifndef GNNC_TARGET_TARGET_H
#define GNNC_TARGET_TARGET_H

#include "mlir/IR/Location.h"

#include <optional>
#include <string>

namespace mlir::gnn {

constexpr int64_t kWarpThreads = 32;
/// The lanes that hold one row of a product on tensor cores.
constexpr int64_t kProductLanes = 4;

/// What a program is compiled for.
struct Target {
  /// In the order of the artifact's `Backend`.
  enum class Kind : uint8_t { Cuda, Cpu, Simt, Reference };

  Kind kind = Kind::Cpu;
  /// The compute capability of GPU kernels, such as 90.
  unsigned sm = 0;
  /// The x86-64 level (2 to 4) of host code.
  unsigned cpuLevel = 0;
  /// Whether the kernels are for this compute capability alone, and not for later ones too.
  bool isExact = false;

  /// Accepts `sm_NN`, `sm_NNa` (exact), `cpu` (this machine), `x86-64-vN`, `simt` and `reference`.
  /// Otherwise reports an error at `loc`.
  static std::optional<Target> parse(StringRef name, Location loc);

  /// The name of the exact target: `cpu` comes back as its level.
  std::string name() const;

  /// Whether graph kernels are written for GPU threads, real or emulated.
  bool hasGpuKernels() const { return kind == Kind::Cuda || kind == Kind::Simt; }

  /// Whether `wgmma` may be used, which no later GPU has.
  bool hasWarpgroups() const { return isExact && sm == 90; }
  /// The most shared memory that a thread block may have, or 0 without GPU kernels.
  int64_t sharedBytes() const;

  int64_t hostVectorBytes() const { return int64_t{4} << cpuLevel; }
  int64_t hostVectorRegisters() const { return cpuLevel >= 4 ? 32 : 16; }
};

} // namespace mlir::gnn

#endif
