#include "BodyEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

static Value pieceOf(ArrayRef<Value> contents, size_t piece) {
  return contents[contents.size() == 1 ? 0 : piece];
}

BodyEmitter::BodyEmitter(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
                         const AggregateMemory &memory, ArrayRef<Piece> pieces, Index node)
    : k(k), op(op), analysis(analysis), memory(memory), pieces(pieces), node(node) {
  Shape space = op.getSpaceShape();
  size_t first = analysis.summedAxes() ? space.size() - analysis.summedAxes() : 1;
  for (size_t axis : llvm::seq(first, space.size()))
    if (!space[axis].isDynamic())
      pieceAxes |= 1U << axis;
  vectorAxis = pieceAxes & (1U << (space.size() - 1));
}

size_t BodyEmitter::countOf(AxisSet axes) const { return axes & pieceAxes ? pieces.size() : 1; }

int64_t BodyEmitter::widthOf(AxisSet axes, size_t piece) const {
  return axes & vectorAxis ? pieces[piece].run.width : 1;
}

SmallVector<Type> BodyEmitter::typesOf(Value value) const {
  AxisSet axes = analysis.axes(value);
  return llvm::map_to_vector(llvm::seq(countOf(axes)), [&](size_t piece) {
    return KernelBuilder::vectorOf(value.getType(), widthOf(axes, piece));
  });
}

const Values &BodyEmitter::lookup(Value value, const Edge *edge) const {
  return analysis.phase(value) == Phase::During ? edge->values.at(value) : fixed.at(value);
}

Buffer BodyEmitter::input(unsigned index) const {
  return {k, memory.inputs[index], AggregateOp(op).getRead(index).getMap(), /*writable=*/false};
}

Index BodyEmitter::positionAt(Place place, const Edge *edge) const {
  if (place == Place::All || place == AggregateOp(op).getFixedPlace())
    return node;
  return place == Place::Edge || place == Place::Row ? edge->id : edge->neighbour;
}

Values BodyEmitter::loadBits(const Buffer &buffer, AffineMap map, Index walked) const {
  return llvm::map_to_vector(pieces.take_front(countOf(axesOf(map))),
                             [&](const Piece &piece) { return buffer.loadBits(piece.at(walked)); });
}

void BodyEmitter::store(const Layout &layout, AffineMap map, Index walked, ArrayRef<Value> contents,
                        Flag valid) const {
  Buffer buffer(k, layout, map, /*writable=*/true);
  for (auto [index, piece] : llvm::enumerate(pieces.take_front(countOf(axesOf(map))))) {
    // Along an axis that the tensor lacks, many threads hold the value, and the first one stores
    // it.
    Flag owns = valid & piece.valid;
    for (unsigned axis = 1; axis < map.getNumDims(); ++axis)
      if (!map.isFunctionOfDim(axis))
        owns = owns & equal(piece.run.point[axis], 0);
    k.when(owns, [&] { buffer.store(pieceOf(contents, index), piece.at(walked)); });
  }
}

Value BodyEmitter::sumAcross(SumAcrossOp sum, const Edge *edge) {
  // Whole vectors of one width are added first, so that few of them need a sum of their elements.
  llvm::SmallMapVector<int64_t, Value, 2> byWidth;
  for (auto [index, piece] : llvm::enumerate(pieces)) {
    Value term = k.splat(pieceOf(lookup(sum.getValue(), edge), index), piece.run.width);
    if (!piece.valid.isAlways())
      term = piece.valid.select(term, k.constant(term.getType(), 0));
    Value &total = byWidth[piece.run.width];
    total = total ? k.add(total, term) : term;
  }
  Value total;
  for (Value vector : llvm::make_second_range(byWidth)) {
    Value scalar = k.sumElements(vector);
    total = total ? k.add(total, scalar) : scalar;
  }
  return k.sumLanes(total, op.getScheduleAttr().getLanes());
}

Values BodyEmitter::evaluate(Operation &inner, const Edge *edge) {
  Value result = inner.getResult(0);
  if (isa<EdgeIdOp>(inner))
    return {k.fromIndex(edge->id, result.getType())};
  if (auto sum = dyn_cast<SumAcrossOp>(inner))
    return {sumAcross(sum, edge)};

  Values contents;
  for (auto [piece, type] : llvm::enumerate(typesOf(result))) {
    Values operands;
    for (Value operand : inner.getOperands())
      operands.push_back(
          k.splat(pieceOf(lookup(operand, edge), piece), widthOf(analysis.axes(result), piece)));
    Operation *copy = k.ops().clone(inner);
    copy->setOperands(operands);
    copy->getResult(0).setType(type);
    if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(copy))
      copy->setAttr("fastmath",
                    k.ops().getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::contract));
    contents.push_back(copy->getResult(0));
  }
  return contents;
}

void BodyEmitter::evaluateFixed(function_ref<bool(Value)> isNeeded) {
  auto isMissing = [&](Value value) {
    return analysis.phase(value) != Phase::During && !fixed.contains(value) && isNeeded(value);
  };
  for (BlockArgument argument : op.getBody()->getArguments()) {
    if (!isMissing(argument))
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
    size_t count = countOf(analysis.axes(argument));
    edge.values[argument] = Values(rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

void BodyEmitter::compute(Edge &edge) {
  for (BlockArgument argument : op.getBody()->getArguments()) {
    if (analysis.phase(argument) != Phase::During)
      continue;
    Buffer buffer = input(argument.getArgNumber());
    for (Value &piece : edge.values[argument])
      piece = buffer.widen(piece);
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    if (analysis.phase(inner.getResult(0)) != Phase::During)
      continue;
    Values contents = evaluate(inner, &edge);
    edge.values[inner.getResult(0)] = std::move(contents);
  }
  storeResults(&edge);
}

void BodyEmitter::prefetch(Index neighbour) {
  Place far = placeOf(opposite(op.getEnd().value_or(End::Dst)));
  for (auto [index, read] : llvm::enumerate(op.getReads().getAsRange<AccessAttr>())) {
    if (read.getPlace() != far)
      continue;
    Buffer buffer = input(index);
    for (const Piece &piece : pieces.take_front(countOf(axesOf(read.getMap()))))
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
