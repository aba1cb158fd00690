// Lowers each program, and then gives the host's functions and calls the same signatures.

#include "Forms.h"
#include "Programs.h"
#include "Structured.h"

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_LOWERTOUPSTREAMPASS
#include "gnnc/Conversion/Passes.h.inc"

namespace {

/// Replaces each graph argument with its arrays, which the function may only pass on in calls.
LogicalResult passGraphsAsArrays(func::FuncOp host) {
  for (unsigned position : llvm::reverse(llvm::seq(host.getNumArguments()))) {
    Type type = host.getArgumentTypes()[position];
    if (!isa<CscGraphType>(type))
      continue;
    SmallVector<Type> parts = upstreamTypesOf(type);
    for (Type part : llvm::reverse(parts))
      (void)host.insertArgument(position + 1, part, {}, host.getLoc());
    while (!host.isExternal() && !host.getArgument(position).use_empty()) {
      OpOperand &use = *host.getArgument(position).use_begin();
      if (!isa<func::CallOp>(use.getOwner()))
        return use.getOwner()->emitOpError("takes a graph, which only a call can pass as arrays");
      use.getOwner()->setOperands(use.getOperandNumber(), 1,
                                  host.getArguments().slice(position + 1, parts.size()));
    }
    (void)host.eraseArgument(position);
  }
  return success();
}

struct LowerToUpstream : impl::LowerToUpstreamPassBase<LowerToUpstream> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registerUpstreamDialects(registry);
  }

  LogicalResult lowerProgram(func::FuncOp program) {
    if (program->hasAttr(kChecksAttr))
      return program.emitError() << "has a " << kCheckAttr << ", which has no upstream form";
    OpPassManager expansion(func::FuncOp::getOperationName());
    expansion.addPass(createExpandSoftmaxPass());
    if (failed(verifyNamedProgram(program)) || failed(runPipeline(expansion, program)) ||
        failed(lowerToStructuredOps(program)))
      return failure();
    for (NamedAttribute mark : llvm::filter_to_vector(program->getDiscardableAttrs(), isGnnMark))
      program->removeAttr(mark.getName());
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    ProgramFinder finder(module);
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    auto programs = llvm::filter_to_vector(
        functions, [&](func::FuncOp function) { return finder.isProgram(function); });
    for (func::FuncOp function : functions)
      if (failed(llvm::is_contained(programs, function) ? lowerProgram(function)
                                                        : passGraphsAsArrays(function)))
        return signalPassFailure();

    // Each program has a body that the host can call again.
    module.walk([&](func::CallOp call) {
      func::FuncOp callee = finder.calleeOf(call);
      if (auto entry = callee ? callee->getAttrOfType<StringAttr>(kEntryAttr) : nullptr)
        call.setCallee(entry.getValue());
    });
    for (func::FuncOp function : functions)
      if (function->hasAttr(kEntryAttr))
        function.erase();

    AttrTypeReplacer unnaming;
    unnaming.addReplacement([](RankedTensorType type) -> Type {
      return isSupportedTensor(type) ? type.dropEncoding() : type;
    });
    unnaming.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};

} // namespace
} // namespace mlir::gnn
