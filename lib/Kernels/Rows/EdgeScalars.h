// Stages per-edge scalars in shared memory, for GPU walks that read many of them.

#ifndef GNNC_LIB_KERNELS_ROWS_EDGESCALARS_H
#define GNNC_LIB_KERNELS_ROWS_EDGESCALARS_H

#include "BodyEmitter.h"

namespace mlir::gnn {

/// The scalar inputs that a walk reads for each edge, and that all lanes of a row need, such as
/// radial basis functions or spherical harmonics.
///
/// If every lane loaded them on reaching an edge, each edge would wait for memory. Instead, each
/// lane loads the scalars of a different edge into shared memory, and the walk then takes those
/// `lanes` edges with one wait.
class EdgeScalars {
public:
  /// Returns nothing if the kernel cannot stage its scalars, or has too few to gain by it.
  static std::optional<EdgeScalars> of(KernelBuilder &k, AggregateOp op,
                                       const BodyAnalysis &analysis, const AggregateMemory &memory);

  /// Stages this lane's edge of the run of edges that begins at position `first`. It synchronises
  /// the lanes before, so that the previous run is no longer read, and again after.
  void stage(Index first, Index id, Index neighbour);
  /// Reads the staged edge at `position`, which lies in the current run, from shared memory.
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
  /// The staged inputs, sorted by tensor and column so that adjacent ones can share a vector load.
  SmallVector<BlockArgument> inputs;
  Type element;
  /// The elements in one 16-byte vector, and the vectors from one thread's record to the next.
  int64_t width = 0, pitch = 0;
  /// Arrays in shared memory. Each thread has a record of scalars, and a pair (edge id, neighbour).
  Value records, pairs;
  Index batchBegin;
};

} // namespace mlir::gnn

#endif
