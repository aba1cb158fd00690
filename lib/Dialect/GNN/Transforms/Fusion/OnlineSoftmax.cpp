#include "OnlineSoftmax.h"

#include "../Builders.h"
#include "../Linearity.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

static Value findPeak(math::ExpOp weight) {
  auto shifted = weight.getOperand().getDefiningOp<arith::SubFOp>();
  auto floored = shifted ? shifted.getRhs().getDefiningOp<arith::MaximumFOp>() : nullptr;
  auto peak = floored ? floored.getLhs().getDefiningOp<AccumulateOp>() : nullptr;
  FloatAttr floor;
  if (!peak || peak.getReducer() != Reducer::Max || peak.getValue() != shifted.getLhs() ||
      !matchPattern(floored.getRhs(), m_Constant(&floor)) ||
      floor.getValue() != lowestOf(floor.getType()))
    return {};
  return peak.getResult();
}

void accumulateUnderPeaks(AggregateOp kernel) {
  for (math::ExpOp weight : kernel.getOps<math::ExpOp>()) {
    Value peak = findPeak(weight);
    if (!peak)
      continue;
    Linearity linearity(*kernel.getBody(), weight.getResult());
    auto isWeighted = [&](Value value) { return linearity.dependsOnVariables(value); };
    auto sums = llvm::filter_to_vector(kernel.getOps<AccumulateOp>(),
                                       [&](AccumulateOp op) { return isWeighted(op.getValue()); });
    auto canRescale = [&](AccumulateOp op) {
      return op.getReducer() == Reducer::Sum && !op.getPeak() && linearity.isLinear(op.getValue());
    };
    // Terms with different peaks cannot be rescaled once they have been added.
    BodyAnalysis analysis(kernel);
    auto mixesPeaks = [&](Operation &op) {
      return isa<AcrossOp, ProductOp>(op) && isWeighted(op.getResult(0)) &&
             (analysis.axes(peak) & ~analysis.axes(op.getResult(0)));
    };
    if (!llvm::all_of(sums, canRescale) ||
        llvm::any_of(kernel.getBody()->without_terminator(), mixesPeaks) ||
        llvm::any_of(kernel.getYielded(), isWeighted))
      continue;
    Builder b(weight.getLoc(), weight);
    weight.replaceAllUsesWith(buildFloat(b, weight.getType(), 1));
    for (AccumulateOp sum : sums)
      sum.getPeakMutable().assign(peak);
  }
  eraseDeadOps(*kernel.getBody());
}

} // namespace mlir::gnn
