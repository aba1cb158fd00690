// Chooses how threads share the work of measuring one row in a search.

#include "PairEmitter.h"

#include "gnnc/Target/Device.h"

#include <numeric>

namespace mlir::gnn {

/// Eight lanes, with 16 bytes each, read one cache line.
constexpr int64_t kLineLanes = 8;
/// More lanes take more shuffles, and more steps take more registers. So lanes are added until each
/// has `kUsualSteps` vectors, but one lane alone takes a row of up to `kMostStepsAlone`.
constexpr int64_t kUsualSteps = 2, kMostStepsAlone = 4;
constexpr int64_t kAccessesInFlight = 6, kMaxFlight = 4;
/// Limits on unrolling, which keeps the query's elements in a GPU's registers or on a CPU's stack.
constexpr int64_t kMaxGpuElements = 64, kMaxGpuSteps = 16, kMaxCpuSteps = 128;

/// The size in bytes of the narrowest element among the lines that are read for each row, at most
/// 4.
static int64_t narrowestOfRows(Block &body, const PairAnalysis &analysis) {
  int64_t bytes = 4;
  for (ReadOp read : body.getOps<ReadOp>())
    if (read.readsLine() && analysis.variesWithRow(read))
      bytes = std::min(bytes, elementBytes(read.getTable().getType()));
  return bytes;
}

LineSchedule LineSchedule::choose(Block &body, const Target &target, std::optional<int64_t> lanes) {
  PairAnalysis analysis(body);
  int64_t length = analysis.lineLength();
  LineSchedule s;
  if (!target.hasGpuKernels()) {
    // A vector is one register of 16-bit integers, or two of floats, which gives two independent
    // sums.
    s.vector = std::min<int64_t>(target.hostVectorBytes() / 2, llvm::bit_floor<uint64_t>(length));
    s.steps = length / s.vector;
    s.isUnrolled = s.steps <= kMaxCpuSteps;
    return s;
  }
  s.vector = std::gcd(length, Device::kAccessBytes / narrowestOfRows(body, analysis));
  int64_t vectors = length / s.vector;
  s.lanes = vectors <= kMostStepsAlone ? 1 : kLineLanes;
  while (s.lanes > 1 && s.lanes < kWarpThreads && vectors > s.lanes * kUsualSteps)
    s.lanes *= 2;
  s.lanes = lanes.value_or(s.lanes);
  s.steps = llvm::divideCeilSigned(vectors, s.lanes);
  s.isUnrolled = s.steps <= kMaxGpuSteps && s.steps * s.vector <= kMaxGpuElements;
  int64_t fitting = std::clamp<int64_t>(kAccessesInFlight / s.steps, 1, kMaxFlight);
  s.flight = std::min<int64_t>(llvm::bit_ceil<uint64_t>(fitting), s.lanes);
  return s;
}

} // namespace mlir::gnn
