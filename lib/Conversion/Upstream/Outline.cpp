// gnn ops are pure, so they can wait until a host's op needs one of their results. All that wait by
// then become one call.

#include "Forms.h"
#include "Programs.h"

#include "gnnc/Conversion/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_OUTLINEPASS
#include "gnnc/Conversion/Passes.h.inc"

namespace {

/// These cost nothing, so a part copies those that it needs.
bool isCopiedIntoParts(Operation *op) {
  return isa_and_nonnull<arith::ConstantOp, tensor::DimOp, tensor::EmptyOp, tensor::SplatOp>(op) &&
         hasGnnForm(op);
}

SetVector<Value> valuesReadBy(Operation *op) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  return values;
}

/// The marks of one place that are gnnc's, and the others.
std::pair<NamedAttrList, NamedAttrList> divideMarks(DictionaryAttr marks) {
  NamedAttrList ours, others;
  for (NamedAttribute mark : NamedAttrList(marks))
    (isGnnMark(mark) ? ours : others).push_back(mark);
  return {ours, others};
}

class PartOutliner {
public:
  PartOutliner(func::FuncOp host, ProgramFinder &finder, SymbolTable &symbols)
      : host(host), finder(finder), symbols(symbols) {}

  void run() {
    outlineIn(host);
    for (Operation *op : llvm::reverse(copied))
      if (op->use_empty())
        op->erase();
    host->setDiscardableAttrs(divideMarks(host->getDiscardableAttrDictionary()).second.getAttrs());
    for (unsigned index : llvm::seq(host.getNumArguments()))
      host.setArgAttrs(index, divideMarks(host.getArgAttrDict(index)).second.getAttrs());
  }

private:
  using Ops = SetVector<Operation *>;

  void outlineIn(Operation *parent) {
    for (Region &region : parent->getRegions())
      for (Block &block : region)
        outlineIn(block);
  }

  void outlineIn(Block &block) {
    Ops waiting;
    for (Operation &op : llvm::make_early_inc_range(block)) {
      bool needsWaiting = llvm::any_of(
          valuesReadBy(&op), [&](Value value) { return waiting.contains(value.getDefiningOp()); });
      if (isCopiedIntoParts(&op)) {
        if (needsWaiting)
          waiting.insert(&op);
      } else if (op.getNumResults() > 0 && llvm::all_of(op.getResultTypes(), isSupportedTensor) &&
                 !finder.obstacleOf(&op)) {
        waiting.insert(&op);
      } else {
        if (needsWaiting || &op == &block.back())
          outline(std::exchange(waiting, {}), OpBuilder(&op));
        if (!isGnnOp(&op))
          outlineIn(&op);
      }
    }
    if (!waiting.empty())
      outline(waiting, OpBuilder::atBlockEnd(&block));
  }

  /// Those of `ops` that are joined to a gnn op. The host keeps the others.
  Ops joinedToGnnOps(const Ops &ops) {
    llvm::EquivalenceClasses<Operation *> groups;
    for (Operation *op : ops) {
      groups.insert(op);
      for (Value value : valuesReadBy(op))
        if (ops.contains(value.getDefiningOp()))
          groups.unionSets(op, value.getDefiningOp());
    }
    DenseSet<Operation *> taken;
    for (Operation *op : ops)
      if (finder.reachesGnnOp(op))
        taken.insert(groups.getLeaderValue(op));
    Ops joined = ops;
    joined.remove_if([&](Operation *op) { return !taken.contains(groups.getLeaderValue(op)); });
    return joined;
  }

  void outline(const Ops &waiting, OpBuilder b) {
    Ops ops = joinedToGnnOps(waiting), leaving;
    auto isUsedByHost = [&](Value value) {
      return llvm::any_of(value.getUsers(), [&](Operation *user) {
        return !leaving.contains(value.getParentBlock()->findAncestorOpInBlock(*user));
      });
    };
    for (Operation *op : llvm::reverse(ops))
      if (!isCopiedIntoParts(op) || !isUsedByHost(op->getResult(0)))
        leaving.insert(op);
    SmallVector<Operation *> members = llvm::filter_to_vector(ops, std::not_fn(isCopiedIntoParts));
    SmallVector<Value> results;
    for (Operation *op : members)
      llvm::copy_if(op->getResults(), std::back_inserter(results), isUsedByHost);

    if (!results.empty()) {
      SmallVector<Value> inputs;
      func::FuncOp part = buildPart(members, results, inputs);
      auto call = func::CallOp::create(b, part.getLoc(), part, inputs);
      for (auto [old, result] : llvm::zip_equal(results, call.getResults()))
        old.replaceAllUsesWith(result);
    }
    for (Operation *op : ops)
      if (!leaving.contains(op))
        op->moveBefore(b.getBlock(), b.getInsertionPoint());
    for (Operation *op : leaving) {
      copied.remove(op);
      op->dropAllUses();
      op->erase();
    }
  }

  func::FuncOp buildPart(ArrayRef<Operation *> members, ValueRange results,
                         SmallVectorImpl<Value> &inputs) {
    ImplicitLocOpBuilder b(members.back()->getLoc(), host.getContext());
    auto part = func::FuncOp::create(b, (host.getName() + "_gnn" + Twine(parts++)).str(),
                                     b.getFunctionType({}, {}));
    Block *body = part.addEntryBlock();
    b.setInsertionPointToEnd(body);
    IRMapping copies;
    std::function<void(Operation *)> copy = [&](Operation *op) {
      for (Value value : valuesReadBy(op)) {
        if (copies.contains(value))
          continue;
        if (isCopiedIntoParts(value.getDefiningOp())) {
          copy(value.getDefiningOp());
          copied.insert(value.getDefiningOp());
        } else {
          copies.map(value, body->addArgument(value.getType(), value.getLoc()));
          inputs.push_back(value);
        }
      }
      b.clone(*op, copies);
    };
    llvm::for_each(members, copy);
    func::ReturnOp::create(
        b, llvm::map_to_vector(results, [&](Value value) { return copies.lookup(value); }));

    part.setType(b.getFunctionType(body->getArgumentTypes(), results.getTypes()));
    part->setDiscardableAttrs(divideMarks(host->getDiscardableAttrDictionary()).first.getAttrs());
    part.setPrivate();
    for (auto [index, input] : llvm::enumerate(inputs))
      if (auto own = dyn_cast<BlockArgument>(input); own && own.getOwner() == &host.front())
        part.setArgAttrs(index,
                         divideMarks(host.getArgAttrDict(own.getArgNumber())).first.getAttrs());
    symbols.insert(part, host->getIterator());
    return part;
  }

  func::FuncOp host;
  ProgramFinder &finder;
  SymbolTable &symbols;
  unsigned parts = 0;
  /// Each comes after those that it uses.
  Ops copied;
};

/// A region of an unknown op may be a graph, with cycles.
bool usesLaterValue(Operation *op) {
  return llvm::any_of(op->getOperands(), [&](Value value) {
    Operation *maker = value.getDefiningOp();
    Operation *user = value.getParentBlock()->findAncestorOpInBlock(*op);
    return maker && user && !maker->isBeforeInBlock(user);
  });
}

/// Whether a call in the place of `op` would find the functions beside `host`.
bool seesSymbolsOf(Operation *op, func::FuncOp host) {
  return SymbolTable::getNearestSymbolTable(op) == host->getParentOp();
}

/// What spans a whole function would mean something else in each part, and parts need an order.
LogicalResult verifyDivisible(func::FuncOp function) {
  auto refuse = [](Operation *op, const Twine &what) {
    return op->emitError() << "cannot outline the parts of a function with " << what
                           << "; move that into a function that gnnc can compile whole";
  };
  for (unsigned index : llvm::seq(function.getNumArguments()))
    if (isSet(function.getArgAttr(index, kDifferentiableAttr)))
      return refuse(function, "a differentiable argument");
  for (unsigned index : llvm::seq(function.getNumResults()))
    if (llvm::any_of(function.getResultAttrs(index), isGnnMark))
      return refuse(function, "a gnn attribute on a result");
  DominanceInfo dominance(function);
  WalkResult walk = function.getBody().walk([&](Operation *op) -> WalkResult {
    if (!dominance.isReachableFromEntry(op->getBlock()))
      return LogicalResult(refuse(op, "an unreachable block"));
    if (usesLaterValue(op))
      return LogicalResult(refuse(op, "a value that is used before it is made"));
    if (isGnnOp(op) && !seesSymbolsOf(op, function))
      return LogicalResult(refuse(op, "a gnn op inside an op that may be a symbol table"));
    if (isa<GradientOp, EnterCheckpointOp, LeaveCheckpointOp, ExchangeOp>(op))
      return LogicalResult(refuse(op, op->getName().getStringRef()));
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult verifyAllOutlined(func::FuncOp host, ProgramFinder &finder) {
  WalkResult walk = host.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
    if (!isGnnOp(op))
      return WalkResult::advance();
    InFlightDiagnostic error = op->emitOpError("cannot be outlined");
    if (Operation *obstacle = finder.obstacleOf(op))
      error.attachNote(obstacle->getLoc()) << "it holds this op, which gnnc cannot compile";
    return error;
  });
  return failure(walk.wasInterrupted());
}

struct Outline : impl::OutlinePassBase<Outline> {
  void runOnOperation() override {
    ProgramFinder finder(getOperation());
    SymbolTable symbols(getOperation());
    auto isMixed = [&](func::FuncOp function) {
      auto isPassed = [](Type type) { return isSupportedTensor(type) || isa<CscGraphType>(type); };
      return finder.isProgram(function) &&
             (finder.obstacleOf(function) || !llvm::all_of(function.getArgumentTypes(), isPassed) ||
              !llvm::all_of(function.getResultTypes(), isSupportedTensor));
    };
    for (func::FuncOp host :
         llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), isMixed)) {
      if (failed(verifyDivisible(host)))
        return signalPassFailure();
      PartOutliner(host, finder, symbols).run();
      if (failed(verifyAllOutlined(host, finder)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::gnn
