#include "EarlySums.h"

#include "../Linearity.h"
#include "../Rewrite/Homes.h"
#include "Halves.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::gnn {
namespace {

/// How many ops lie at most between the sums of a walk and their cotangents.
constexpr int kMostLinearSteps = 48;

/// Whether `op` is a sum of its `terms`, each with a factor. A mask may hide an infinite term.
bool onlyScales(MapOp op, const DenseSet<Value> &terms) {
  Linearity linearity(op, [&](Value input) { return terms.contains(input); });
  return linearity.isLinear(op.getBody()->back().getOperand(0)) &&
         llvm::none_of(op.getOps<arith::SelectOp>(),
                       [&](Value select) { return linearity.dependsOnVariables(select); });
}

bool onlyAddsOrDropsOnes(BroadcastOp op) {
  Shape from = shapeOf(op.getInput()), to = shapeOf(op.getResult());
  llvm::erase(from, Extent::fixed(1));
  llvm::erase(to, Extent::fixed(1));
  return from == to && llvm::is_sorted(op.getAxes());
}

template <typename Op>
Home homeOf(Op op) {
  return {op.getGraph(), op.getEnd()};
}

/// The sums of one walk of backward, and what forward would need in order to take them.
class Walk {
public:
  /// `linear` has the values that depend on a cotangent.
  Walk(SmallVector<ReduceOp> sums, const DenseSet<Value> &linear)
      : sums(std::move(sums)), home(homeOf(this->sums[0])), linear(linear) {}

  /// Forward writes its new sums and backward reads them, so they must be about one row, and spare
  /// gathering as much.
  bool isWorthMoving() {
    auto isMovable = [&](ReduceOp sum) {
      return sum.getReducer() == Reducer::Sum && !isPinned(sum) && survey(sum.getInput());
    };
    if (!llvm::all_of(sums, isMovable))
      return false;
    int64_t gathered = 0;
    for (size_t next = 0; next < factors.size(); ++next) {
      Operation *op = factors[next].getDefiningOp();
      auto gather = dyn_cast_or_null<GatherOp>(op);
      if (gather && homeOf(gather) == Home{home.graph, opposite(home.end)})
        gathered = std::max(gathered, staticElements(shapeOf(gather.getResult())));
      if (op)
        factors.insert(op->operand_begin(), op->operand_end());
    }
    return gathered > 0 && 2 * summedElements <= 3 * gathered;
  }

  SmallVector<ReduceOp> sums;
  Home home;

private:
  /// Whether `value` only scales cotangents of the walk's own end, and adds them up.
  bool survey(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !linear.contains(value) || ++steps > kMostLinearSteps || op->hasAttr(kStoredAttr) ||
        llvm::count(shapeOf(value), home.edges()) != 1)
      return false;
    if (auto gather = dyn_cast<GatherOp>(op)) {
      summedElements += staticElements(shapeOf(value));
      return homeOf(gather) == home;
    }
    if (auto collapse = dyn_cast<CollapseOp>(op)) {
      auto isDynamic = [&](int64_t axis) { return shapeOf(op->getOperand(0))[axis].isDynamic(); };
      return collapse.getReducer() == Reducer::Sum &&
             llvm::none_of(collapse.getAxes(), isDynamic) && survey(collapse.getInput());
    }
    if (auto view = dyn_cast<BroadcastOp>(op))
      return onlyAddsOrDropsOnes(view) && survey(view.getInput());
    auto map = dyn_cast<MapOp>(op);
    return map && onlyScales(map, linear) && llvm::all_of(map.getInputs(), [&](Value input) {
             if (linear.contains(input))
               return shapeOf(input) == shapeOf(value) && survey(input);
             factors.insert(input);
             return true;
           });
  }

  const DenseSet<Value> &linear;
  /// What multiplies the cotangents, with all that it is computed from.
  SetVector<Value> factors;
  int steps = 0;
  int64_t summedElements = 0;
};

class EarlySums : Halves {
public:
  EarlySums(func::FuncOp forward, func::FuncOp backward) : Halves(forward, backward), late(early) {}

  void run() {
    for (Walk &walk : findWalks())
      if (walk.isWorthMoving())
        move(walk);
    eraseDeadOps(backward.front());
  }

private:
  /// Sums that read the same gathered cotangent would share a kernel.
  SmallVector<Walk> findWalks() {
    llvm::EquivalenceClasses<Operation *> kernels;
    SmallVector<ReduceOp> sums =
        llvm::filter_to_vector(backward.getOps<ReduceOp>(), [](ReduceOp op) {
          Home home = homeOf(op);
          return !op.getGraph().getType().getLookup() && home.edges().isDynamic() &&
                 home.nodes() != home.edges();
        });
    for (ReduceOp sum : sums) {
      kernels.insert(sum);
      SetVector<Value> cone;
      cone.insert(sum.getInput());
      for (size_t next = 0; next < cone.size(); ++next) {
        Operation *op = cone[next].getDefiningOp();
        auto gather = dyn_cast_or_null<GatherOp>(op);
        if (!op || !linear.contains(cone[next]) || isa<ReduceOp, ScanOp>(op))
          continue;
        if (!gather)
          cone.insert(op->operand_begin(), op->operand_end());
        else if (homeOf(gather) == homeOf(sum))
          kernels.unionSets(sum, gather);
      }
    }
    llvm::MapVector<Operation *, SmallVector<ReduceOp>> byKernel;
    for (ReduceOp sum : sums)
      byKernel[kernels.getLeaderValue(sum)].push_back(sum);
    return llvm::map_to_vector(byKernel, [&](auto &kernel) { return Walk(kernel.second, linear); });
  }

  void move(const Walk &walk) {
    home = walk.home;
    for (ReduceOp sum : walk.sums) {
      early.setLoc(sum.getLoc());
      late.setLoc(sum.getLoc());
      late.setInsertionPoint(sum);
      Value ones = buildFilled(early, inComputeType(sum.getInput(), /*onNodes=*/false), 1);
      Value total = buildConversion(late, sumOf(sum.getInput(), ones), sum.getResult().getType());
      sum.getResult().replaceAllUsesWith(total);
      linear.insert(total);
    }
  }

  /// In backward, the sum of `weights * value` over each node's edges. `weights` is forward's.
  Value sumOf(Value value, Value weights) {
    Operation *op = value.getDefiningOp();
    Shape onNodes = shapeOf(inComputeType(value, /*onNodes=*/true));
    if (auto gather = dyn_cast<GatherOp>(op))
      return timesEarlySum(gather, weights);
    if (auto map = dyn_cast<MapOp>(op)) {
      Value total;
      for (OpOperand &use : map->getOpOperands()) {
        if (!linear.contains(use.get()))
          continue;
        Value term = sumOf(use.get(), weightsOf(use, weights));
        total = total ? buildAddition(late, total, term) : term;
      }
      return total;
    }

    Value input = op->getOperand(0);
    RankedTensorType type = inComputeType(input, /*onNodes=*/false);
    if (auto collapse = dyn_cast<CollapseOp>(op)) {
      Value spread = early.createOrFold<BroadcastOp>(type, weights,
                                                     axesBut(type.getRank(), collapse.getAxes()));
      return buildCollapse(late, Reducer::Sum, sumOf(input, spread), collapse.getAxes(),
                           type.getElementType());
    }
    auto view = cast<BroadcastOp>(op);
    Value fewer =
        buildCollapse(early, Reducer::Sum, weights, axesBut(std::ssize(onNodes), view.getAxes()),
                      type.getElementType());
    return late.createOrFold<BroadcastOp>(tensorOf(onNodes, type.getElementType()),
                                          sumOf(input, fewer), view.getAxes());
  }

  /// A linear map of the weights themselves gives them times its factor for that input.
  Value weightsOf(OpOperand &term, Value weights) {
    auto map = cast<MapOp>(term.getOwner());
    SmallVector<Value> inputs;
    for (OpOperand &use : map->getOpOperands())
      inputs.push_back(!linear.contains(use.get()) ? inForward(use.get())
                       : &use == &term             ? weights
                                                   : buildZeros(early, weights.getType()));
    Operation *copy = rebuild(early, map, inputs, shapeOf(weights));
    copy->getResult(0).setType(weights.getType());
    return copy->getResult(0);
  }

  Value timesEarlySum(GatherOp gather, Value weights) {
    Value sum = buildReduce(early, Reducer::Sum, home.end, inForward(home.graph), weights,
                            gather.getAxis(), getElementTypeOrSelf(weights));
    Value saved = save(sum);
    return buildScalingByNodes(late, home.end, home.graph, gather.getAxis(), saved,
                               gather.getInput(), saved.getType());
  }

  RankedTensorType inComputeType(Value value, bool onNodes) const {
    Shape shape = shapeOf(value);
    if (onNodes)
      llvm::replace(shape, home.edges(), home.nodes());
    return tensorOf(shape, computeTypeOf(value.getType()));
  }

  Builder late;
  /// Of the walk that is being moved.
  Home home{};
};

/// Such a backward stores values on edges, and so takes all its walks in any case.
bool multipliesOnEdges(func::FuncOp function) {
  return llvm::any_of(function.front(), [](Operation &op) {
    return isa<LinearOp, OuterSumOp>(op) && isOnEdges(op.getOperand(0));
  });
}

} // namespace

void sumInForward(func::FuncOp forward, func::FuncOp backward) {
  // An early sum would be a value of a checkpointed block that forward keeps.
  if (!multipliesOnEdges(backward) && backward.getOps<CheckpointOp>().empty())
    EarlySums(forward, backward).run();
}

} // namespace mlir::gnn
