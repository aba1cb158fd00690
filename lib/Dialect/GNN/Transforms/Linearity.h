#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_LINEARITY_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_LINEARITY_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// How each value of a scalar body depends on some of its values, the `variables`. A factor or a
/// matrix that is applied to all of those can instead be applied to a value that is linear in them.
class Linearity {
public:
  Linearity(Block &body, ValueRange variables);
  /// The variables are the elements of those inputs that `isVariable` accepts.
  Linearity(MapOp op, function_ref<bool(Value)> isVariable);

  bool dependsOnVariables(Value value) const { return kinds.contains(value); }
  bool isLinear(Value value) const { return kinds.lookup(value) == Kind::Linear; }
  /// Whether its derivatives by the variables do not depend on them.
  bool isAffine(Value value) const {
    return !dependsOnVariables(value) || kinds.lookup(value) != Kind::Other;
  }

private:
  enum class Kind : uint8_t { Other, Affine, Linear };
  bool staysLinear(Operation &op) const;
  bool staysAffine(Operation &op) const;

  DenseMap<Value, Kind> kinds;
};

/// Whether `op` is linear in its inputs that `isVariable` accepts, of which there must be one.
bool isLinearIn(MapOp op, function_ref<bool(Value)> isVariable);

/// Whether the derivative of `op` multiplies a cotangent by data, which may not be finite.
bool scalesCotangent(MapOp op);

struct SignedTerm {
  Value value;
  bool isNegated;
};

/// The two inputs that `op` adds or subtracts; or none, if it does anything else.
SmallVector<SignedTerm, 2> termsOf(MapOp op);

} // namespace mlir::gnn

#endif
