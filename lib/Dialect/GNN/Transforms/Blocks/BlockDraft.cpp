// Decides which ops a block absorbs and which values it stores, and builds the `gnn.block`.

#include "BlockDraft.h"

#include "../Builders.h"
#include "MinimumCut.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// A value that takes more ops than this to compute from memory is stored instead of recomputed.
constexpr size_t kMaxRepeatedOps = 96;
/// Storing a value and reading it back moves two rows, so it pays if its sources take this many.
constexpr int64_t kHeavySources = 3;

/// Whether a scan's body has a matmul on edges that is not fused into a walk, or has a block
/// already.
static bool hasEdgeNetwork(ScanOp scan) {
  return llvm::any_of(scan.getOps<LinearOp>(),
                      [](LinearOp op) {
                        return isOnEdges(op) && !op->hasAttr(kFusedAttr) &&
                               BlockRows::ofProduct(op);
                      }) ||
         !scan.getOps<BlockOp>().empty();
}

bool isBlockWorthwhile(Operation *product, const BlockRows &rows) {
  // A scan without matmuls on edges may become one persistent kernel, which a block would prevent.
  if (auto scan = dyn_cast<ScanOp>(product->getParentOp()); scan && !hasEdgeNetwork(scan))
    return false;
  // The kernel that takes out a gradient's blank terms needs both operands in memory.
  if (Blanks::of(product) && isa<OuterSumOp>(product))
    return false;
  if (rows.isGrouped() || !rows.tile.isSplit)
    return true;
  bool isOfEdges = isOnEdges(product->getOperand(0));
  // Below this many multiplications for each element moved, a float32 matmul is bound by memory,
  // and cuBLASLt is fast enough. On edges half as many suffice, since a block also saves stores.
  constexpr int64_t kLeastIntensity = 32;
  int64_t depth = columnsOf(product->getOperand(0)), columns = columnsOf(product->getResult(0));
  return depth * columns * (isOfEdges ? 2 : 1) >= kLeastIntensity * (depth + columns);
}

std::optional<BlockRows> rowsIfFusible(Operation *product, int64_t sharedBytes, bool withGradient) {
  using Room = BlockPlan::Room;
  std::optional<BlockRows> rows = BlockRows::ofProduct(product);
  if (!rows || !isBlockWorthwhile(product, *rows) ||
      (withGradient && (isPinned(product) || Blanks::of(product))))
    return std::nullopt;
  Room room = withGradient ? Room::Both : isa<LinearOp>(product) ? Room::Product : Room::Gradient;
  bool fits = BlockPlan::has(room, rows->tile, columnsOf(product->getOperand(0)),
                             columnsOf(product->getResult(0)), sharedBytes);
  return fits ? rows : std::nullopt;
}

bool isRepeatable(Operation *op, const BlockRows &rows) {
  if (!op || op->hasAttr(kStoredAttr))
    return false;
  // A small matmul that is fused into walks is never stored, so a block recomputes it too.
  return op->hasAttr(kFusedAttr) ? BlockRows::ofProduct(op) == rows : rows.isLocal(op);
}

static int64_t bytesOfRow(Value value) { return columnsOf(value) * elementBytes(value.getType()); }

/// Whether `value` must be in memory, whichever blocks are formed.
static bool isStoredAnyway(Value value, const Products &waiting) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    if (isa<LinearOp, OuterSumOp>(user))
      return !waiting.contains(user) && !user->hasAttr(kFusedAttr);
    return isa<func::ReturnOp, YieldOp, GatherOp, ResizeOp, RegroupOp, ScanOp, BlockOp, AggregateOp,
               CheckpointOp>(user);
  });
}

/// Whether `op` is a stored concatenation, of which another block already writes a part.
static bool isJoinedInPlace(Operation *op, const Products &waiting) {
  return isa<ConcatOp>(op) && isStoredAnyway(op->getResult(0), waiting) &&
         llvm::any_of(op->getOperands(), [](Value part) { return part.getDefiningOp<BlockOp>(); });
}

BlockDraft::BlockDraft(BlockRows rows, Products members, const Products &waiting)
    : rows(rows), members(std::move(members)), waiting(waiting),
      function(*this->members[0]->getBlock()) {
  findTies();
  for (Operation *member : this->members)
    for (Value factor : member->getOperands())
      collect(factor, cone);
}

void BlockDraft::findTies() {
  for (Operation &op : function.without_terminator()) {
    uint8_t tie = 0;
    for (Value operand : op.getOperands())
      tie |= ties.lookup(operand);
    bool isLinear = isa<LinearOp>(op);
    if (members.contains(&op))
      tie = isLinear && !isPinned(&op) ? kDerived : kDetoured;
    else if (isLinear && waiting.contains(&op) && BlockRows::ofProduct(&op) == rows)
      tie |= kWaiting;
    else if (tie && (!isRepeatable(&op, rows) || isJoinedInPlace(&op, waiting)))
      tie = tie & (kDerived | kDetoured) ? kDetoured : 0;
    if (tie)
      for (Value result : op.getResults())
        ties[result] = tie;
  }
}

bool BlockDraft::isPossible() const {
  return llvm::all_of(members, [&](Operation *member) {
    return llvm::all_of(member->getOperands(),
                        [&](Value operand) { return ties.lookup(operand) <= kDerived; });
  });
}

bool BlockDraft::isComputedInside(Value value) {
  Operation *op = value.getDefiningOp();
  if (ties.lookup(value) & kDerived || (isa_and_nonnull<OuterSumOp>(op) && members.contains(op)))
    return true;
  if (!isRepeatable(op, rows))
    return false;
  auto [known, isNew] = decisions.try_emplace(value, true);
  if (!isNew || !isa<MapOp>(op))
    return known->second;

  SetVector<Value> sources;
  sources.insert(value);
  int64_t sourceBytes = 0, gatheredBytes = 0;
  bool followsWalk = false, repeatsProduct = false;
  for (size_t next = 0; next < sources.size() && next <= kMaxRepeatedOps; ++next) {
    Operation *source = sources[next].getDefiningOp();
    if (isRepeatable(source, rows))
      sources.insert(source->operand_begin(), source->operand_end());
    else if (rows.spans(sources[next]))
      sourceBytes += bytesOfRow(sources[next]);
    gatheredBytes += isa_and_nonnull<GatherOp>(source) ? bytesOfRow(sources[next]) : 0;
    followsWalk |= isa_and_nonnull<ReduceOp>(source);
    repeatsProduct |= source && source->hasAttr(kFusedAttr);
  }
  // A walk computes this map anyway. Storing it there costs less than repeating a matmul, or than
  // reading many sources again. Gathered rows count half, since a cache serves many of them.
  bool isHeavy = !ties.lookup(value) &&
                 sourceBytes - gatheredBytes / 2 >= kHeavySources * bytesOfRow(value) &&
                 llvm::any_of(value.getUsers(), llvm::IsaPred<LinearOp, OuterSumOp>);
  if ((repeatsProduct || isHeavy) && llvm::any_of(value.getUsers(), llvm::IsaPred<ReduceOp>))
    return known->second = false;
  // Storing the map is free if it is stored anyway, or if it ends a walk, which then stores it in
  // place of its sums. If so, read it, unless its sources take fewer bytes.
  bool isFree = followsWalk || isStoredAnyway(value, waiting);
  return known->second =
             sources.size() <= kMaxRepeatedOps && !(isFree && bytesOfRow(value) <= sourceBytes);
}

void BlockDraft::collect(Value value, DenseSet<Value> &into) {
  if (rows.spans(value) && into.insert(value).second && isComputedInside(value))
    for (Value operand : value.getDefiningOp()->getOperands())
      collect(operand, into);
}

bool BlockDraft::sharesDataWith(Operation *product) {
  DenseSet<Value> needed;
  for (Value factor : product->getOperands())
    collect(factor, needed);
  if (llvm::any_of(needed, [&](Value value) {
        return follows(value) || (columnsOf(value) > 1 && cone.contains(value));
      }))
    return true;
  // Its result may be added to one of the block's.
  return llvm::any_of(product->getUsers(), [&](Operation *user) {
    return isRepeatable(user, rows) && ties.lookup(user->getResult(0)) == (kDerived | kWaiting);
  });
}

/// Whether only tensors of static shape are computed from the sum `total`. Then no input of the
/// block can depend on it, so the block may compute it.
static bool isFinal(Operation *total) {
  SetVector<Operation *> users(total->user_begin(), total->user_end());
  for (size_t next = 0; next < users.size(); ++next) {
    auto isStatic = [](Type type) { return cast<ShapedType>(type).hasStaticShape(); };
    if (!llvm::all_of(users[next]->getResultTypes(), isStatic) || isa<BlockOp>(users[next]))
      return false;
    users.insert(users[next]->user_begin(), users[next]->user_end());
  }
  return true;
}

void BlockDraft::chooseResults() {
  results.clear();
  // 1. The block's sums over rows are results: its outer sums and reductions, and column sums of
  // values that it has anyway. So are pinned matmuls, which must be stored.
  DenseSet<Operation *> totals;
  for (Operation &op : function) {
    bool isTotal = members.contains(&op) && !isDerived(op.getResult(0));
    if (rows.isColumnSum(&op) && !isPinned(&op)) {
      Value summed = op.getOperand(0);
      if (auto cast = summed.getDefiningOp<MapOp>();
          cast && cast->getNumOperands() == 1 && isRepeatable(cast, rows) && !cone.contains(summed))
        summed = cast->getOperand(0);
      // Leave a bias's gradient to the block that computes the same layer's weight gradient. That
      // spreads the sums over the kernels of a backward function.
      bool isForLater = llvm::any_of(summed.getUsers(), [&](Operation *user) {
        return isa<OuterSumOp>(user) && waiting.contains(user) && !members.contains(user);
      });
      bool isAtHand =
          cone.contains(summed) || llvm::any_of(summed.getUsers(), [&](Operation *user) {
            return isa<MapOp>(user) && !ties.lookup(summed) && isDerived(user->getResult(0));
          });
      isTotal = !isForLater && (isDerived(summed) || (isAtHand && isFinal(&op)));
    }
    if (isTotal) {
      totals.insert(&op);
      auto outer = dyn_cast<OuterSumOp>(op);
      results.insert(outer ? totalOf(outer) : op.getResult(0));
    }
  }

  // 2. Store the values with the fewest bytes from which the ops outside can compute what they
  // need. That is a minimum cut between the members and the uses outside.
  MinimumCut cut;
  SmallVector<Value> nodes;
  DenseMap<Value, size_t> numbers;
  for (Operation &op : function.without_terminator()) {
    Value value = op.getResult(0);
    if (!isDerived(value))
      continue;
    bool leaves = llvm::any_of(value.getUsers(), [&](Operation *user) {
      return !totals.contains(user) &&
             !(user->getNumResults() == 1 && isDerived(user->getResult(0)));
    });
    bool isStored = isStoredAnyway(value, waiting);
    if (isStored)
      results.insert(value);
    numbers[value] = cut.addNode(isStored ? 0 : bytesOfRow(value), members.contains(&op), leaves);
    nodes.push_back(value);
    for (Value operand : op.getOperands())
      if (isDerived(operand))
        cut.addEdge(numbers[operand], numbers[value]);
  }
  for (size_t node : cut.solve())
    results.insert(nodes[node]);
}

/// `block` is in no op yet and so has no context; `any` supplies one.
static OpBuilder builderAtEnd(Block *block, Value any) {
  OpBuilder b(any.getContext());
  b.setInsertionPointToEnd(block);
  return b;
}

Value BlockDraft::read(Value value, bool mayGather) {
  auto gather = value.getDefiningOp<GatherOp>();
  auto slice = value.getDefiningOp<SliceOp>();
  bool gathers = gather && mayGather && gather.getAxis() == 0 &&
                 (rows.spans(gather) || rows.gathersMatrices(gather));
  // Gathers and slices of inputs are read in place, but only through one gather. So a gather's
  // table that is itself a gather, or a slice of one, becomes a stored input.
  if (!gathers && !(slice && (mayGather || !slice.getInput().getDefiningOp<GatherOp>()))) {
    if (const Value *known = llvm::find(inputs, value); known != inputs.end())
      return body->getArgument(known - inputs.begin());
    inputs.push_back(value);
    return body->addArgument(value.getType(), value.getLoc());
  }
  if (Value known = mayGather ? readInPlace.lookupOrNull(value) : Value())
    return known;
  IRMapping operands;
  for (Value operand : value.getDefiningOp()->getOperands())
    operands.map(operand, read(operand, mayGather && !gathers));
  Value copy = builderAtEnd(body, value).clone(*value.getDefiningOp(), operands)->getResult(0);
  if (mayGather)
    readInPlace.map(value, copy);
  return copy;
}

Value BlockDraft::compute(Value value) {
  if (Value known = computed.lookupOrNull(value))
    return known;
  if (!results.contains(value) && !isComputedInside(value))
    return read(value, /*mayGather=*/true);
  Operation *op = value.getDefiningOp();
  IRMapping operands;
  for (Value operand : op->getOperands())
    operands.map(operand, compute(operand));
  Operation *copy = builderAtEnd(body, value).clone(*op, operands);
  copy->removeAttr(kFusedAttr);
  if (op->hasAttr(kExactAttr))
    copy->walk([&](Operation *scalar) { scalar->setAttr(kExactAttr, op->getAttr(kExactAttr)); });
  computed.map(value, copy->getResult(0));
  return copy->getResult(0);
}

OwningOpRef<BlockOp> BlockDraft::build() {
  chooseResults();
  inputs.clear();
  computed.clear();
  readInPlace.clear();
  body = new Block;
  auto yielded = llvm::map_to_vector(results, [&](Value result) { return compute(result); });
  Location loc = members[0]->getLoc();
  OpBuilder b = builderAtEnd(body, yielded[0]);
  YieldOp::create(b, loc, yielded);
  b.clearInsertionPoint();
  auto op = BlockOp::create(b, loc, TypeRange(ValueRange(yielded)), inputs,
                            rows.count.name.getValue(), rows.tile.isSplit);
  op.getRegion().push_back(body);
  return op;
}

void BlockDraft::commit() {
  BlockOp op = build().release();
  Operation *last = members[0];
  for (Value input : inputs)
    if (Operation *source = input.getDefiningOp(); source && last->isBeforeInBlock(source))
      last = source;
  function.getOperations().insertAfter(last->getIterator(), op);
  for (auto [old, result] : llvm::zip_equal(results, op.getResults()))
    Value(old).replaceAllUsesWith(result);
  sortTopologically(&function);
  eraseDeadOps(function);
}

} // namespace mlir::gnn
