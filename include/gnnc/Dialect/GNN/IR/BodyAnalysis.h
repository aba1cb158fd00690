#ifndef GNNC_DIALECT_GNN_IR_BODYANALYSIS_H
#define GNNC_DIALECT_GNN_IR_BODYANALYSIS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// When a value of a fused body can be computed, relative to the walk of one node's edges.
enum class Phase : uint8_t { Before, During, After };

/// A set of axes of a kernel's space, one bit each. The walked axis is never in it.
using AxisSet = uint32_t;
AxisSet axesOf(AffineMap map);
AxisSet axesOf(ArrayRef<int64_t> axes);
SmallVector<int64_t> axesIn(AxisSet axes);
/// The number of points of static `axes`.
int64_t pointsIn(AxisSet axes, ArrayRef<Extent> space);

/// Infers the phase of each value in a `gnn.aggregate` body, and the axes along which it varies.
///
/// It also sorts the static axes into three kinds. *Combined* sets are those of `gnn.across` and
/// `gnn.product`. An *outer* axis is one that some value has together with a combined set, as heads
/// are in a dot product for each head. The rest are *open*.
class BodyAnalysis {
public:
  explicit BodyAnalysis(AggregateOp op);

  Phase phase(Value value) const { return facts.lookup(value).phase; }
  AxisSet axes(Value value) const { return facts.lookup(value).axes; }

  ArrayRef<AxisSet> combinedSets() const { return combined.getArrayRef(); }
  AxisSet outerAxes() const { return outer; }
  AxisSet openAxes() const { return open; }
  bool hasProducts() const { return products; }

  /// Whether the walk needs `value`: for a message, or for a result that varies along it.
  bool feedsWalk(Value value) const { return neededByWalk.contains(value); }

  /// An op that would need a second walk, if there is one.
  Operation *secondWalk() const { return conflict; }
  /// Whether some value varies along axes that no sharing of them among threads can serve.
  bool hasTangledAxes() const { return tangled; }

private:
  struct Facts {
    Phase phase = Phase::Before;
    AxisSet axes = 0;
  };
  Facts infer(Operation &op);
  void markNeededByWalk(AggregateOp op);
  void sortAxes(AggregateOp op);

  DenseMap<Value, Facts> facts;
  DenseSet<Value> neededByWalk;
  SetVector<AxisSet> combined;
  /// Sets of axes that one thread's share of some value has at once.
  SetVector<AxisSet> together;
  AxisSet outer = 0, open = 0;
  Operation *conflict = nullptr;
  bool tangled = false, products = false;
};

/// Whether `value` is the matrix of a `gnn.product`, which no thread holds.
bool isProductMatrix(Value value);

} // namespace mlir::gnn

#endif
