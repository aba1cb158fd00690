#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_ONLINESOFTMAX_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_ONLINESOFTMAX_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Spares `kernel` a second walk where its sums are linear in `exp(s - max(peak, lowest))`, with
/// `peak` the accumulated maximum of `s`. Such sums are put under that peak.
void accumulateUnderPeaks(AggregateOp kernel);

} // namespace mlir::gnn

#endif
