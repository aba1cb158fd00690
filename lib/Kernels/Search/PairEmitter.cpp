// Evaluates a search's body piece by piece along its lines, and reduces the pieces across lanes.

#include "PairEmitter.h"

#include "../Builder/Math.h"
#include "../Builder/Warp.h"
#include "BytePatterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

static unsigned inputOf(Value table) {
  return cast<BlockArgument>(table).getArgNumber() - kFirstInputArgument;
}

PairEmitter::PairEmitter(KernelBuilder &k, Block &body, ArrayRef<Layout> inputs,
                         LineSchedule schedule, Index query, Index lane)
    : k(k), body(body), inputs(inputs), analysis(body), schedule(schedule), lane(lane) {
  fixed[body.getArgument(kQueryArgument)] = query.value(k.ops());
  if (schedule.isUnrolled)
    fixedPieces = pieces(0);
  for (Operation &op : body.without_terminator()) {
    Value result = op.getResult(0);
    if (analysis.variesWithRow(result))
      continue;
    if (!analysis.isLine(result))
      valueOf(result, {});
    else
      for (Piece &piece : fixedPieces)
        valueOf(result, {.ofQuery = &piece});
  }
}

PairEmitter::Piece PairEmitter::pieceAt(Index step, int64_t width) const {
  Index start = (step * schedule.lanes + lane) * schedule.vector;
  int64_t reach = (step.constant().value_or(schedule.steps - 1) + 1) * schedule.lanes;
  bool mayOverrun = k.onGpu() && reach * schedule.vector > analysis.lineLength();
  Flag counts = mayOverrun ? start < analysis.lineLength() : Flag();
  return {select(counts, start, 0, k.ops()), width, counts};
}

/// The pieces of the steps from `first` on. On a CPU a narrower last piece may take the remainder;
/// a GPU's vector width divides the line.
SmallVector<PairEmitter::Piece> PairEmitter::pieces(int64_t first) const {
  SmallVector<Piece> all = llvm::map_to_vector(
      llvm::seq(first, schedule.steps), [&](int64_t at) { return pieceAt(at, schedule.vector); });
  if (int64_t rest = analysis.lineLength() % schedule.vector)
    all.push_back(pieceAt(schedule.steps, rest));
  return all;
}

Buffer PairEmitter::bufferOf(ReadOp op) const {
  unsigned rank = op.getTable().getType().getRank();
  AffineMap map =
      rank ? k.ops().getMultiDimIdentityMap(rank) : AffineMap::get(1, 0, op.getContext());
  return {k, inputs[inputOf(op.getTable())], map, /*writable=*/false};
}

bool PairEmitter::isInBounds(ReadOp op, size_t axis) const {
  auto search = cast<SearchOp>(body.getParentOp());
  Extent size = shapeOf(op.getTable())[axis];
  Value index = op.getIndices()[axis];
  if (auto argument = dyn_cast<BlockArgument>(index))
    return size == (argument.getArgNumber() == kRowArgument ? search.getRowCount()
                                                            : search.getQueryCount());
  Bounds bounds = boundsOf(index);
  return !size.isDynamic() && bounds.least >= 0 && bounds.most < size.size;
}

Value PairEmitter::loadBits(ReadOp op, ArrayRef<Value> indices, Index start, int64_t width) {
  Builder &b = k.ops();
  Run run{.width = width};
  Flag isInside;
  for (auto [axis, value] : llvm::enumerate(indices)) {
    APInt known;
    Index index =
        matchPattern(value, m_ConstantInt(&known)) ? known.getSExtValue() : Index(b, value);
    if (!isInBounds(op, axis)) {
      Index size = k.parameter(k.host().size(shapeOf(op.getTable())[axis]));
      index = select(index < 0, index + size, index, b);
      isInside = isInside & (-1 < index);
      isInside = isInside & (index < size);
    }
    run.point.push_back(index);
  }
  if (op.readsLine() || run.point.empty())
    run.point.push_back(start);
  run.granule = run.point.back().constant().value_or(width);
  Buffer buffer = bufferOf(op);
  return k.choose(isInside, [&]() -> Values { return {buffer.loadBits(run)}; })[0];
}

Value PairEmitter::bitsOf(ReadOp op, Place place) {
  Piece &piece = analysis.variesWithRow(op) ? *place.ofRow : *place.ofQuery;
  if (Value known = piece.bits.lookup(op))
    return known;
  auto indices = llvm::map_to_vector(op.getIndices(), [&](Value v) { return valueOf(v, place); });
  if (llvm::none_of(op.getIndices(), [&](Value index) { return analysis.isLine(index); }))
    return piece.bits[op] = loadBits(op, indices, piece.start, piece.width);
  Values elements = llvm::map_to_vector(llvm::seq(piece.width), [&](int64_t at) {
    auto own = llvm::map_to_vector(
        indices, [&](Value v) { return isa<VectorType>(v.getType()) ? k.extract(v, at) : v; });
    return loadBits(op, own, piece.start + at, 1);
  });
  return piece.bits[op] = k.vectorFrom(elements);
}

/// Whether `op` is indexed by the row's number alone, and is in bounds. Such a load depends on
/// nothing else, so it can be issued first.
bool PairEmitter::isWholeRow(Operation &op) const {
  auto read = dyn_cast<ReadOp>(op);
  return read && llvm::equal(read.getIndices(), ValueRange(body.getArgument(kRowArgument))) &&
         isInBounds(read, 0);
}

Value PairEmitter::valueOf(Value value, Place place) {
  bool isOfRow = analysis.variesWithRow(value);
  DenseMap<Value, Value> &known = analysis.isLine(value)
                                      ? (isOfRow ? place.ofRow : place.ofQuery)->values
                                      : (isOfRow ? *place.row : fixed);
  if (Value found = known.lookup(value))
    return found;
  Value computed = compute(value.getDefiningOp(), place);
  return known[value] = computed;
}

Value PairEmitter::vectorOf(Value value, Place place) {
  return k.splat(valueOf(value, place), place.ofQuery->width);
}

Value PairEmitter::compute(Operation *op, Place place) {
  if (auto along = dyn_cast<AlongOp>(op))
    return combineLanes(along, {combinePieces(along, nullptr, {})});
  bool isLine = analysis.isLine(op->getResult(0));
  auto read = dyn_cast<ReadOp>(op);
  if (read && isLine)
    return bufferOf(read).widen(bitsOf(read, place));
  Values operands = llvm::map_to_vector(op->getOperands().drop_front(read ? 1 : 0), [&](Value v) {
    if (isa<TensorType>(v.getType()))
      return Buffer::start(k, inputs[inputOf(v)]);
    return isLine ? vectorOf(v, place) : valueOf(v, place);
  });
  if (read)
    return bufferOf(read).widen(loadBits(read, operands, 0, 1));
  return emitScalarOp(k, op, operands, isLine ? place.ofQuery->width : 1);
}

/// Reduces `term` into `total`, which may be null. If their widths differ, the result is a scalar.
Value PairEmitter::combine(AlongOp op, Value total, Value term) {
  if (!total || total.getType() == term.getType())
    return total ? k.combine(op.getReducer(), total, term) : term;
  // On a GPU, a single chain of multiply-adds needs the fewest registers.
  if (k.onGpu()) {
    for (Value element : k.elementsOf(term))
      total = k.combine(op.getReducer(), total, element);
    return total;
  }
  Value whole = k.combineElements(op.getReducer(), total);
  return k.combine(op.getReducer(), whole, k.combineElements(op.getReducer(), term));
}

Value PairEmitter::multiplyBytes(AlongOp op, Value total, Place place) {
  auto [factor, bytes] = matchByteProduct(op, analysis);
  if (!bytes || !canMultiplyBytes(k, place.ofQuery->width))
    return {};
  Value factors = vectorOf(factor, place), bits = bitsOf(bytes, place);
  bool isSigned = !getElementTypeOrSelf(bytes.getTable()).isUnsignedInteger();
  if (k.onGpu())
    return addByteProducts(k, total, factors, bits, isSigned);
  return combine(op, total, pairwiseByteProducts(k, factors, bits, isSigned));
}

Value PairEmitter::countDifferingBits(AlongOp op, Value total, Place place) {
  auto [left, right] = matchDifferingBits(op, analysis);
  if (!left || place.ofQuery->width % 4 != 0)
    return {};
  Value a = bitsOf(left, place), b = bitsOf(right, place);
  return combine(op, total, differingBitsOfWords(k, a, b));
}

Value PairEmitter::accumulate(AlongOp op, Value total, Place place) {
  Value sum = multiplyBytes(op, total, place);
  sum = sum ? sum : countDifferingBits(op, total, place);
  sum = sum ? sum : combine(op, total, vectorOf(op.getValue(), place));
  return place.ofQuery->counts.select(sum, total);
}

/// Reduces this lane's pieces of the line to a scalar.
Value PairEmitter::combinePieces(AlongOp op, Known *row, MutableArrayRef<Piece> rowPieces) {
  Reducer reducer = op.getReducer();
  Value total = k.onGpu() ? k.identity(reducer, op.getType()) : Value();
  auto addFresh = [&](Value sum, Piece ofQuery) {
    Piece ofRow = ofQuery;
    return accumulate(op, sum, {row, &ofQuery, &ofRow});
  };
  if (schedule.isUnrolled) {
    for (auto [step, piece] : llvm::enumerate(fixedPieces))
      total = accumulate(op, total, {row, &piece, row ? &rowPieces[step] : nullptr});
  } else {
    total = addFresh(total, pieceAt(0, schedule.vector));
    total = k.fold(1, schedule.steps, 1, total, [&](Index step, ArrayRef<Value> sum) -> Values {
      return {addFresh(sum[0], pieceAt(step, schedule.vector))};
    })[0];
    for (const Piece &rest : pieces(schedule.steps))
      total = addFresh(total, rest);
  }
  return k.combineElements(reducer, total);
}

/// Reduces one partial result for each row across the lanes. Each lane gets the total of the row
/// that `ownRow` names. All lanes of the warp must reach this together.
Value PairEmitter::combineLanes(AlongOp op, Values parts) {
  Value all = k.constant(k.ops().getI32Type(), -1);
  return combineEachOverLanes(k, op.getReducer(), std::move(parts), lane, schedule.lanes, all)[0]
      .value;
}

bool PairEmitter::feedsLine(Operation &op) const {
  DenseSet<Operation *> fed = {&op};
  for (Operation &later : llvm::make_range(op.getIterator(), std::prev(body.end()))) {
    if (&later == &op || llvm::none_of(later.getOperands(),
                                       [&](Value v) { return fed.contains(v.getDefiningOp()); }))
      continue;
    if (isa<AlongOp>(later) || analysis.isLine(later.getResult(0)))
      return true;
    fed.insert(&later);
  }
  return false;
}

Index PairEmitter::ownRow(int64_t rows) const {
  return rows == 1 ? 0 : lane / (schedule.lanes / rows);
}

Value PairEmitter::evaluate(ArrayRef<Index> rows) {
  auto ownOf = [&](auto valueAt) {
    Value own = valueAt(0);
    for (int64_t at : llvm::seq<int64_t>(1, std::ssize(rows)))
      own = equal(ownRow(std::ssize(rows)), at).select(valueAt(at), own);
    return own;
  };
  // Each row's scalar values. With several rows, one more map is for the row that this lane
  // finishes.
  SmallVector<Known> scalars(rows.size() + (rows.size() > 1));
  SmallVector<SmallVector<Piece>> rowPieces(rows.size());
  Known &own = scalars.back();
  own[body.getArgument(kRowArgument)] = ownOf([&](size_t at) { return rows[at].value(k.ops()); });
  for (auto [row, known, pieces] : llvm::zip(rows, scalars, rowPieces)) {
    known[body.getArgument(kRowArgument)] = row.value(k.ops());
    for (const Piece &piece : fixedPieces)
      pieces.push_back({piece.start, piece.width, piece.counts});
    for (Operation &op : body) {
      if (!k.onGpu() || !isWholeRow(op))
        continue;
      if (!analysis.isLine(op.getResult(0)))
        valueOf(op.getResult(0), {feedsLine(op) ? &known : &own});
      else
        for (Piece &piece : pieces)
          bitsOf(cast<ReadOp>(op), {&known, nullptr, &piece});
    }
  }

  for (AlongOp along : body.getOps<AlongOp>()) {
    if (!analysis.variesWithRow(along))
      continue;
    Values parts;
    for (auto [known, pieces] : llvm::zip(scalars, rowPieces))
      parts.push_back(combinePieces(along, &known, pieces));
    if (!feedsLine(*along)) {
      own[along] = combineLanes(along, parts);
      continue;
    }
    for (auto [known, part] : llvm::zip(scalars, parts))
      known[along] = combineLanes(along, {part});
    Value total = ownOf([&](size_t at) { return scalars[at][along]; });
    own[along] = total;
  }
  // Emit the remaining scalars in the body's order, which keeps the recursion of `valueOf` shallow.
  for (Operation &op : body.without_terminator())
    if (analysis.variesWithRow(op.getResult(0)) && !analysis.isLine(op.getResult(0)))
      valueOf(op.getResult(0), {&own});
  return valueOf(body.back().getOperand(0), {&own});
}

void PairEmitter::prefetch(Index row) {
  // Prefetch only the start of a long row; the hardware prefetcher continues from there.
  constexpr int64_t kMaxBytes = 1024;
  for (Operation &op :
       llvm::make_filter_range(body, [&](Operation &op) { return isWholeRow(op); })) {
    auto read = cast<ReadOp>(op);
    int64_t most = kMaxBytes / elementBytes(read.getTable().getType());
    bufferOf(read).prefetch(read.readsLine() ? Run{{row, 0}, std::min(analysis.lineLength(), most)}
                                             : Run{{row}});
  }
}

} // namespace mlir::gnn
