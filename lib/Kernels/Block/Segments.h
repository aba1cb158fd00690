// A block kernel's reductions by destination.
//
// Tiles take the edges in CSC order, so the rows of one destination are adjacent: a *segment*. A
// segment that lies inside a tile is finished there. A tile's first and last segments may continue
// in other tiles, so they are stored as partial results. A join combines those in order, and writes
// 0 for destinations without edges.

#ifndef GNNC_LIB_KERNELS_BLOCK_SEGMENTS_H
#define GNNC_LIB_KERNELS_BLOCK_SEGMENTS_H

#include "SharedTiles.h"

namespace mlir::gnn {

/// The destination of each row of a tile, in shared memory.
class Destinations {
public:
  Destinations(const TileThread &thread, Value start, Type indexType)
      : thread(thread), start(start), indexType(indexType) {}

  /// Stores the destination of this quad's upper or lower row. A row past the end of the edges gets
  /// the largest index, so that destinations stay sorted.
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

  /// Reduces a whole tile from shared memory. All threads must have finished writing it.
  void reduceTile(const SharedRows &rows, const Destinations &destinations, Index tile) const;
  /// Launches the join.
  void join(ProgramBuilder &program, const Layout &offsets) const;

private:
  /// The positions of a tile's two partial results: those of its first and of its last segment.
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
