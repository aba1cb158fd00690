#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_GROUPING_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_GROUPING_H

#include "Scalars.h"

#include "llvm/ADT/BitVector.h"

#include <variant>

namespace mlir::gnn {

/// What a kernel contributes to one outlet, for each of `count` channels.
struct Output {
  /// A position in `Unrolling::outlets`.
  size_t outlet;
  Value scalar;
  int64_t count;
  /// For a summed outlet, the element that this is a term of.
  int64_t element = 0;
  Extent rows;
  /// Of the walk that it needs, if any.
  std::optional<End> end;
};

/// The registers of a thread that holds `vector` channels.
struct RegisterCount {
  /// For the whole walk, and for each edge in flight.
  int64_t heldOfEach = 0, loadedOfEach = 0, loadedOnce = 0;

  int64_t with(int64_t vector, int64_t unroll) const;
};

/// The outputs that one kernel computes.
struct Group {
  SmallVector<size_t> outputs;
  std::optional<End> end;
  RegisterCount registers;
};

/// A thread may use this many registers, by our count.
constexpr int64_t kRegisterBudget = 240;

/// The ops that compute `scalars`, in the order of their block.
SmallVector<Operation *> coneOf(ArrayRef<Value> scalars);

/// Joins the outputs that read the most in common, while they fit a thread's registers. If one
/// output alone is too large for a kernel, it gives the position of that one instead.
std::variant<SmallVector<Group>, size_t>
groupOutputs(ArrayRef<Output> outputs, ArrayRef<Outlet> outlets, const Scalars &scalars);

} // namespace mlir::gnn

#endif
