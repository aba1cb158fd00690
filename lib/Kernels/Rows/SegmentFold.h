#ifndef GNNC_LIB_KERNELS_ROWS_SEGMENTFOLD_H
#define GNNC_LIB_KERNELS_ROWS_SEGMENTFOLD_H

#include "Accumulator.h"

namespace mlir::gnn {

/// The steps `begin`, `begin + step`, ... before `end`, all of one node.
struct Segment {
  Flag exists;
  Index node, begin, end, step = 1;
  /// Whether the segment is all of its node. If not, its state goes to `slot`.
  Flag isWhole;
  Index slot;
  bool isOneStep = false;
  /// Where a warp stays together, the length of its longest segment.
  std::optional<Index> warpSteps;
  /// On the CPU, the `begin` of the segment that is walked after it.
  Index nextBegin;
};

/// One that is not `valid` has a position that exists, and indices of 0.
struct Step {
  Index position;
  Flag valid;
  /// The element at `position` of each of the fold's index arrays.
  Values indices;
};

/// The loop that folds the messages of a segment, `unroll` steps at a time.
struct SegmentFold {
  KernelBuilder &k;
  const Segment &segment;
  const Accumulator &accumulator;
  int64_t unroll;
  function_ref<SmallVector<Values>(ArrayRef<Step>)> messagesOf;
  /// Runs once a batch is absorbed. A branch before that would keep products from their sums.
  function_ref<void()> afterBatch;
  SmallVector<Layout> indexArrays = {};
  /// Whether the next batch's indices are loaded beside this one's rows. Not for a whole warp.
  bool readsAhead = false;

  /// Returns the state after the segment.
  Values emit(ArrayRef<Value> initial) const;

private:
  Values loadIndices(Index first, int64_t count, bool mayOverrun) const;
  /// `carried` is a state and, if the fold reads ahead, the batch's indices.
  Values foldBatch(Index first, int64_t count, bool mayOverrun, ArrayRef<Value> carried) const;
};

Value loadElement(KernelBuilder &k, const Layout &vector, Index position);

} // namespace mlir::gnn

#endif
