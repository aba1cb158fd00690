// A block kernel's sums over all rows: the gradients of weights and biases.
//
// Each thread adds to its registers for all the tiles of a share, and stores them at the end. A
// second kernel then adds these partial sums in a fixed order.

#ifndef GNNC_LIB_KERNELS_BLOCK_TOTALS_H
#define GNNC_LIB_KERNELS_BLOCK_TOTALS_H

#include "SharedTiles.h"
#include "Shares.h"

namespace mlir::gnn {

/// A `gnn.outer_sum`, or a `gnn.collapse` over the rows.
class Total {
public:
  Total(const TileThread &thread, Value sum, Layout result, const Shares &shares);

  /// This thread's running sums, which the kernel's loop carries.
  Values sums;

  /// Adds the sum of this thread's pieces of a group.
  void addColumns(Value piece, int64_t group);
  /// Adds a whole tile, which all threads of the block have finished writing.
  void addOuterProducts(const SharedRows &left, const SharedRows &right);
  void storePartialSums(const Share &share) const;

  /// Launches the kernel that joins the partial sums.
  static void join(ProgramBuilder &program, ArrayRef<const Total *> totals);

private:
  /// Which of the tile's rows this warp takes. Past the last slice, it repeats another warp.
  Index slice() const;
  /// The first of this warp's squares along one side of an outer product.
  Index firstUnit(int64_t side) const;
  /// This warp's squares along each side. One past the edge repeats the last, and is never stored.
  using Units = std::array<SmallVector<Index>, 2>;
  Units units() const;
  /// This warp's first step along a tile's rows, and how many it takes.
  std::pair<Index, int64_t> stepsIn(const SharedRows &rows) const;
  /// `initial`, plus this warp's share of a tile's products. Those of split factors keep their
  /// scale.
  Values multiplyTile(const SharedRows &left, const SharedRows &right,
                      ArrayRef<Value> initial) const;
  /// The same from zeros, and with no scale. It is slow, but right for all numbers.
  Values multiplyInFloat32(const SharedRows &left, const SharedRows &right) const;
  /// Whether one of this thread's sums for a tile, other than those of padding, is not finite.
  Flag hasOverflowed(ArrayRef<Value> terms) const;
  Value sumWithoutPadding(ArrayRef<Value> terms) const;
  /// The runs of adjacent elements that one matrix's result is joined in.
  int64_t runsOfMatrix() const;
  void joinRun(KernelBuilder &k, Index number, int64_t lanes) const;

  const TileThread &thread;
  const Shares &shares;
  /// Of the result, which is one row for a sum of columns; and of a partial sum, which is padded.
  std::array<int64_t, 2> shape, padded;
  std::optional<OuterTiling> tiling;
  int64_t partsInShare;
  Layout result, partials;
};

} // namespace mlir::gnn

#endif
