#include "Programs.h"

#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::gnn {

void registerUpstreamDialects(DialectRegistry &registry) {
  registry
      .insert<arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect, linalg::LinalgDialect,
              math::MathDialect, memref::MemRefDialect, scf::SCFDialect, tensor::TensorDialect>();
}

static bool isOurFunction(func::FuncOp function, ProgramFinder &finder) {
  return gpugraph::isProgram(function) || finder.isProgram(function);
}

static bool isHostCode(Operation &op, ProgramFinder &finder) {
  if (auto function = dyn_cast<func::FuncOp>(op))
    return !isOurFunction(function, finder);
  if (auto nested = dyn_cast<ModuleOp>(op))
    return nested.getName() != gpugraph::kGpuKernels && nested.getName() != gpugraph::kHostKernels;
  return !isa_and_nonnull<GNNDialect, gpugraph::GPUGraphDialect>(op.getDialect());
}

bool hasPrograms(ModuleOp module) {
  ProgramFinder finder(module);
  return llvm::any_of(module.getOps<func::FuncOp>(),
                      [&](func::FuncOp function) { return isOurFunction(function, finder); });
}

/// Has the host's `calls` of programs go to declarations, and adds those to `host`.
static LogicalResult declareEntries(ModuleOp module, ArrayRef<func::CallOp> calls,
                                    SetVector<Operation *> &host) {
  SymbolTable symbols(module);
  DenseMap<Operation *, func::FuncOp> declarations;
  for (func::CallOp call : calls) {
    auto program = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!program || host.contains(program))
      continue;
    for (unsigned index : llvm::seq(program.getNumArguments()))
      if (isSet(program.getArgAttr(index, kDifferentiableAttr)))
        return call.emitOpError() << "calls @" << program.getName()
                                  << ", which differentiation replaces with two functions";
    func::FuncOp &declaration = declarations[program];
    if (!declaration) {
      // The constants that the program has gained are no arguments of its entry.
      declaration = func::FuncOp::create(program.getLoc(), (program.getName() + "_entry").str(),
                                         call.getCalleeType());
      declaration.setPrivate();
      declaration->setAttr(kEntryAttr, program.getNameAttr());
      symbols.insert(declaration);
      host.insert(declaration);
    }
    call.setCallee(declaration.getName());
  }
  return success();
}

OwningOpRef<ModuleOp> takeHostCode(ModuleOp module) {
  ProgramFinder finder(module);
  SetVector<Operation *> ops;
  SmallVector<func::CallOp> calls;
  for (Operation &op : *module.getBody()) {
    if (!isHostCode(op, finder))
      continue;
    ops.insert(&op);
    op.walk([&](func::CallOp call) {
      if (call->getParentOfType<ModuleOp>() == module)
        calls.push_back(call);
    });
  }
  if (failed(declareEntries(module, calls, ops)))
    return {};
  OwningOpRef<ModuleOp> host = ModuleOp::create(module.getLoc());
  for (Operation *op : ops)
    op->moveBefore(host->getBody(), host->getBody()->end());
  return host;
}

void returnHostCode(OwningOpRef<ModuleOp> host, ModuleOp module) {
  module.getBody()->getOperations().splice(module.getBody()->end(),
                                           host->getBody()->getOperations());
}

} // namespace mlir::gnn
