// A block kernel's sums over all rows: the gradients of weights and biases.
//
// Each thread accumulates in registers over all the tiles of a share, and stores its sums at the
// end. A join then adds these partial sums in a fixed order.

#ifndef GNNC_LIB_KERNELS_BLOCK_TOTALS_H
#define GNNC_LIB_KERNELS_BLOCK_TOTALS_H

#include "SharedTiles.h"
#include "Shares.h"

namespace mlir::gnn {

/// One such sum: a `gnn.outer_sum`, or a `gnn.collapse` over the rows. The warps divide an outer
/// sum's result into squares of 32 x 32, called *units*; see `OuterTiling`.
class Total {
public:
  Total(const TileThread &thread, Value sum, Layout result, const Shares &shares);

  /// This thread's running sums, which the kernel's loop carries.
  Values sums;

  /// For a sum of columns: adds `piece`, which is the sum of this thread's two rows in `group`.
  void addColumns(Value piece, int64_t group);
  /// For an outer sum: adds a whole tile from shared memory. All threads must have finished writing
  /// it.
  void addOuterProducts(const SharedRows &left, const SharedRows &right);
  void storePartialSums(const Share &share) const;

  /// Launches the kernel that joins the partial sums.
  static void join(ProgramBuilder &program, ArrayRef<const Total *> totals);

private:
  /// Which slice of the tile's rows this warp takes. A warp past the last slice repeats another
  /// warp's work, and stores nothing.
  Index slice() const;
  /// The first of this warp's units along one side of the result: 0 for rows, 1 for columns.
  Index firstUnit(int64_t side) const;
  /// This warp's units along each side. A unit past the edge repeats the last, and is never stored.
  using Units = std::array<SmallVector<Index>, 2>;
  Units units() const;
  /// This warp's first `mma` step along a tile's rows, and its number of steps.
  std::pair<Index, int64_t> stepsIn(const SharedRows &rows) const;
  /// `initial`, plus this warp's share of a tile's outer products. In split float32 the result is
  /// still scaled, and must be multiplied by `kUnscaling`.
  Values multiplyTile(const SharedRows &left, const SharedRows &right,
                      ArrayRef<Value> initial) const;
  /// The fallback when split float32 overflows: the same sums, from 0 and unscaled, by a slow loop
  /// of plain multiply-adds.
  Values multiplyInFloat32(const SharedRows &left, const SharedRows &right) const;
  /// Whether one of this thread's sums for a tile, other than those of padding, is not finite.
  Flag hasOverflowed(ArrayRef<Value> terms) const;
  Value sumWithoutPadding(ArrayRef<Value> terms) const;
  /// How many runs of `kJoinedRun` adjacent elements the join divides one matrix's result into.
  int64_t runsOfMatrix() const;
  void joinRun(KernelBuilder &k, Index number, int64_t lanes) const;

  const TileThread &thread;
  const Shares &shares;
  /// The shape of the result (one row for a sum of columns), and the padded shape of a partial sum.
  std::array<int64_t, 2> shape, padded;
  std::optional<OuterTiling> tiling;
  int64_t partsInShare;
  Layout result, partials;
};

} // namespace mlir::gnn

#endif
