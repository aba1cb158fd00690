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

  /// This thread's running sums, which the kernel's loop carries. Split products have two halves:
  /// the sums of the high parts, and then the mixed ones.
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
