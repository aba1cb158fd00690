#include "WaitingSums.h"

#include "../Linearity.h"
#include "Halves.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {
namespace {

/// Each term gets an accumulator of its own.
constexpr size_t kMostTerms = 4;

/// For each value, the most sums over rows that it waits for, one after another.
using Depths = DenseMap<Value, int>;

bool sumsRows(Operation &op) {
  auto sum = dyn_cast<CollapseOp>(op);
  return sum && sum.getReducer() == Reducer::Sum && llvm::is_contained(sum.getAxes(), 0) &&
         shapeOf(sum.getInput())[0].isDynamic();
}

/// Whether `sum` is only ever applied to its own rows. If there are none, its value is then never
/// read, so it does not matter that a factor of NaN would spoil an empty sum.
bool returnsToRows(CollapseOp sum) {
  Extent rows = shapeOf(sum.getInput())[0];
  SetVector<Operation *> users(sum->user_begin(), sum->user_end());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (!isView(user) && !isa<MapOp, CollapseOp>(user))
      return false;
    if (!llvm::is_contained(shapeOf(user->getResult(0)), rows))
      users.insert(user->user_begin(), user->user_end());
  }
  return true;
}

class SumSplitter {
public:
  SumSplitter(CollapseOp sum, const Depths &depths, Halves &halves, bool sumsEarly)
      : b(sum.getLoc(), sum), sum(sum), depths(depths), halves(halves), sumsEarly(sumsEarly),
        type(sum.getInput().getType()), totalShape(shapeOf(type)) {
    for (int64_t axis : sum.getAxes())
      totalShape[axis] = Extent::fixed(1);
  }

  bool canSplit() {
    Type element = getElementTypeOrSelf(type);
    return element == computeTypeOf(element) && element == sum.getType().getElementType() &&
           waits(sum.getInput()) && findTerms(sum.getInput()) && returnsToRows(sum);
  }

  Value split() { return buildReshape(b, totalOf(sum.getInput()), shapeOf(sum.getResult())); }

private:
  bool waits(Value value) { return depths.lookup(value) >= depths.lookup(sum.getInput()); }

  /// Whether `value` is the same for all the elements of one sum.
  bool isFactor(Value value) {
    Shape shape = shapeOf(value);
    SmallVector<int64_t> axes = trailingAxes(std::ssize(shape), std::ssize(totalShape));
    if (auto view = value.getDefiningOp<BroadcastOp>(); view && value.getType() == type) {
      shape = shapeOf(view.getInput());
      axes.assign(view.getAxes().begin(), view.getAxes().end());
    }
    return llvm::all_of(llvm::zip_equal(axes, shape), [&](auto placed) {
      return std::get<1>(placed).isOne() || !llvm::is_contained(sum.getAxes(), std::get<0>(placed));
    });
  }

  /// Whether `value` only scales and adds a few terms that do not wait.
  bool findTerms(Value value) {
    if (value.getType() != type)
      return false;
    if (!seen.insert(value).second)
      return true;
    if (!waits(value))
      return ++terms <= kMostTerms;
    auto map = value.getDefiningOp<MapOp>();
    auto isTerm = [&](Value input) { return !isFactor(input); };
    return map && !isPinned(map) && isLinearIn(map, isTerm) &&
           llvm::all_of(llvm::make_filter_range(map.getInputs(), isTerm),
                        [&](Value input) { return findTerms(input); });
  }

  /// The sum of a term, or a factor without its rows. The summed axes stay, with a size of 1.
  Value totalOf(Value value) {
    if (Value known = totals.lookup(value))
      return known;
    Type element = getElementTypeOrSelf(value), totalType = tensorOf(totalShape, element);
    Value total = value;
    if (auto view = value.getDefiningOp<BroadcastOp>(); isFactor(value)) {
      if (view && value.getType() == type)
        total = b.createOrFold<BroadcastOp>(totalType, view.getInput(), view.getAxes());
    } else if (waits(value)) {
      Operation *map = value.getDefiningOp();
      auto inputs =
          llvm::map_to_vector(map->getOperands(), [&](Value input) { return totalOf(input); });
      total = rebuild(b, map, inputs, totalShape)->getResult(0);
    } else {
      total = b.createOrFold<BroadcastOp>(totalType, sumOf(value),
                                          axesBut(std::ssize(totalShape), sum.getAxes()));
    }
    return totals[value] = total;
  }

  Value sumOf(Value term) {
    Type element = getElementTypeOrSelf(term);
    if (!sumsEarly || halves.linear.contains(term))
      return buildCollapse(b, Reducer::Sum, term, sum.getAxes(), element);
    halves.early.setLoc(sum.getLoc());
    return halves.save(
        buildCollapse(halves.early, Reducer::Sum, halves.inForward(term), sum.getAxes(), element));
  }

  Builder b;
  CollapseOp sum;
  const Depths &depths;
  Halves &halves;
  bool sumsEarly;
  Type type;
  Shape totalShape;
  DenseSet<Value> seen;
  size_t terms = 0;
  DenseMap<Value, Value> totals;
};

} // namespace

void splitWaitingSums(func::FuncOp forward, func::FuncOp backward, bool sumsEarly) {
  Halves halves(forward, backward);
  // A sum in forward would need the values of a checkpointed function, outside it.
  sumsEarly &= backward.getOps<CheckpointOp>().empty();
  Depths depths;
  SmallVector<std::pair<Value, Value>> replacements;
  for (Operation &op : backward.front()) {
    int depth = 0;
    for (Value operand : op.getOperands())
      depth = std::max(depth, depths.lookup(operand));
    if (sumsRows(op)) {
      SumSplitter splitter(cast<CollapseOp>(op), depths, halves, sumsEarly);
      if (depth > 0 && halves.linear.contains(op.getResult(0)) && !isPinned(&op) &&
          splitter.canSplit())
        replacements.push_back({op.getResult(0), splitter.split()});
      else
        ++depth;
    }
    for (Value result : op.getResults())
      depths[result] = depth;
  }
  for (auto [sum, split] : replacements)
    sum.replaceAllUsesWith(split);
  eraseDeadOps(backward.front());
}

} // namespace mlir::gnn
