// Expands elementary functions in kernels that were written by hand. Kernels link no math library,
// so they get the same expansions as generated ones.

#include "Math.h"

namespace mlir::gnn {

static bool needsLibrary(Operation *op) {
  return isa<math::ExpOp, math::ExpM1Op, math::LogOp, math::Log1pOp, math::Log2Op, math::Log10Op,
             math::SinOp, math::CosOp, math::AcosOp, math::Atan2Op, math::TanhOp, math::ErfOp,
             math::PowFOp, arith::RemFOp, arith::MaxNumFOp, arith::MinNumFOp, LogisticOp,
             SoftplusOp>(op);
}

static bool isLacking(Operation *op) {
  return isa<math::AsinOp, math::AtanOp, math::SinhOp, math::CoshOp, math::AsinhOp, math::AcoshOp,
             math::AtanhOp, math::CbrtOp, math::ErfcOp, math::FPowIOp, math::SincosOp>(op);
}

/// Replaces each op that `isChosen` with what `build` makes from its operands, in compute types.
static LogicalResult replaceEach(ModuleOp kernels, Builder &b, bool (*isChosen)(Operation *),
                                 function_ref<Value(Operation *, ArrayRef<Value>)> build) {
  WalkResult walk = kernels.walk([&](Operation *op) -> WalkResult {
    if (!isChosen(op))
      return WalkResult::advance();
    Type type = op->getResult(0).getType();
    auto vector = dyn_cast<VectorType>(type);
    if (!isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
            vector && vector.getRank() == 1 && !vector.isScalable() ? vector.getElementType()
                                                                    : type))
      return op->emitOpError() << "needs a float of 16 to 64 bits, or a vector of them";
    Type compute = vector ? Type(vector.clone(computeTypeOf(type))) : computeTypeOf(type);
    b.setLoc(op->getLoc());
    b.setInsertionPoint(op);
    Value result = build(op, llvm::map_to_vector(op->getOperands(), [&](Value x) {
                           return type == compute ? x : arith::ExtFOp::create(b, compute, x);
                         }));
    op->getResult(0).replaceAllUsesWith(type == compute ? result
                                                        : arith::TruncFOp::create(b, type, result));
    op->erase();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult expandElementaryFunctions(ModuleOp kernels, bool onGpu) {
  WalkResult walk = kernels.walk([](Operation *op) -> WalkResult {
    if (isLacking(op))
      return op->emitOpError("needs a library, and kernels are linked with none");
    return WalkResult::advance();
  });
  // The builder serves only to emit ops in place. The default target assumes no optional
  // instruction.
  Block unused;
  ProgramBuilder program(kernels, unused, "", Target());
  KernelBuilder k(program, "", onGpu);
  auto simplify = [&](Operation *op, ArrayRef<Value> x) {
    return buildSimplerForm(k.ops(), op, x[0]);
  };
  auto emit = [&](Operation *op, ArrayRef<Value> x) { return emitScalarOp(k, op, x, /*width=*/1); };
  return failure(walk.wasInterrupted() ||
                 failed(replaceEach(kernels, k.ops(), hasSimplerForm, simplify)) ||
                 failed(replaceEach(kernels, k.ops(), needsLibrary, emit)));
}

} // namespace mlir::gnn
