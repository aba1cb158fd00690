// Issues a block kernel's loads from global memory ahead of their use.
//
// The kernel has too few warps to hide a load's latency behind other warps' work. So an input that
// has no slot in shared memory is loaded into spare registers, as early as those allow.

#ifndef GNNC_LIB_KERNELS_BLOCK_LOADQUEUE_H
#define GNNC_LIB_KERNELS_BLOCK_LOADQUEUE_H

#include "TileValues.h"

namespace mlir::gnn {

/// Divides the work on a tile into *steps*, each of which is `kGroupsAtOnce` groups of one sweep,
/// and chooses how many steps ahead each step's loads are issued.
class LoadQueue {
public:
  using RowOf = function_ref<RowAccess(Value input, int64_t half, bool isOfNextTile)>;

  explicit LoadQueue(const BlockPlan &plan);

  /// Issues, before the loop, the first tile's loads that a previous tile would have issued.
  void prime(RowOf row);
  /// Begins the next step: issues the loads that are due, and hands `values` the step's own inputs.
  void advance(RowOf row, TileValues &values);
  /// The loaded values that cross from one tile to the next, which the loop must carry.
  SmallVector<Value *> carried();

private:
  struct Step {
    size_t sweep;
    /// The (input, group) pairs that the step loads, and the loaded bits for each pair and half.
    SmallVector<std::pair<Value, int64_t>> pieces;
    Values bits;
    int64_t registers = 0;
    /// How many steps before this one its loads are issued.
    size_t lead = 0;
  };

  void listSteps();
  void chooseLeads();
  int64_t halvesOf(Value input) const { return plan.rows.spans(input) ? 2 : 1; }
  void issue(Step &step, RowOf row, bool isOfNextTile) const;

  const BlockPlan &plan;
  SmallVector<Step> steps;
  size_t next = 0;
};

} // namespace mlir::gnn

#endif
