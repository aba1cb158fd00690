#ifndef GNNC_LIB_KERNELS_ROWS_WINNERSUM_H
#define GNNC_LIB_KERNELS_ROWS_WINNERSUM_H

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// As a host value, 1 if the graph of `op` is so dense that its winners are worth scattering, and
/// otherwise 0.
Index isDenseForWinners(ProgramBuilder &program, AggregateOp op);

/// Writes each source's sum to `sums`, the state of the op's accumulator, if `isDense`.
void emitWinnerSums(ProgramBuilder &program, AggregateOp op, const BodyAnalysis &analysis,
                    const AggregateMemory &memory, Index isDense, const Layout &sums);

} // namespace mlir::gnn

#endif
