#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_INFLUENCE_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_INFLUENCE_H

#include "../Builders.h"

namespace mlir::gnn {

/// Finds which elements of a value can affect the outputs of a backward sweep, for `gnn.influence`.
/// An element cannot if a select, an extreme or a constant factor of 0 hides it. When in doubt, it
/// can.
class Influence {
public:
  /// `active` has the values that vary with the sweep's variables.
  Influence(Builder &b, ValueRange outputs, const SetVector<Value> &active)
      : b(b), outputs(outputs), active(active) {}

  /// Records that the sweep has come to `op` with a cotangent.
  void reach(Operation *op) { reached.insert(op); }

  /// Whether `use` is a map's input that goes to a `gnn.influence`.
  static bool isAskedFor(OpOperand &use);
  Value cotangentOf(OpOperand &use);

private:
  /// How much further a search may go.
  struct Budget {
    int ops, walks;
  };

  /// Each gives an f32 tensor that is 0 where an element is hidden, or null if none is known to be.
  Value of(Value value, Budget budget);
  Value through(OpOperand &use, Budget budget);
  Value throughMap(OpOperand &use, Value after);

  Builder &b;
  ValueRange outputs;
  const SetVector<Value> &active;
  DenseSet<Operation *> reached;
  DenseMap<Value, Value> known;
};

} // namespace mlir::gnn

#endif
