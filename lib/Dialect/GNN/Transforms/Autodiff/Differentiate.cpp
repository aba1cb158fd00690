#include "../Blocks/Saving.h"
#include "Backpropagation.h"
#include "EarlySums.h"
#include "WaitingSums.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_DIFFERENTIATEPASS
#define GEN_PASS_DEF_EXPANDGRADIENTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Turns a function into its forward half, and builds the backward half after it.
class Differentiation {
public:
  Differentiation(func::FuncOp function, bool savesResiduals, int64_t sharedBytes)
      : forward(function), b(function.getLoc(), function.getContext()),
        savesResiduals(savesResiduals), sharedBytes(sharedBytes) {}

  LogicalResult run() {
    requestResiduals(forward);
    forward->setAttr(kDerivedAttr, b.getUnitAttr());
    std::string name = forward.getName().str();
    forward.setName(name + "_forward");
    if (failed(buildBackward(name + "_backward", /*ignoreMarked=*/false)))
      return failure();
    // The residuals are those of the whole backward, so that one forward serves every such variant.
    // With early sums, a variant for fewer cotangents would read more than the whole does.
    bool sumsEarly = savesResiduals && seededResults.size() == 1;
    if (sumsEarly)
      sumInForward(forward, backward);
    if (savesResiduals)
      splitWaitingSums(forward, backward, sumsEarly);
    if (llvm::any_of(seededResults, [&](unsigned result) { return isMarked(result); })) {
      backward.erase();
      if (failed(buildBackward(name + "_backward", /*ignoreMarked=*/true)))
        return failure();
      if (savesResiduals)
        splitWaitingSums(forward, backward, /*sumsEarly=*/false);
    }
    bool isPartial = dropUnwantedGradients();
    updateSignatures();
    if (isPartial)
      forward.erase();
    return success();
  }

private:
  Operation *forwardReturn() { return forward.front().getTerminator(); }
  Value addArgument(Type type) { return backward.front().addArgument(type, forward.getLoc()); }

  bool isMarked(unsigned result) { return isSet(forward.getResultAttr(result, kNoCotangentAttr)); }

  bool dropUnwantedGradients() {
    llvm::BitVector unwanted;
    for (Value argument : differentiableArguments(forward))
      unwanted.push_back(
          isSet(forward.getArgAttr(cast<BlockArgument>(argument).getArgNumber(), kNoGradientAttr)));
    backward.front().getTerminator()->eraseOperands(unwanted);
    return unwanted.any();
  }

  LogicalResult buildBackward(StringRef name, bool ignoreMarked) {
    copies.clear();
    originals.clear();
    b.setInsertionPointAfter(forward);
    backward = func::FuncOp::create(b, name, b.getFunctionType({}, {}));
    backward->setDiscardableAttrs(forward->getDiscardableAttrDictionary());
    backward->removeAttr(kChecksAttr);
    b.setInsertionPointToStart(backward.addEntryBlock());
    recomputeForward();
    if (failed(sweepBackward(ignoreMarked)))
      return failure();
    readSavedValues();
    llvm::erase_if(seededResults, [&](unsigned result) { return cotangents[result].use_empty(); });
    return success();
  }

  void recomputeForward() {
    for (Value argument : forward.getArguments())
      copies.map(argument, addArgument(argument.getType()));
    for (Type type : forwardReturn()->getOperandTypes())
      addArgument(type);
    for (Operation &op : forward.front().without_terminator())
      for (auto [original, copy] : llvm::zip(op.getResults(), b.clone(op, copies)->getResults()))
        originals[copy] = original;
  }

  LogicalResult sweepBackward(bool ignoreMarked) {
    SmallVector<Value> outputs, seeds;
    cotangents.clear();
    seededResults.clear();
    for (unsigned index : llvm::seq(forward.getNumResults())) {
      Value result = forwardReturn()->getOperand(index);
      Value cotangent = isFloat(result) ? addArgument(result.getType()) : Value();
      cotangents.push_back(cotangent);
      if (cotangent && !(ignoreMarked && isMarked(index))) {
        seededResults.push_back(index);
        outputs.push_back(copies.lookup(result));
        seeds.push_back(cotangent);
      }
    }
    auto variables = llvm::map_to_vector(differentiableArguments(forward),
                                         [&](Value argument) { return copies.lookup(argument); });
    std::optional<SmallVector<Value>> gradients = backpropagate(b, outputs, seeds, variables);
    if (gradients)
      func::ReturnOp::create(b, *gradients);
    return success(gradients.has_value());
  }

  /// `original` from an argument of backward, which forward now returns if it did not.
  Value save(Value original) {
    OperandRange returned = forwardReturn()->getOperands();
    auto holdsOriginal = [&](Value result) {
      auto reshape = result.getDefiningOp<ReshapeOp>();
      return result == original || (reshape && reshape.getInput() == original);
    };
    unsigned position = llvm::find_if(returned, holdsOriginal) - returned.begin();
    unsigned index = forward.getNumArguments() + position;
    if (position == returned.size()) {
      forwardReturn()->insertOperands(position, original);
      backward.front().insertArgument(index, original.getType(), forward.getLoc());
    }
    b.setInsertionPointToStart(&backward.front());
    return buildReshape(b, backward.front().getArgument(index), shapeOf(original));
  }

  /// Whether a derivative reads `original` itself, rather than only what forward made from it.
  bool isReadByDerivative(Value original) {
    return llvm::any_of(copies.lookup(original).getUsers(), [&](Operation *user) {
      return user->getNumResults() == 0 || !originals.contains(user->getResult(0));
    });
  }

  void readSavedValues() {
    Saving saving(forward, sharedBytes, [&](Value value) { return isReadByDerivative(value); });
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(backward.front()))) {
      for (Value copy : op.getResults()) {
        Value original = originals.lookup(copy);
        if (!original || !savesResiduals || !saving.saves(original))
          continue;
        bool recomputes = isCheaperToRecompute(original);
        auto readsMemory = [&](OpOperand &use) {
          return !recomputes || !isa<MapOp>(use.getOwner());
        };
        if (llvm::any_of(copy.getUses(), readsMemory))
          copy.replaceUsesWithIf(save(original), readsMemory);
      }
      if (op.use_empty() && !isa<func::ReturnOp>(op))
        op.erase();
    }
  }

  void updateSignatures() {
    forward.removeResAttrsAttr();
    for (func::FuncOp half : {forward, backward})
      half.setType(b.getFunctionType(half.front().getArgumentTypes(),
                                     half.front().getTerminator()->getOperandTypes()));
    unsigned arguments = forward.getNumArguments(), saved = forward.getNumResults();
    for (unsigned index : llvm::seq(backward.getNumArguments())) {
      if (index < arguments) {
        forward.removeArgAttr(index, kDifferentiableAttr);
        forward.removeArgAttr(index, kNoGradientAttr);
        backward.setArgAttrs(index, forward.getArgAttrDict(index));
        continue;
      }
      std::string name = index < arguments + saved
                             ? "saved" + std::to_string(index - arguments)
                             : "cotangent" + std::to_string(index - arguments - saved);
      backward.setArgAttr(index, kNameAttr, b.getStringAttr(name));
      if (index < arguments + saved)
        backward.setArgAttr(index, kContiguousAttr, b.getUnitAttr());
    }
  }

  func::FuncOp forward, backward;
  Builder b;
  bool savesResiduals;
  int64_t sharedBytes;
  IRMapping copies;
  DenseMap<Value, Value> originals;
  /// For each of forward's results; and the results whose cotangents backward reads.
  SmallVector<Value> cotangents;
  SmallVector<unsigned> seededResults;
};

LogicalResult verifyDifferentiable(func::FuncOp function) {
  if (failed(verifyNamedProgram(function)))
    return failure();
  if (auto kernels = opsOf<AggregateOp>(function); !kernels.empty())
    return kernels[0].emitOpError("cannot be differentiated; differentiate before fusing");
  if (auto kernels = opsOf<BlockOp>(function); !kernels.empty())
    return kernels[0].emitOpError("cannot be differentiated; differentiate before fusing");
  if (auto gradients = opsOf<GradientOp>(function); !gradients.empty())
    return gradients[0].emitOpError("needs --gnn-expand-gradients first");
  for (StringRef suffix : {"_forward", "_backward"}) {
    std::string name = (function.getName() + suffix).str();
    if (SymbolTable::lookupSymbolIn(function->getParentOp(), name))
      return function.emitError() << "cannot differentiate, since @" << name << " exists already";
  }
  return success();
}

struct ExpandGradients : impl::ExpandGradientsPassBase<ExpandGradients> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    for (GradientOp op : opsOf<GradientOp>(function)) {
      if (!opsOf<AggregateOp>(function).empty()) {
        op.emitOpError("cannot differentiate a program that has been fused");
        return signalPassFailure();
      }
      requestResiduals(function);
      Builder b(op.getLoc(), op);
      auto gradients = backpropagate(b, op.getOutputs(), op.getSeeds(), op.getVariables());
      if (!gradients)
        return signalPassFailure();
      op.replaceAllUsesWith(*gradients);
      op.erase();
      function->setAttr(kDerivedAttr, b.getUnitAttr());
      // Each further order multiplies the program's size.
      if (failed(verifyProgram(function)))
        return signalPassFailure();
    }
    for (VariableOp op : opsOf<VariableOp>(function)) {
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    }
  }
};

struct Differentiate : impl::DifferentiatePassBase<Differentiate> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> functions =
        llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), [](func::FuncOp function) {
          return !differentiableArguments(function).empty();
        });
    for (func::FuncOp function : functions)
      if (failed(verifyDifferentiable(function)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      if (failed(Differentiation(function, residuals, sharedBytes).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
