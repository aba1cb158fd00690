// Finds the plain reductions in code that was written with scatters into arrays of zeros.

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_SIMPLIFYSCATTERSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

template <typename Op>
Value without(Value value) {
  auto op = value.getDefiningOp<Op>();
  return op ? op->getOperand(0) : value;
}

/// If `tensor` is a map whose body yields one `ScalarOp` of its inputs and of constants, that op's
/// operands. Each is an input of the map, or a scalar constant.
template <typename ScalarOp>
SmallVector<Value> operandsOf(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  auto op = map ? map.getBody()->back().getOperand(0).template getDefiningOp<ScalarOp>() : nullptr;
  if (!op)
    return {};
  SmallVector<Value> operands;
  for (Value operand : op->getOperands()) {
    if (auto argument = dyn_cast<BlockArgument>(operand))
      operands.push_back(map.getInputs()[argument.getArgNumber()]);
    else if (matchPattern(operand, m_Constant()))
      operands.push_back(operand);
    else
      return {};
  }
  return operands;
}

/// The scalar that gives every element of `value`, if that is a map; otherwise `value`.
Value elementOf(Value value) {
  auto map = without<BroadcastOp>(value).getDefiningOp<MapOp>();
  return map ? map.getBody()->back().getOperand(0) : value;
}

bool isZero(Value value) { return matchPattern(elementOf(value), m_AnyZeroFloat()); }

template <typename Op>
bool isAlong(Op op, ReduceOp reduce) {
  return op && op.getGraph() == reduce.getGraph() && op.getEnd() == reduce.getEnd() &&
         op.getAxis() == reduce.getAxis();
}

/// Whether `mask` is `degree > 0` for the nodes of `reduce`.
bool hasEdges(Value mask, ReduceOp reduce) {
  SmallVector<Value> compared = operandsOf<arith::CmpIOp>(mask);
  if (compared.empty() || !matchPattern(compared[1], m_Zero()) ||
      elementOf(mask).getDefiningOp<arith::CmpIOp>().getPredicate() != arith::CmpIPredicate::sgt)
    return false;
  auto degree = without<BroadcastOp>(compared[0]).getDefiningOp<DegreeOp>();
  auto view = compared[0].getDefiningOp<BroadcastOp>();
  auto fromLast = std::ssize(shapeOf(compared[0])) - (view && degree ? view.getAxes()[0] : 0);
  return degree && degree.getGraph() == reduce.getGraph() && degree.getEnd() == reduce.getEnd() &&
         std::ssize(shapeOf(reduce.getResult())) - fromLast ==
             static_cast<int64_t>(reduce.getAxis());
}

/// `zeros + reduce`, and `degree > 0 ? reduce : zeros`. A node without edges has 0 already.
LogicalResult dropZeros(MapOp op, PatternRewriter &rewriter) {
  ReduceOp reduce;
  if (auto terms = operandsOf<arith::AddFOp>(op); !terms.empty() && isZero(terms[0])) {
    reduce = terms[1].getDefiningOp<ReduceOp>();
    // The maximum of negative zeros is one too, which adding 0 would change.
    reduce = reduce && !picksOne(reduce.getReducer()) ? reduce : nullptr;
  } else if (auto choice = operandsOf<arith::SelectOp>(op); !choice.empty() && isZero(choice[2])) {
    reduce = choice[1].getDefiningOp<ReduceOp>();
    reduce = reduce && hasEdges(choice[0], reduce) ? reduce : nullptr;
  }
  if (!reduce || reduce.getResult().getType() != op.getType() || !op->getDiscardableAttrs().empty())
    return rewriter.notifyMatchFailure(op, "does not only join a reduction to zeros");
  rewriter.replaceOp(op, reduce.getResult());
  return success();
}

LogicalResult countByDegree(ReduceOp op, PatternRewriter &rewriter) {
  if (op.getReducer() != Reducer::Sum || !op->getDiscardableAttrs().empty() ||
      !matchPattern(elementOf(op.getInput()), m_OneFloat()))
    return rewriter.notifyMatchFailure(op, "is not a sum of ones");
  Builder b = builderAt(op, rewriter);
  Type type = op.getResult().getType();
  Value degrees = buildDegreesLike(b, op.getEnd(), op.getGraph(), op.getAxis(), op.getResult());
  rewriter.replaceOp(op, buildMap(b, type, degrees, [&](ValueRange degree) {
                       return arith::SIToFPOp::create(b, computeTypeOf(type), degree[0]);
                     }));
  return success();
}

/// A sum that is divided by one column, and not by copies of it, still commutes with a product.
LogicalResult divideByColumn(MapOp op, PatternRewriter &rewriter) {
  SmallVector<Value> operands = operandsOf<arith::DivFOp>(op);
  auto copies = operands.empty() ? nullptr : operands[1].getDefiningOp<BroadcastOp>();
  if (!copies || !operands[0].getDefiningOp<ReduceOp>() || widthOf(copies.getInput()) != 1 ||
      !llvm::equal(copies.getAxes(), llvm::seq(copies.getType().getRank())))
    return rewriter.notifyMatchFailure(op, "does not divide a reduction by copies of a column");
  rewriter.modifyOpInPlace(op, [&] { op->replaceUsesOfWith(copies, copies.getInput()); });
  return success();
}

/// `total`, without a term that keeps 0 / 0 away and is too small to change a number from 1 up.
Value withoutGuard(Value total) {
  SmallVector<Value> terms = operandsOf<arith::AddFOp>(total);
  APFloat guard(0.0);
  if (terms.empty() || terms[0].getType() != total.getType() ||
      !matchPattern(terms[1], m_ConstantFloat(&guard)))
    return total;
  APFloat one = APFloat::getOne(guard.getSemantics());
  return one + abs(guard) == one ? terms[0] : total;
}

LogicalResult formSoftmax(MapOp op, PatternRewriter &rewriter) {
  auto refuse = [&] { return rewriter.notifyMatchFailure(op, "is not exp(s - max) over its sum"); };
  SmallVector<Value> quotient = operandsOf<arith::DivFOp>(op);
  auto totals = quotient.empty() ? nullptr : quotient[1].getDefiningOp<GatherOp>();
  auto sum = totals ? withoutGuard(totals.getInput()).getDefiningOp<ReduceOp>() : nullptr;
  if (!sum || sum.getReducer() != Reducer::Sum || sum.getInput() != quotient[0] ||
      !isAlong(totals, sum))
    return refuse();

  SmallVector<Value> exponent = operandsOf<math::ExpOp>(quotient[0]);
  SmallVector<Value> shifted = exponent.empty() ? exponent : operandsOf<arith::SubFOp>(exponent[0]);
  auto peaks =
      shifted.empty() ? nullptr : without<StopGradientOp>(shifted[1]).getDefiningOp<GatherOp>();
  auto max = peaks ? without<StopGradientOp>(peaks.getInput()).getDefiningOp<ReduceOp>() : nullptr;
  if (!max || max.getReducer() != Reducer::Max || !isAlong(max, sum) || !isAlong(peaks, sum) ||
      without<StopGradientOp>(max.getInput()) != shifted[0] || shifted[0].getType() != op.getType())
    return refuse();
  rewriter.replaceOpWithNewOp<EdgeSoftmaxOp>(op, op.getType(), sum.getEnd(), sum.getGraph(),
                                             shifted[0], sum.getAxis());
  return success();
}

struct SimplifyScatters : impl::SimplifyScattersPassBase<SimplifyScatters> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(dropZeros).add(countByDegree).add(divideByColumn).add(formSoftmax);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
