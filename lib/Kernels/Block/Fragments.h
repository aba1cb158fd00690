// A thread's place in a tile, and its pieces as the words that tensor cores take.

#ifndef GNNC_LIB_KERNELS_BLOCK_FRAGMENTS_H
#define GNNC_LIB_KERNELS_BLOCK_FRAGMENTS_H

#include "gnnc/Dialect/GNN/IR/Block.h"
#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// Four lanes, a *quad*, share a row. An *octet* is eight rows, one for each quad of a warp.
constexpr int64_t kQuadLanes = 4, kOctetRows = 8;

struct TileThread {
  TileThread(KernelBuilder &k, TileShape tile);

  Index rowInTile(Index half) const;
  /// The first column of this thread's piece of a group.
  Index columnIn(Index group) const;
  /// A piece in which the columns from `columns` on, which are padding, hold `fill`.
  Value padded(Value piece, int64_t group, int64_t columns, Value fill) const;

  /// A piece of float32 as four words in the tile's element type; and one of its bits as words.
  Value pack(Value piece) const;
  Value asWords(Value bits) const;
  /// The inverse of `asWords`.
  Value asBits(Value words) const;
  /// Words as the tensor cores should get them: one part, or a high and a low one. If
  /// `replaceWords`, the words will not be kept, so the parts must be able to give them back.
  Values partsOf(Value words, bool replaceWords) const;

  /// The same as a product's left factor, in registers of their own.
  ///
  /// That instruction takes adjacent registers from both rows in turn, and a load or a store takes
  /// those of one row. Were they the same values, ptxas would copy them again for each instruction.
  Values asFactor(Value words) const;

  /// The scalar of the lane whose number differs by the bits of `distance`. All lanes take part.
  Value exchange(Value value, int64_t distance) const;

  KernelBuilder &k;
  TileShape tile;
  Index warp, lane, quad, laneInQuad;
  /// The head, or the entry of a lookup's table, that the thread block is at.
  Index matrix;
  /// In a sweep, a 0 that LLVM and ptxas cannot tell from any multiple of 16. Without it in each
  /// address, they would keep in registers what the plan means to be read or computed again.
  Index zero;
  /// Room on the stack for the left factor of any split product of the kernel.
  Value stash;
};

} // namespace mlir::gnn

#endif
