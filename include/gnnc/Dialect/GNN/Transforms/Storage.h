// Which values of an unfused program reach memory. Differentiation and fusion must agree on this.

#ifndef GNNC_DIALECT_GNN_TRANSFORMS_STORAGE_H
#define GNNC_DIALECT_GNN_TRANSFORMS_STORAGE_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Whether `op` only renames or rearranges the elements of its one operand, in a fixed pattern.
bool isView(Operation *op);

/// Whether `--gnn-pin-ties` has marked `op`, whose bits no rewrite may then change.
inline bool isPinned(Operation *op) { return op->hasAttr(kExactAttr) || op->hasAttr(kStoredAttr); }

/// A graph argument, other than a lookup, whose edges an axis of `tensor` counts. Null if there is
/// none, or if those edges are also nodes.
Value graphOfEdges(Value tensor);
inline bool isOnEdges(Value tensor) { return graphOfEdges(tensor) != nullptr; }

/// Whether `op` is a few cheap operations on a table that is in memory anyway, such as adding a
/// bias. Repeating those for each edge costs less than storing a second table.
bool isCheapToRepeat(MapOp op);

/// A gather that feeds `op`, a sum over static axes, with so much for each edge (a matrix for its
/// type, say) that the sum should visit together the edges that share it. Null without one.
GatherOp findHeavyGather(CollapseOp op);

/// Whether some user needs `value` in memory: as a result, a table or a library's operand.
bool feedsMemory(Value value);

/// Whether backward should read `value` from memory: it is costly, or forward stores it anyway.
bool isWorthSaving(Value value);

/// Whether `value` is on edges and is made of nodes' values alone, which a cache serves faster than
/// memory would serve `value` itself.
bool isCheaperToRecompute(Value value);

/// Whether this use is a product's, of a tensor's first rows, which it can read where they lie.
bool takesPrefixInPlace(OpOperand &use);

/// In an outlined program, whether this use cannot follow strides.
bool needsContiguity(OpOperand &use);

/// Whether `op` is a slice or a transposition that only scans use, and they can read it where it
/// is.
bool isReadByScansInPlace(Operation *op);

} // namespace mlir::gnn

#endif
