// How a block kernel uses its registers and shared memory. The pass that forms blocks asks whether
// a plan exists, and the generator follows it.

#ifndef GNNC_DIALECT_GNN_TRANSFORMS_BLOCKPLAN_H
#define GNNC_DIALECT_GNN_TRANSFORMS_BLOCKPLAN_H

#include "gnnc/Dialect/GNN/IR/Block.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::gnn {

/// Something that takes in every piece of a value's rows.
struct Sink {
  enum class Kind : uint8_t {
    /// Writes the op's `result`.
    Store,
    /// These compute `result`, a `gnn.collapse` over all rows or along each.
    ColumnSum,
    RowReduction,
    /// Rounds a product's left factor, and keeps it in registers.
    Factor,
    /// Computes the value now, so that the factor of its product can give up its registers.
    Hold,
    /// Writes the value to its slot, for an outer product or a reduction by destination.
    Slot
  };

  Kind kind;
  Value value, result;
};

/// One pass along a tile's rows. It computes each piece that its sinks need, and then forgets it. A
/// row reduction or a product needs whole rows, so what depends on one waits for a later sweep.
struct Sweep {
  SmallVector<Sink> sinks;
  /// The outer products, and the reductions by destination, whose slots are complete after it.
  SmallVector<OuterSumOp> outers;
  SmallVector<ReduceOp> reductions;
  /// What a thread has left for loading ahead.
  int64_t spareRegisters = 0;

  int64_t groups(TileShape tile) const;
};

/// Room in shared memory for a tile of one value.
struct Slot {
  int64_t offset, bytes;
  /// An input's slot is filled a tile ahead: after its last sweep, or at once if it has two copies.
  int64_t copies = 1;
  size_t lastSweep = 0;
};

/// How the warps divide an outer product. Each takes `units` squares of 32 x 32 sums along each
/// side. If there are too few squares, several warps take one, each for a slice of the tile's rows.
struct OuterTiling {
  static constexpr int64_t kSide = 32;
  std::array<int64_t, 2> warps, units;
  int64_t slices;

  static OuterTiling of(int64_t rows, int64_t columns);
  /// For each thread.
  int64_t registers() const { return units[0] * units[1] * kSide; }
};

struct BlockPlan {
  BlockRows rows;
  SmallVector<Sweep> sweeps;
  /// The offset in shared memory of each weight, which stays there for the whole kernel, with the
  /// first product that reads it there.
  SmallVector<std::pair<LinearOp, int64_t>> weights;
  /// The offset of each row of floats, such as a bias, that is the same for all rows.
  llvm::MapVector<Value, int64_t> vectors;
  llvm::MapVector<Value, Slot> slots;
  /// With reductions by destination: their graph, and the offset of a tile's destinations.
  Value graph;
  int64_t destinations = 0;
  /// What is read from memory for each row.
  SmallVector<Value> inputs;
  /// The values that stay in registers from sweep to sweep. The others are computed or read again.
  DenseSet<Value> held;
  int64_t sharedBytes = 0, blocksPerMultiprocessor = 1;

  /// Whether tiles take their rows in another order than the one that they are stored in.
  bool isReordered() const;
  /// Whether a value's pieces outlast the sweep that computes or loads them.
  bool keeps(Value value) const { return held.contains(value) || columnsOf(value) == 1; }
  std::optional<int64_t> placeOfWeight(LinearOp product) const;
  /// Whether `value` is an input that could be copied to a slot, and whether it is.
  bool canStage(Value value) const;
  bool isStaged(Value value) const { return slots.contains(value) && canStage(value); }

  /// Nothing if the op needs more registers than a thread has, or more than that shared memory.
  static std::optional<BlockPlan> of(BlockOp op, int64_t sharedBytes);

  /// Whether a block has room for one product with a matrix of this shape, for the outer product
  /// that is that matrix's gradient, or for both.
  enum class Room : uint8_t { Product, Gradient, Both };
  static bool has(Room room, TileShape tile, int64_t depth, int64_t columns, int64_t sharedBytes);
};

/// Whether `op` combines a row's columns, of which there are several.
bool isRowReduction(Operation *op);

} // namespace mlir::gnn

#endif
