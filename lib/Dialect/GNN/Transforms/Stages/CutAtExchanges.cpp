#include "../Builders.h"
#include "../Slices.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_CUTATEXCHANGESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// One stage, and the exchanges that follow it.
struct Round {
  SmallVector<ExchangeOp> exchanges;
  ProgramSlice slice;
  SetVector<Value> results;
};

class Cutter {
public:
  Cutter(func::FuncOp program, SymbolTable &symbols)
      : program(program), symbols(symbols), end(program.front().getTerminator()), last(program) {
    for (Type type : program.getArgumentTypes()) {
      auto graph = dyn_cast<CscGraphType>(type);
      Shape counts = graph && !graph.getLookup() ? shapeOf(graph) : Shape();
      // The edges of a pooling graph are its sources.
      if (!counts.empty() && counts[kEdgeAxis].name && counts[kEdgeAxis] != counts[kSrcAxis])
        edgeSizes.insert(counts[kEdgeAxis].name);
    }
  }

  LogicalResult run() {
    eraseDeadOps(program.front());
    assignRounds();
    findStages();
    return replaceByCalls();
  }

private:
  void assignRounds() {
    // How many rounds of exchanges an op's results must wait for.
    DenseMap<Operation *, size_t> waits;
    for (Operation &op : program.front().without_terminator()) {
      size_t latest = 0;
      for (Value operand : op.getOperands())
        latest = std::max(latest, waits.lookup(operand.getDefiningOp()));
      auto exchange = dyn_cast<ExchangeOp>(op);
      waits[&op] = latest + (exchange != nullptr);
      if (!exchange)
        continue;
      rounds.resize(std::max(rounds.size(), latest + 1));
      rounds[latest].exchanges.push_back(exchange);
    }
    rounds.emplace_back();
  }

  bool isWorthPassing(OpResult result) const {
    Operation *op = result.getOwner();
    Shape shape = shapeOf(result);
    // The other results of an op that is computed for an exchange cost nothing more.
    if (llvm::any_of(op->getUsers(), llvm::IsaPred<ExchangeOp>) && op->getNumResults() > 1)
      return true;
    if (llvm::any_of(shape, [&](Extent extent) { return edgeSizes.contains(extent.name); }))
      return false;
    // Without a wait for other ranks between the stages, only a product repays its memory.
    if (isSet(program->getAttr(kExposesResultsAttr)))
      return isa<LinearOp>(op);
    return llvm::any_of(shape, [](Extent extent) { return extent.isDynamic(); }) &&
           !isa<BroadcastOp, ReshapeOp, SliceOp>(op);
  }

  void findStages() {
    DenseMap<Value, Round *> passedBy;
    auto isExchanged = [](Value value) { return value.getDefiningOp<ExchangeOp>() != nullptr; };
    auto isKnown = [&](Value value) { return isExchanged(value) || passedBy.contains(value); };
    for (Round &round : rounds) {
      bool isLast = &round == &rounds.back();
      SmallVector<Value> wanted(isLast ? end->getOperands() : ValueRange());
      for (ExchangeOp exchange : round.exchanges)
        if (!isa<BlockArgument>(exchange.getInput()))
          wanted.push_back(exchange.getInput());
      round.slice = sliceFor(wanted, isKnown);
      round.results.insert_range(llvm::make_filter_range(wanted, std::not_fn(isKnown)));
      for (Value input : round.slice.inputs)
        if (Round *earlier = passedBy.lookup(input))
          earlier->results.insert(input);
      for (Operation *op : round.slice.ops)
        for (OpResult result : op->getResults())
          if (round.results.contains(result) || isWorthPassing(result))
            passedBy.try_emplace(result, &round);
    }
  }

  LogicalResult replaceByCalls() {
    auto old = llvm::to_vector(llvm::make_pointer_range(program.front().without_terminator()));
    Builder b(program.getLoc(), end);
    IRMapping given;
    for (auto [number, round] : llvm::enumerate(rounds)) {
      if (!round.results.empty() && failed(callStage(b, number, round, given)))
        return failure();
      for (ExchangeOp exchange : round.exchanges)
        b.clone(*exchange, given);
    }
    for (OpOperand &result : end->getOpOperands())
      result.set(given.lookupOrDefault(result.get()));
    for (Operation *op : llvm::reverse(old))
      op->erase();
    return success();
  }

  LogicalResult callStage(Builder &b, size_t number, const Round &round, IRMapping &given) {
    DenseSet<Operation *> ops(round.slice.ops.begin(), round.slice.ops.end());
    SmallVector<Value> passed = llvm::filter_to_vector(round.slice.inputs, [&](Value input) {
      return isa<OpResult>(input) &&
             llvm::any_of(input.getUsers(), [&](Operation *user) { return ops.contains(user); });
    });
    func::FuncOp stage =
        outlineSlice(program, program.getName() + "_stage" + Twine(number), round.slice.ops,
                     program.getNumArguments(), passed, round.results.getArrayRef());
    removeArgumentMarks(stage, {kFarEndAttr, kOriginAttr, kCountAttr, kIdsOfAttr, kOfEdgesAttr});
    if (Attribute tf32 = program->getAttr(kTf32Attr))
      stage->setAttr(kTf32Attr, tf32);
    symbols.insert(stage, std::next(last->getIterator()));
    last = stage;

    SmallVector<Value> operands(program.getArguments());
    for (Value value : passed)
      operands.push_back(given.lookup(value));
    given.map(round.results, func::CallOp::create(b, stage, operands).getResults());
    return verifyNamedProgram(stage);
  }

  func::FuncOp program;
  SymbolTable &symbols;
  Operation *end, *last;
  DenseSet<StringAttr> edgeSizes;
  std::vector<Round> rounds;
};

/// A program on a partition is called in stages even if it exchanges nothing.
bool runsInStages(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() || function->hasAttr(kRunsFirstAttr))
    return false;
  return !function.getOps<ExchangeOp>().empty() ||
         llvm::any_of(llvm::seq(function.getNumArguments()),
                      [&](unsigned index) { return function.getArgAttr(index, kFarEndAttr); });
}

struct CutAtExchanges : impl::CutAtExchangesPassBase<CutAtExchanges> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp program :
         llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), runsInStages))
      if (failed(verifyProgram(program, /*mayExchange=*/true)) ||
          failed(Cutter(program, symbols).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
