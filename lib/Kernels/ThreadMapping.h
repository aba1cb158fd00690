#ifndef GNNC_LIB_KERNELS_THREADMAPPING_H
#define GNNC_LIB_KERNELS_THREADMAPPING_H

#include "gnnc/Dialect/GNN/IR/GNN.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// One vector of the points that a thread holds. A piece that is not `valid` repeats a point that
/// exists, so it may be loaded, but must be neither stored nor summed.
struct Piece {
  Run run;
  Flag valid;

  /// The run with `walked` as its first coordinate.
  Run at(Index walked) const {
    Run placed = run;
    placed.point[0] = walked;
    return placed;
  }
};

/// Shares out work items, crossed with all axes of a space but the first, as a schedule says.
class ThreadMapping {
public:
  using Body = function_ref<void(Index item, ArrayRef<Piece> pieces)>;

  ThreadMapping(Shape space, ScheduleAttr schedule, unsigned summedAxes);

  /// Whether the schedule covers the space. The cost model's always do; one written by hand may
  /// not.
  bool isValid(bool onGpu) const;

  /// The GPU threads that one item needs.
  int64_t threadsPerItem() const;

  // Both take host values, and return the number of blocks to launch.

  /// Adjacent threads take adjacent items, or, if `batchFirst`, adjacent points of the dynamic
  /// axes.
  Index emitGpu(KernelBuilder &k, Index items, bool batchFirst, Body body) const;
  Index emitCpu(KernelBuilder &k, Index items, int64_t itemsPerBlock, Body body) const;

private:
  /// Static axes whose points are numbered by vectors.
  struct Span {
    unsigned begin, end;
    int64_t units;
  };

  Span span(unsigned begin, unsigned end) const;
  int64_t unitsOf(unsigned axis) const;
  Index batchSize(ProgramBuilder &host) const;
  Run batchRun(KernelBuilder &k, Index batch) const;
  void place(Run &run, Span axes, Index unit) const;
  SmallVector<Piece> pieces(const Run &batch, Index firstUnit, int64_t unitStep, Index lane) const;

  Shape space;
  ScheduleAttr schedule;
  /// Axes that are independent of each other, and those that `gnn.sum_across` sums.
  Span free, summed;
  /// Units of `free` that one thread holds.
  int64_t freeRepeats;
};

} // namespace mlir::gnn

#endif
