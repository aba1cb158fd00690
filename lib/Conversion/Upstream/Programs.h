// Which functions of a module are programs, and which of their ops gnnc can compile.

#ifndef GNNC_LIB_CONVERSION_UPSTREAM_PROGRAMS_H
#define GNNC_LIB_CONVERSION_UPSTREAM_PROGRAMS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::gnn {

/// Its answers about a function hold until that function changes.
class ProgramFinder {
public:
  explicit ProgramFinder(ModuleOp module);

  /// Whether it is gnnc's to compile, and is still in the gnn dialect.
  bool isProgram(func::FuncOp function);

  /// An op, at or inside `op` or in what it calls, that gnnc cannot compile; or null.
  Operation *obstacleOf(Operation *op) { return survey(op).obstacle; }
  bool reachesGnnOp(Operation *op) { return survey(op).hasGnnOp; }

  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

private:
  struct Survey {
    Operation *obstacle = nullptr;
    bool hasGnnOp = false;
    /// Once all calls are inlined.
    int64_t ops = 0;
  };
  Survey survey(Operation *op);
  Survey surveyBlock(Block &block, function_ref<bool(Operation *)> isSettled = nullptr);
  Survey surveyFunction(func::FuncOp function);

  SymbolTable symbols;
  DenseMap<Operation *, Survey> functions;
  DenseSet<StringRef> called;
  int depth = 0;
};

/// Replaces each call in `program`, which has no obstacle, with its callee's body. Adds the callees
/// to `inlined`.
void inlineCalls(func::FuncOp program, ProgramFinder &finder, SetVector<Operation *> &inlined);

} // namespace mlir::gnn

#endif
