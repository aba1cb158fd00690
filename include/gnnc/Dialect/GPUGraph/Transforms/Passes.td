#ifndef GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_TD
#define GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def PlanArenaPass : Pass<"gpugraph-plan-arena", "::mlir::func::FuncOp"> {
  let summary = "Place all temporaries in one arena";
  let description = [{
    Temporaries whose lives do not overlap share a slot, which is as large as the largest of them.
    Sizes are known only at run time, so the offsets are computed by rules.
  }];
  let dependentDialects = ["::mlir::gpugraph::GPUGraphDialect"];
}

#endif
