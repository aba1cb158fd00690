// Evaluates the body of a `gnn.block` for one tile.

#ifndef GNNC_LIB_KERNELS_BLOCK_TILEVALUES_H
#define GNNC_LIB_KERNELS_BLOCK_TILEVALUES_H

#include "SharedWeight.h"

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

namespace mlir::gnn {

/// Where a sweep finds the values that are in shared memory.
struct SweepMemory {
  function_ref<SharedRows(Value tensor)> slot;
  function_ref<SharedVector(Value tensor)> vector;
  function_ref<SharedWeight(LinearOp product)> weight;
};

/// Looks through slices, concatenations and other views, to the value and group that hold a piece.
std::pair<Value, int64_t> findPiece(TileShape tile, Value value, int64_t group);

/// The values of a block's body for one tile. Each piece is computed on demand, and then cached.
class TileValues {
public:
  TileValues(const TileThread &thread, const BlockPlan &plan, std::array<Flag, 2> areReal)
      : thread(thread), plan(plan), areReal(areReal) {}

  /// Forgets the pieces that the plan does not hold.
  void beginSweep(SweepMemory next);

  /// This thread's piece of `group` in its upper or lower row, in the value's compute type. A value
  /// of one column gives a scalar.
  Value piece(Value value, int64_t half, int64_t group);
  /// The piece as the words of a matmul's operand, before any rounding to TF32. If `padsWithZeros`,
  /// the columns past the row's end are 0.
  Value words(Value value, int64_t half, int64_t group, bool padsWithZeros);

  void defineReduction(Value value, int64_t half, Value scalar) { kept[{value, half, 0}] = scalar; }
  /// Supplies a piece that `LoadQueue` has loaded. Every input that is not in shared memory must
  /// arrive this way before it is used.
  void defineBits(Value input, int64_t half, int64_t group, Value bits) {
    memoryOf(input)[{input, half, group}] = bits;
  }
  /// Computes the next group of a matmul's left operand, and keeps it in registers.
  void appendToFactor(Value value, int64_t group);

private:
  using Key = std::tuple<Value, int64_t, int64_t>;

  Value bits(Value value, int64_t half, int64_t group);
  Value evaluate(MapOp map, int64_t half, int64_t group);
  void multiply(LinearOp product, int64_t group);
  /// The cache for a value's pieces: `kept` lasts for the tile, and `passing` for one sweep. Inputs
  /// are cached as their stored bits.
  DenseMap<Key, Value> &memoryOf(Value value) { return plan.keeps(value) ? kept : passing; }

  const TileThread &thread;
  const BlockPlan &plan;
  /// Whether the upper and the lower row exist.
  std::array<Flag, 2> areReal;
  SweepMemory memory;
  DenseMap<Key, Value> kept, passing, widened;
  DenseMap<Value, SmallVector<FactorGroup>> factors;
  DenseMap<Value, std::unique_ptr<SharedRows>> slots;
};

} // namespace mlir::gnn

#endif
