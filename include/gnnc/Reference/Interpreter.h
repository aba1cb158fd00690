// The oracle: the unfused ops, element by element, in float64 and int64. It shares no code with the
// generators.

#ifndef GNNC_REFERENCE_INTERPRETER_H
#define GNNC_REFERENCE_INTERPRETER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringMap.h"

#include <variant>
#include <vector>

namespace mlir::gnn::reference {

/// Every float is a double, and every integer an int64_t.
union Scalar {
  double real;
  int64_t integer = 0;
};

/// Elements in row-major order.
using Tensor = std::vector<Scalar>;

struct Edge {
  int64_t id, src, dst;
};
/// Edges in CSC order. Snapshots follow one another, and those of M destinations number them from
/// M + 1 times their position, as their joined offsets do.
using Graph = std::vector<Edge>;

using Argument = std::variant<Tensor, Graph>;

/// Runs a program with named sizes. Fails, with a diagnostic, if it holds a fused op.
FailureOr<std::vector<Tensor>> interpret(func::FuncOp function,
                                         const llvm::StringMap<int64_t> &sizes,
                                         std::vector<Argument> arguments);

/// Evaluates a scalar body that yields one value.
Scalar evaluateBody(Block &body, ArrayRef<Scalar> arguments);

} // namespace mlir::gnn::reference

#endif
