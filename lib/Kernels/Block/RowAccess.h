// A block kernel's accesses to global memory, by pieces.

#ifndef GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H
#define GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H

#include "Fragments.h"

#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// One row of a tensor of rank 2 or less. A tensor of one column gives scalars in place of pieces.
class RowAccess {
public:
  /// A gather's layout is taken as its table's, so `row` counts the rows of that.
  RowAccess(const TileThread &thread, Value tensor, Layout layout, Index row, bool writable);

  /// Moves a row of several columns by a multiple of 16 of them.
  void shift(Index by);

  /// The padding of a row's last group holds any values.
  Value loadBits(int64_t group) const;
  Value widen(Value bits) const { return buffer.widen(bits); }
  void store(Value piece, int64_t group, Flag isReal) const;
  /// Begins to copy a piece to shared memory, or zeros unless the row `isReal`.
  void beginCopy(Value to, int64_t group, Flag isReal) const;
  /// Asks for this thread's share of the row to be brought into L2.
  void prefetch() const;

private:
  /// A piece is one run, but for that of a last group, which may reach past the row.
  void forEachRun(int64_t group,
                  function_ref<void(const Run &, int64_t first, Flag isInRow)> visit) const;

  const TileThread &thread;
  int64_t columns, bytesOfElement;
  Index row;
  /// For several columns, it begins at this thread's first piece.
  Buffer buffer;
};

/// Waits for all the copies that this thread has begun.
void finishCopies(KernelBuilder &k);

Value advanced(KernelBuilder &k, Value pointer, Index bytes);

} // namespace mlir::gnn

#endif
