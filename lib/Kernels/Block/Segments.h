// A block kernel's reductions by destination.
//
// Tiles take the edges in CSC order, so a destination's rows are adjacent: a *segment*. One that
// lies inside a tile is finished there. A tile's first and last may go on in other tiles, so they
// are stored as partial results. A second kernel combines those in order, and gives 0 to empty
// segments.

#ifndef GNNC_LIB_KERNELS_BLOCK_SEGMENTS_H
#define GNNC_LIB_KERNELS_BLOCK_SEGMENTS_H

#include "SharedTiles.h"

namespace mlir::gnn {

/// The destination of each row of a tile, in shared memory.
class Destinations {
public:
  Destinations(const TileThread &thread, Value start, Type indexType)
      : thread(thread), start(start), indexType(indexType) {}

  /// That of one of this quad's rows. The rows that are not real come after every destination.
  void store(int64_t half, Index destination, Flag isReal) const;
  Index load(Index row) const;
  Flag isReal(Index destination) const { return destination < past(); }

private:
  Value addressOf(Index row) const;
  int64_t past() const { return llvm::maxIntN(indexType.getIntOrFloatBitWidth()); }

  const TileThread &thread;
  Value start;
  Type indexType;
};

class SegmentReduction {
public:
  SegmentReduction(const TileThread &thread, ReduceOp op, Layout result);

  /// Reduces a whole tile, which all threads of the block have finished writing.
  void reduceTile(const SharedRows &rows, const Destinations &destinations, Index tile) const;
  /// Launches the second kernel.
  void join(ProgramBuilder &program, const Layout &offsets) const;

private:
  /// A tile's two partial results.
  static constexpr int64_t kFirst = 0, kLast = 1;

  Buffer partialsIn(KernelBuilder &k, bool writable) const;
  Run partialRun(Index tile, Index side, Index piece) const;
  void storeResult(KernelBuilder &k, Value total, Index node, Index piece) const;

  const TileThread &thread;
  Reducer reducer;
  Extent nodes;
  int64_t columns, width, pieces;
  Layout result, partials;
};

} // namespace mlir::gnn

#endif
