// Which rows each thread block of a block kernel takes.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHARES_H
#define GNNC_LIB_KERNELS_BLOCK_SHARES_H

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// Tiles that one thread block multiplies by the same matrices. There is at least one.
struct Share {
  /// The head, or the entry of the lookup's table, that has those matrices.
  Index matrix;
  /// The first position of the first tile, the distance to the next tile's, and where the rows end.
  Index begin, step, end;
  /// Of its partial sums. The shares of one matrix have adjacent numbers.
  Index number;
};

/// The thread blocks of one matrix take its tiles in turn, so that they gather from the same part
/// of a table at the same time. With a lookup, the rows are sorted by matrix, and each block has a
/// run.
class Shares {
public:
  /// `offsets` tells where each matrix's rows begin, if the plan has a lookup.
  Shares(ProgramBuilder &program, const BlockPlan &plan, std::optional<Layout> offsets);

  /// Host values. `mostShares` does not depend on the device, so it can size a buffer.
  Index blocks, matrices, mostShares;

  void forEach(KernelBuilder &k, function_ref<void(const Share &)> body) const;
  /// The range of the numbers of one matrix's shares.
  std::pair<Index, Index> numbersOf(KernelBuilder &k, Index matrix) const;
  /// Whether that range is usually short.
  bool areFew() const { return offsets.has_value(); }

private:
  /// Where a matrix's rows begin and end, on an axis that has a gap for the cost of each matrix.
  std::pair<Index, Index> spacedRowsOf(KernelBuilder &k, Index matrix) const;

  std::optional<Layout> offsets;
  /// Host values: all rows; and the blocks of each matrix, or with a lookup the length of a run.
  Index rows, each;
};

/// The first number below `count` for which `isBefore` fails, as it must for all after; or `count`.
Index findPartition(KernelBuilder &k, Index count, function_ref<Flag(Index)> isBefore);

} // namespace mlir::gnn

#endif
