#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_UNROLLING_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_UNROLLING_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// The elements of an argument that has `gnn.contents`, or null.
DenseElementsAttr contentsOf(Value tensor);

/// The graph among the function's arguments whose edges are the rows of `tensor`, or null.
Value graphOfRows(Value tensor);

/// A tensor that unrolled kernels write.
struct Outlet {
  enum Kind : uint8_t {
    /// A value for each row and channel, which some other op needs in memory.
    Stored,
    /// A sum or mean over each node's edges.
    Reduced,
    /// A sum over all edges: a `gnn.collapse` or a `gnn.outer_sum`.
    Total,
    /// Sums over the channels of each row, or a linear function of those.
    Summed,
  };
  Kind kind;
  Value tensor;
  /// The outer sums that add up to a total, if it is one of those.
  SmallVector<OuterSumOp, 2> outers = {};

  bool sumsEdges() const { return kind == Reduced || kind == Total; }
};

/// The tensor with rows whose elements go into `outlet`.
Value rowsOf(const Outlet &outlet);
/// The type of the elements that kernels write for it.
Type writtenTypeOf(const Outlet &outlet);

/// Which ops of a function are computed with their small axes unrolled.
///
/// Ops that pass wide rows to each other form a *group*. A group is unrolled if it contracts with
/// a table whose contents are known, or if it multiplies narrow rows of edges by a matrix and
/// stores nothing wide for an edge.
class Unrolling {
public:
  /// The groups that compute any of `givenUp` are left as they are.
  explicit Unrolling(func::FuncOp function, const DenseSet<Value> &givenUp = {});

  /// In the order of the program.
  ArrayRef<Outlet> outlets() const { return written; }

  /// A static tensor that is computed from tables and constants alone.
  bool isKnown(Value tensor) const { return known.contains(tensor); }
  /// A contraction with a table. Kernels compute it, since its zeros are known only there.
  bool isSparse(Value tensor) const { return sparse.contains(tensor) && !isSummed(tensor); }
  /// A narrow tensor times a constant, which kernels compute rather than read one more tensor.
  bool isScaled(Value tensor) const { return scaled.contains(tensor) && !isSummed(tensor); }
  /// A wide tensor of an unrolled group.
  bool isMember(Value tensor) const { return members.contains(tensor) && !isSummed(tensor); }
  /// A sum over channels, or a linear function of such sums.
  bool isSummed(Value tensor) const { return summed.contains(tensor); }
  bool sumsChannels(Value tensor) const { return channelSums.contains(tensor); }

  /// Whether kernels compute `tensor` where they need it, so that storing it would gain nothing.
  bool isComputedInPlace(Value tensor) const {
    return !written.empty() &&
           (isMember(tensor) || isSparse(tensor) || isScaled(tensor) || tables.contains(tensor));
  }
  /// Whether `tensor` is a map that only the products inside kernels read.
  bool isNarrowFactor(Value tensor) const;

private:
  void findTables(Block &body);
  void findGroups(Block &body, const DenseSet<Value> &givenUp);
  void findSummed(Block &body);
  void listOutlets(Block &body);
  void joinTotals(MapOp addition);
  bool isChannelSum(Operation *op) const;
  bool isWideOp(Operation *op) const;
  bool escapes(Value tensor) const;

  DenseSet<Value> known, tables, sparse, scaled, members, channelSums, summed;
  /// The reductions and totals of unrolled groups.
  DenseSet<Operation *> walks;
  SmallVector<Outlet> written;
};

/// Whether `op` is a product that makes channels from a narrow row of each edge.
bool widensEdges(Operation *op);

/// The operand of an outer sum that has the channels.
unsigned wideSideOf(OuterSumOp op);

} // namespace mlir::gnn

#endif
