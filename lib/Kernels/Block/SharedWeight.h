#ifndef GNNC_LIB_KERNELS_BLOCK_SHAREDWEIGHT_H
#define GNNC_LIB_KERNELS_BLOCK_SHAREDWEIGHT_H

#include "SharedTiles.h"
#include "Warpgroups.h"

namespace mlir::gnn {

/// The words of one group of a product's left factor: for each of a thread's two rows, their parts.
using FactorGroup = std::array<Values, 2>;

/// The weight of a product.
///
/// A tensor core gives a lane two adjacent columns of eight, but a lane's piece is 16 bytes of
/// adjacent columns. So the weight's columns and rows are permuted to make the one into the other,
/// and a product's result is the next one's factor without leaving its registers.
class SharedWeight {
public:
  SharedWeight(const TileThread &thread, LinearOp product, Value start);

  /// Makes `TileThread::stash`, for a block that has products.
  static Value makeStash(const TileThread &thread, BlockOp block);

  /// All threads of the block copy it from global memory, and pad it with zeros.
  void fill(const Layout &layout) const;

  /// The pieces of this thread's two rows in each of `count` groups of the product, from `first`
  /// on. Those of a row that is not real may hold anything.
  SmallVector<std::array<Value, 2>> multiply(ArrayRef<FactorGroup> factor,
                                             std::array<Flag, 2> areReal, int64_t first,
                                             int64_t count) const;

private:
  void put(Value words, Index octet, int64_t group) const;
  /// As `multiplyByWarpgroup`, with the instructions that every GPU has.
  Values multiplyByWarp(ArrayRef<ProductStep> steps, const SharedFactor &right, int64_t sets) const;
  /// These give the same sums as one vector.
  Value sumOver(ArrayRef<ProductStep> steps, const SharedFactor &right, int64_t sets) const;
  Value multiplyParts(ArrayRef<FactorGroup> factor, const SharedFactor &right, int64_t sets) const;
  /// Slow, but right for all numbers. All lanes take part.
  Value multiplyInFloat32(ArrayRef<FactorGroup> factor, const SharedFactor &right,
                          int64_t sets) const;
  /// For one part of each factor.
  SmallVector<ProductStep> stepsOf(ArrayRef<FactorGroup> factor, size_t leftPart,
                                   int64_t rightPart) const;

  const TileThread &thread;
  Value weight;
  int64_t rows, columns, groupsAcross;
  bool transposed;
  SharedFactor placed;
  /// The low parts of a split weight follow the high ones, at this distance.
  int64_t partBytes;
};

} // namespace mlir::gnn

#endif
