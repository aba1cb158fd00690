// The scatter form of a maximum's gradient, which a GPU uses on dense graphs. See `WinnerSum`.

#ifndef GNNC_LIB_KERNELS_ROWS_WINNERSUM_H
#define GNNC_LIB_KERNELS_ROWS_WINNERSUM_H

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// A host value: 1 if the graph of `op` is dense enough that the scatter beats the walk, and
/// otherwise 0.
Index isDenseForWinners(ProgramBuilder &program, AggregateOp op);

/// Emits the kernels that write each source's sum to `sums`, which is laid out as the state of the
/// op's accumulator. They are empty unless `isDense`.
void emitWinnerSums(ProgramBuilder &program, AggregateOp op, const BodyAnalysis &analysis,
                    const AggregateMemory &memory, Index isDense, const Layout &sums);

} // namespace mlir::gnn

#endif
