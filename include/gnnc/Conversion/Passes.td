#ifndef GNNC_CONVERSION_PASSES_TD
#define GNNC_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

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
