#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_TANGENTS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_TANGENTS_H

#include "../Builders.h"

namespace mlir::gnn {

/// A product whose rows are functions of one number for each edge, as radial functions are of a
/// distance.
///
/// Its pullback would take a sum over the channels for each of those functions. Multiplying their
/// slopes by the same matrix costs as much arithmetic, and leaves one sum.
class FunctionsOfScalar {
public:
  /// `active` has the values that vary with the sweep's `variables`.
  static std::optional<FunctionsOfScalar> of(Operation *op, const SetVector<Value> &active,
                                             ValueRange variables);

  Value scalar() const { return source; }
  /// Those that lead from the scalar to the product, in order.
  ArrayRef<Operation *> ops() const { return chain; }
  /// The scalar's share of the product's `cotangent`.
  Value pullback(Builder &b, Value cotangent) const;

private:
  MapOp compose(Builder &b) const;

  LinearOp product;
  Value source;
  SmallVector<Operation *> chain;
};

} // namespace mlir::gnn

#endif
