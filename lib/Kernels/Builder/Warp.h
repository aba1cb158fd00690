// Warp-level collectives: votes, shuffles, and reductions across lanes.

#ifndef GNNC_LIB_KERNELS_BUILDER_WARP_H
#define GNNC_LIB_KERNELS_BUILDER_WARP_H

#include "Word.h"

namespace mlir::gnn {

/// Collective operations of a whole warp. All 32 threads must reach each call.
class Warp {
public:
  explicit Warp(KernelBuilder &k);

  Word lane() const { return ownLane; }
  /// Reads the lane's number back through a shuffle, so that LLVM cannot reuse values that it
  /// computed from the number earlier.
  void forgetLane() { ownLane = broadcast(ownLane, ownLane); }
  Word number(int64_t known) const { return ownLane.like(known); }

  /// A bit for each lane in which the condition holds.
  Word ballot(Flag condition) const;
  /// How many of the lanes in `mask` come before this one.
  Word rankIn(Word mask) const;
  Word broadcast(Word word, Word::Operand source) const;
  /// The `word` of the lane before; lane 0 keeps its own.
  Word shiftUp(Word word) const;
  Word largest(Word word) const;
  /// Waits for the other lanes, and sees what they have written.
  void sync() const;

  /// Runs `body` with the number of each lane in `mask`, from the lowest. All lanes must have the
  /// same `mask`.
  void forEachLane(Word mask, function_ref<void(Word)> body) const;

private:
  KernelBuilder &k;
  Word ownLane;
};

/// The lane mask of the aligned group of `lanes` threads that this thread belongs to.
Value membersOfGroup(KernelBuilder &k, int64_t lanes);

/// The result of a reduction across lanes. `value` holds it only in the lanes where `isHere` is
/// true.
struct LaneTotal {
  Value value;
  Flag isHere;
};

/// Reduces each of `values` across a group of `lanes` threads, whose lane mask is `members`. In
/// each round of the butterfly, a lane keeps half of its values and sends the other half to its
/// partner. That takes about one shuffle for each value, instead of log2(lanes). The order of each
/// sum is that of `KernelBuilder::combineLanes`. Only lanes that are a multiple of `apart` from
/// each other are combined.
SmallVector<LaneTotal> combineEachOverLanes(KernelBuilder &k, Reducer reducer, Values values,
                                            Index lane, int64_t lanes, Value members,
                                            int64_t apart = 1);

} // namespace mlir::gnn

#endif
