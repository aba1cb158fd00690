#ifndef GNNC_DIALECT_GNN_IR_GNN_H
#define GNNC_DIALECT_GNN_IR_GNN_H

#include "gnnc/Dialect/GNN/IR/Shapes.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "gnnc/Dialect/GNN/IR/GNNDialect.h.inc"
#include "gnnc/Dialect/GNN/IR/GNNEnums.h.inc"
#include "gnnc/Dialect/GNN/IR/GNNInterfaces.h.inc"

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

/// On a result: backward takes its cotangent to be absent, which, unlike zeros, cannot make a NaN.
constexpr StringLiteral kNoCotangentAttr = "gnn.no_cotangent";

/// The most elements that `gnn.sum_across` sums: all of them are held in registers.
constexpr int64_t kMaxSummedElements = 4096;

inline GraphAxis nodeAxis(End end) { return end == End::Src ? kSrcAxis : kDstAxis; }
inline End opposite(End end) { return end == End::Src ? End::Dst : End::Src; }
inline Place placeOf(End end) { return end == End::Src ? Place::Src : Place::Dst; }

/// Whether `op` may appear in a scalar body. Every target and the differentiator handle these.
bool isScalarOp(Operation *op);

/// The exponent of a `math.powf` that a `gnn.map` may hold: a constant multiple of 0.5, at most 128
/// in size. `--gnn-expand` turns such a power into square roots and products.
std::optional<double> constantExponent(Operation *op);

/// Checks that `body` maps the compute types of `inputs` to those of `results`.
LogicalResult verifyScalarSignature(Operation *op, Block &body, TypeRange inputs, TypeRange results,
                                    StringRef constraint);

} // namespace mlir::gnn

#endif
