#include "gnnc/Conversion/Passes.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/KernelBuilder.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_LOWERKERNELSPASS
#include "gnnc/Conversion/Passes.h.inc"

namespace {

struct LowerKernels : impl::LowerKernelsPassBase<LowerKernels> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registerKernelDialects(registry);
    registry.insert<cf::ControlFlowDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    populateMathToLLVMConversionPatterns(types, patterns);
    FrozenRewritePatternSet frozen(std::move(patterns));

    LLVMConversionTarget target(getContext());
    target.addLegalDialect("nvvm");
    target.addLegalOp<ModuleOp>();
    ConversionConfig config;
    config.allowPatternRollback = false; // no pattern fails, and keeping the means to is slow
    for (ModuleOp kernels : getOperation().getOps<ModuleOp>())
      if (failed(expandElementaryFunctions(kernels, kernels.getName() == gpugraph::kGpuKernels)) ||
          failed(applyFullConversion(kernels, target, frozen, config)))
        return signalPassFailure();

    if (auto kernels = getOperation().lookupSymbol<ModuleOp>(gpugraph::kGpuKernels))
      for (LLVM::LLVMFuncOp function : kernels.getOps<LLVM::LLVMFuncOp>())
        if (function.getLinkage() == LLVM::Linkage::External && !function.isExternal())
          function->setAttr("nvvm.kernel", UnitAttr::get(&getContext()));
  }
};

} // namespace
} // namespace mlir::gnn
