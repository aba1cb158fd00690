// A block kernel's accesses to global memory, by pieces.

#ifndef GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H
#define GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H

#include "Fragments.h"

#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// One row of a tensor, at the thread block's head. A tensor of one column gives scalars, not
/// pieces.
class RowAccess {
public:
  enum Role : uint8_t { kInput, kResult, kWeight };

  /// A gather's layout is taken as its table's, so `row` counts the rows of that.
  RowAccess(const TileThread &thread, Value tensor, Layout layout, Index row, Role role);

  /// The padding of a row's last group holds any values.
  Value loadBits(int64_t group) const;
  void store(Value piece, int64_t group, Flag isReal) const;
  /// Begins to copy a piece to shared memory, or zeros unless the row `isReal`.
  void beginCopy(Value to, int64_t group, Flag isReal) const;

  /// Whether the row is too poorly aligned for that. The warp should then copy the rows of its
  /// quads one by one, with adjacent lanes at adjacent addresses. `to` places a byte of a quad's
  /// row.
  bool isCopiedByWarp() const;
  void beginCopyByWarp(Flag isReal, function_ref<Value(int64_t quad, Index byte)> to) const;

private:
  /// The most bytes that the whole row can be accessed by, or 0 if its elements lie apart.
  int64_t unitBytes() const;
  /// A piece is one run, but for that of a last group, which may reach past the row.
  void forEachRun(int64_t group,
                  function_ref<void(const Run &, int64_t first, Flag isInRow)> visit) const;

  const TileThread &thread;
  int64_t columns, bytesOfElement;
  Index matrix, row;
  /// For several columns, it begins at this thread's first piece.
  Buffer buffer;
};

/// Waits for all the copies that this thread has begun.
void finishCopies(KernelBuilder &k);

Value advanced(KernelBuilder &k, Value pointer, Index bytes);

} // namespace mlir::gnn

#endif
