#include "gnnc/Dialect/GNN/Transforms/Blanks.h"

#include "Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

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

} // namespace mlir::gnn
