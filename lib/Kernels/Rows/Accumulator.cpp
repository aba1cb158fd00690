// Emits the updates of sums, of maxima and minima with their winners, and of the online softmax.

#include "Accumulator.h"

#include "../Builder/Math.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <limits>

namespace mlir::gnn {

/// The access map of a stored state, which is indexed by slot and then by the `axes` that it varies
/// along.
static AffineMap stateMap(unsigned rank, AxisSet axes, MLIRContext *context) {
  SmallVector<unsigned> kept = {0};
  for (unsigned axis : llvm::seq(1U, rank))
    if (axes & (1U << axis))
      kept.push_back(axis);
  return AffineMap::getMultiDimMapWithTargets(rank, kept, context);
}

static bool isTotal(AccumulateOp accumulate) {
  return llvm::any_of(accumulate->getUses(), [&](OpOperand &use) {
    return isa<YieldOp>(use.getOwner()) &&
           isTotal(accumulate.getParentOp(), use.getOperandNumber());
  });
}

static SmallVector<AccumulateOp> opsIn(AggregateOp op, Accumulator::Scope scope) {
  SmallVector<AccumulateOp> ofNode, totals;
  for (AccumulateOp accumulate : op.getOps<AccumulateOp>()) {
    bool isOfAll = isTotal(accumulate);
    if (scope != (isOfAll ? Accumulator::Scope::Node : Accumulator::Scope::Totals))
      (isOfAll ? totals : ofNode).push_back(accumulate);
  }
  ofNode.append(totals);
  return ofNode;
}

SmallVector<Layout> Accumulator::allocateStates(ProgramBuilder &program, AggregateOp op,
                                                const BodyAnalysis &analysis, Scope scope,
                                                Index slots) {
  SmallVector<Layout> states;
  for (AccumulateOp accumulate : opsIn(op, scope)) {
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
                         BodyEmitter &body, Scope scope)
    : k(k), rank(op.getSpace().size()), analysis(analysis), body(body) {
  size_t begin = 0;
  for (AccumulateOp accumulate : opsIn(op, scope)) {
    entries.push_back(
        {accumulate, begin, body.typesOf(accumulate.getResult()).size(), isTotal(accumulate)});
    begin += entries.back().count * accumulate->getNumResults();
  }
}

void Accumulator::forEachResult(function_ref<void(Value, size_t, size_t)> visit) const {
  for (Entry entry : entries)
    for (OpResult result : entry.op->getResults())
      visit(result, entry.begin + entry.count * result.getResultNumber(), entry.count);
}

int64_t Accumulator::stateElements() const {
  int64_t elements = 0;
  forEachResult([&](Value result, size_t, size_t) {
    for (Type type : body.typesOf(result))
      elements += isa<VectorType>(type) ? cast<VectorType>(type).getNumElements() : 1;
  });
  return elements;
}

Values Accumulator::initial() const {
  Values state;
  forEachResult([&](Value result, size_t, size_t) {
    auto op = result.getDefiningOp<AccumulateOp>();
    for (Type type : body.typesOf(result))
      state.push_back(result == op.getWinner() ? k.constant(type, op.getSharing() ? 0 : -1)
                                               : k.identity(op.getReducer(), type));
  });
  return state;
}

Values Accumulator::message(const Edge &edge) const {
  Values parts;
  for (Entry entry : entries) {
    AxisSet axes = analysis.axes(entry.op.getResult());
    parts.append(body.spread(body.lookup(entry.op.getValue(), &edge), axes));
    if (Value winner = entry.op.getWinner())
      parts.append(
          body.spread(k.fromIndex(entry.op.getSharing() ? 1 : edge.id, winner.getType()), axes));
  }
  return parts;
}

/// Whether `challenger` replaces `holder` as the maximum or minimum. The earlier of two equal
/// values stays, and so does the first NaN.
Value Accumulator::beats(Reducer reducer, Value challenger, Value holder) const {
  using arith::CmpFPredicate;
  Builder &b = k.ops();
  if (!isFloat(holder))
    return arith::CmpIOp::create(
        b, reducer == Reducer::Max ? arith::CmpIPredicate::sgt : arith::CmpIPredicate::slt,
        challenger, holder);
  CmpFPredicate betterOrNan = reducer == Reducer::Max ? CmpFPredicate::UGT : CmpFPredicate::ULT;
  Value wins = arith::CmpFOp::create(b, betterOrNan, challenger, holder);
  return arith::AndIOp::create(b, wins,
                               arith::CmpFOp::create(b, CmpFPredicate::ORD, holder, holder));
}

void Accumulator::absorb(Entry entry, MutableArrayRef<Value> state, const Message &message,
                         Flag isFirst) const {
  Builder &b = k.ops();
  Reducer reducer = entry.op.getReducer();
  auto update = [&](size_t at, Value next) { state[at] = message.valid.select(next, state[at]); };
  for (size_t at : llvm::seq(entry.begin, entry.begin + entry.count)) {
    Value held = state[at], offered = message.parts[at];
    // Reassociate `held + (a + b)` as `(held + a) + b`. If `a` and `b` are products, that is two
    // fused multiply-adds instead of three instructions.
    if (auto pair = offered.getDefiningOp<arith::AddFOp>(); pair && entry.isTotal) {
      update(at, k.add(k.add(held, pair.getLhs()), pair.getRhs()));
      continue;
    }
    // A NaN-propagating maximum is one instruction on a GPU, but many on x86. So the CPU uses the
    // compare and select below.
    if (reducer == Reducer::Sum || (k.onGpu() && !entry.op.getWinner())) {
      update(at, k.combine(reducer, held, offered));
      continue;
    }
    Value wins = beats(reducer, offered, held);
    update(at, arith::SelectOp::create(b, wins, offered, held));
    if (!entry.op.getWinner())
      continue;
    size_t id = at + entry.count;
    Value kept = state[id];
    if (entry.op.getSharing()) {
      Value ties = buildEquality(b, offered, held);
      kept =
          arith::SelectOp::create(b, ties, arith::AddIOp::create(b, kept, message.parts[id]), kept);
    } else {
      // An infinite first message does not beat the initial value, and still has to be the winner.
      kept = isFirst.select(message.parts[id], kept);
    }
    update(id, arith::SelectOp::create(b, wins, message.parts[id], kept));
  }
}

/// The online softmax: updates the sums that are weighted by `exp(score - peak)`. `before` has the
/// old running maximum, and `state` already has the new one, which covers the whole batch. So the
/// sums are rescaled once for the batch, and not for each message.
void Accumulator::absorbUnder(Entry peak, ArrayRef<Value> before, MutableArrayRef<Value> state,
                              ArrayRef<Message> batch) const {
  Builder &b = k.ops();
  // Clamp the maximum to a finite number, so that a score of minus infinity weighs 0 and not NaN.
  Values floors =
      llvm::map_to_vector(state.slice(peak.begin, peak.count), [&](Value highest) -> Value {
        bool isDouble = peak.op.getResult().getType().isF64();
        Value lowest =
            k.constant(highest.getType(), isDouble ? std::numeric_limits<double>::lowest()
                                                   : std::numeric_limits<float>::lowest());
        return arith::SelectOp::create(
            b, arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, highest, lowest), lowest,
            highest);
      });
  auto forEachWeighted = [&](ArrayRef<Value> scores, function_ref<void(size_t, Value)> visit) {
    Values weights;
    for (auto [score, floor] : llvm::zip_equal(scores.slice(peak.begin, peak.count), floors))
      weights.push_back(emitExp(k, arith::SubFOp::create(b, score, floor)));
    for (Entry sum : entries)
      if (sum.op.getPeak() == peak.op.getResult())
        for (auto [piece, weight] :
             llvm::enumerate(body.spread(weights, analysis.axes(sum.op.getResult()))))
          visit(sum.begin + piece, weight);
  };
  forEachWeighted(before, [&](size_t at, Value weight) {
    state[at] = arith::MulFOp::create(b, state[at], weight);
  });
  for (const Message &message : batch)
    forEachWeighted(message.parts, [&](size_t at, Value weight) {
      state[at] =
          message.valid.select(k.multiplyAdd(weight, message.parts[at], state[at]), state[at]);
    });
}

Values Accumulator::absorb(ArrayRef<Value> state, ArrayRef<Message> batch, Flag isFirst) const {
  Values next(state);
  for (Entry entry : entries) {
    if (entry.op.getPeak())
      continue;
    for (auto [index, message] : llvm::enumerate(batch))
      absorb(entry, next, message, index == 0 ? isFirst : Flag(false));
    if (llvm::any_of(entries, [&](Entry sum) { return sum.op.getPeak() == entry.op.getResult(); }))
      absorbUnder(entry, state, next, batch);
  }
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
