// A block kernel's loads, stores and asynchronous copies of rows in global memory, piece by piece.

#ifndef GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H
#define GNNC_LIB_KERNELS_BLOCK_ROWACCESS_H

#include "Fragments.h"

#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// Accesses this thread's pieces of one row of a tensor, in the thread block's current head. A
/// tensor of one column gives scalars, not pieces.
class RowAccess {
public:
  enum Role : uint8_t { kInput, kResult, kWeight };

  /// The layout's detour is ignored, so for a gather `row` must be a row of the gathered table.
  RowAccess(const TileThread &thread, Value tensor, Layout layout, Index row, Role role);

  /// In a row's last group, the columns past the row's end hold arbitrary values.
  Value loadBits(int64_t group) const;
  void store(Value piece, int64_t group, Flag isReal) const;
  /// Starts copying a piece to shared memory. It writes zeros if the row is not `isReal`.
  void beginCopy(Value to, int64_t group, Flag isReal) const;

  /// Whether the row is aligned to only 4 or 8 bytes, too little to copy 16-byte pieces. Use
  /// `beginCopyByWarp` then: the warp copies its quads' rows one after the other, with adjacent
  /// lanes at adjacent addresses. `to` gives the address in shared memory of a byte of a quad's
  /// row.
  bool isCopiedByWarp() const;
  void beginCopyByWarp(Flag isReal, function_ref<Value(int64_t quad, Index byte)> to) const;

private:
  /// The widest access, in bytes, that the row's alignment and length allow; 0 if it is not
  /// contiguous.
  int64_t unitBytes() const;
  /// Visits the accesses that make up this thread's piece of `group`. That is one access, except in
  /// a partial last group, where the piece is cut into runs that each lie inside the row or outside
  /// it.
  void forEachRun(int64_t group,
                  function_ref<void(const Run &, int64_t first, Flag isInRow)> visit) const;

  const TileThread &thread;
  int64_t columns, bytesOfElement;
  Index matrix, row;
  /// With more than one column, its origin is this thread's first piece.
  Buffer buffer;
};

/// Waits for all the copies that this thread has begun.
void finishCopies(KernelBuilder &k);

Value advanced(KernelBuilder &k, Value pointer, Index bytes);

} // namespace mlir::gnn

#endif
