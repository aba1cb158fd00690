#ifndef GNNC_CONVERSION_PASSES_TD
#define GNNC_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertFromUpstreamPass : Pass<"convert-upstream-to-gnn", "::mlir::ModuleOp"> {
  let summary = "Turn the upstream ops in each program into gnn ops";
  let description = [{
    It inlines calls, and converts constants, elementwise ops, `linalg` ops, views and counted loops.
    A constant that is not one number repeated becomes a last argument with `gnn.constant`. Any other
    op in a program is an error. Functions that are not programs stay as they are.
  }];
}

def OutlinePass : Pass<"gnn-outline", "::mlir::ModuleOp"> {
  let summary = "Move the gnn parts of mixed functions into functions of their own";
  let description = [{
    In a function with ops that gnnc cannot compile, each run of gnn ops becomes a call of a private
    function, `@name_gnn0` and so on. The run takes along the upstream ops that are joined to it and
    that `--convert-upstream-to-gnn` converts. It ends where another op needs one of its results, and
    at the end of its block. The host's ops keep their order.
  }];
}

def LowerToUpstreamPass : Pass<"gnn-lower-to-upstream", "::mlir::ModuleOp"> {
  let summary = "Lower unfused ops to linalg, scf and tensor";
  let description = [{
    The last step of `--convert-gnn-to-upstream`. It needs named sizes and expanded gradients.
    Each graph becomes its arrays, in the host's functions and calls too.
  }];
}

def GNNToCudnnPass : Pass<"gnn-to-cudnn", "::mlir::func::FuncOp"> {
  let summary = "Hand graph reductions and attention to cuDNN";
  let description = [{
    Replaces each `gnn.reduce` that cuDNN can compute with a `gnn.cudnn_aggregate` or a
    `gnn.cudnn_attention`, and joins the aggregations under a `gnn.concat` into one. A remark says
    what became of each reduction, or why it stays. It is an error for one to stay that has
    `gnn.backend = "cudnn"`, or whose function has.

    It runs on named programs, before any rewrite and before differentiation.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_80\"", "The target: sm_NN or simt">,
    Option<"onlyRequested", "only-requested", "bool", "false",
           "Lower only what gnn.backend asks for, and make no remarks">
  ];
}

def ConvertToGPUGraphPass : Pass<"convert-gnn-to-gpugraph", "::mlir::ModuleOp"> {
  let summary = "Generate kernels, and launch them over buffers";
  let description = [{
    Each scheduled `gnn.aggregate` becomes kernels and their launches, and each dense product a
    library call or generated host code. A graph argument becomes those of its arrays that the
    kernels read. The operands of a `gnn.concat` are written in place.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_80\"", "The target: sm_NN, cpu or simt">
  ];
}

def LowerKernelsPass : Pass<"gnn-lower-kernels", "::mlir::ModuleOp"> {
  let summary = "Lower generated kernels to the LLVM and NVVM dialects";
}

#endif
