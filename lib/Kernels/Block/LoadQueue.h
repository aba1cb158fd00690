// A block kernel has too few warps to hide the latency of a load behind other warps' work. So an
// input that has no slot is loaded into spare registers, as long before its use as those allow.

#ifndef GNNC_LIB_KERNELS_BLOCK_LOADQUEUE_H
#define GNNC_LIB_KERNELS_BLOCK_LOADQUEUE_H

#include "TileValues.h"

namespace mlir::gnn {

/// A tile's work is a list of *steps*: those of each sweep, which take a few groups each.
class LoadQueue {
public:
  using RowOf = function_ref<RowAccess(Value input, int64_t half, bool isOfNextTile)>;

  explicit LoadQueue(const BlockPlan &plan);

  /// Issues the loads for a share's first tile that a tile before it would have issued.
  void prime(RowOf row);
  /// Issues the loads that are due at the next step, and gives `values` what that step needs.
  void advance(RowOf row, TileValues &values);
  /// The loads that are in flight from one tile to the next.
  SmallVector<Value *> carried();

private:
  struct Step {
    size_t sweep;
    /// Inputs, each with a group; and their bits, for each half that they have.
    SmallVector<std::pair<Value, int64_t>> pieces;
    Values bits;
    int64_t registers = 0;
    /// How many steps earlier they are loaded.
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
