#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_REWRITE_HOMES_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_REWRITE_HOMES_H

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

/// The one end of a graph's edges that a value on them depends on.
struct Home {
  Value graph;
  End end;
  bool operator==(const Home &) const = default;

  Extent edges() const { return shapeOf(graph)[kEdgeAxis]; }
  Extent nodes() const { return shapeOf(graph)[nodeAxis(end)]; }
};

/// Finds the values on edges that could be computed on nodes instead.
class Homes {
public:
  /// Without `withPoles`, only functions that are finite wherever their inputs are may move.
  explicit Homes(bool withPoles) : withPoles(withPoles) {}

  std::optional<Home> of(Value value);

  /// Computes `value` at its home, and gathers it. Without a home it stays as it is.
  Value gatherFromNodes(Builder &b, Value value);

private:
  Value onNodes(Builder &b, Value value, Home home, DenseMap<Value, Value> &moved);
  std::optional<Home> infer(Operation *op);

  bool withPoles;
  DenseMap<Value, std::optional<Home>> known;
};

/// Splits each linear map on edges over the concatenations and sums that feed it, where that leaves
/// parts with a home.
void splitProducts(Block &body, Homes &homes, const MoveToNodesPassOptions &target);

/// Adds patterns that apply an op to each part of a concatenation on edges.
void populateConcatSinking(RewritePatternSet &patterns);

} // namespace mlir::gnn

#endif
