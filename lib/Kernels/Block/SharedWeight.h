// A matmul's weight in shared memory, and the multiplication of a tile's rows by it.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHAREDWEIGHT_H
#define GNNC_LIB_KERNELS_BLOCK_SHAREDWEIGHT_H

#include "SharedTiles.h"
#include "Warpgroups.h"

namespace mlir::gnn {

/// One group of a matmul's left operand: for each of a thread's two rows, the words of each part.
using FactorGroup = std::array<Values, 2>;

/// The weight of one `gnn.linear`.
///
/// `mma` gives a lane two adjacent columns out of every eight, but a lane's piece is 16 bytes of
/// adjacent columns. So the weight's rows and columns are permuted to make the two layouts agree,
/// and one matmul's result is the next one's operand without leaving its registers.
class SharedWeight {
public:
  SharedWeight(const TileThread &thread, LinearOp product, Value start);

  /// Allocates `TileThread::stash`, large enough for every matmul of `block`.
  static Value makeStash(const TileThread &thread, BlockOp block);

  /// Copies the weight from global memory, and pads it with zeros. All threads must take part.
  void fill(const Layout &layout) const;

  /// Multiplies the left operand `factor` by the weight. Returns this thread's pieces of both its
  /// rows, for `count` groups of the result from group `first` on. The pieces of a row past the end
  /// of the input may hold anything.
  SmallVector<std::array<Value, 2>> multiply(ArrayRef<FactorGroup> factor,
                                             std::array<Flag, 2> areReal, int64_t first,
                                             int64_t count) const;

private:
  void put(Value words, Index octet, int64_t group) const;
  /// Like `multiplyByWarpgroup`, but with `mma.sync`, for targets without `wgmma`.
  Values multiplyByWarp(ArrayRef<ProductStep> steps, const SharedFactor &right, int64_t sets) const;
  /// These return this lane's sums as one vector. `sumOver` picks the target's instruction, and
  /// `multiplyParts` adds the three products of split float32.
  Value sumOver(ArrayRef<ProductStep> steps, const SharedFactor &right, int64_t sets) const;
  Value multiplyParts(ArrayRef<FactorGroup> factor, const SharedFactor &right, int64_t sets) const;
  /// The fallback when split float32 overflows: a slow loop of plain multiply-adds. All lanes must
  /// take part.
  Value multiplyInFloat32(ArrayRef<FactorGroup> factor, const SharedFactor &right,
                          int64_t sets) const;
  /// The instructions that multiply one part (0 is high, 1 is low) of each operand.
  SmallVector<ProductStep> stepsOf(ArrayRef<FactorGroup> factor, size_t leftPart,
                                   int64_t rightPart) const;

  const TileThread &thread;
  Value weight;
  int64_t rows, columns, groupsAcross;
  bool transposed;
  SharedFactor placed;
  /// The distance from the high parts of a split weight to its low parts.
  int64_t partBytes;
};

} // namespace mlir::gnn

#endif
