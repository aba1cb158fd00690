// What a `gnn.block` may hold, and how its threads share a tile of rows.

#ifndef GNNC_DIALECT_GNN_IR_BLOCK_H
#define GNNC_DIALECT_GNN_IR_BLOCK_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// A warp takes 16 rows of a tile, as a tensor core instruction does. Four lanes share two of those
/// rows. Each lane holds a *piece* of 16 bytes from every *group* of 64 bytes along them.
struct TileShape {
  static constexpr int64_t kWarps = 8, kWarpRows = 16, kRows = kWarps * kWarpRows;
  static constexpr int64_t kPieceBytes = 16, kGroupBytes = 64;
  /// A product computes this many groups of its result at once, which keeps the tensor cores busy.
  static constexpr int64_t kGroupsAtOnce = 2;

  /// Of the products' factors.
  Type element;
  /// Whether each float32 factor is the sum of two TF32 parts, a high and a low one.
  bool isSplit = false;

  bool operator==(const TileShape &) const = default;
  int64_t factorParts() const { return isSplit ? 2 : 1; }
  bool isTf32() const { return element.isF32(); }
  int64_t pieceColumns() const { return kPieceBytes / elementBytes(element); }
  int64_t groupColumns() const { return kGroupBytes / elementBytes(element); }
  int64_t groupsOf(int64_t columns) const {
    return llvm::divideCeilSigned(columns, groupColumns());
  }
};

/// The rows that a block kernel walks, with the questions that depend on them.
struct BlockRows {
  Extent count;
  TileShape tile;
  /// Grouped products have one of these: a matrix for each head, or the one that a lookup gives.
  int64_t heads = 0;
  Value lookup;

  /// Those of a `gnn.linear` or `gnn.outer_sum` on a matrix with a dynamic number of rows.
  static std::optional<BlockRows> ofProduct(Operation *op);
  /// Those of a verified op.
  static BlockRows of(BlockOp op);
  bool operator==(const BlockRows &) const = default;
  bool isGrouped() const { return heads > 0 || lookup; }

  /// Whether `tensor` has these rows, each with one number or, for each head, with one axis.
  bool spans(Value tensor) const;
  /// Whether threads can compute `op` from the pieces that they hold. Products are not included.
  bool isLocal(Operation *op) const;
  /// Whether `op` sums a matrix over all these rows.
  bool isColumnSum(Operation *op) const;
  /// Whether `op` combines the rows of each destination, in a way that a block can.
  bool isSegmentReduction(Operation *op) const;
  /// Whether `op` gathers the matrices of grouped products.
  bool gathersMatrices(GatherOp op) const;
};

/// Whether a gather picks, or a reduction sums into, the rows of a table that a lookup indexes.
template <typename Op>
bool isByLookup(Op op) {
  return op && op.getGraph().getType().getLookup() && op.getEnd() == End::Src && op.getAxis() == 0;
}

/// The length of the last axis if that is static, and otherwise 1.
int64_t columnsOf(Value tensor);

/// The result of an outer product. For one that a lookup groups, the sum by that lookup.
Value totalOf(OuterSumOp op);

/// Whether a value of a block's body is an input, or a slice or gather of one.
bool isInMemory(Value value);

} // namespace mlir::gnn

#endif
