// Inside a function every tensor has its compute type, and every op is written for clarity: fusing
// and tiling are left to the compiler that takes it from here.

#include "Structured.h"

#include "Forms.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::gnn {

SmallVector<Type> upstreamTypesOf(Type type) {
  if (auto graph = dyn_cast<CscGraphType>(type)) {
    SmallVector<Type> types(graph.getLookup() ? 1 : 2 + graph.getMapped(),
                            tensorOf(Extent(), graph.getIndexType()));
    types.push_back(IndexType::get(type.getContext()));
    return types;
  }
  if (!isSupportedTensor(type))
    return {type};
  Type element = getElementTypeOrSelf(type);
  return {RankedTensorType::get(cast<ShapedType>(type).getShape(),
                                element.isInteger(8) ? IntegerType::get(type.getContext(), 8)
                                                     : element)};
}

namespace {

using Values = SmallVector<Value>;
using Sizes = SmallVector<OpFoldResult>;
using ScalarsFn = function_ref<Values(ValueRange)>;

struct GraphArrays {
  Value offsets, neighbours, edgeIds;
};

struct EdgeAt {
  Value id, src, dst;

  Value at(End end) const { return end == End::Src ? src : dst; }
};

/// An operand of a `linalg.generic`, with the dimension that each axis follows. An axis of size 1
/// may stretch.
struct Indexed {
  Value tensor;
  SmallVector<int64_t> dims;
};

Indexed inOrder(Value tensor) { return {tensor, axesBut(std::ssize(shapeOf(tensor)), {})}; }

class StructuredLowering {
public:
  explicit StructuredLowering(func::FuncOp program)
      : program(program), b(program.getLoc(), program.getContext()) {}

  LogicalResult run() {
    Block &old = program.front();
    Block *body = b.createBlock(&program.getBody(), program.getBody().end());
    for (BlockArgument argument : old.getArguments())
      receive(argument, *body);
    if (failed(lower(old)))
      return failure();
    Values results = llvm::map_to_vector(old.back().getOperands(), [&](Value result) {
      return convertElements(at(result), result);
    });
    func::ReturnOp::create(b, results);
    old.dropAllDefinedValueUses();
    old.erase();
    program.removeArgAttrsAttr();
    program.removeResAttrsAttr();
    program.setType(b.getFunctionType(body->getArgumentTypes(), ValueRange(results).getTypes()));
    return success();
  }

private:
  Value at(Value old) const { return values.lookup(old); }
  Value index(int64_t number) { return arith::ConstantIndexOp::create(b, number); }
  Value dynamic(OpFoldResult size) { return getValueOrCreateConstantIndexOp(b, b.getLoc(), size); }
  OpFoldResult sizeOf(Extent extent) {
    return extent.isDynamic() ? OpFoldResult(sizes.lookup(extent.name))
                              : b.getIndexAttr(extent.size);
  }
  Sizes sizesOf(Value old) {
    return llvm::map_to_vector(shapeOf(old), [&](Extent extent) { return sizeOf(extent); });
  }
  Value load(Value indices, Value position) {
    Value entry = tensor::ExtractOp::create(b, indices, position);
    return arith::IndexCastOp::create(b, b.getIndexType(), entry);
  }

  void receive(BlockArgument old, Block &body) {
    Values parts;
    if (auto elements =
            program.getArgAttrOfType<DenseElementsAttr>(old.getArgNumber(), kConstantAttr))
      parts = {arith::ConstantOp::create(
          b, elements.bitcast(getElementTypeOrSelf(upstreamTypesOf(old.getType())[0])))};
    else
      for (Type type : upstreamTypesOf(old.getType()))
        parts.push_back(body.addArgument(type, old.getLoc()));

    Sizes counts = tensor::getMixedSizes(b, b.getLoc(), parts[0]);
    if (auto graph = dyn_cast<CscGraphType>(old.getType())) {
      GraphArrays arrays = graphs[old] =
          graph.getLookup()
              ? GraphArrays{{}, parts[0]}
              : GraphArrays{parts[0], parts[1], graph.getMapped() ? parts[2] : Value()};
      Value one = index(1);
      Value destinations = arrays.offsets ? arith::SubIOp::create(b, dynamic(counts[0]), one) : one;
      counts = {parts.back(), destinations,
                tensor::getMixedSize(b, b.getLoc(), arrays.neighbours, 0)};
    }
    for (auto [extent, count] : llvm::zip_equal(shapeOf(old), counts))
      if (extent.isDynamic())
        sizes.try_emplace(extent.name, dynamic(count));
    if (isa<TensorType>(old.getType()))
      values.map(old, convertElements(parts[0], old));
  }

  /// `tensor` in the storage type of `old` if it has its compute type, and the other way round.
  Value convertElements(Value tensor, Value old) {
    Type stored = getElementTypeOrSelf(old), compute = computeTypeOf(stored);
    if (stored == compute)
      return tensor;
    bool widens = getElementTypeOrSelf(tensor) != compute;
    Type to = widens ? compute : getElementTypeOrSelf(upstreamTypesOf(old.getType())[0]);
    Value result = tensor::EmptyOp::create(b, sizesOf(old), to);
    return generic(inOrder(tensor), inOrder(result), [&](ValueRange x) -> Values {
      if (isFloat(old))
        return {widens ? Value(arith::ExtFOp::create(b, to, x[0]))
                       : arith::TruncFOp::create(b, to, x[0])};
      if (!widens)
        return {arith::TruncIOp::create(b, to, x[0])};
      return {stored.isSignedInteger() ? Value(arith::ExtSIOp::create(b, to, x[0]))
                                       : arith::ExtUIOp::create(b, to, x[0])};
    })[0];
  }

  Value emptyLike(Value old, Type element = {}) {
    return tensor::EmptyOp::create(b, sizesOf(old),
                                   element ? element : computeTypeOf(old.getType()));
  }
  Value filled(Value empty, Value scalar) {
    return linalg::FillOp::create(b, scalar, empty).getResult(0);
  }
  Value zero(Type type) { return arith::ConstantOp::create(b, b.getZeroAttr(type)); }
  Value zerosLike(Value old) {
    Value empty = emptyLike(old);
    return filled(empty, zero(getElementTypeOrSelf(empty)));
  }

  /// The dimensions that no output follows are reduced.
  Values generic(ArrayRef<Indexed> inputs, ArrayRef<Indexed> outputs, ScalarsFn scalars) {
    int64_t rank = 0;
    for (const Indexed &each : llvm::concat<const Indexed>(inputs, outputs))
      for (int64_t dim : each.dims)
        rank = std::max(rank, dim + 1);
    SmallVector<utils::IteratorType> kinds(rank, utils::IteratorType::reduction);
    SmallVector<bool> isLong(rank);
    for (auto [dim, extent] : llvm::zip_equal(outputs[0].dims, shapeOf(outputs[0].tensor))) {
      kinds[dim] = utils::IteratorType::parallel;
      isLong[dim] = !extent.isOne();
    }
    SmallVector<AffineMap> maps;
    Values tensors;
    for (const Indexed &each : llvm::concat<const Indexed>(inputs, outputs)) {
      SmallVector<AffineExpr> indices;
      for (auto [dim, extent] : llvm::zip_equal(each.dims, shapeOf(each.tensor)))
        indices.push_back(extent.isOne() && isLong[dim] ? b.getAffineConstantExpr(0)
                                                        : b.getAffineDimExpr(dim));
      maps.push_back(AffineMap::get(rank, 0, indices, b.getContext()));
      tensors.push_back(each.tensor);
    }
    ValueRange inits = ValueRange(tensors).take_back(outputs.size());
    auto op = linalg::GenericOp::create(b, inits.getTypes(),
                                        ValueRange(tensors).take_front(inputs.size()), inits, maps,
                                        kinds, nullptr);
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(&op.getRegion());
    for (Value tensor : tensors)
      body->addArgument(getElementTypeOrSelf(tensor), b.getLoc());
    linalg::YieldOp::create(b, scalars(body->getArguments()));
    return op.getResults();
  }

  Values loop(Value begin, Value end, ValueRange initial,
              function_ref<Values(Value, ValueRange)> step) {
    auto op = scf::ForOp::create(b, begin, end, index(1), initial);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(op.getBody());
    scf::YieldOp::create(b, step(op.getInductionVar(), op.getRegionIterArgs()));
    return op.getResults();
  }

  /// In CSC order, which decides ties and the order of sums.
  Values forEachEdge(Value graph, ValueRange initial,
                     function_ref<Values(EdgeAt, ValueRange)> step) {
    GraphArrays arrays = graphs.lookup(graph);
    Shape counts = shapeOf(graph);
    Value first = index(0);
    auto walk = [&](Value dst, Value begin, Value end, ValueRange carried) {
      return loop(begin, end, carried, [&](Value position, ValueRange current) {
        Value id = arrays.edgeIds ? load(arrays.edgeIds, position) : position;
        return step({id, load(arrays.neighbours, position), dst}, current);
      });
    };
    if (!arrays.offsets)
      return walk(first, first, dynamic(sizeOf(counts[kEdgeAxis])), initial);
    return loop(first, dynamic(sizeOf(counts[kDstAxis])), initial, [&](Value dst, ValueRange now) {
      Value begin = load(arrays.offsets, dst);
      return walk(dst, begin, load(arrays.offsets, arith::AddIOp::create(b, dst, index(1))), now);
    });
  }

  /// A run along one axis, and all of the others.
  struct Run {
    Sizes offsets, sizes, strides;
  };
  Run runOf(Value old, uint64_t axis, OpFoldResult start, OpFoldResult size) {
    size_t rank = shapeOf(old).size();
    Run run{Sizes(rank, b.getIndexAttr(0)), sizesOf(old), Sizes(rank, b.getIndexAttr(1))};
    run.offsets[axis] = start;
    run.sizes[axis] = size;
    return run;
  }
  Run rowOf(Value old, uint64_t axis, Value row) {
    return runOf(old, axis, row, b.getIndexAttr(1));
  }
  Value take(Value whole, const Run &run, RankedTensorType type = {}) {
    return tensor::ExtractSliceOp::create(b, type, whole, run.offsets, run.sizes, run.strides);
  }
  Value put(Value part, Value whole, const Run &run) {
    return tensor::InsertSliceOp::create(b, part, whole, run.offsets, run.sizes, run.strides);
  }

  Value lower(GatherOp op) {
    return forEachEdge(op.getGraph(), emptyLike(op), [&](EdgeAt edge, ValueRange rows) -> Values {
      Value row = take(at(op.getInput()), rowOf(op, op.getAxis(), edge.at(op.getEnd())));
      return {put(row, rows[0], rowOf(op, op.getAxis(), edge.id))};
    })[0];
  }

  Value lower(DegreeOp op) {
    return forEachEdge(op.getGraph(), zerosLike(op), [&](EdgeAt edge, ValueRange counts) -> Values {
      Value node = edge.at(op.getEnd()), count = tensor::ExtractOp::create(b, counts[0], node);
      Value more = arith::AddIOp::create(b, count, integerLike(count, 1));
      return {tensor::InsertOp::create(b, more, counts[0], node)};
    })[0];
  }

  Value integerLike(Value like, int64_t number) {
    return arith::ConstantIntOp::create(b, like.getType(), number);
  }

  Value beats(Reducer reducer, Value challenger, Value holder) {
    bool isMax = reducer == Reducer::Max;
    if (!isFloat(holder))
      return arith::CmpIOp::create(b, isMax ? arith::CmpIPredicate::sgt : arith::CmpIPredicate::slt,
                                   challenger, holder);
    // NaN beats every number, and nothing beats NaN.
    Value isNumber = buildEquality(b, holder, holder);
    auto beyond = isMax ? arith::CmpFPredicate::UGT : arith::CmpFPredicate::ULT;
    return arith::AndIOp::create(b, isNumber, arith::CmpFOp::create(b, beyond, challenger, holder));
  }

  /// The next extreme, its edge, and how many edges tie for it. `x` is a message and those three.
  Values challenge(Reducer reducer, Value id, ValueRange x) {
    Value isFirst = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, x[2], integerLike(x[2], 0));
    Value wins = arith::OrIOp::create(b, isFirst, beats(reducer, x[0], x[1]));
    Value edge = arith::IndexCastOp::create(b, x[2].getType(), id);
    Value best = arith::SelectOp::create(b, wins, x[0], x[1]);
    Value earlier = arith::SelectOp::create(b, wins, integerLike(x[3], 0), x[3]);
    Value ties = arith::ExtUIOp::create(b, x[3].getType(), buildEquality(b, x[0], best));
    return {best, arith::SelectOp::create(b, wins, edge, x[2]),
            arith::AddIOp::create(b, earlier, ties)};
  }

  Values lowerReduce(ReduceOp op) {
    Values totals = {zerosLike(op.getResult())};
    Type id = op.getGraph().getType().getIndexType();
    for (int64_t start : picksOne(op.getReducer()) ? SmallVector{-1, 0} : SmallVector<int>()) {
      Value empty = emptyLike(op.getResult(), id);
      totals.push_back(filled(empty, arith::ConstantIntOp::create(b, id, start)));
    }
    totals = forEachEdge(op.getGraph(), totals, [&](EdgeAt edge, ValueRange current) {
      Value message = take(at(op.getInput()), rowOf(op.getInput(), op.getAxis(), edge.id));
      Run node = rowOf(op.getResult(), op.getAxis(), edge.at(op.getEnd()));
      auto rows = llvm::map_to_vector(current, [&](Value all) { return inOrder(take(all, node)); });
      Values next = generic(inOrder(message), rows, [&](ValueRange x) {
        return x.size() > 2 ? challenge(op.getReducer(), edge.id, x)
                            : Values{buildCombination(b, Reducer::Sum, x[1], x[0])};
      });
      for (auto [row, all] : llvm::zip_equal(next, current))
        row = put(row, all, node);
      return next;
    });
    return op.getWinners() ? Values{totals[0], totals[op.getSharing() ? 2 : 1]} : Values{totals[0]};
  }

  Value lower(IotaOp op) {
    return generic({}, inOrder(emptyLike(op)), [&](ValueRange x) -> Values {
      return {arith::IndexCastOp::create(b, x[0].getType(), linalg::IndexOp::create(b, 0))};
    })[0];
  }

  Value lowerScalar(Operation &op, IRMapping &scalars) {
    Type type = op.getResult(0).getType();
    if (isa<SingularOp, InfluenceOp>(op))
      return zero(type);
    if (!isa<LogisticOp, SoftplusOp>(op)) {
      Operation *copy = b.clone(op, scalars);
      copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
      return copy->getResult(0);
    }
    Value x = scalars.lookup(op.getOperand(0));
    auto decay = [&](Value y) { return math::ExpOp::create(b, arith::NegFOp::create(b, y)); };
    if (isa<LogisticOp>(op)) {
      Value one = buildFloat(b, type, 1);
      return arith::DivFOp::create(b, one, arith::AddFOp::create(b, one, decay(x)));
    }
    Value rest = math::Log1pOp::create(b, decay(math::AbsFOp::create(b, x)));
    return arith::AddFOp::create(b, arith::MaximumFOp::create(b, x, zero(type)), rest);
  }

  Value lower(MapOp op) {
    auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) {
      return Indexed{at(input), trailingAxes(std::ssize(shapeOf(input)), op.getType().getRank())};
    });
    return generic(inputs, inOrder(emptyLike(op)), [&](ValueRange elements) -> Values {
      IRMapping scalars;
      scalars.map(op.getBody()->getArguments(), elements);
      for (Operation &inner : op.getBody()->without_terminator())
        scalars.map(inner.getResult(0), lowerScalar(inner, scalars));
      return {scalars.lookup(op.getBody()->back().getOperand(0))};
    })[0];
  }

  Value lower(BroadcastOp op) {
    return generic(Indexed{at(op.getInput()), llvm::to_vector(op.getAxes())},
                   inOrder(emptyLike(op)), [](ValueRange x) -> Values { return {x[0]}; })[0];
  }

  Value keepRowMajorOrder(Value input, Value result) {
    auto valuesOf = [&](Value old) {
      return llvm::map_to_vector(sizesOf(old), [&](OpFoldResult size) { return dynamic(size); });
    };
    Values from = valuesOf(input), to = valuesOf(result);
    return generic({}, inOrder(emptyLike(result)), [&](ValueRange) -> Values {
      Value position = index(0);
      for (auto [dim, size] : llvm::enumerate(to)) {
        Value before = arith::MulIOp::create(b, position, size);
        position = arith::AddIOp::create(b, before, linalg::IndexOp::create(b, dim));
      }
      Values indices(from.size());
      for (auto [coordinate, size] : llvm::reverse(llvm::zip_equal(indices, from))) {
        coordinate = arith::RemUIOp::create(b, position, size);
        position = arith::DivUIOp::create(b, position, size);
      }
      return {tensor::ExtractOp::create(b, at(input), indices)};
    })[0];
  }

  Value lower(CollapseOp op) {
    Value start = zero(computeTypeOf(op.getType()));
    if (picksOne(op.getReducer())) {
      // The extreme of no elements is 0.
      Value count = index(1);
      for (int64_t axis : op.getAxes())
        count = arith::MulIOp::create(b, count, dynamic(sizeOf(shapeOf(op.getInput())[axis])));
      bool isMax = op.getReducer() == Reducer::Max;
      auto kind = isFloat(start)
                      ? (isMax ? arith::AtomicRMWKind::maximumf : arith::AtomicRMWKind::minimumf)
                      : (isMax ? arith::AtomicRMWKind::maxs : arith::AtomicRMWKind::mins);
      Value loser = arith::getIdentityValue(kind, start.getType(), b, b.getLoc());
      start = arith::SelectOp::create(b, buildIsNonzero(b, count), loser, start);
    }
    Indexed totals{filled(emptyLike(op), start),
                   axesBut(op.getInput().getType().getRank(), op.getAxes())};
    return generic(inOrder(at(op.getInput())), totals, [&](ValueRange x) -> Values {
      return {buildCombination(b, op.getReducer(), x[1], x[0])};
    })[0];
  }

  Value lower(ResizeOp op) {
    Value from = dynamic(sizeOf(shapeOf(op.getInput())[op.getAxis()]));
    Value kept = arith::MinUIOp::create(b, from, dynamic(sizeOf(shapeOf(op)[op.getAxis()])));
    Run run = runOf(op, op.getAxis(), b.getIndexAttr(0), kept);
    Value zeros = zerosLike(op);
    return put(take(at(op.getInput()), run), zeros, run);
  }

  Value lower(SliceOp op) {
    return take(at(op.getInput()),
                runOf(op, op.getAxis(), op.getStartAttr(), sizeOf(shapeOf(op)[op.getAxis()])));
  }

  Value lower(ConcatOp op) {
    Value whole = emptyLike(op);
    int64_t start = 0;
    for (Value part : op.getInputs()) {
      Extent size = shapeOf(part)[op.getAxis()];
      whole = put(at(part), whole, runOf(op, op.getAxis(), b.getIndexAttr(start), sizeOf(size)));
      start += size.size;
    }
    return whole;
  }

  Value contract(const Indexed &left, const Indexed &right, const Indexed &totals) {
    return generic({left, right}, totals, [&](ValueRange x) -> Values {
      Value term = isFloat(x[0]) ? Value(arith::MulFOp::create(b, x[0], x[1]))
                                 : arith::MulIOp::create(b, x[0], x[1]);
      return {buildCombination(b, Reducer::Sum, x[2], term)};
    })[0];
  }

  Value lower(LinearOp op) {
    int64_t depth = op.getType().getRank(), column = depth - 1;
    Indexed weight{at(op.getWeight()), {depth, column}};
    if (op.getTransposed())
      weight.dims = {column, depth};
    return contract({at(op.getInput()), axesBut(depth + 1, column)}, weight,
                    inOrder(zerosLike(op)));
  }

  Value lower(OuterSumOp op) {
    int64_t column = op.getLhs().getType().getRank(), row = column - 1;
    return contract(inOrder(at(op.getLhs())), {at(op.getRhs()), axesBut(column + 1, row)},
                    {zerosLike(op), {row, column}});
  }

  FailureOr<Values> lowerScan(ScanOp op) {
    if (op.getRun())
      return op.emitOpError("has runs, which no upstream op has");
    Values initial = llvm::map_to_vector(op.getCarries(), [&](Value carry) { return at(carry); });
    for (Value stack : op.getStacks())
      initial.push_back(emptyLike(stack));
    for (BlockArgument argument : op.getInvariantArguments()) {
      values.map(argument, values.lookupOrNull(op.getOuter(argument)));
      GraphArrays arrays = graphs.lookup(op.getOuter(argument));
      graphs[argument] = arrays;
    }
    Value steps = dynamic(sizeOf(op.getRounds())), last = arith::SubIOp::create(b, steps, index(1));
    LogicalResult status = success();
    Values results = loop(index(0), steps, initial, [&](Value round, ValueRange current) {
      Value step = op.getReverse() ? arith::SubIOp::create(b, last, round) : round;
      values.map(op.getCurrent(), current);
      for (BlockArgument slice : op.getSliceArguments()) {
        Value whole = op.getOuter(slice);
        auto type = RankedTensorType::get(cast<ShapedType>(slice.getType()).getShape(),
                                          computeTypeOf(slice.getType()));
        values.map(slice, take(at(whole), rowOf(whole, 0, step), type));
      }
      Values next = current;
      if (failed(status = lower(*op.getBody())))
        return next;
      for (auto [position, yielded] : llvm::enumerate(op.getYielded()))
        next[position] =
            position < op.getCarries().size()
                ? at(yielded)
                : put(at(yielded), next[position], rowOf(op.getResult(position), 0, step));
      return next;
    });
    if (failed(status))
      return failure();
    return results;
  }

  LogicalResult lower(Block &block) {
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      FailureOr<Values> results =
          TypeSwitch<Operation *, FailureOr<Values>>(&op)
              .Case<GatherOp, DegreeOp, IotaOp, MapOp, BroadcastOp, CollapseOp, ResizeOp, SliceOp,
                    ConcatOp, LinearOp, OuterSumOp>([&](auto op) { return Values{lower(op)}; })
              .Case<ReshapeOp, RegroupOp>(
                  [&](auto op) { return Values{keepRowMajorOrder(op.getInput(), op)}; })
              .Case<StopGradientOp, VariableOp, CheckpointInputOp, CheckpointOp>([&](auto op) {
                return llvm::map_to_vector(op->getOperands(), [&](Value x) { return at(x); });
              })
              .Case([&](ReduceOp op) { return lowerReduce(op); })
              .Case([&](ScanOp op) { return lowerScan(op); })
              .Default([](Operation *op) { return op->emitOpError("has no upstream form"); });
      if (failed(results))
        return failure();
      values.map(op.getResults(), *results);
    }
    return success();
  }

  func::FuncOp program;
  Builder b;
  IRMapping values;
  DenseMap<Value, GraphArrays> graphs;
  DenseMap<StringAttr, Value> sizes;
};

} // namespace

LogicalResult lowerToStructuredOps(func::FuncOp program) {
  if (llvm::any_of(program.getArgumentTypes(), isSnapshots))
    return program.emitError("takes a sequence of snapshots, which has no upstream form");
  WalkResult externs = program.walk(
      [](ExternOp op) -> WalkResult { return op.emitOpError("has no upstream form"); });
  if (externs.wasInterrupted())
    return failure();
  for (ReduceOp op : opsOf<ReduceOp>(program)) {
    if (op.getReducer() != Reducer::Mean)
      continue;
    Builder b(op.getLoc(), op);
    op.getResult().replaceAllUsesWith(buildMeanFromSum(b, op));
    op.erase();
  }
  return StructuredLowering(program).run();
}

} // namespace mlir::gnn
