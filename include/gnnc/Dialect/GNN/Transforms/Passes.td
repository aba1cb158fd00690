#ifndef GNNC_DIALECT_GNN_TRANSFORMS_PASSES_TD
#define GNNC_DIALECT_GNN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class GNN_Pass<string name, string op = "::mlir::func::FuncOp"> : Pass<name, op> {
  let dependentDialects = ["::mlir::gnn::GNNDialect"];
}

def NameSizesPass : GNN_Pass<"gnn-name-sizes"> {
  let summary = "Infer which dynamic axes have the same size, and name them";
  let description = [{
    Follows the ties that each op declares. It is an error for a graph's edge axis to meet one of
    its node axes, or for a size not to come from any argument. The other passes need these names.
  }];
}

def DifferentiatePass : GNN_Pass<"gnn-differentiate", "::mlir::ModuleOp"> {
  let summary = "Reverse-mode differentiation of unfused programs";
  let description = [{
    Replaces each `@f` that has `gnn.differentiable` arguments with two functions.
    `@f_forward` takes the same arguments, and returns the results followed by residuals.
    `@f_backward` takes the arguments, everything that `@f_forward` returned, and a cotangent for
    each floating-point result. It returns a gradient for each differentiable argument.

    Values on edges are recomputed. `max` and `min` save their winners. The cotangent of a result
    marked `gnn.no_cotangent` is not read, and the mark does not change `@f_forward`.
  }];
}

def ExpandPass : GNN_Pass<"gnn-expand"> {
  let summary = "Rewrite ops into the forms that kernels implement";
  let description = [{
    A power becomes square roots and products.
    A mean becomes a sum divided by the degree. A sum over several axes becomes a sum over its
    trailing static axes and then one for each other axis. A sum over edges goes through the
    destination nodes, so that its messages are never stored.
  }];
  let options = [
    Option<"transposes", "transposes", "bool", "false",
           "Store transposed weights, for targets that generate their own matrix products">
  ];
}

def OutlineKernelsPass : GNN_Pass<"gnn-outline-kernels"> {
  let summary = "Give each value that must be stored a kernel that computes it";
  let description = [{
    Results, reductions, gathered tables and the operands of dense products are stored. Each becomes
    a `gnn.aggregate` into which the maps, gathers and views that feed it are inlined.
  }];
}

def MergeKernelsPass : GNN_Pass<"gnn-merge-kernels"> {
  let summary = "Merge kernels that can share one walk";
  let description = [{
    Two kernels merge when one reads what the other writes, or both read the same rows, and one walk
    can serve both. A result that only the other kernel read is no longer stored.
  }];
}

def SchedulePass : GNN_Pass<"gnn-schedule"> {
  let summary = "Choose a schedule for each kernel that has none";
  let options = [
    Option<"target", "target", "std::string", "\"sm_80\"", "The target: sm_NN, cpu or simt">,
    Option<"tile", "tile", "int64_t", "0", "Use this tile in walks of a graph">,
    Option<"unroll", "unroll", "int64_t", "0", "Use this unrolling in walks of a graph">,
    Option<"repeats", "repeats", "int64_t", "0", "Use this many repeats in walks of a graph">
  ];
}

#endif
