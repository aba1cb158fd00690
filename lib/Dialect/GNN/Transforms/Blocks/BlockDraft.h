#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_BLOCKDRAFT_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_BLOCKDRAFT_H

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::gnn {

/// Beside products, a block's members may be reductions by destination.
using Products = SetVector<Operation *>;

/// Whether a block kernel should take a product with this matrix, if there is room for it.
bool isBlockWorthwhile(Operation *product, const BlockRows &rows);

/// The rows of a product that a block kernel may compute: its types allow that, and so does its
/// size, if it were alone or, `withGradient`, beside the gradient of its weight.
std::optional<BlockRows> rowsIfFusible(Operation *product, int64_t sharedBytes,
                                       bool withGradient = false);

/// Whether a block may repeat `op` wherever it needs the result.
bool isRepeatable(Operation *op, const BlockRows &rows);

/// The block that some products of a function would make, with the ops that it takes along.
class BlockDraft {
public:
  /// `waiting` has all the products that are in no block yet, and may get into one.
  BlockDraft(BlockRows rows, Products members, const Products &waiting);

  /// False if a member needs, through an op outside, what another member computes.
  bool isPossible() const;
  /// Whether `value` comes from the members: at all, or through an op that cannot be inside.
  bool follows(Value value) const { return ties.lookup(value) & (kDerived | kDetoured); }
  bool isDetoured(Value value) const { return ties.lookup(value) & kDetoured; }
  /// Whether the block has `value` anyway, or can compute it from the members' results.
  bool has(Value value) const { return isDerived(value) || cone.contains(value); }
  /// Whether the block would read or compute some of what `product` does.
  bool sharesDataWith(Operation *product);

  /// The op, in no function yet.
  OwningOpRef<BlockOp> build();
  /// Puts the op in place of the members.
  void commit();

private:
  /// How a value depends on the members' results, and on the products that still wait.
  enum Tie : uint8_t { kDerived = 1, kDetoured = 2, kWaiting = 4 };

  void findTies();
  bool isDerived(Value value) const { return ties.lookup(value) == kDerived; }
  bool isComputedInside(Value value);
  void collect(Value value, DenseSet<Value> &cone);
  void chooseResults();
  Value compute(Value value);
  Value read(Value value, bool mayGather);

  BlockRows rows;
  Products members;
  const Products &waiting;
  Block &function;
  DenseMap<Value, uint8_t> ties;
  DenseMap<Value, bool> decisions;
  /// What the members' factors are made from.
  DenseSet<Value> cone;

  /// While building: the values outside, and their copies in the body.
  SetVector<Value> results;
  SmallVector<Value> inputs;
  Block *body = nullptr;
  IRMapping computed, readInPlace;
};

} // namespace mlir::gnn

#endif
