// Reductions over the rows of all ranks.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_PARTITION_TOTALS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_PARTITION_TOTALS_H

#include "../Builders.h"

namespace mlir::gnn {

/// What `partial` would give on one process, with the same derivatives. It must be an op for which
/// `Division::isPartial` holds. `ranks` is the size that counts the ranks.
Value buildTotalOverRanks(Builder &b, Operation *partial, Extent ranks);

} // namespace mlir::gnn

#endif
