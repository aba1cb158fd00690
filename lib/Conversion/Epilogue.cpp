#include "Epilogue.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

std::optional<Epilogue> Epilogue::of(AggregateOp kernel) {
  // A scan's persistent form does without the library.
  if (kernel.getGraph() || kernel.writesFixedPlace() || kernel.getNumResults() != 1 ||
      !isa<func::FuncOp>(kernel->getParentOp()))
    return std::nullopt;
  auto type = cast<RankedTensorType>(kernel.getResult(0).getType());
  if (!computeTypeOf(type).isF32() || type.getRank() < 2 || type.getShape().back() < 2)
    return std::nullopt;

  Epilogue found;
  SmallVector<Value> terms = {kernel.getYielded()[0]}, matrices;
  AffineMap everywhere = kernel.getWrite(0).getMap();
  while (!terms.empty() && matrices.size() <= 2) {
    Value term = terms.pop_back_val();
    if (auto sum = term.getDefiningOp<arith::AddFOp>()) {
      terms.append({sum.getLhs(), sum.getRhs()});
      continue;
    }
    auto element = dyn_cast<BlockArgument>(term);
    if (!element)
      return std::nullopt;
    Value input = kernel.getInputs()[element.getArgNumber()];
    AffineMap map = kernel.getRead(element.getArgNumber()).getMap();
    if (input.getType() == type && map == everywhere)
      matrices.push_back(input);
    else if (!found.bias && map == everywhere.getMinorSubMap(1) &&
             input.getType() ==
                 RankedTensorType::get(type.getShape().back(), type.getElementType()))
      found.bias = input;
    else
      return std::nullopt;
  }

  for (Value matrix : matrices) {
    auto product = matrix.getDefiningOp<LinearOp>();
    if (product && product->hasOneUse() && product.getWeight().getType().getNumElements() > 0 &&
        (!found.product || found.product->isBeforeInBlock(product)))
      found.product = product;
  }
  if (!found.product || matrices.size() > 2 || llvm::count(matrices, found.product.getResult()) > 1)
    return std::nullopt;
  if (matrices.size() == 2)
    found.addend = matrices[matrices[0] == found.product];
  return found;
}

} // namespace mlir::gnn
