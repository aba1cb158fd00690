// A candidate `gnn.block`, which `--gnn-form-blocks` builds to test a choice before committing to
// it.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_BLOCKDRAFT_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_BLOCKDRAFT_H

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::gnn {

/// The *members* of a block: matmuls (`gnn.linear` and `gnn.outer_sum`), and perhaps reductions by
/// destination.
using Products = SetVector<Operation *>;

/// Whether `product` is better off in a block kernel than outside, provided that it fits.
bool isBlockWorthwhile(Operation *product, const BlockRows &rows);

/// The rows of `product`, if a block kernel can and should compute it. It must fit a kernel alone
/// or, if `withGradient`, together with the gradient of its weight.
std::optional<BlockRows> rowsIfFusible(Operation *product, int64_t sharedBytes,
                                       bool withGradient = false);

/// Whether a block may recompute `op` wherever it needs the result, instead of reading it from
/// memory.
bool isRepeatable(Operation *op, const BlockRows &rows);

/// The block that a set of members would form, together with the ops around them that it would
/// absorb.
class BlockDraft {
public:
  /// `waiting` has all the matmuls that are in no block yet, and may still get into one.
  BlockDraft(BlockRows rows, Products members, const Products &waiting);

  /// False if a member's operand depends on another member through an op outside the block, or on a
  /// waiting matmul.
  bool isPossible() const;
  /// `follows`: `value` depends on a member. `isDetoured`: it does so through an op that must stay
  /// outside, and so is available only after the block.
  bool follows(Value value) const { return ties.lookup(value) & (kDerived | kDetoured); }
  bool isDetoured(Value value) const { return ties.lookup(value) & kDetoured; }
  /// Whether the block has `value` anyway, or can compute it from the members' results.
  bool has(Value value) const { return isDerived(value) || cone.contains(value); }
  /// Whether `product` shares an input with the block, uses a result of it, or is combined with
  /// one.
  bool sharesDataWith(Operation *product);

  /// Builds the op, without inserting it into the function.
  OwningOpRef<BlockOp> build();
  /// Builds the op, and replaces the members with it.
  void commit();

private:
  /// Flags for how a value depends on the members. `kDerived`: the block can compute it from their
  /// results. `kDetoured`: it depends on them through an op outside the block. `kWaiting`: it
  /// depends on a waiting matmul on the same rows.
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
  /// The members' operands, and all the values with rows that the block computes or reads to get
  /// them.
  DenseSet<Value> cone;

  /// While building: the function's values that become the op's results and inputs, and the maps
  /// from the function's values to their copies in the body.
  SetVector<Value> results;
  SmallVector<Value> inputs;
  Block *body = nullptr;
  IRMapping computed, readInPlace;
};

} // namespace mlir::gnn

#endif
