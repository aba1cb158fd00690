// A thread's position in a block kernel's tile, and the conversion of its pieces to the 32-bit
// words that tensor cores take as operands.

#ifndef GNNC_LIB_KERNELS_BLOCK_FRAGMENTS_H
#define GNNC_LIB_KERNELS_BLOCK_FRAGMENTS_H

#include "gnnc/Dialect/GNN/IR/Block.h"
#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// A *quad* is the four lanes that share a row. An *octet* is eight rows, one for each quad of a
/// warp. A warp has two octets, so each thread has two rows: `half` 0 is its upper row, and 1 its
/// lower.
constexpr int64_t kQuadLanes = 4, kOctetRows = 8;

struct TileThread {
  TileThread(KernelBuilder &k, TileShape tile);

  Index rowInTile(Index half) const;
  /// The first column of this thread's piece of a group.
  Index columnIn(Index group) const;
  /// Replaces the padding in a piece of `group`, which is all columns from `columns` on, with
  /// `fill`.
  Value padded(Value piece, int64_t group, int64_t columns, Value fill) const;

  /// `pack` rounds a float32 piece to the tile's element type, and returns it as four i32 words.
  /// `asWords` only reinterprets a piece that has that type's bits already.
  Value pack(Value piece) const;
  Value asWords(Value bits) const;
  /// The inverse of `asWords`.
  Value asBits(Value words) const;
  /// The tensor-core operands for `words`: one part, or in split float32 a high and a low part.
  /// With `replaceWords` the caller drops `words`, so the split must be reversible.
  Values partsOf(Value words, bool replaceWords) const;

  /// Like `partsOf`, for a matmul's left operand, which must get registers of its own.
  ///
  /// `mma` wants adjacent registers to alternate between the two rows, whereas a load or store
  /// wants those of one row adjacent. If one value served both, ptxas would copy it for each
  /// instruction.
  Values asFactor(Value words) const;

  /// Reads the scalar `value` from lane `own ^ distance`. All 32 lanes must take part.
  Value exchange(Value value, int64_t distance) const;

  KernelBuilder &k;
  TileShape tile;
  Index warp, lane, quad, laneInQuad;
  /// Which matrix of a grouped matmul the thread block is using: a head, or a row of a lookup's
  /// table.
  Index matrix;
  /// Always 0, but inside a sweep LLVM and ptxas know only that it is a multiple of 16. Adding it
  /// to addresses stops them from hoisting and merging loads, and so from keeping in registers what
  /// the plan means to load or compute again.
  Index zero;
  /// Stack memory for the left operand of any split matmul, used by its float32 fallback.
  Value stash;
};

} // namespace mlir::gnn

#endif
