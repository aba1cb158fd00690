#include "Unrolling.h"

#include "../Builders.h"
#include "../Linearity.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::gnn {

/// An axis from this size on may be one of channels.
constexpr int64_t kLeastChannels = 8;
/// The most terms of a sum that is unrolled.
constexpr int64_t kMaxTerms = 256;
/// A product costs a multiply-add for each element of a row. From this depth on, writing its result
/// and reading it again takes less time.
constexpr int64_t kMaxDepth = 32;

DenseElementsAttr contentsOf(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(tensor);
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return function
             ? function.getArgAttrOfType<DenseElementsAttr>(argument.getArgNumber(), kContentsAttr)
             : nullptr;
}

Value graphOfRows(Value tensor) {
  for (Value argument : tensor.getParentBlock()->getArguments())
    if (auto type = dyn_cast<CscGraphType>(argument.getType());
        type && !type.getLookup() && !type.isSnapshots() &&
        shapeOf(type)[kEdgeAxis] == shapeOf(tensor)[0])
      return argument;
  return {};
}

unsigned wideSideOf(OuterSumOp op) { return widthOf(op.getRhs()) > widthOf(op.getLhs()); }

/// Whether the first axis of `value`, and no other, is dynamic.
static bool hasRows(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getNumDynamicDims() == 1 && type.isDynamicDim(0) &&
         staticElements(shapeOf(type)) > 0;
}

static int64_t longestAxisOf(Value rows) {
  ArrayRef<int64_t> sizes = cast<RankedTensorType>(rows.getType()).getShape();
  return llvm::max_element(sizes) - sizes.begin();
}

static bool isWide(Value value) {
  return hasRows(value) && shapeOf(value)[longestAxisOf(value)].size >= kLeastChannels;
}

static bool isPlainView(Operation *op) {
  return isa<BroadcastOp, SliceOp, ReshapeOp, StopGradientOp>(op);
}

/// Whether a scalar body can hold the elements of `op`, each computed from some of its operands'.
static bool canUnroll(Operation *op) {
  auto isUsable = [](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    return type && (hasRows(value) || (type.hasStaticShape() && type.getNumElements() > 0));
  };
  if (op->getNumResults() != 1 || isPinned(op) || !isUsable(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), isUsable))
    return false;
  if (auto collapse = dyn_cast<CollapseOp>(op))
    return collapse.getReducer() == Reducer::Sum && isFloat(collapse) &&
           hasRows(collapse) == hasRows(collapse.getInput());
  return isPlainView(op) || isa<MapOp, ConcatOp>(op) ||
         (isa<LinearOp>(op) && isFloat(op->getResult(0)) && !Blanks::of(op));
}

static int64_t termsOfSum(Operation *op) {
  if (isa<LinearOp>(op))
    return widthOf(op->getOperand(0));
  return isa<CollapseOp>(op) ? staticElements(shapeOf(op->getOperand(0))) /
                                   staticElements(shapeOf(op->getResult(0)))
                             : 1;
}

static bool areOnEdges(Value rows) { return shapeOf(rows).size() == 2 && graphOfRows(rows); }

bool widensEdges(Operation *op) {
  auto linear = dyn_cast<LinearOp>(op);
  return linear && hasRows(linear) && areOnEdges(linear) &&
         widthOf(linear.getInput()) <= kMaxDepth && widthOf(linear) > widthOf(linear.getInput());
}

/// The wide operand of a reduction or a total that a walk can take, or null.
static Value walkedInputOf(Operation *op) {
  if (isPinned(op) || op->getNumResults() != 1 || !isFloat(op->getResult(0)))
    return {};
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return !picksOne(reduce.getReducer()) && hasRows(reduce.getResult()) &&
                   isWide(reduce.getInput()) && reduce.getGraph() == graphOfRows(reduce.getInput())
               ? reduce.getInput()
               : Value();
  if (auto collapse = dyn_cast<CollapseOp>(op))
    return collapse.getReducer() == Reducer::Sum && isWide(collapse.getInput()) &&
                   !hasRows(collapse) && graphOfRows(collapse.getInput())
               ? collapse.getInput()
               : Value();
  auto outer = dyn_cast<OuterSumOp>(op);
  if (!outer || Blanks::of(op) || !llvm::all_of(op->getOperands(), hasRows))
    return {};
  Value wide = op->getOperand(wideSideOf(outer)), narrow = op->getOperand(1 - wideSideOf(outer));
  return areOnEdges(wide) && widthOf(narrow) <= kMaxDepth && widthOf(narrow) < widthOf(wide)
             ? wide
             : Value();
}

Value rowsOf(const Outlet &outlet) {
  if (!outlet.outers.empty())
    return walkedInputOf(outlet.outers.front());
  return outlet.sumsEdges() ? walkedInputOf(outlet.tensor.getDefiningOp()) : outlet.tensor;
}

Type writtenTypeOf(const Outlet &outlet) {
  auto reduce = outlet.tensor.getDefiningOp<ReduceOp>();
  bool isFinal = outlet.kind == Outlet::Stored || (reduce && reduce.getReducer() == Reducer::Sum);
  return isFinal ? getElementTypeOrSelf(outlet.tensor) : computeTypeOf(outlet.tensor.getType());
}

Unrolling::Unrolling(func::FuncOp function, const DenseSet<Value> &givenUp) {
  Block &body = function.front();
  findTables(body);
  findGroups(body, givenUp);
  findSummed(body);
  listOutlets(body);
}

bool Unrolling::isNarrowFactor(Value tensor) const {
  return tensor.getDefiningOp<MapOp>() && !isPinned(tensor.getDefiningOp()) &&
         llvm::all_of(tensor.getUsers(),
                      [&](Operation *user) {
                        return widensEdges(user)
                                   ? isMember(user->getResult(0)) && user->getOperand(0) == tensor
                                   : walks.contains(user) || isa<MapOp>(user);
                      }) &&
         llvm::any_of(tensor.getUsers(), widensEdges);
}

void Unrolling::findTables(Block &body) {
  for (Value argument : body.getArguments()) {
    if (contentsOf(argument)) {
      known.insert(argument);
      tables.insert(argument);
    }
  }
  auto isTable = [&](Value value) { return tables.contains(value); };
  for (Operation &op : body) {
    if (!(canUnroll(&op) || isa<CheckpointInputOp>(op)) || termsOfSum(&op) > kMaxTerms)
      continue;
    Value result = op.getResult(0);
    auto unknown = llvm::filter_to_vector(op.getOperands(), [&](Value v) { return !isKnown(v); });
    bool hasTable = llvm::any_of(op.getOperands(), isTable);
    if (unknown.empty()) {
      known.insert(result);
      if (hasTable)
        tables.insert(result);
      continue;
    }
    auto map = dyn_cast<MapOp>(op);
    bool isLinear = !map || isLinearIn(map, [&](Value input) { return !isKnown(input); });
    if (hasRows(result) && canUnroll(&op) && isLinear &&
        (hasTable || llvm::all_of(unknown, [&](Value v) { return sparse.contains(v); })))
      sparse.insert(result);
    else if (map && isLinear && map->getNumOperands() == 1 && canUnroll(&op) && hasRows(result) &&
             staticElements(shapeOf(result)) <= kMaxDepth)
      scaled.insert(result);
  }
}

bool Unrolling::isChannelSum(Operation *op) const {
  if (!isa<CollapseOp, LinearOp>(op) || !canUnroll(op) || !isWide(op->getOperand(0)))
    return false;
  if (auto linear = dyn_cast<LinearOp>(op))
    return !isKnown(linear.getWeight()) && areOnEdges(linear) && widthOf(linear) <= kMaxDepth &&
           widthOf(linear) < widthOf(linear.getInput());
  auto collapse = cast<CollapseOp>(op);
  // The axes of a table are never channels, however long they are.
  Operation *terms = collapse.getInput().getDefiningOp();
  bool hasTable = terms && llvm::any_of(terms->getOperands(),
                                        [&](Value factor) { return tables.contains(factor); });
  return !hasTable && llvm::is_contained(collapse.getAxes(), longestAxisOf(collapse.getInput()));
}

bool Unrolling::isWideOp(Operation *op) const {
  if (op->getNumResults() != 1 || !isWide(op->getResult(0)))
    return false;
  if (auto gather = dyn_cast<GatherOp>(op))
    return hasRows(gather.getInput()) && gather.getGraph() == graphOfRows(gather);
  return canUnroll(op) && !isChannelSum(op) && termsOfSum(op) <= kMaxTerms &&
         (!isa<LinearOp>(op) || sparse.contains(op->getResult(0)) || widensEdges(op));
}

bool Unrolling::escapes(Value tensor) const {
  return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
    if (walks.contains(user))
      return walkedInputOf(user) != tensor;
    Value result = user->getNumResults() == 1 ? user->getResult(0) : Value();
    return isa<GatherOp>(user) ||
           !(members.contains(result) || sparse.contains(result) || sumsChannels(result));
  });
}

void Unrolling::findGroups(Block &body, const DenseSet<Value> &givenUp) {
  // 1. Take every op that could be unrolled, and join those that pass channels to each other.
  llvm::EquivalenceClasses<Operation *> groups;
  SmallVector<Operation *> ops;
  for (Operation &op : body) {
    SmallVector<Value> inputs;
    if (isWideOp(&op)) {
      members.insert(op.getResult(0));
      if (!isa<GatherOp>(op) && !(widensEdges(&op) && !sparse.contains(op.getResult(0))))
        inputs = op.getOperands();
    } else if (isChannelSum(&op)) {
      channelSums.insert(op.getResult(0));
      inputs = {op.getOperand(0)};
    } else if (Value input = walkedInputOf(&op)) {
      walks.insert(&op);
      inputs = {input};
    } else {
      continue;
    }
    ops.push_back(&op);
    groups.insert(&op);
    for (Value input : inputs)
      if (members.contains(input))
        groups.unionSets(&op, input.getDefiningOp());
  }

  // 2. Learn what each group holds.
  struct Traits {
    bool hasTable, hasProduct, hasFastProduct, hasMember, hasSmallAxis, isStored, isGivenUp;
  };
  DenseMap<Operation *, Traits> traits;
  for (Operation *op : ops) {
    Traits &group = traits[groups.getLeaderValue(op)];
    Value result = op->getResult(0);
    auto isSparse = [&](Value value) { return sparse.contains(value); };
    group.isGivenUp |= givenUp.contains(result);
    group.hasTable |= isSparse(result) || llvm::any_of(op->getOperands(), isSparse);
    if (isa<LinearOp, OuterSumOp>(op))
      (suitsTensorCores(result) ? group.hasFastProduct : group.hasProduct) = true;
    if (!members.contains(result))
      continue;
    group.hasMember = true;
    group.hasSmallAxis |= staticElements(shapeOf(result)) != widthOf(result);
    group.isStored |= escapes(result) && !isa<GatherOp>(op);
  }

  // 3. Keep the groups that gain. Tensor cores are faster for plain rows, and for rows that are
  // stored anyway.
  for (Operation *op : ops) {
    const Traits &group = traits.at(groups.getLeaderValue(op));
    bool multiplies = group.hasProduct || (group.hasFastProduct && group.hasSmallAxis);
    if (group.isGivenUp ||
        (!group.hasTable && (!multiplies || !group.hasMember || group.isStored))) {
      members.erase(op->getResult(0));
      channelSums.erase(op->getResult(0));
      walks.erase(op);
    }
  }
}

void Unrolling::findSummed(Block &body) {
  // A linear function of sums is the sum of that function, so many sums may become a few.
  summed = channelSums;
  auto isTerm = [&](Value value) { return isSummed(value); };
  SmallVector<Operation *> following;
  for (Operation &op : body) {
    if (!canUnroll(&op) || !hasRows(op.getResult(0)) || sumsChannels(op.getResult(0)) ||
        llvm::none_of(op.getOperands(), isTerm) || termsOfSum(&op) > kMaxTerms)
      continue;
    auto map = dyn_cast<MapOp>(op);
    auto isAllowed = [&](Value operand) {
      return isTerm(operand) || (isa<ConcatOp>(op) ? isZeros(operand) : isKnown(operand));
    };
    if (llvm::all_of(op.getOperands(), isAllowed) && (!map || isLinearIn(map, isTerm))) {
      summed.insert(op.getResult(0));
      following.push_back(&op);
    }
  }

  // Stop at what is stored anyway, and before a last step that only makes more sums.
  auto isStored = [&](Value value) {
    return llvm::any_of(value.getUsers(), [&](Operation *user) {
      return user->getNumResults() != 1 || !isSummed(user->getResult(0));
    });
  };
  DenseSet<Value> dropped;
  for (size_t before = 0; before != summed.size();) {
    before = summed.size();
    for (Operation *op : following) {
      Value result = op->getResult(0);
      int64_t sums = 0;
      bool followsStored = false;
      for (Value operand : op->getOperands()) {
        followsStored |= dropped.contains(operand) || (isSummed(operand) && isStored(operand));
        sums += isSummed(operand) ? staticElements(shapeOf(operand)) : 0;
      }
      if (followsStored || (isStored(result) && staticElements(shapeOf(result)) > sums)) {
        summed.erase(result);
        dropped.insert(result);
      }
    }
  }
}

/// Two outer sums that are only added to each other need one set of registers.
void Unrolling::joinTotals(MapOp addition) {
  SmallVector<SignedTerm, 2> terms = termsOf(addition);
  auto isTerm = [&](const Outlet &outlet) {
    return !outlet.outers.empty() && outlet.tensor.hasOneUse() &&
           outlet.tensor.getType() == addition.getType() &&
           llvm::any_of(terms, [&](SignedTerm term) {
             return term.value == outlet.tensor && !term.isNegated;
           });
  };
  auto found = llvm::filter_to_vector<2>(written, isTerm);
  if (found.size() != 2 || isPinned(addition) ||
      rowsOf(found[0]).getType() != rowsOf(found[1]).getType() ||
      wideSideOf(found[0].outers[0]) != wideSideOf(found[1].outers[0]))
    return;
  llvm::erase_if(written, isTerm);
  found[0].outers.append(found[1].outers);
  written.push_back({Outlet::Total, addition, found[0].outers});
}

void Unrolling::listOutlets(Block &body) {
  DenseSet<Value> computed;
  for (Operation &op : body.without_terminator()) {
    Value result = op.getResult(0);
    auto isComputed = [&](Value value) { return computed.contains(value); };
    if (isMember(result) && !isKnown(result) &&
        (isa<MapOp, CollapseOp, LinearOp>(op) ||
         (!isa<GatherOp>(op) && llvm::any_of(op.getOperands(), isComputed))))
      computed.insert(result);

    if (auto outer = dyn_cast<OuterSumOp>(op); outer && walks.contains(&op))
      written.push_back({Outlet::Total, result, {outer}});
    else if (auto map = dyn_cast<MapOp>(op); map && map.getType().hasStaticShape())
      joinTotals(map);
    else if (walks.contains(&op))
      written.push_back({isa<ReduceOp>(op) ? Outlet::Reduced : Outlet::Total, result});
    else if (isComputed(result) && escapes(result))
      written.push_back({Outlet::Stored, result});
    else if (isSummed(result) && llvm::any_of(result.getUsers(), [&](Operation *user) {
               return user->getNumResults() != 1 || !isSummed(user->getResult(0)) ||
                      sumsChannels(user->getResult(0));
             }))
      written.push_back({Outlet::Summed, result});
  }
}

} // namespace mlir::gnn
