// Evaluates a `gnn.aggregate` body before, during and after the loop over a segment.

#include "BodyEmitter.h"

#include "../Builder/Math.h"
#include "../Builder/Warp.h"
#include "WarpProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

/// A thread keeps its share of the kernel's weight matrices in registers if it needs at most this
/// many. Otherwise it loads them again in each iteration.
constexpr int64_t kMatrixRegisters = 64;

BodyEmitter::BodyEmitter(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
                         const AggregateMemory &memory, const Holding &holding, Index node)
    : k(k), op(op), analysis(analysis), memory(memory), holding(holding), node(node) {
  if (op.getScheduleAttr().getLanes() == 1 || analysis.openAxes() != 0 || analysis.hasProducts())
    return;
  for (auto [index, value] : llvm::enumerate(op.getYielded())) {
    auto across = value.getDefiningOp<AcrossOp>();
    AccessAttr write = op.getWrite(index);
    AffineMap map = write.getMap();
    if (across && across.getReducer() == Reducer::Sum &&
        llvm::all_of(value.getUsers(), llvm::IsaPred<YieldOp>) &&
        write.getPlace() != op.getFixedPlace() && map.getNumResults() > 0 &&
        map.getResult(0) == k.ops().getAffineDimExpr(0) && axesOf(map) == analysis.outerAxes() &&
        llvm::none_of(llvm::drop_begin(op.getSpaceShape()), std::mem_fn(&Extent::isDynamic)) &&
        memory.results[index].element == value.getType() &&
        (storedSums.empty() || value.getType() == op.getYielded()[storedSums[0]].getType()))
      storedSums.push_back(index);
  }
  if (storedSums.size() == 1)
    storedSums.clear();
}

bool BodyEmitter::isStoredSum(Value value) const {
  return llvm::all_of(value.getUses(), [&](OpOperand &use) {
    return isa<YieldOp>(use.getOwner()) && llvm::is_contained(storedSums, use.getOperandNumber());
  });
}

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
  // Only neighbours' rows are read more than once. Other rows are streamed, to leave them the
  // cache.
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
  // Results are streamed too, except in a scan, where the next kernel should find them in the
  // cache.
  if (k.onGpu() && memory.graph && !isa<ScanOp>(op->getParentOp()))
    buffer.stream();
  for (auto [index, piece] : llvm::enumerate(holding.piecesOf(axesOf(map)))) {
    // If the tensor lacks an axis of the space, all threads along that axis hold the same value.
    // Only the thread at position 0 stores it.
    Flag owns = valid & piece.valid;
    for (unsigned axis = 1; axis < map.getNumDims(); ++axis)
      if (!map.isFunctionOfDim(axis))
        owns = owns & equal(piece.run.point[axis], 0);
    k.when(owns,
           [&] { buffer.store(contents[contents.size() == 1 ? 0 : index], piece.at(walked)); });
  }
}

Value BodyEmitter::combineOwn(AcrossOp across, const Edge *edge) {
  // Combine vectors of equal width elementwise first, so that few horizontal reductions are needed.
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
  return total;
}

void BodyEmitter::storeSums(const Edge &edge) {
  Builder &b = k.ops();
  int64_t lanes = op.getScheduleAttr().getLanes();
  Values own = llvm::map_to_vector(storedSums, [&](unsigned index) {
    return combineOwn(op.getYielded()[index].getDefiningOp<AcrossOp>(), &edge);
  });
  Index lane = k.threadId() % lanes;
  SmallVector<LaneTotal> totals =
      combineEachOverLanes(k, Reducer::Sum, own, lane, lanes, membersOfGroup(k, lanes));

  // Each lane ends up with different sums. Select the base address and row pitch of the tensor that
  // its sum belongs to; neither depends on the edge.
  struct Target {
    Value start;
    Index pitch;
    Flag exists = false;
  };
  llvm::SmallMapVector<Value, Target, 2> targets;
  for (auto [index, total] : llvm::zip_equal(storedSums, totals)) {
    const Layout &layout = memory.results[index];
    Value start = Buffer(k, layout, op.getWrite(index).getMap(), /*writable=*/true)
                      .addressOf(holding.piecesOf(0)[0].at(0));
    Index pitch = k.parameter(layout.strides[0]);
    Target &target = targets.try_emplace(total.value, Target{start, pitch}).first->second;
    target.start = total.isHere.select(start, target.start);
    target.pitch = select(total.isHere, pitch, target.pitch, b);
    target.exists = target.exists | total.isHere;
  }
  for (const auto &[total, target] : targets) {
    k.when(edge.valid & target.exists, [&] {
      Value address = LLVM::GEPOp::create(b, target.start.getType(), total.getType(), target.start,
                                          ValueRange((edge.id * target.pitch).value(b)));
      LLVM::StoreOp::create(b, total, address, elementBytes(total.getType()));
    });
  }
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
    return {k.combineLanes(across.getReducer(), combineOwn(across, edge),
                           op.getScheduleAttr().getLanes())};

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
      llvm::filter_to_vector(op.getBody()->getArguments(), [&](Value value) {
        return analysis.phase(value) == Phase::During && !edge.values.contains(value);
      });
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
    else if (analysis.phase(inner.getResult(0)) == Phase::During &&
             !isStoredSum(inner.getResult(0)))
      for (Edge &edge : edges)
        edge.values.try_emplace(inner.getResult(0), evaluate(inner, &edge));
  }
}

void BodyEmitter::store(ArrayRef<Edge> edges) {
  for (const Edge &edge : edges)
    storeResults([](Place place) { return place == Place::Edge || place == Place::Row; }, &edge);
  if (!storedSums.empty())
    for (const Edge &edge : edges)
      storeSums(edge);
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
  evaluateFixed([](Value value) { return !value.getDefiningOp<AccumulateOp>(); });
  storeResults([&](Place place) { return place == op.getFixedPlace(); }, nullptr);
}

void BodyEmitter::finishTotals() {
  storeResults([](Place place) { return place == Place::All; }, nullptr);
}

void BodyEmitter::storeResults(function_ref<bool(Place)> isAt, const Edge *edge) {
  for (auto [index, value] : llvm::enumerate(op.getYielded())) {
    AccessAttr write = op.getWrite(index);
    if (isAt(write.getPlace()) && !llvm::is_contained(storedSums, index))
      store(memory.results[index], write.getMap(), positionAt(write.getPlace(), edge),
            lookup(value, edge), edge ? edge->valid : Flag());
  }
}

} // namespace mlir::gnn
