// Attention weights that a layer returns are the usual case: their gradient, and hooks on them,
// must see what comes from the layer's output.

#include "../Autodiff/Activity.h"
#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_EXPOSERESULTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

struct ExposeResults : impl::ExposeResultsPassBase<ExposeResults> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!isSet(function->getAttr(kExposesResultsAttr)))
      return;
    if (failed(verifyProgram(function)))
      return signalPassFailure();
    Operation *end = function.front().getTerminator();
    SetVector<Value> varying = findVarying(function);
    SetVector<Value> flowing =
        findReached(end->getOperands(), [&](Value value) { return varying.contains(value); });
    auto passesOn = [&](Operation *user) {
      return llvm::any_of(user->getResults(), [&](Value next) { return flowing.contains(next); });
    };

    for (Value result : SetVector<Value>(end->operand_begin(), end->operand_end())) {
      bool isArgument = isa<BlockArgument>(result);
      // A tensor that is returned twice, or is an argument, must also be one tensor to the caller.
      if (!flowing.contains(result) ||
          (!isArgument && llvm::count(end->getOperands(), result) == 1 &&
           llvm::none_of(result.getUsers(), passesOn)))
        continue;
      Builder b(result.getLoc(), end);
      b.setInsertionPointAfterValue(result);
      auto kept = ExchangeOp::create(b, result.getType(), ExchangeKind::Keep, result, 0, 0);
      result.replaceUsesWithIf(kept, [&](OpOperand &use) {
        return isArgument ? use.getOwner() == end : use.getOwner() != kept;
      });
    }
  }
};

} // namespace
} // namespace mlir::gnn
