#ifndef GNNC_LIB_KERNELS_SEARCH_PAIREMITTER_H
#define GNNC_LIB_KERNELS_SEARCH_PAIREMITTER_H

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// How threads share the lines of a body.
struct LineSchedule {
  /// Adjacent elements in one access; threads side by side; and accesses by each of them.
  int64_t vector = 1, lanes = 1, steps = 1;
  /// Rows whose loads one thread has in flight together.
  int64_t flight = 1;
  /// Otherwise the steps are a loop, in which the query's side is computed again for each row.
  bool isUnrolled = true;

  /// `lanes` is taken if it is given.
  static LineSchedule choose(Block &body, const Target &target, std::optional<int64_t> lanes);
};

/// Emits one body of a search, for one query and any rows. What depends on no row is computed once,
/// where the emitter is made.
class PairEmitter {
public:
  /// `lane` counts among the threads that share a line.
  PairEmitter(KernelBuilder &k, Block &body, ArrayRef<Layout> inputs, LineSchedule schedule,
              Index query, Index lane);

  /// What the body yields for one of `rows`, which must exist. The lanes share them out, so their
  /// number is a power of two and at most that of the lanes.
  Value evaluate(ArrayRef<Index> rows);
  /// Which of so many rows this lane gets.
  Index ownRow(int64_t rows) const;
  void prefetch(Index row);

private:
  /// What has been emitted for the values of the body.
  using Known = DenseMap<Value, Value>;

  /// The part of each line that a thread has at one step.
  struct Piece {
    Index start;
    int64_t width;
    /// A thread that is past the end of the line repeats the start.
    Flag counts;
    Known values = Known(), bits = Known();
  };

  /// Where values that vary with the row are found. Both are null for the query's own.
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
