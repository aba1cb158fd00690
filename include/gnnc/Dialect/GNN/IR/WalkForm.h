// How the kernels of a `gnn.aggregate` are built, as far as their cost model must know.

#ifndef GNNC_DIALECT_GNN_IR_WALKFORM_H
#define GNNC_DIALECT_GNN_IR_WALKFORM_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

constexpr int64_t kWalkBlockThreads = 128;
/// A GPU's walk with at most this many edges in flight reads the next ones' indices ahead.
constexpr int64_t kMaxUnrollToReadAhead = 4;
/// A sum of at most this many rows needs no second stage.
constexpr int64_t kShortSum = 256;
/// In a stage of a longer sum, a GPU thread adds at least this many rows.
constexpr int64_t kLeastRowsToSum = 16;

/// Whether a sum over the first axis of `space` is split into partial sums, which are then joined.
inline bool sumsInStages(ArrayRef<Extent> space) {
  if (space[0].isDynamic())
    return true;
  // Beside rows of a dynamic axis there are threads enough, and partial sums would be as large as
  // the input.
  bool hasBatch = space.size() > 2 && space[1].isDynamic() && !space.back().isDynamic();
  return space[0].size > kShortSum && !hasBatch;
}

/// Whether a result of `op` is a sum over all edges of its graph, and not over one node's.
inline bool isTotal(AggregateOp op, unsigned result) {
  return op.getGraph() && op.getWrite(result).getPlace() == Place::All;
}
inline bool hasTotals(AggregateOp op) {
  return llvm::any_of(llvm::seq(op.getNumResults()), [&](unsigned at) { return isTotal(op, at); });
}

/// A join has few threads, so on a GPU it is as fast as it has loads in flight.
inline int64_t joinUnroll(int64_t stateElements) {
  constexpr int64_t kJoinRegisters = 64, kMaxJoinUnroll = 8;
  int64_t fitting = kJoinRegisters / std::max<int64_t>(stateElements, 1);
  return llvm::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 1, kMaxJoinUnroll));
}

} // namespace mlir::gnn

#endif
