#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_UNROLLEDKERNEL_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_UNROLLEDKERNEL_H

#include "Grouping.h"

#include "gnnc/Target/Target.h"

namespace mlir::gnn {

/// What the kernels have written, as matrices with a row for each edge or node.
struct Written {
  /// For each output of an outlet that is not summed, its channels.
  DenseMap<size_t, Value> channels;
  /// For each summed outlet, the tensors that add up to it.
  DenseMap<size_t, SmallVector<Value>> terms;
};

struct KernelSource {
  ArrayRef<Outlet> outlets;
  ArrayRef<Output> outputs;
  const Scalars &scalars;
  const Target &target;
};

/// Builds the `gnn.aggregate` of `group` at `b`'s insertion point.
void buildUnrolledKernel(Builder &b, const KernelSource &source, const Group &group,
                         Written &written);

/// `rows` with its static axes as one.
Value buildFlattened(Builder &b, Value rows);
/// Swaps the two factors of the rows of a matrix, the first of which is `leading`.
Value buildTransposedRows(Builder &b, Value matrix, int64_t leading);

} // namespace mlir::gnn

#endif
