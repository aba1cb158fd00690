#ifndef GNNC_DIALECT_GNN_IR_BODYANALYSIS_H
#define GNNC_DIALECT_GNN_IR_BODYANALYSIS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// When a value of a fused body can be computed, relative to the walk of one node's edges.
enum class Phase : uint8_t { Before, During, After };

/// A set of axes of a kernel's space, one bit each. The walked axis is never in it.
using AxisSet = uint32_t;
AxisSet axesOf(AffineMap map);

/// Infers the phase of each value in a `gnn.aggregate` body, and the axes along which it varies.
class BodyAnalysis {
public:
  explicit BodyAnalysis(AggregateOp op);

  Phase phase(Value value) const { return facts.lookup(value).phase; }
  AxisSet axes(Value value) const { return facts.lookup(value).axes; }

  /// How many trailing axes `gnn.sum_across` sums, or 0 if the body has none.
  unsigned summedAxes() const { return summed; }

  /// Whether the walk needs `value`: for a message, or for a result that varies along it.
  bool feedsWalk(Value value) const { return neededByWalk.contains(value); }

  /// An op that would need a second walk, if there is one.
  Operation *secondWalk() const { return conflict; }

private:
  struct Facts {
    Phase phase = Phase::Before;
    AxisSet axes = 0;
  };
  Facts infer(Operation &op, unsigned rank);
  void markNeededByWalk(AggregateOp op);

  DenseMap<Value, Facts> facts;
  DenseSet<Value> neededByWalk;
  unsigned summed = 0;
  Operation *conflict = nullptr;
};

} // namespace mlir::gnn

#endif
