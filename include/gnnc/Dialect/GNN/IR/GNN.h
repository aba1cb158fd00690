#ifndef GNNC_DIALECT_GNN_IR_GNN_H
#define GNNC_DIALECT_GNN_IR_GNN_H

#include "gnnc/Dialect/GNN/IR/Shapes.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "gnnc/Dialect/GNN/IR/GNNDialect.h.inc"
#include "gnnc/Dialect/GNN/IR/GNNEnums.h.inc"
#include "gnnc/Dialect/GNN/IR/GNNInterfaces.h.inc"

namespace mlir::gnn {
class SearchOp;
} // namespace mlir::gnn

#define GET_ATTRDEF_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNTypes.h.inc"
#define GET_OP_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNOps.h.inc"

namespace mlir::gnn {

/// Attributes of a program's arguments: the name that errors use; that `--gnn-differentiate` should
/// give a gradient for it; and that a `tensor<f64>` is passed by value rather than in memory.
constexpr StringLiteral kNameAttr = "gnn.name";
constexpr StringLiteral kDifferentiableAttr = "gnn.differentiable";
constexpr StringLiteral kByValueAttr = "gnn.by_value";

/// On an argument whose elements are always these, so that kernels may leave out its zeros' terms.
constexpr StringLiteral kContentsAttr = "gnn.contents";

/// On an argument that the artifact holds and passes itself: its elements.
constexpr StringLiteral kConstantAttr = "gnn.constant";

/// On an argument that is always contiguous, so that kernels need not take its strides.
constexpr StringLiteral kContiguousAttr = "gnn.contiguous";

/// On a differentiable argument: only a backward without its gradient is compiled.
constexpr StringLiteral kNoGradientAttr = "gnn.no_gradient";

/// On a result: backward takes its cotangent to be absent, which, unlike zeros, cannot make a NaN.
constexpr StringLiteral kNoCotangentAttr = "gnn.no_cotangent";

/// On a program: float32 products inside kernels may round their factors to TF32.
constexpr StringLiteral kTf32Attr = "gnn.tf32";

/// On a program that holds gradients, or is the forward half of one that does; and on the scan
/// that is the gradient of another.
constexpr StringLiteral kDerivedAttr = "gnn.derived";

/// Decisions of passes, on ops. An exact op gives the same bits in every kernel that computes it. A
/// stored one is computed once, for the reason that the attribute gives. A fused `gnn.linear`
/// becomes a `gnn.product` in each kernel that needs it.
constexpr StringLiteral kExactAttr = "gnn.exact";
constexpr StringLiteral kStoredAttr = "gnn.stored";
constexpr StringLiteral kFusedAttr = "gnn.fused";

/// On a product that a rewrite has given rows that the program never multiplied. See `Blanks`.
constexpr StringLiteral kBlanksAttr = "gnn.blanks";

/// On zeros that are the cotangent of an unused slice, whose terms unrolled kernels leave out.
constexpr StringLiteral kAbsentAttr = "gnn.absent";
/// On an op of an unrolled kernel whose result is summed over all rows, and not for each node.
constexpr StringLiteral kTotalAttr = "gnn.total";

/// Whether a flag such as `gnn.differentiable` is there, and is not `false`.
inline bool isSet(Attribute flag) {
  auto value = dyn_cast_if_present<BoolAttr>(flag);
  return value ? value.getValue() : flag != nullptr;
}

/// The most elements that `gnn.across` combines: all of them are held in registers.
constexpr int64_t kMaxCombinedElements = 4096;
/// The most axes of a kernel's space: a tensor's, and those of the sums inlined into it.
constexpr int64_t kMaxSpaceRank = 16;
constexpr int64_t kMaxScanDepth = 8;

inline GraphAxis nodeAxis(End end) { return end == End::Src ? kSrcAxis : kDstAxis; }
inline End opposite(End end) { return end == End::Src ? End::Dst : End::Src; }
inline bool picksOne(Reducer reducer) { return reducer == Reducer::Max || reducer == Reducer::Min; }
inline Place placeOf(End end) { return end == End::Src ? Place::Src : Place::Dst; }

inline bool isFloat(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

inline bool isSnapshots(Type type) {
  auto graph = dyn_cast<CscGraphType>(type);
  return graph && graph.isSnapshots();
}

/// What `value` is outside all the scans that take it as an invariant.
Value outermost(Value value);

/// The body of `root`, a function, and those of all its scans, inner ones first.
SmallVector<Block *> blocksOf(Operation *root);

/// The ops of one kind in all those blocks.
template <typename Op>
SmallVector<Op> opsOf(Operation *root) {
  SmallVector<Op> ops;
  for (Block *block : blocksOf(root))
    llvm::append_range(ops, block->getOps<Op>());
  return ops;
}

/// The sum, maximum or minimum of two scalars or vectors, of floats or of integers.
Value buildCombination(ImplicitLocOpBuilder &b, Reducer reducer, Value left, Value right);
/// Whether two such values are equal.
Value buildEquality(ImplicitLocOpBuilder &b, Value left, Value right);

/// Whether `op` may appear in a scalar body. Every target and the differentiator handle these, and
/// the dialect's description lists them.
bool isScalarOp(Operation *op);
/// Whether it could, if its types were compute types.
bool isScalarKind(Operation *op);

/// Whether `op` is illegal in a scalar body but can be written with legal ops, as `tan` can.
bool hasSimplerForm(Operation *op);
/// Those ops, applied to `x`, which is a scalar or a vector.
Value buildSimplerForm(ImplicitLocOpBuilder &b, Operation *op, Value x);

/// Checks that `body` maps the compute types of `inputs` to those of `results`.
LogicalResult verifyScalarSignature(Operation *op, Block &body, TypeRange inputs, TypeRange results,
                                    StringRef constraint);

} // namespace mlir::gnn

#endif
