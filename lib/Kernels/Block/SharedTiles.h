// Matrices in shared memory, laid out so that no access of a warp meets a bank twice.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H
#define GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H

#include "RowAccess.h"

namespace mlir::gnn {

/// All 32 banks once. It holds the 8 x 8 matrix of 16-bit elements that `ldmatrix` reads.
constexpr int64_t kLineBytes = 128, kPiece = TileShape::kPieceBytes, kWordBytes = 4;

/// Each lane names one row of four matrices, and gets a word of each.
Values loadMatrices(KernelBuilder &k, Value row, bool transposed);

/// A row of floats that all rows share, in float32.
class SharedVector {
public:
  SharedVector(const TileThread &thread, Value tensor, Value start)
      : thread(thread), tensor(tensor), start(start) {}

  /// All threads of the block copy it from global memory.
  void fill(const Layout &layout) const;
  Value piece(int64_t group) const;

private:
  Value addressOf(int64_t group) const;

  const TileThread &thread;
  Value tensor, start;
};

/// A tile of rows in its slot.
class SharedRows {
public:
  SharedRows(const TileThread &thread, int64_t columns, Value start);

  /// This thread's piece of its upper or lower row.
  Value addressOf(int64_t half, int64_t group) const;
  /// A byte of the upper or lower row of one of this warp's quads.
  Value addressOf(int64_t half, int64_t quad, Index byte) const;
  Value loadWords(int64_t half, int64_t group) const;
  void storeWords(Value words, int64_t half, int64_t group) const;
  /// The words of any piece of any row.
  Value loadPiece(Index row, Index piece) const;

  /// For an outer product, which sums over rows: the number of its steps in a tile, and this lane's
  /// words for one step of 32 columns. Each part has two for each of four sets of 8 columns.
  int64_t steps() const;
  using Operand = std::array<Values, 2>;
  SmallVector<Operand, 2> loadTransposed(Index step, Index unit, bool isLeft) const;
  /// Which of the 32 columns is number `position` of a set.
  static Index columnOf(TileShape tile, int64_t set, Index position);

private:
  Index offsetOf(Index octet, Index row, Index piece) const;

  const TileThread &thread;
  int64_t groups;
  Value start, own;
};

} // namespace mlir::gnn

#endif
