#ifndef GNNC_DIALECT_GNN_TRANSFORMS_BLANKS_H
#define GNNC_DIALECT_GNN_TRANSFORMS_BLANKS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Moving a product across a gather, a sum or a mask gives it rows that the program never
/// multiplied, such as those of nodes without edges. Such a row is 0 on one side of the weight's
/// gradient, and may be NaN or infinite on the other. That 0 is a *blank*: its terms are left out.
///
/// The sides of a `gnn.outer_sum` are its operands. Those of a `gnn.linear` are its input and its
/// result; it only passes them on to its derivatives.
struct Blanks {
  /// For each side, in how many of its leading columns a 0 is a blank.
  int64_t first = 0, second = 0;

  static Blanks of(Operation *product);
  static Blanks inInput(Value linear);
  static Blanks inResult(Value linear);

  explicit operator bool() const { return first > 0 || second > 0; }
  Blanks swapped() const { return {second, first}; }

  /// Adds to the blanks of the op that gives `product`, and returns `product`.
  Value mark(Value product) const;
  /// The same for a `gnn.linear`, but only if its weight takes a gradient.
  void markIfTrained(Value linear) const;
};

/// Marks `linear`, whose input has columns of `original`'s, and whose result is a term of its.
void inheritBlanks(Value linear, LinearOp original);

/// Gives 0 to the rows of `product` that no message reaches, even if its weight is not finite. It
/// was moved past `steps`: linear uses that are listed last first, and end in a sum over edges.
///
/// The mask is a `gnn.map` with blanks. It changes no finite value, so its derivative is the
/// identity and costs nothing.
Value restoreBlanks(ImplicitLocOpBuilder &b, Value product, ArrayRef<OpOperand *> steps);

} // namespace mlir::gnn

#endif
