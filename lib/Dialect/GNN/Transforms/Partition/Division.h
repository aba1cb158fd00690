// Which values of a program are divided among ranks, and which uses of them have a meaning.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_PARTITION_DIVISION_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_PARTITION_DIVISION_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// The graph that `op` walks, the end of the edges that it works on, and the axis of those.
struct GraphUse {
  Value graph;
  End end;
  uint64_t axis;

  static std::optional<GraphUse> of(Operation *op);
};

class Division {
public:
  /// Fails, with a diagnostic, if the arguments' marks are malformed.
  static FailureOr<Division> of(func::FuncOp program);

  /// For each graph that is a part, the end of an edge that another rank may own.
  llvm::MapVector<Value, End> farEnds;
  /// For each part, and each lookup that carries its edge data, the position of the partition that
  /// it is derived from.
  DenseMap<Value, uint64_t> origins;
  SetVector<StringAttr> nodeSizes;

  bool isDivided(Extent extent) const;
  /// Whether `op` counts the divided nodes or edges from 0.
  bool isNumbering(Operation *op) const;
  /// Whether `op` reads, or sums onto, the far end of a part's edges.
  bool reachesAcross(Operation *op) const;
  /// Whether `op` gives only this rank's share of a reduction that other ranks can complete.
  bool isPartial(Operation *op) const;

  /// Refuses whatever would not give the rows that one process computes.
  LogicalResult verify(func::FuncOp program) const;

private:
  /// Whether each divided axis of `value` counts nodes.
  SmallVector<bool> dividedAxesOf(Value value) const;
  bool mixesRows(Operation *op) const;
  LogicalResult verify(Operation *op, bool mayExchange) const;
  LogicalResult verifyRunningFirst(func::FuncOp function) const;

  DenseSet<StringAttr> edgeSizes;
};

} // namespace mlir::gnn

#endif
