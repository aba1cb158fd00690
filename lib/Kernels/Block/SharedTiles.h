// A block kernel's tiles and vectors in shared memory, laid out to avoid bank conflicts.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H
#define GNNC_LIB_KERNELS_BLOCK_SHAREDTILES_H

#include "RowAccess.h"

namespace mlir::gnn {

/// `kLineBytes` covers each of the 32 banks once. It is also the size of one 8 x 8 matrix of 16-bit
/// elements, which `ldmatrix` reads.
constexpr int64_t kLineBytes = 128, kPiece = TileShape::kPieceBytes, kWordBytes = 4;

/// `ldmatrix.x4`: each lane gives the address of one row of four 8 x 8 matrices, and receives one
/// word of each matrix.
Values loadMatrices(KernelBuilder &k, Value row, bool transposed);

/// A vector that is the same for all rows, such as a bias. It is kept as float32.
class SharedVector {
public:
  SharedVector(const TileThread &thread, Value tensor, Value start)
      : thread(thread), tensor(tensor), start(start) {}

  /// Copies the vector from global memory. The caller must add a barrier before it is read.
  void fill(const Layout &layout) const;
  Value piece(int64_t group) const;

private:
  Value addressOf(int64_t group) const;

  const TileThread &thread;
  Value tensor, start;
};

/// One value's rows for one tile, in their slot of shared memory.
class SharedRows {
public:
  SharedRows(const TileThread &thread, int64_t columns, Value start);

  /// The address of this thread's piece of its upper or lower row.
  Value addressOf(int64_t half, int64_t group) const;
  /// The address of any byte in the upper or lower row of one of this warp's quads.
  Value addressOf(int64_t half, int64_t quad, Index byte) const;
  Value loadWords(int64_t half, int64_t group) const;
  void storeWords(Value words, int64_t half, int64_t group) const;
  /// The words of any piece of any row.
  Value loadPiece(Index row, Index piece) const;

  /// For a weight's gradient, whose `mma` sums over the tile's rows. `steps` is the number of `mma`
  /// steps that cover those rows. `loadTransposed` loads this lane's operands for one step, and for
  /// the 32 columns numbered `unit`. For each part of a split, that is two words for each of four
  /// *sets* of 8 columns.
  int64_t steps() const;
  using Operand = std::array<Values, 2>;
  SmallVector<Operand, 2> loadTransposed(Index step, Index unit, bool isLeft) const;
  /// The column, among a unit's 32, that is at `position` in `set`.
  static Index columnOf(TileShape tile, int64_t set, Index position);

private:
  Index offsetOf(Index octet, Index row, Index piece) const;

  const TileThread &thread;
  int64_t groups;
  Value start, own;
};

} // namespace mlir::gnn

#endif
