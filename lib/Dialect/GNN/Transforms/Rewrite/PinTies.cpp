#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_PINTIESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

bool passesElementsOn(Operation *op) {
  return isView(op) || isa<GatherOp, ConcatOp, ResizeOp, RegroupOp>(op);
}

bool comparesTwoValues(Operation &op, Type type) {
  return isa<arith::CmpFOp, arith::CmpIOp>(op) && llvm::all_of(op.getOperands(), [&](Value side) {
           return isFloat(side) == isa<FloatType>(type) && !matchPattern(side, m_Constant());
         });
}

/// Whether the program compares `extreme` with something, as an argmax does.
bool isCompared(Value extreme) {
  SetVector<Operation *> users(extreme.user_begin(), extreme.user_end());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    auto compares = [&](Operation &op) {
      return comparesTwoValues(op, getElementTypeOrSelf(extreme));
    };
    if (auto map = dyn_cast<MapOp>(user); map && llvm::any_of(*map.getBody(), compares))
      return true;
    if (passesElementsOn(user) || isa<CheckpointOp>(user))
      users.insert(user->user_begin(), user->user_end());
  }
  return false;
}

void pin(Value candidates) {
  SetVector<Value> cone;
  cone.insert(candidates);
  for (size_t next = 0; next < cone.size(); ++next) {
    Operation *op = cone[next].getDefiningOp();
    if (!op)
      continue;
    // A sum's order depends on its kernel, and a 16-bit value is rounded only where it is stored.
    Type element = getElementTypeOrSelf(cone[next]);
    bool isNarrow = element != computeTypeOf(element);
    if (passesElementsOn(op) || (isa<MapOp>(op) && !isNarrow)) {
      op->setAttr(kExactAttr, UnitAttr::get(op->getContext()));
      cone.insert(op->operand_begin(), op->operand_end());
    } else if (isa<MapOp, CollapseOp, LinearOp, ReduceOp>(op)) {
      op->setAttr(
          kStoredAttr,
          StringAttr::get(
              op->getContext(),
              "it is compared with its maximum or minimum, and might be recomputed to other bits"));
    }
  }
}

struct PinTies : impl::PinTiesPassBase<PinTies> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    bool hasGradients = awaitsDifferentiation(function);
    for (Block *block : blocksOf(function))
      pinIn(*block, hasGradients);
  }

  void pinIn(Block &block, bool hasGradients) {
    for (Operation &op : block) {
      if (auto call = dyn_cast<CudnnAggregateOp>(op);
          call && call.getWinners() && isCompared(call.getResult()))
        llvm::for_each(op.getOperands(), pin);
      auto reduce = dyn_cast<ReduceOp>(op);
      auto collapse = dyn_cast<CollapseOp>(op);
      if (!(reduce && picksOne(reduce.getReducer())) &&
          !(collapse && picksOne(collapse.getReducer())))
        continue;
      bool sharesGradient = hasGradients && isFloat(op.getResult(0)) &&
                            (collapse || reduce.getSharing()) &&
                            !llvm::all_of(op.getUsers(), llvm::IsaPred<StopGradientOp>);
      if (!sharesGradient && !isCompared(op.getResult(0)))
        continue;
      pin(op.getOperands().back());
      op.setAttr(kExactAttr, UnitAttr::get(&getContext()));
    }
  }
};

} // namespace
} // namespace mlir::gnn
