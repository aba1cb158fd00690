// Which rows each thread block of a block kernel takes.

#ifndef GNNC_LIB_KERNELS_BLOCK_SHARES_H
#define GNNC_LIB_KERNELS_BLOCK_SHARES_H

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// A *share*: one or more tiles that one thread block multiplies by the same weights.
struct Share {
  /// Which matrix of a grouped matmul they use: a head, or a row of the lookup's table.
  Index matrix;
  /// The first tile's first row, the distance in rows to the next tile, and the end of the rows.
  Index begin, step, end;
  /// The index of the share's partial sums. The shares of one matrix have consecutive numbers.
  Index number;
};

/// Divides the tiles among thread blocks. Without a lookup, the thread blocks of one matrix take
/// its tiles round-robin, so that they gather from the same part of a table at the same time. With
/// a lookup, the rows are sorted by matrix, and each thread block takes a contiguous run of them,
/// which may span several matrices.
class Shares {
public:
  /// `offsets` tells where each matrix's rows begin, if the plan has a lookup.
  Shares(ProgramBuilder &program, const BlockPlan &plan, std::optional<Layout> offsets);

  /// Host values. `mostShares` does not depend on the device, so it can size a buffer.
  Index blocks, matrices, mostShares;

  void forEach(KernelBuilder &k, function_ref<void(const Share &)> body) const;
  /// The half-open range of `Share::number` over the shares of one matrix.
  std::pair<Index, Index> numbersOf(KernelBuilder &k, Index matrix) const;
  /// Whether a matrix usually has few shares, as it does with a lookup.
  bool areFew() const { return offsets.has_value(); }

private:
  /// Where a matrix's rows begin and end, if each matrix is followed by a gap of `kGapRows`. The
  /// gap stands for the cost of changing weights, so that runs of equal length take equal time.
  std::pair<Index, Index> spacedRowsOf(KernelBuilder &k, Index matrix) const;

  std::optional<Layout> offsets;
  /// Host values. `each` is the number of thread blocks for each matrix or, with a lookup, the
  /// length of a thread block's run.
  Index rows, each;
};

/// Emits a binary search, like `std::partition_point`: the first number below `count` for which
/// `isBefore` is false, or else `count`.
Index findPartition(KernelBuilder &k, Index count, function_ref<Flag(Index)> isBefore);

} // namespace mlir::gnn

#endif
