// Maps the iteration space of a `gnn.aggregate` to GPU threads or CPU tasks. Schedule/KernelSpace.h
// explains combined, outer and open axes by an example.

#ifndef GNNC_LIB_KERNELS_ROWS_THREADMAPPING_H
#define GNNC_LIB_KERNELS_ROWS_THREADMAPPING_H

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// One vector of adjacent points that a thread holds. A piece that is not `valid` lies past the end
/// of its axes and aliases real points, so it may be loaded, but must be neither stored nor summed.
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

/// The pieces that one thread holds of one item, grouped by *span*: a combined set, or the open
/// axes. A value of the body varies along at most one span, and becomes one SSA value for each of
/// that span's pieces.
struct Holding {
  struct Span {
    AxisSet axes = 0;
    /// Lane `l` holds the vectors numbered `firstVector + l`, `firstVector + l + lanes`, and so on.
    Index firstVector;
    SmallVector<Piece> pieces;
  };
  /// The last span has no axes and one piece. It serves values that vary along no other span.
  SmallVector<Span> spans;

  const Span &spanOf(AxisSet axes) const;
  ArrayRef<Piece> piecesOf(AxisSet axes) const { return spanOf(axes).pieces; }
  /// The width of each SSA value of something that varies along `axes`.
  SmallVector<int64_t> widthsOf(AxisSet axes) const;
};

/// Divides a kernel's work among threads as its schedule says. The work is the items, times all
/// axes of the space but the first.
///
/// A group of lanes takes one *portion* of an item: a point of the outer axes and a slice of the
/// open ones, with the whole of each combined set.
class ThreadMapping {
public:
  /// Emits one thread's work. `exists` is false only for a thread that is kept to fill its warp for
  /// tensor cores; `item` is then another thread's.
  using Body = function_ref<void(Index item, Flag exists, const Holding &)>;

  ThreadMapping(AggregateOp op, const BodyAnalysis &analysis, bool onGpu);

  /// Whether the schedule suits the space. A schedule that is written by hand may not.
  bool isValid() const;

  /// The GPU threads that one item needs.
  int64_t threadsPerItem() const { return portions * schedule.getLanes(); }

  Index batchSize(ProgramBuilder &host) const;

  // Both emit functions take host values, and return the number of thread blocks or tasks to
  // launch.

  /// Adjacent groups of lanes take the portions of one tile, and then adjacent items; or, if
  /// `batchFirst`, adjacent points of the batch axes. `isTiled` is 1, or 0 to take whole rows.
  Index emitGpu(KernelBuilder &k, Index items, Index isTiled, bool batchFirst, Body body) const;
  Index emitCpu(KernelBuilder &k, Index items, bool batchFirst, Index rowsPerTask, Body body) const;

private:
  /// A set of static axes, vectorised along the last. `units` counts the vectors that cover it.
  struct Span {
    SmallVector<int64_t> axes;
    int64_t vector = 1, units = 1;
    bool isCombined = false;
  };

  Span span(AxisSet axes, int64_t widest, bool isCombined) const;
  Run batchRun(KernelBuilder &k, Index batch) const;
  void place(Run &run, const Span &axes, Index unit) const;
  Holding hold(Run batch, Index portion, Index lane) const;

  Shape space;
  ScheduleAttr schedule;
  bool onGpu, hasProducts;
  size_t batchAxes;
  Span outer, open;
  SmallVector<Span> combined;
  int64_t slices, portions;
};

} // namespace mlir::gnn

#endif
