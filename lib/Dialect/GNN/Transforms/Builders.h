// Shorthands for the small groups of unfused ops that several passes build.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BUILDERS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BUILDERS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::gnn {

using Builder = ImplicitLocOpBuilder;
using ScalarFn = function_ref<Value(ValueRange)>;

/// A `gnn.map` whose body `scalar` builds through `b`. Inputs that the body ignores are left out.
Value buildMap(Builder &b, Type type, ValueRange inputs, ScalarFn scalar);

Value buildFloat(Builder &b, Type type, double value);
Value buildZeros(Builder &b, Type type);
/// A tensor of floats that are all `value`.
Value buildFilled(Builder &b, Type type, double value);
bool isZeros(Value tensor);

/// A copy of `input` in another type of the same compute type.
Value buildCopy(Builder &b, Value input, Type type);

/// `input` in `type`, copied only if it has another.
Value buildConversion(Builder &b, Value input, Type type);

/// Views `vector` so that it broadcasts along `axis` of a tensor of rank `rank`.
Value buildAlongAxis(Builder &b, Value vector, int64_t axis, int64_t rank);

/// `total`, a tensor shaped as the result of `mean`, divided by the number of edges of each node.
Value buildDivisionByDegree(Builder &b, ReduceOp mean, Value total);

/// `total` divided by `counts`, which are integers that broadcast to it. A count of 0 is taken
/// as 1.
Value buildDivisionByCounts(Builder &b, Type type, Value total, Value counts);

/// The result of `mean`, as a sum and a division.
Value buildMeanFromSum(Builder &b, ReduceOp mean);

/// Whether a scalar, of any type, is other than 0.
Value buildIsNonzero(Builder &b, Value scalar);

/// The degrees at `end`, viewed so that they broadcast along `axis` of `nodes`.
Value buildDegreesLike(Builder &b, End end, Value graph, uint64_t axis, Value nodes);

/// `nodes`, with 0 wherever the `counts` of their edges are 0.
Value buildWhereCounted(Builder &b, Value nodes, Value counts);

/// Applies `steps`, which are linear and listed last first, to `rows` in place of those uses. The
/// rows may have another width.
Value replay(Builder &b, ArrayRef<OpOperand *> steps, Value rows);

/// `total`, a sum over each node's edges, times a `factor` that was taken out of it. That of a node
/// without edges was never read, and may be infinite.
Value buildScalingByNodes(Builder &b, End end, Value graph, uint64_t axis, Value total,
                          Value factor, Type type);

/// Combines `input` over `axes`, giving elements of type `element`.
Value buildCollapse(Builder &b, Reducer reducer, Value input, ArrayRef<int64_t> axes, Type element);

/// The sum of two tensors of one type.
Value buildAddition(Builder &b, Value left, Value right);
Value buildNegation(Builder &b, Value floats);

Value buildGather(Builder &b, End end, Value graph, Value input, uint64_t axis);
/// A reduction without winners, giving elements of type `element`.
Value buildReduce(Builder &b, Reducer reducer, End end, Value graph, Value input, uint64_t axis,
                  Type element);
Value buildDegree(Builder &b, End end, Value graph);
Value buildSlice(Builder &b, Value input, uint64_t axis, int64_t start, int64_t size);
Value buildConcat(Builder &b, ValueRange inputs, uint64_t axis);
Value buildReshape(Builder &b, Value input, ArrayRef<Extent> shape);
Value buildLinear(Builder &b, Value input, Value weight, bool transposed);

/// The same as a map and a sum. Any further axes of `weight` match those before the input's last.
Value buildLinearFromTerms(Builder &b, Value input, Value weight, bool transposed);
/// The outer product of each two rows, in their compute type.
Value buildOuterTerms(Builder &b, Value lhs, Value rhs);

/// A copy of `op` on other `operands`, whose results have `shape`.
Operation *rebuild(Builder &b, Operation *op, ValueRange operands, ArrayRef<Extent> shape);

/// Lets these shorthands report to a pattern's rewriter.
inline Builder builderAt(Operation *op, PatternRewriter &rewriter) {
  return {op->getLoc(), op, rewriter.getListener()};
}

/// The lowest finite number of a float type.
APFloat lowestOf(Type type);

/// The axes of a tensor of rank `rank`, without `others`.
SmallVector<int64_t> axesBut(int64_t rank, ArrayRef<int64_t> others);

/// The size of the last axis, or 1 without any.
int64_t widthOf(Value tensor);

/// If `fine` only splits the axes of `coarse`: for each of its axes, the one that it is part of, or
/// -1 if its size is 1. The two must be the shapes of a reshape.
std::optional<SmallVector<int64_t>> splitAxes(ArrayRef<Extent> coarse, ArrayRef<Extent> fine);

RankedTensorType withElement(Type tensor, Type element);
RankedTensorType withExtent(Type tensor, uint64_t axis, Extent extent);

/// Whether tensor cores may multiply the floats of `tensor`: they have 16 bits, or TF32 is allowed.
bool suitsTensorCores(Value tensor);

/// Applies `patterns` until none matches. Fails, with a diagnostic, if that does not happen.
LogicalResult rewriteUntilStable(Operation *function, RewritePatternSet &&patterns);

/// Erases the ops of `block` that nothing uses, last first.
void eraseDeadOps(Block &block);

} // namespace mlir::gnn

#endif
