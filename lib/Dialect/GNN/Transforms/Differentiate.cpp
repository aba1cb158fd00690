#include "Derivatives.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

bool isFloat(Value value) { return isa<FloatType>(getElementTypeOrSelf(value)); }

SmallVector<BlockArgument> differentiableArguments(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments(), [&](BlockArgument argument) {
    return function.getArgAttr(argument.getArgNumber(), kDifferentiableAttr) != nullptr;
  });
}

/// Comparing recomputed messages with the result would not find winners again: contraction to FMA
/// differs between kernels. So they are always saved; those that no gradient reads are dropped
/// later.
void requestWinners(func::FuncOp function) {
  for (ReduceOp op : llvm::make_early_inc_range(function.getOps<ReduceOp>())) {
    if (op.getWinners() || (op.getReducer() != Reducer::Max && op.getReducer() != Reducer::Min))
      continue;
    Builder b(op.getLoc(), op);
    Type type = op.getResult().getType();
    auto withWinners =
        ReduceOp::create(b, type, withElement(type, op.getGraph().getType().getIndexType()),
                         op.getReducer(), op.getEnd(), op.getGraph(), op.getInput(), op.getAxis());
    op.getResult().replaceAllUsesWith(withWinners.getResult());
    op.erase();
  }
}

/// Whether backward should read `value` from memory: it is costly, or forward stores it anyway.
bool isWorthSaving(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa<MapOp>(op))
    return llvm::any_of(value.getUsers(),
                        llvm::IsaPred<func::ReturnOp, GatherOp, LinearOp, OuterSumOp>);
  return isa<ReduceOp, SumOp, LinearOp, OuterSumOp, ConcatOp>(op);
}

/// Turns a function into its forward half, and builds the backward half after it.
class Differentiation {
public:
  explicit Differentiation(func::FuncOp function)
      : forward(function), b(function.getLoc(), function.getContext()) {}

  void run() {
    requestWinners(forward);
    std::string name = forward.getName().str();
    forward.setName(name + "_forward");
    buildBackward(name + "_backward", /*ignoreMarked=*/false);
    // The residuals are those of the whole backward, so that one forward serves every such variant.
    if (llvm::any_of(llvm::seq(forward.getNumResults()), [&](unsigned i) { return isMarked(i); })) {
      backward.erase();
      buildBackward(name + "_backward", /*ignoreMarked=*/true);
    }
    updateSignatures();
  }

private:
  Operation *forwardReturn() { return forward.front().getTerminator(); }
  Value addArgument(Type type) { return backward.front().addArgument(type, forward.getLoc()); }

  bool isMarked(unsigned result) {
    return forward.getResultAttr(result, kNoCotangentAttr) != nullptr;
  }

  void buildBackward(StringRef name, bool ignoreMarked) {
    copies.clear();
    originals.clear();
    cotangents.clear();
    b.setInsertionPointAfter(forward);
    backward = func::FuncOp::create(b, name, b.getFunctionType({}, {}));
    b.setInsertionPointToStart(backward.addEntryBlock());
    recomputeForward();
    sweepBackward(ignoreMarked);
    readSavedValues();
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

  void addCotangent(Value value, Value share) {
    Value &total = cotangents[value];
    total = !total ? share : buildMap(b, value.getType(), {total, share}, [&](ValueRange terms) {
      return arith::AddFOp::create(b, terms[0], terms[1]);
    });
  }

  /// Every floating-point operand gets its share. Those that lead to no differentiable argument are
  /// dead code, and go with the rest of it.
  void sweepBackward(bool ignoreMarked) {
    for (unsigned index : llvm::seq(forward.getNumResults())) {
      Value result = forwardReturn()->getOperand(index);
      Value cotangent = isFloat(result) ? addArgument(result.getType()) : Value();
      if (cotangent && !(ignoreMarked && isMarked(index)))
        addCotangent(copies.lookup(result), cotangent);
    }

    for (Operation &original : llvm::reverse(forward.front().without_terminator())) {
      Operation *op = copies.lookup(&original);
      Value cotangent = cotangents.lookup(op->getResult(0));
      b.setLoc(op->getLoc());
      for (auto [index, operand] : llvm::enumerate(op->getOperands()))
        if (cotangent && isFloat(operand))
          addCotangent(operand, tensorPullback(b, op, index, cotangent));
    }

    b.setLoc(forward.getLoc());
    SmallVector<Value> gradients;
    for (Value argument : differentiableArguments(forward)) {
      Value gradient = cotangents.lookup(copies.lookup(argument));
      gradients.push_back(gradient ? gradient : buildZeros(b, argument.getType()));
    }
    func::ReturnOp::create(b, gradients);
  }

  /// The argument of backward that receives `original`, which forward now returns if it did not.
  Value save(Value original) {
    OperandRange returned = forwardReturn()->getOperands();
    unsigned position = llvm::find(returned, original) - returned.begin();
    unsigned index = forward.getNumArguments() + position;
    if (position == returned.size()) {
      forwardReturn()->insertOperands(position, original);
      backward.front().insertArgument(index, original.getType(), forward.getLoc());
    }
    return backward.front().getArgument(index);
  }

  void readSavedValues() {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(backward.front()))) {
      for (Value copy : op.getResults())
        if (Value original = originals.lookup(copy); original && !copy.use_empty())
          if (isWorthSaving(original))
            copy.replaceAllUsesWith(save(original));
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
        backward.setArgAttrs(index, forward.getArgAttrDict(index));
        continue;
      }
      std::string name = index < arguments + saved
                             ? "saved" + std::to_string(index - arguments)
                             : "cotangent" + std::to_string(index - arguments - saved);
      backward.setArgAttr(index, kNameAttr, b.getStringAttr(name));
    }
  }

  func::FuncOp forward, backward;
  Builder b;
  IRMapping copies;
  DenseMap<Value, Value> originals, cotangents;
};

LogicalResult verifyDifferentiable(func::FuncOp function) {
  if (failed(verifyNamedProgram(function)))
    return failure();
  if (auto kernels = function.getOps<AggregateOp>(); !kernels.empty())
    return (*kernels.begin()).emitOpError("cannot be differentiated; differentiate before fusing");
  for (StringRef suffix : {"_forward", "_backward"}) {
    std::string name = (function.getName() + suffix).str();
    if (SymbolTable::lookupSymbolIn(function->getParentOp(), name))
      return function.emitError() << "cannot differentiate, since @" << name << " exists already";
  }
  return success();
}

struct Differentiate : impl::DifferentiatePassBase<Differentiate> {
  void runOnOperation() override {
    SmallVector<func::FuncOp> functions =
        llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), [](func::FuncOp function) {
          return !differentiableArguments(function).empty();
        });
    for (func::FuncOp function : functions)
      if (failed(verifyDifferentiable(function)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      Differentiation(function).run();
  }
};

} // namespace
} // namespace mlir::gnn
