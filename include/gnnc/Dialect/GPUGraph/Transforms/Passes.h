#ifndef GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_H
#define GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_H

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::gpugraph {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h.inc"

} // namespace mlir::gpugraph

#endif
