#include "gnnc/Dialect/GNN/Transforms/Blanks.h"

#include "Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

Blanks Blanks::of(Operation *product) {
  auto counts = product->getAttrOfType<DenseI64ArrayAttr>(kBlanksAttr);
  return counts && counts.size() == 2 ? Blanks{counts[0], counts[1]} : Blanks();
}

Blanks Blanks::inInput(Value linear) {
  return {.first = widthOf(linear.getDefiningOp<LinearOp>().getInput())};
}

Blanks Blanks::inResult(Value linear) { return {.second = widthOf(linear)}; }

Value Blanks::mark(Value product) const {
  Operation *op = product.getDefiningOp();
  Blanks known = of(op);
  if (*this)
    op->setAttr(kBlanksAttr,
                DenseI64ArrayAttr::get(op->getContext(), {std::max(first, known.first),
                                                          std::max(second, known.second)}));
  return product;
}

void Blanks::markIfTrained(Value linear) const {
  if (takesGradient(linear.getDefiningOp<LinearOp>().getWeight()))
    mark(linear);
}

void inheritBlanks(Value linear, LinearOp original) {
  Blanks blanks = Blanks::of(original);
  if (blanks.first > 0)
    blanks.first = Blanks::inInput(linear).first;
  blanks.mark(linear);
}

/// For each row of `result`, something that is 0 unless a message arrives there through `steps`.
static Value buildArrivals(Builder &b, Value result, ArrayRef<OpOperand *> steps) {
  auto mayDropMessages = [](OpOperand *use) {
    auto map = dyn_cast<MapOp>(use->getOwner());
    return map ? !map.getOps<arith::SelectOp>().empty() : isa<ReduceOp>(use->getOwner());
  };
  auto sum = cast<ReduceOp>(steps.front()->getOwner());
  if (llvm::none_of(steps.drop_front(), mayDropMessages))
    return buildDegreesLike(b, sum.getEnd(), sum.getGraph(), sum.getAxis(), result);
  // Unlike a count, a NaN survives every factor, and only masks and empty sums turn it into 0.
  Value first = steps.back()->get();
  Type column = withExtent(first.getType(), shapeOf(first).size() - 1, Extent::fixed(1));
  Value arrived = replay(b, steps, buildFilled(b, column, NAN));
  return StopGradientOp::create(b, arrived.getType(), arrived);
}

Value restoreBlanks(Builder &b, Value product, ArrayRef<OpOperand *> steps) {
  Value masked = buildWhereCounted(b, product, buildArrivals(b, product, steps));
  return Blanks{.first = widthOf(product)}.mark(masked);
}

} // namespace mlir::gnn
