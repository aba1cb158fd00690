// The forms of upstream ops that have a meaning in the gnn dialect.

#ifndef GNNC_LIB_CONVERSION_UPSTREAM_FORMS_H
#define GNNC_LIB_CONVERSION_UPSTREAM_FORMS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::gnn {

inline bool isGnnOp(Operation *op) { return isa_and_nonnull<GNNDialect>(op->getDialect()); }
inline bool isGnnMark(NamedAttribute mark) { return mark.getName().strref().starts_with("gnn."); }

/// The axis that a `tensor.dim` measures, if that is what gives `size`.
std::optional<Axis> measuredAxis(OpFoldResult size);

/// The elements of a constant tensor, also where they are kept as a resource; or null.
DenseElementsAttr elementsOf(arith::ConstantOp constant);

/// A `linalg` op that applies a scalar function at each point of a space, and may then reduce.
struct LinalgForm {
  /// How a result combines the values of `term`. `combiner` is the op that adds one in.
  struct Reduction {
    Reducer reducer;
    Value term;
    Operation *combiner;
  };

  Shape space;
  SmallVector<int64_t> reducedDims;
  /// One for each result, if any dimension is reduced.
  SmallVector<Reduction> reductions;

  static std::optional<LinalgForm> of(linalg::LinalgOp op);
};

/// An `scf.for` that uses its counter only to read and write one row at each step.
struct LoopForm {
  Extent steps;
  /// The axis that a dynamic number of steps is the size of.
  std::optional<Axis> counted;
  SmallVector<tensor::ExtractSliceOp> reads;
  /// For each value that the loop carries: the op that writes its rows, or null.
  SmallVector<tensor::InsertSliceOp> writes;

  static std::optional<LoopForm> of(scf::ForOp loop);
};

/// Whether `op` has such a form. The bodies of loops and callees are not looked at.
bool hasGnnForm(Operation *op);

} // namespace mlir::gnn

#endif
