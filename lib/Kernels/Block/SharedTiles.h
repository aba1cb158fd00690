// Matrices in shared memory, laid out so that no access of a warp meets a bank twice.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H
#define GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H

#include "RowAccess.h"
#include "Warpgroups.h"

namespace mlir::gnn {

/// The weight of a product.
///
/// A tensor core gives a lane two adjacent columns of eight, but a lane's piece is 16 bytes of
/// adjacent columns. So the weight's columns and rows are permuted to make the one into the other,
/// and a product's result is the next one's factor without leaving its registers.
class SharedWeight {
public:
  SharedWeight(const TileThread &thread, LinearOp product, Value start);

  /// All threads of the block copy it from global memory, and pad it with zeros.
  void fill(const Layout &layout) const;

  /// `factor` has the words of each group of this thread's two rows. Gives the pieces of these two
  /// rows in each of `count` groups of the product, from group `first` on.
  SmallVector<std::array<Value, 2>> multiply(ArrayRef<std::array<Value, 2>> factor, int64_t first,
                                             int64_t count) const;

private:
  void put(Value words, Index octet, int64_t group) const;
  /// As `multiplyByWarpgroup`, with the instructions that every GPU has.
  Values multiplyByWarp(ArrayRef<Values> left, const SharedFactor &right, int64_t sets) const;

  const TileThread &thread;
  Value weight;
  int64_t rows, columns, groupsAcross;
  bool transposed;
  SharedFactor placed;
};

/// A tile of rows in its slot.
class SharedRows {
public:
  SharedRows(const TileThread &thread, int64_t columns, Value start);

  /// This thread's piece of its upper or lower row.
  Value addressOf(int64_t half, int64_t group) const;
  Value loadWords(int64_t half, int64_t group) const;
  void storeWords(Value words, int64_t half, int64_t group) const;

  /// For an outer product, which sums over rows: the number of its steps in a tile, and this lane's
  /// words for one step of 32 columns. Those are two for each of four sets of 8 columns.
  int64_t steps() const;
  std::array<Values, 2> loadTransposed(Index step, Index unit, bool isLeft) const;
  /// Which of the 32 columns is number `position` of a set.
  static Index columnOf(TileShape tile, int64_t set, Index position);

private:
  const TileThread &thread;
  int64_t groups;
  Value start, own;
};

} // namespace mlir::gnn

#endif
