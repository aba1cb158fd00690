#include "BodyEmitter.h"

#include "../Builder/Math.h"
#include "WarpProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

/// A thread keeps its share of a kernel's matrices in registers if that is at most this many.
constexpr int64_t kMatrixRegisters = 64;

BodyEmitter::BodyEmitter(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
                         const AggregateMemory &memory, const Holding &holding, Index node)
    : k(k), op(op), analysis(analysis), memory(memory), holding(holding), node(node) {}

SmallVector<Type> BodyEmitter::typesOf(Value value) const {
  return llvm::map_to_vector(holding.widthsOf(analysis.axes(value)), [&](int64_t width) {
    return KernelBuilder::vectorOf(value.getType(), width);
  });
}

Values BodyEmitter::spread(ArrayRef<Value> contents, AxisSet to) const {
  Values pieces;
  for (auto [piece, width] : llvm::enumerate(holding.widthsOf(to)))
    pieces.push_back(k.splat(contents[contents.size() == 1 ? 0 : piece], width));
  return pieces;
}

const Values &BodyEmitter::lookup(Value value, const Edge *edge) const {
  return analysis.phase(value) == Phase::During ? edge->values.at(value) : fixed.at(value);
}

Buffer BodyEmitter::input(unsigned index) const {
  AccessAttr read = AggregateOp(op).getRead(index);
  Buffer buffer(k, memory.inputs[index], read.getMap(), /*writable=*/false);
  // Only the neighbours' rows come again, so the cache is left to them.
  if (k.onGpu() && memory.graph && !memory.inputs[index].detour &&
      (read.getPlace() == Place::Edge || read.getPlace() == AggregateOp(op).getFixedPlace()))
    buffer.stream();
  return buffer;
}

Index BodyEmitter::positionAt(Place place, const Edge *edge) const {
  if (place == Place::All || place == AggregateOp(op).getFixedPlace())
    return node;
  return place == Place::Edge || place == Place::Row ? edge->id : edge->neighbour;
}

Values BodyEmitter::loadBits(const Buffer &buffer, AffineMap map, Index walked) const {
  return llvm::map_to_vector(holding.piecesOf(axesOf(map)),
                             [&](const Piece &piece) { return buffer.loadBits(piece.at(walked)); });
}

void BodyEmitter::store(const Layout &layout, AffineMap map, Index walked, ArrayRef<Value> contents,
                        Flag valid) const {
  Buffer buffer(k, layout, map, /*writable=*/true);
  // What one kernel of a scan writes, the next one reads.
  if (k.onGpu() && memory.graph && !isa<ScanOp>(op->getParentOp()))
    buffer.stream();
  for (auto [index, piece] : llvm::enumerate(holding.piecesOf(axesOf(map)))) {
    // Along an axis that the tensor lacks, many threads hold the value, and the first one stores
    // it.
    Flag owns = valid & piece.valid;
    for (unsigned axis = 1; axis < map.getNumDims(); ++axis)
      if (!map.isFunctionOfDim(axis))
        owns = owns & equal(piece.run.point[axis], 0);
    k.when(owns,
           [&] { buffer.store(contents[contents.size() == 1 ? 0 : index], piece.at(walked)); });
  }
}

Value BodyEmitter::combineAcross(AcrossOp across, const Edge *edge) {
  // Whole vectors of one width are combined first, so that few of them need to be taken apart.
  Reducer reducer = across.getReducer();
  AxisSet axes = axesOf(across.getAxes());
  llvm::SmallMapVector<int64_t, Value, 2> byWidth;
  for (auto [piece, term] :
       llvm::zip_equal(holding.piecesOf(axes), spread(lookup(across.getValue(), edge), axes))) {
    if (!piece.valid.isAlways())
      term = piece.valid.select(term, k.identity(reducer, term.getType()));
    Value &total = byWidth[piece.run.width];
    total = total ? k.combine(reducer, total, term) : term;
  }
  Value total;
  for (Value vector : llvm::make_second_range(byWidth)) {
    Value scalar = k.combineElements(reducer, vector);
    total = total ? k.combine(reducer, total, scalar) : scalar;
  }
  return k.combineLanes(reducer, total, op.getScheduleAttr().getLanes());
}

void BodyEmitter::multiply(ProductOp product, MutableArrayRef<Edge> edges) {
  int64_t registers = 0;
  for (ProductOp each : op.getOps<ProductOp>())
    registers += llvm::sum_of(holding.widthsOf(1U << each.getAxis())) *
                 llvm::sum_of(holding.widthsOf(analysis.axes(each))) / 2;
  AxisSet depth = 1U << product.getAxis();
  const Holding::Span &columns = holding.spanOf(analysis.axes(product));
  WarpProduct warp{holding.spanOf(depth), columns, pointsIn(columns.axes, op.getSpaceShape()),
                   input(cast<BlockArgument>(product.getMatrix()).getArgNumber()),
                   registers > kMatrixRegisters ? min(edges[0].id, 0) : 0};
  auto rows = llvm::map_to_vector(
      edges, [&](const Edge &edge) { return spread(lookup(product.getRow(), &edge), depth); });
  for (auto [edge, result] : llvm::zip_equal(edges, warp.emit(k, rows)))
    edge.values[product] = result;
}

Values BodyEmitter::evaluate(Operation &inner, const Edge *edge) {
  if (auto across = dyn_cast<AcrossOp>(inner))
    return {combineAcross(across, edge)};

  Value result = inner.getResult(0);
  auto inputs = llvm::map_to_vector(inner.getOperands(), [&](Value operand) {
    return spread(lookup(operand, edge), analysis.axes(result));
  });
  Values contents;
  for (auto [piece, type] : llvm::enumerate(typesOf(result))) {
    Values operands =
        llvm::map_to_vector(inputs, [&](const Values &input) { return input[piece]; });
    auto vector = dyn_cast<VectorType>(type);
    contents.push_back(emitScalarOp(k, &inner, operands, vector ? vector.getNumElements() : 1));
  }
  return contents;
}

void BodyEmitter::evaluateFixed(function_ref<bool(Value)> isNeeded) {
  auto isMissing = [&](Value value) {
    return analysis.phase(value) != Phase::During && !fixed.contains(value) && isNeeded(value);
  };
  for (BlockArgument argument : op.getBody()->getArguments()) {
    if (!isMissing(argument) || isProductMatrix(argument))
      continue;
    Buffer buffer = input(argument.getArgNumber());
    Values bits = loadBits(buffer, op.getRead(argument.getArgNumber()).getMap(), node);
    fixed[argument] = llvm::map_to_vector(bits, [&](Value piece) { return buffer.widen(piece); });
  }
  for (Operation &inner : op.getBody()->without_terminator())
    if (isMissing(inner.getResult(0)))
      define(inner.getResult(0), evaluate(inner, nullptr));
}

void BodyEmitter::prepareWalk() {
  evaluateFixed([&](Value value) { return analysis.feedsWalk(value); });
}

void BodyEmitter::load(Edge &edge) {
  SmallVector<BlockArgument> arguments =
      llvm::filter_to_vector(op.getBody()->getArguments(),
                             [&](Value value) { return analysis.phase(value) == Phase::During; });
  Values bits = k.choose(edge.valid, [&] {
    Values loaded;
    for (BlockArgument argument : arguments) {
      AccessAttr read = op.getRead(argument.getArgNumber());
      Buffer buffer = input(argument.getArgNumber());
      loaded.append(loadBits(buffer, read.getMap(), positionAt(read.getPlace(), &edge)));
    }
    return loaded;
  });
  ArrayRef<Value> rest = bits;
  for (BlockArgument argument : arguments) {
    size_t count = holding.piecesOf(analysis.axes(argument)).size();
    edge.values[argument] = Values(rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

void BodyEmitter::compute(MutableArrayRef<Edge> edges) {
  for (BlockArgument argument : op.getBody()->getArguments()) {
    if (analysis.phase(argument) != Phase::During)
      continue;
    Buffer buffer = input(argument.getArgNumber());
    for (Edge &edge : edges)
      for (Value &piece : edge.values[argument])
        piece = buffer.widen(piece);
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    if (auto product = dyn_cast<ProductOp>(inner))
      multiply(product, edges);
    else if (analysis.phase(inner.getResult(0)) == Phase::During)
      for (Edge &edge : edges)
        edge.values.try_emplace(inner.getResult(0), evaluate(inner, &edge));
  }
  for (const Edge &edge : edges)
    storeResults(&edge);
}

void BodyEmitter::prefetch(Index neighbour) {
  Place far = placeOf(opposite(op.getEnd().value_or(End::Dst)));
  for (auto [index, read] : llvm::enumerate(op.getReads().getAsRange<AccessAttr>())) {
    if (read.getPlace() != far)
      continue;
    Buffer buffer = input(index);
    for (const Piece &piece : holding.piecesOf(axesOf(read.getMap())))
      buffer.prefetch(piece.at(neighbour));
  }
}

void BodyEmitter::finish() {
  evaluateFixed([](Value) { return true; });
  storeResults(nullptr);
}

void BodyEmitter::storeResults(const Edge *edge) {
  for (auto [index, value] : llvm::enumerate(op.getYielded())) {
    AccessAttr write = op.getWrite(index);
    if ((write.getPlace() == op.getFixedPlace()) == (edge == nullptr))
      store(memory.results[index], write.getMap(), positionAt(write.getPlace(), edge),
            lookup(value, edge), edge ? edge->valid : Flag());
  }
}

} // namespace mlir::gnn
