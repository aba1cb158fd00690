#include "Activity.h"

#include "../Linearity.h"
#include "../Slices.h"

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_MARKACTIVITYPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

static bool passesGradients(Operation *op) { return !isa<StopGradientOp, SearchOp>(op); }

OperandRange operandsBehind(OpResult result) {
  OperandRange operands = result.getOwner()->getOperands();
  return isa<CheckpointOp>(result.getOwner()) ? operands.slice(result.getResultNumber(), 1)
                                              : operands;
}

/// Adds to `varying` all that follows from it. Values go round `repeated`, if any, and stay in it.
static void spreadVariation(SetVector<Value> &varying, ScanOp repeated) {
  DenseSet<Operation *> entered;
  auto carry = [&](ScanOp scan, unsigned index) {
    varying.insert(scan.getCurrent()[index]);
    // After no steps, a carry's result is its initial value.
    if (scan != repeated)
      varying.insert(scan.getResult(index));
  };
  for (size_t next = 0; next < varying.size(); ++next) {
    for (OpOperand &use : varying[next].getUses()) {
      Operation *user = use.getOwner();
      unsigned index = use.getOperandNumber();
      if (auto scan = dyn_cast<ScanOp>(user)) {
        entered.insert(scan);
        varying.insert(scan.getBody()->getArgument(index));
        if (index < scan.getCarries().size())
          carry(scan, index);
      } else if (isa<YieldOp>(user)) {
        auto scan = dyn_cast<ScanOp>(user->getParentOp());
        if (!scan || (scan != repeated && !entered.contains(scan)))
          continue;
        if (index < scan.getCarries().size())
          carry(scan, index);
        else if (scan != repeated)
          varying.insert(scan.getResult(index));
      } else if (isa<CheckpointOp>(user)) {
        varying.insert(user->getResult(index));
      } else if (passesGradients(user)) {
        varying.insert_range(llvm::make_filter_range(user->getResults(), isFloat));
      }
    }
  }
}

SetVector<Value> findVarying(ValueRange variables) {
  SetVector<Value> varying(variables.begin(), variables.end());
  spreadVariation(varying, {});
  return varying;
}

SmallVector<BlockArgument> differentiableArguments(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments(), [&](BlockArgument argument) {
    return isSet(function.getArgAttr(argument.getArgNumber(), kDifferentiableAttr));
  });
}

SetVector<Value> findVarying(func::FuncOp function) {
  SmallVector<BlockArgument> variables = differentiableArguments(function);
  return findVarying(ValueRange(variables));
}

SetVector<Value> findVarying(ScanOp scan, function_ref<bool(Value)> isActive) {
  SetVector<Value> varying;
  for (BlockArgument argument : scan.getBody()->getArguments())
    if (isActive(scan.getOuter(argument)))
      varying.insert(argument);
  spreadVariation(varying, scan);
  return varying;
}

SetVector<Value> findReached(ValueRange outputs, function_ref<bool(Value)> isActive, ScanOp scan) {
  SetVector<Value> reached;
  auto reach = [&](Value value) {
    if (isActive(value))
      reached.insert(value);
  };
  llvm::for_each(outputs, reach);
  for (size_t next = 0; next < reached.size(); ++next) {
    if (auto argument = dyn_cast<BlockArgument>(reached[next])) {
      auto owner = dyn_cast<ScanOp>(argument.getOwner()->getParentOp());
      if (owner && owner.isCarry(argument))
        reach(owner.getNext()[argument.getArgNumber()]);
      if (owner && owner != scan)
        reach(owner.getOuter(argument));
      continue;
    }
    auto result = cast<OpResult>(reached[next]);
    unsigned index = result.getResultNumber();
    if (auto inner = dyn_cast<ScanOp>(result.getOwner()))
      reach(index < inner.getCarries().size() ? inner.getCurrent()[index]
                                              : inner.getYielded()[index]);
    else if (passesGradients(result.getOwner()))
      llvm::for_each(operandsBehind(result), reach);
  }
  return reached;
}

/// Whether the derivative of `op` is known not to read the operands that vary.
static bool hasConstantDerivative(Operation *op, function_ref<bool(Value)> varies) {
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](MapOp map) {
        return Linearity(map, varies).isAffine(map.getBody()->back().getOperand(0));
      })
      .Case<LinearOp, OuterSumOp>([&](auto) { return !llvm::all_of(op->getOperands(), varies); })
      .Case<ReduceOp, CollapseOp>([](auto sum) { return !picksOne(sum.getReducer()); })
      .Case<GatherOp, BroadcastOp, ReshapeOp, RegroupOp, ResizeOp, SliceOp, ConcatOp,
            CheckpointInputOp, CheckpointOp>([](auto) { return true; })
      .Default(false);
}

namespace {

struct MarkActivity : impl::MarkActivityPassBase<MarkActivity> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyProgram(function)))
      return signalPassFailure();
    OperandRange results = function.front().getTerminator()->getOperands();
    SetVector<Value> varying = findVarying(function);
    auto varies = [&](Value value) { return varying.contains(value); };

    SmallVector<Value> read;
    for (Operation &op : function.front()) {
      if (llvm::none_of(op.getResults(), varies))
        continue;
      bool isConstant = hasConstantDerivative(&op, varies);
      llvm::copy_if(op.getOperands(), std::back_inserter(read),
                    [&](Value operand) { return !isConstant || !varies(operand); });
    }
    SetVector<Value> reached = findReached(results, isFloat), shaping = sliceFor(read).inputs;

    // Setting one argument's attribute copies those of all, so they are set together.
    SmallVector<DictionaryAttr> marked;
    UnitAttr unit = UnitAttr::get(&getContext());
    for (BlockArgument argument : function.getArguments()) {
      NamedAttrList marks(function.getArgAttrDict(argument.getArgNumber()));
      if (reached.contains(argument))
        marks.set(kReachesResultsAttr, unit);
      if (shaping.contains(argument))
        marks.set(kShapesGradientAttr, unit);
      marked.push_back(marks.getDictionary(&getContext()));
    }
    function.setAllArgAttrs(marked);
    for (auto [index, result] : llvm::enumerate(results))
      if (varies(result))
        function.setResultAttr(index, kVariesAttr, unit);
  }
};

} // namespace
} // namespace mlir::gnn
