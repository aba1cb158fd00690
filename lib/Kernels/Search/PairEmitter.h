// Emits the bodies of a `gnn.search`: its distance, guide and filter for a query and a row.

#ifndef GNNC_LIB_KERNELS_SEARCH_PAIREMITTER_H
#define GNNC_LIB_KERNELS_SEARCH_PAIREMITTER_H

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// How threads share the lines of a body. A line has one element for each dimension of a row.
struct LineSchedule {
  /// The adjacent elements in one access, the threads that share a line, and the accesses of each.
  int64_t vector = 1, lanes = 1, steps = 1;
  /// Rows whose loads one thread has in flight together.
  int64_t flight = 1;
  /// If false, the steps are a loop, which computes the query's own values again for each row.
  bool isUnrolled = true;

  /// `lanes`, if given, overrides the GPU's choice.
  static LineSchedule choose(Block &body, const Target &target, std::optional<int64_t> lanes);
};

/// Emits one body of a search, for one query and any number of rows. The constructor emits the
/// values that depend only on the query, so that they are computed once.
class PairEmitter {
public:
  /// `lane` is this thread's position among the threads that share a line.
  PairEmitter(KernelBuilder &k, Block &body, ArrayRef<Layout> inputs, LineSchedule schedule,
              Index query, Index lane);

  /// Evaluates the body for all `rows`, and returns to each lane the result for the row that
  /// `ownRow` names. The rows must exist, and their number must be a power of two and at most
  /// `schedule.lanes`.
  Value evaluate(ArrayRef<Index> rows);
  /// Which of `rows` rows this lane gets the result for.
  Index ownRow(int64_t rows) const;
  void prefetch(Index row);

private:
  /// What has been emitted for the values of the body.
  using Known = DenseMap<Value, Value>;

  /// The part of each line that a thread has at one step.
  struct Piece {
    Index start;
    int64_t width;
    /// False for a thread past the end of the line, which reads the line's start and adds nothing.
    Flag counts;
    Known values = Known(), bits = Known();
  };

  /// Where emitted values are cached: the row's scalars, and the current piece of the query's lines
  /// and of the row's. `row` and `ofRow` are null while the query's own values are emitted.
  struct Place {
    Known *row = nullptr;
    Piece *ofQuery = nullptr, *ofRow = nullptr;
  };

  Piece pieceAt(Index step, int64_t width) const;
  SmallVector<Piece> pieces(int64_t first) const;

  Buffer bufferOf(ReadOp op) const;
  bool isInBounds(ReadOp op, size_t axis) const;
  Value loadBits(ReadOp op, ArrayRef<Value> indices, Index start, int64_t width);
  Value bitsOf(ReadOp op, Place place);
  bool isWholeRow(Operation &op) const;
  bool feedsLine(Operation &op) const;

  Value valueOf(Value value, Place place);
  Value vectorOf(Value value, Place place);
  Value compute(Operation *op, Place place);

  Value combine(AlongOp op, Value total, Value term);
  Value accumulate(AlongOp op, Value total, Place place);
  Value multiplyBytes(AlongOp op, Value total, Place place);
  Value countDifferingBits(AlongOp op, Value total, Place place);
  Value combinePieces(AlongOp op, Known *row, MutableArrayRef<Piece> rowPieces);
  Value combineLanes(AlongOp op, Values parts);

  KernelBuilder &k;
  Block &body;
  ArrayRef<Layout> inputs;
  PairAnalysis analysis;
  LineSchedule schedule;
  Index lane;
  Known fixed;
  SmallVector<Piece> fixedPieces;
};

} // namespace mlir::gnn

#endif
