#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_KERNELDRAFT_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_KERNELDRAFT_H

#include "../Builders.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"

namespace mlir::gnn {

/// Past these a kernel would spill registers, so fusion stores a value instead.
constexpr size_t kMaxKernelOps = 256;
constexpr size_t kMaxKernelReads = 32;
/// The elements of all the matrices that a kernel multiplies by.
constexpr int64_t kMaxKernelMatrixElements = 192 * 128;

/// A `gnn.aggregate` under construction. Its space may grow, so accesses take `kMaxSpaceRank` axes.
class KernelDraft {
public:
  KernelDraft(Location loc, Shape space);

  /// Builds at the end of the body.
  Builder &body() { return builder; }
  ArrayRef<Extent> space() const { return extents; }
  Value graph() const { return walked; }
  /// The most static points that any one value may have.
  int64_t breadth() const { return neededPoints; }
  bool isFull() const { return reads.size() >= kMaxKernelReads || opCount() >= kMaxKernelOps; }

  /// Makes this a walk of `graph`. What was or will be accessed by `row` is accessed by `edge`.
  void walk(Value graph, End by);

  /// The element of `tensor` at `at`. Asking twice reads once.
  Value read(Value tensor, AccessAttr at);
  /// The same for the matrix of a product, which shares a read only with other matrices.
  Value readMatrix(Value tensor, AccessAttr at);
  void write(Value element, Type tensor, AccessAttr at);

  /// Axes of these `sizes` for a `gnn.across` whose result varies along `kept`; none if the kernel
  /// cannot have them. It prefers axes that it has, so that one read can serve twice.
  SmallVector<int64_t> axesToCombine(ArrayRef<int64_t> sizes, AxisSet kept);
  /// Whether the kernel can have a `gnn.product` whose result varies along `columns`.
  bool canMultiply(int64_t depth, AxisSet columns) const;
  int64_t axisToContract(int64_t size, AxisSet columns);

  /// Creates the op at `b`'s insertion point, with one result for each `write`.
  AggregateOp finish(OpBuilder &b);

private:
  size_t opCount() const { return block->getOperations().size(); }
  AccessAttr normalized(AccessAttr at) const;
  Value read(Value tensor, AccessAttr at, bool isMatrix);
  AxisSet staticAxes() const;
  bool hasSizes(AxisSet axes, ArrayRef<int64_t> sizes) const;
  bool hasRoomFor(int64_t axes) const;
  AxisSet append(ArrayRef<int64_t> sizes);

  Shape extents;
  /// The static axes that the kernel began with, and those of each kind that `BodyAnalysis` knows.
  AxisSet initial, outer = 0;
  SetVector<AxisSet> combined;
  int64_t neededPoints, matrixElements = 0;
  Value walked;
  End end = End::Dst;
  std::unique_ptr<Block> block;
  Builder builder;
  struct Read {
    Value tensor;
    AccessAttr at;
    bool isMatrix;
    bool operator==(const Read &) const = default;
  };
  SmallVector<Read> reads;
  SmallVector<std::pair<Type, AccessAttr>> writes;
  SmallVector<Value> yielded;
};

} // namespace mlir::gnn

#endif
