#ifndef GNNC_LIB_KERNELS_BUILDER_WARP_H
#define GNNC_LIB_KERNELS_BUILDER_WARP_H

#include "Word.h"

namespace mlir::gnn {

/// What the 32 threads of a warp do together. All of them must come to each of these.
class Warp {
public:
  explicit Warp(KernelBuilder &k);

  Word lane() const { return ownLane; }
  /// Takes the lane's number from a shuffle, so that LLVM cannot relate it to the earlier one.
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

  /// Runs `body` for the number of each lane in `mask`, which all lanes agree on, from the lowest.
  void forEachLane(Word mask, function_ref<void(Word)> body) const;

private:
  KernelBuilder &k;
  Word ownLane;
};

/// The bits of the aligned group of `lanes` threads that this one is in.
Value membersOfGroup(KernelBuilder &k, int64_t lanes);

/// A value that has been combined over lanes, in those where `isHere` holds.
struct LaneTotal {
  Value value;
  Flag isHere;
};

/// Combines each of `values` over a group of `lanes` threads, which `members` has the bits of. Two
/// lanes that meet swap halves of their values, so this takes about one shuffle for each. The order
/// of each sum is that of `KernelBuilder::combineLanes`.
SmallVector<LaneTotal> combineEachOverLanes(KernelBuilder &k, Reducer reducer, Values values,
                                            Index lane, int64_t lanes, Value members);

} // namespace mlir::gnn

#endif
