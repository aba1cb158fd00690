#ifndef GNNC_LIB_KERNELS_BLOCK_TILEVALUES_H
#define GNNC_LIB_KERNELS_BLOCK_TILEVALUES_H

#include "SharedTiles.h"

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

namespace mlir::gnn {

/// Where one sweep finds what is not in registers.
struct SweepMemory {
  /// The upper or lower row of a tensor in global memory.
  function_ref<RowAccess(Value tensor, int64_t half)> row;
  function_ref<SharedRows(Value tensor)> slot;
  function_ref<SharedWeight(LinearOp product)> weight;
};

/// The values of a block's body for one tile, each computed piece by piece when it is asked for.
class TileValues {
public:
  TileValues(const TileThread &thread, const BlockPlan &plan) : thread(thread), plan(plan) {}

  /// Forgets the pieces that the plan does not hold.
  void beginSweep(SweepMemory next);

  /// Of the upper or lower row, in the value's compute type. A value of one column gives a scalar.
  Value piece(Value value, int64_t half, int64_t group);
  /// The piece as the words of a product's factor, before any rounding to TF32. If `padsWithZeros`,
  /// so are the columns past the row's end.
  Value words(Value value, int64_t half, int64_t group, bool padsWithZeros);
  /// Issues the global loads that this group will need, so that the product before them hides them.
  void loadAhead(Value value, int64_t group);

  void defineReduction(Value value, int64_t half, Value scalar) { kept[{value, half, 0}] = scalar; }
  void appendToFactor(Value value, std::array<Value, 2> words) { factors[value].push_back(words); }

private:
  using Key = std::tuple<Value, int64_t, int64_t>;

  /// Looks through views, for the value and group that really hold a piece.
  std::pair<Value, int64_t> resolve(Value value, int64_t group) const;
  const RowAccess &rowOf(Value value, int64_t half);
  Value bits(Value value, int64_t half, int64_t group);
  Value evaluate(MapOp map, int64_t half, int64_t group);
  void multiply(LinearOp product, int64_t group);
  /// Where a value's pieces are remembered. An input's are its bits.
  DenseMap<Key, Value> &memoryOf(Value value);

  const TileThread &thread;
  const BlockPlan &plan;
  SweepMemory memory;
  DenseMap<Key, Value> kept, passing, widened;
  DenseMap<Value, SmallVector<std::array<Value, 2>>> factors;
  DenseMap<std::pair<Value, int64_t>, std::unique_ptr<RowAccess>> rows;
  DenseMap<Value, std::unique_ptr<SharedRows>> slots;
  DenseSet<std::pair<Value, int64_t>> requested;
};

} // namespace mlir::gnn

#endif
