// The inner loop of a `gnn.aggregate` kernel, which reduces one segment.

#ifndef GNNC_LIB_KERNELS_ROWS_SEGMENTFOLD_H
#define GNNC_LIB_KERNELS_ROWS_SEGMENTFOLD_H

#include "Accumulator.h"

namespace mlir::gnn {

/// The steps that one thread reduces: positions `begin`, `begin + step`, ... below `end`. They all
/// belong to one node.
struct Segment {
  Flag exists;
  Index node, begin, end, step = 1;
  /// Whether the segment covers all of its node's steps. If not, its partial state goes to `slot`.
  Flag isWhole;
  Index slot;
  bool isOneStep = false;
  /// Set if all threads of a warp must loop equally often: the length of the warp's longest
  /// segment.
  std::optional<Index> warpSteps;
  /// On the CPU, the `begin` of the next segment in the work list, for prefetching.
  Index nextBegin;
};

/// One edge, row or slot of a segment. A step that is not `valid` lies past the segment's end; it
/// gets an in-bounds position, and indices of 0.
struct Step {
  Index position;
  Flag valid;
  /// The element at `position` of each of the fold's index arrays.
  Values indices;
};

/// Emits the loop that reduces a segment's messages. Each iteration takes a *batch* of `unroll`
/// steps.
struct SegmentFold {
  KernelBuilder &k;
  const Segment &segment;
  const Accumulator &accumulator;
  int64_t unroll;
  function_ref<SmallVector<Values>(ArrayRef<Step>)> messagesOf;
  /// Emits the stores of a batch, after its messages are reduced. Stores may branch, and a branch
  /// between a multiplication and its sum would prevent a fused multiply-add.
  function_ref<void()> afterBatch;
  SmallVector<Layout> indexArrays = {};
  /// Whether each iteration loads the next batch's indices along with its own rows. Not supported
  /// with `Segment::warpSteps`.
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
