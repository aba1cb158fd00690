#ifndef GNNC_LIB_KERNELS_ROWS_EDGESCALARS_H
#define GNNC_LIB_KERNELS_ROWS_EDGESCALARS_H

#include "BodyEmitter.h"

namespace mlir::gnn {

/// The numbers that a GPU's walk reads for each edge, and that all its lanes share: radial
/// functions, say, or harmonics.
///
/// If every lane loaded them as it came to an edge, each edge would wait for memory. So each lane
/// loads those of another edge into shared memory, and the walk then takes that many edges.
class EdgeScalars {
public:
  /// Nothing if the kernel has too few to gain by it.
  static std::optional<EdgeScalars> of(KernelBuilder &k, AggregateOp op,
                                       const BodyAnalysis &analysis, const AggregateMemory &memory);

  /// Waits until the other lanes are done with the last batch, and stages the edge that this lane
  /// has in the batch that begins at position `first`.
  void stage(Index first, Index id, Index neighbour);
  /// The edge at a `position` within the batch, with the inputs that are staged.
  Edge load(Index position) const;

private:
  EdgeScalars(KernelBuilder &k, AggregateOp op, const AggregateMemory &memory)
      : k(&k), op(op), memory(&memory) {}

  int64_t adjacentFrom(size_t first) const;
  Value addressOf(Index thread, int64_t vector) const;
  Value addressOfPair(Index thread) const;
  Type indexType() const;
  void sync() const;

  KernelBuilder *k;
  AggregateOp op;
  const AggregateMemory *memory;
  /// Sorted by tensor and place in it.
  SmallVector<BlockArgument> inputs;
  Type element;
  /// The elements of one access, and the accesses from one thread's record to the next.
  int64_t width = 0, pitch = 0;
  /// Each thread has a record of scalars, and a pair of its edge's id and neighbour.
  Value records, pairs;
  Index batchBegin;
};

} // namespace mlir::gnn

#endif
