// Emits one sweep of a block kernel: a pass along the columns of a tile's rows.

#ifndef GNNC_LIB_KERNELS_BLOCK_SWEEPS_H
#define GNNC_LIB_KERNELS_BLOCK_SWEEPS_H

#include "TileValues.h"
#include "Totals.h"

namespace mlir::gnn {

/// The destinations that a sweep's sinks write to.
struct SinkMemory {
  function_ref<RowAccess(Value result, int64_t half)> row;
  function_ref<SharedRows(Value tensor)> slot;
  function_ref<Total &(Value sum)> total;
  std::array<Flag, 2> areReal;
};

/// Feeds each group of a tile's rows to the sweep's sinks. Calls `beginStep` before every
/// `kGroupsAtOnce` groups.
void emitSweep(const TileThread &thread, const Sweep &sweep, TileValues &values,
               const SinkMemory &memory, function_ref<void()> beginStep);

} // namespace mlir::gnn

#endif
