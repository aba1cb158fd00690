#include "Accumulator.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <limits>

namespace mlir::gnn {

/// A stored state has the slot, and then the axes along which it varies.
static AffineMap stateMap(unsigned rank, AxisSet axes, MLIRContext *context) {
  SmallVector<unsigned> kept = {0};
  for (unsigned axis : llvm::seq(1U, rank))
    if (axes & (1U << axis))
      kept.push_back(axis);
  return AffineMap::getMultiDimMapWithTargets(rank, kept, context);
}

SmallVector<Layout> Accumulator::allocateStates(ProgramBuilder &program, AggregateOp op,
                                                const BodyAnalysis &analysis, Index slots) {
  SmallVector<Layout> states;
  for (AccumulateOp accumulate : op.getOps<AccumulateOp>()) {
    for (Value result : accumulate->getResults()) {
      Shape shape;
      for (auto [axis, extent] : llvm::enumerate(op.getSpaceShape()))
        if (analysis.axes(result) & (1U << axis))
          shape.push_back(extent);
      states.push_back(Layout::temporaryRows(program, slots, shape, result.getType()));
    }
  }
  return states;
}

Accumulator::Accumulator(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
                         BodyEmitter &body)
    : k(k), rank(op.getSpace().size()), analysis(analysis), body(body) {
  size_t begin = 0;
  for (AccumulateOp accumulate : op.getOps<AccumulateOp>()) {
    entries.push_back({accumulate, begin, body.typesOf(accumulate.getResult()).size()});
    begin += entries.back().count * accumulate->getNumResults();
  }
}

void Accumulator::forEachResult(function_ref<void(Value, size_t, size_t)> visit) const {
  for (Entry entry : entries)
    for (OpResult result : entry.op->getResults())
      visit(result, entry.begin + entry.count * result.getResultNumber(), entry.count);
}

Values Accumulator::initial() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Values state;
  forEachResult([&](Value result, size_t, size_t) {
    auto op = result.getDefiningOp<AccumulateOp>();
    double start = op.getReducer() == Reducer::Sum   ? 0
                   : op.getReducer() == Reducer::Max ? -kInfinity
                                                     : kInfinity;
    for (Type type : body.typesOf(result))
      state.push_back(k.constant(type, result == op.getWinner() ? -1 : start));
  });
  return state;
}

Values Accumulator::message(const Edge &edge) const {
  Values parts;
  for (Entry entry : entries) {
    parts.append(body.lookup(entry.op.getValue(), &edge));
    if (Value winner = entry.op.getWinner()) {
      Value id = k.fromIndex(edge.id, winner.getType());
      for (Type type : body.typesOf(winner))
        parts.push_back(
            k.splat(id, isa<VectorType>(type) ? cast<VectorType>(type).getNumElements() : 1));
    }
  }
  return parts;
}

/// The earlier of two equal values stays, and so does the first NaN.
Value Accumulator::beats(Reducer reducer, Value challenger, Value holder) const {
  using arith::CmpFPredicate;
  Builder &b = k.ops();
  CmpFPredicate betterOrNan = reducer == Reducer::Max ? CmpFPredicate::UGT : CmpFPredicate::ULT;
  Value wins = arith::CmpFOp::create(b, betterOrNan, challenger, holder);
  return arith::AndIOp::create(b, wins,
                               arith::CmpFOp::create(b, CmpFPredicate::ORD, holder, holder));
}

Values Accumulator::absorb(ArrayRef<Value> state, ArrayRef<Value> message, Flag isFirst,
                           Flag valid) const {
  Builder &b = k.ops();
  Values next(state);
  for (Entry entry : entries) {
    Reducer reducer = entry.op.getReducer();
    for (size_t at : llvm::seq(entry.begin, entry.begin + entry.count)) {
      if (reducer == Reducer::Sum) {
        next[at] = k.add(state[at], message[at]);
      } else if (k.onGpu() && !entry.op.getWinner()) {
        // One instruction on a GPU, but many on x86.
        next[at] = reducer == Reducer::Max
                       ? Value(arith::MaximumFOp::create(b, state[at], message[at]))
                       : arith::MinimumFOp::create(b, state[at], message[at]);
      } else {
        Value wins = beats(reducer, message[at], state[at]);
        next[at] = arith::SelectOp::create(b, wins, message[at], state[at]);
        // An infinite first message does not beat the initial value, and still has to be the
        // winner.
        if (size_t id = at + entry.count; entry.op.getWinner())
          next[id] =
              isFirst.select(message[id], arith::SelectOp::create(b, wins, message[id], state[id]));
      }
    }
  }
  for (auto [after, before] : llvm::zip_equal(next, state))
    after = valid.select(after, before);
  return next;
}

Values Accumulator::load(ArrayRef<Layout> states, Index slot) const {
  Values state;
  forEachResult([&](Value result, size_t, size_t) {
    AffineMap map = stateMap(rank, analysis.axes(result), result.getContext());
    state.append(
        body.loadBits(Buffer(k, states.consume_front(), map, /*writable=*/false), map, slot));
  });
  return state;
}

void Accumulator::store(ArrayRef<Layout> states, Index slot, ArrayRef<Value> state) const {
  forEachResult([&](Value result, size_t begin, size_t count) {
    body.store(states.consume_front(), stateMap(rank, analysis.axes(result), result.getContext()),
               slot, state.slice(begin, count), /*valid=*/true);
  });
}

void Accumulator::finish(ArrayRef<Value> state, Flag isEmpty) const {
  forEachResult([&](Value result, size_t begin, size_t count) {
    Values contents(state.slice(begin, count));
    auto op = result.getDefiningOp<AccumulateOp>();
    if (op.getReducer() != Reducer::Sum && result == op.getResult())
      for (Value &piece : contents)
        piece = isEmpty.select(k.constant(piece.getType(), 0), piece);
    body.define(result, std::move(contents));
  });
}

} // namespace mlir::gnn
