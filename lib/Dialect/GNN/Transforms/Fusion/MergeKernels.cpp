#include "KernelDraft.h"
#include "OnlineSoftmax.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/IR/WalkForm.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

constexpr size_t kMaxKernelResults = 12;
/// Trying a partner means building the merged kernel.
constexpr size_t kMaxPartners = 12;

/// Two kernels' axes, after the walked one, as axes of one space.
struct CommonAxes {
  Shape space;
  /// The kernel whose axes are renumbered, and their new numbers.
  AggregateOp moved;
  SmallVector<AffineExpr> positions;
};

/// One way for two kernels to share a walk. The host's walk is kept; a guest without a graph does
/// its work at `guestPlace` of that walk.
struct Sharing : CommonAxes {
  AggregateOp host, guest;
  Place guestPlace;

  /// An access of `owner`, as the merged kernel has it.
  AccessAttr translate(AggregateOp owner, AccessAttr at) const {
    Place place = owner == guest && at.getPlace() == Place::Row ? guestPlace : at.getPlace();
    AffineMap map = at.getMap().replaceDimsAndSymbols(
        owner == moved ? ArrayRef(positions) : ArrayRef<AffineExpr>(), {}, kMaxSpaceRank, 0);
    return AccessAttr::get(at.getContext(), place, map);
  }

  void renumber(Operation *inner) const {
    auto position = [&](int64_t axis) -> int64_t {
      return cast<AffineDimExpr>(positions[axis]).getPosition();
    };
    if (auto across = dyn_cast<AcrossOp>(inner))
      across.setAxes(axesIn(axesOf(llvm::map_to_vector(across.getAxes(), position))));
    if (auto product = dyn_cast<ProductOp>(inner))
      product.setAxis(position(static_cast<int64_t>(product.getAxis())));
  }
};

/// An axis of `wide` that no other has `taken`, if both it and `axis` of `narrow` are combined by
/// themselves. No value varies along two such axes, so their order in a space does not matter.
std::optional<size_t> findCombinedTwin(AggregateOp wide, AggregateOp narrow, size_t axis,
                                       ArrayRef<AffineExpr> taken) {
  auto combinesAlone = [](AggregateOp op, int64_t position) {
    return llvm::any_of(op.getOps<AcrossOp>(),
                        [&](AcrossOp across) { return across.getAxes() == ArrayRef(position); });
  };
  if (!combinesAlone(narrow, static_cast<int64_t>(axis)))
    return std::nullopt;
  for (auto [twin, extent] : llvm::enumerate(wide.getSpaceShape()))
    if (extent == narrow.getSpaceShape()[axis] && combinesAlone(wide, static_cast<int64_t>(twin)) &&
        !llvm::is_contained(taken, getAffineDimExpr(twin, wide.getContext())))
      return twin;
  return std::nullopt;
}

/// Matches axes of equal size in order, and appends the static ones that have no match.
std::optional<CommonAxes> commonAxes(AggregateOp a, AggregateOp b) {
  if (a.getSpace().size() < b.getSpace().size())
    std::swap(a, b);
  Shape wide = a.getSpaceShape(), narrow = b.getSpaceShape();
  auto dynamicAxes = [](const Shape &space) {
    return llvm::filter_to_vector(llvm::drop_begin(space), std::mem_fn(&Extent::isDynamic));
  };
  bool isEmpty = staticElements(ArrayRef(wide).drop_front()) == 0 ||
                 staticElements(ArrayRef(narrow).drop_front()) == 0;
  if (dynamicAxes(wide) != dynamicAxes(narrow) || isEmpty)
    return std::nullopt;

  CommonAxes common{wide, b, {getAffineDimExpr(0, a.getContext())}};
  Extent *next = wide.begin() + 1;
  for (Extent extent : llvm::drop_begin(narrow)) {
    Extent *match = std::find(next, wide.end(), extent);
    size_t position = match - wide.begin(), appended = common.space.size();
    if (match == wide.end())
      position =
          findCombinedTwin(a, b, common.positions.size(), common.positions).value_or(appended);
    else
      next = match + 1;
    if (position == appended)
      common.space.push_back(extent);
    common.positions.push_back(getAffineDimExpr(position, a.getContext()));
    if (std::ssize(common.space) > kMaxSpaceRank ||
        (position == appended && staticElements(ArrayRef(common.space).drop_front()) >> 24))
      return std::nullopt;
  }
  return common;
}

SmallVector<Sharing> findSharings(AggregateOp a, AggregateOp b) {
  std::optional<CommonAxes> axes = commonAxes(a, b);
  if (!axes)
    return {};
  auto rigidity = [](AggregateOp op) { return std::pair(!!op.getGraph(), op.writesFixedPlace()); };
  AggregateOp host = rigidity(a) >= rigidity(b) ? a : b, guest = host == a ? b : a;
  Extent walked = host.getSpaceShape()[0], rows = guest.getSpaceShape()[0];
  axes->space[0] = walked;

  SmallVector<Sharing> sharings;
  auto offer = [&](bool possible, Place place) {
    if (possible)
      sharings.push_back({*axes, host, guest, place});
  };
  if (guest.getGraph() || guest.writesFixedPlace()) {
    bool sameWalk = host.getGraph() == guest.getGraph() && walked == rows;
    offer(sameWalk && (host.getEnd() == guest.getEnd() || !guest.writesFixedPlace()), Place::Row);
    return sharings;
  }
  offer(rows == walked, host.getGraph() ? Place::Edge : Place::Row);
  std::optional<End> end = host.getEnd();
  Extent walks = end ? shapeOf(host.getGraph())[nodeAxis(*end)] : Extent::fixed(1);
  offer(host.writesFixedPlace() && rows == walks, host.getFixedPlace());
  return sharings;
}

/// Whether the two are small or are sums over the same rows, so that their launches are what costs.
bool savesLaunches(AggregateOp a, AggregateOp b) {
  bool isSmall = llvm::none_of(a.getSpaceShape(), std::mem_fn(&Extent::isDynamic));
  return !a.getGraph() && !b.getGraph() && a.getSpace() == b.getSpace() &&
         a.writesFixedPlace() == b.writesFixedPlace() && (isSmall || a.writesFixedPlace()) &&
         a.getOps<AcrossOp>().empty() && b.getOps<AcrossOp>().empty();
}

/// Whether merging saves memory traffic or launches, and `second` reads `first` only where that has
/// just written.
bool isWorthwhile(const Sharing &sharing, AggregateOp first, AggregateOp second) {
  bool saves = savesLaunches(first, second);
  for (auto [index, input] : llvm::enumerate(second.getInputs())) {
    AccessAttr read = sharing.translate(second, second.getRead(index));
    if (input.getDefiningOp() == first) {
      unsigned result = cast<OpResult>(input).getResultNumber();
      AccessAttr write = sharing.translate(first, first.getWrite(result));
      // Walks must agree on a 16-bit value that stays stored, or a softmax would miss its peak.
      bool isOnlySummed =
          llvm::all_of(second.getBody()->getArgument(index).getUsers(), [](Operation *user) {
            auto sum = dyn_cast<AccumulateOp>(user);
            return sum && sum.getReducer() == Reducer::Sum && !sum.getPeak();
          });
      bool isShared =
          second.getGraph() && !isOnlySummed &&
          llvm::any_of(input.getUsers(), [&](Operation *user) { return user != second; });
      bool mustRound =
          elementBytes(input.getType()) == 2 && (isShared || first->hasAttr(kStoredAttr));
      if (mustRound || isProductMatrix(second.getBody()->getArgument(index)) ||
          read.getMap() != write.getMap() ||
          (read.getPlace() != write.getPlace() && read.getMap().isFunctionOfDim(0)))
        return false;
      saves = true;
    }
    for (auto [otherIndex, other] : llvm::enumerate(first.getInputs()))
      saves |= other == input && read.getPlace() != Place::All &&
               read == sharing.translate(first, first.getRead(otherIndex));
  }
  return saves;
}

size_t countOps(AggregateOp op) { return op.getBody()->getOperations().size(); }

/// How many points each step of the walk computes, counting those that its portions repeat.
int64_t breadthOf(AggregateOp op, const BodyAnalysis &analysis) {
  Shape space = op.getSpaceShape();
  int64_t widest = pointsIn(analysis.openAxes(), space);
  for (AxisSet set : analysis.combinedSets())
    widest = std::max(widest, pointsIn(set, space));
  return pointsIn(analysis.outerAxes(), space) * widest;
}

/// A quick test, which supposes that half of the smaller kernel repeats the larger.
bool mayFit(AggregateOp a, AggregateOp b) {
  auto fits = [](size_t x, size_t y, size_t most) {
    return std::max(x, y) + std::min(x, y) / 2 <= most;
  };
  return fits(countOps(a), countOps(b), kMaxKernelOps) &&
         fits(a.getInputs().size(), b.getInputs().size(), kMaxKernelReads) &&
         fits(a.getNumResults(), b.getNumResults(), kMaxKernelResults);
}

/// This is known only once the ops that the two have in common are shared.
bool isGoodKernel(AggregateOp merged, AggregateOp a, AggregateOp b) {
  BodyAnalysis analysis(merged);
  int64_t matrixElements = 0;
  for (ProductOp product : merged.getOps<ProductOp>())
    matrixElements += pointsIn(analysis.axes(product.getMatrix()), merged.getSpaceShape());
  return !analysis.secondWalk() && !analysis.hasTangledAxes() &&
         countOps(merged) <= kMaxKernelOps && merged.getInputs().size() <= kMaxKernelReads &&
         merged.getNumResults() <= kMaxKernelResults &&
         matrixElements <= kMaxKernelMatrixElements &&
         breadthOf(merged, analysis) <=
             std::max(breadthOf(a, BodyAnalysis(a)), breadthOf(b, BodyAnalysis(b)));
}

/// The ops between the two that depend on `first`, or nothing if `second` depends on one of them.
/// Nothing either if a checkpointed block ends there, since two blocks' values would live at once.
std::optional<SetVector<Operation *>> findDependents(AggregateOp first, AggregateOp second) {
  SetVector<Operation *> dependents;
  auto usesDependent = [&](Operation *op) {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return dependents.contains(operand.getDefiningOp());
    });
  };
  for (Operation *op = first->getNextNode(); op != second; op = op->getNextNode()) {
    if (isa<CheckpointOp>(op))
      return std::nullopt;
    if (usesDependent(op) || llvm::is_contained(first->getUsers(), op))
      dependents.insert(op);
  }
  if (usesDependent(second))
    return std::nullopt;
  return dependents;
}

/// Builds the merged kernel before `second`, and lists the results that it replaces.
AggregateOp buildMerged(Sharing sharing, AggregateOp first, AggregateOp second,
                        SmallVectorImpl<Value> &replaced) {
  KernelDraft kernel(sharing.host.getLoc(), sharing.space);
  if (std::optional<End> end = sharing.host.getEnd())
    kernel.walk(sharing.host.getGraph(), *end);

  IRMapping elements;
  for (AggregateOp op : {first, second}) {
    for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments())) {
      AccessAttr at = sharing.translate(op, op.getRead(argument.getArgNumber()));
      elements.map(argument, isProductMatrix(argument)  ? kernel.readMatrix(input, at)
                             : elements.contains(input) ? elements.lookup(input)
                                                        : kernel.read(input, at));
    }
    for (Operation &inner : op.getBody()->without_terminator()) {
      Operation *copy = kernel.body().clone(inner, elements);
      if (op == sharing.moved)
        sharing.renumber(copy);
    }
    for (auto [index, result] : llvm::enumerate(op.getResults())) {
      Value element = elements.lookup(op.getYielded()[index]);
      elements.map(result, element);
      if (op == first &&
          llvm::all_of(result.getUsers(), [&](auto *user) { return user == second; }))
        continue;
      kernel.write(element, result.getType(), sharing.translate(op, op.getWrite(index)));
      replaced.push_back(result);
    }
  }
  OpBuilder b(second);
  AggregateOp merged = kernel.finish(b);
  accumulateUnderPeaks(merged);
  for (AggregateOp op : {first, second})
    if (Attribute reason = op->getAttr(kStoredAttr))
      merged->setAttr(kStoredAttr, reason);
  return merged;
}

/// Merges the two if they can share a walk, and returns the merged kernel.
AggregateOp tryMerge(AggregateOp first, AggregateOp second) {
  if (first.getSchedule() || second.getSchedule() || hasTotals(first) || hasTotals(second) ||
      !mayFit(first, second))
    return {};
  for (const Sharing &sharing : findSharings(first, second)) {
    if (!isWorthwhile(sharing, first, second))
      continue;
    std::optional<SetVector<Operation *>> dependents = findDependents(first, second);
    if (!dependents)
      return {};
    SmallVector<Value> replaced;
    AggregateOp merged = buildMerged(sharing, first, second, replaced);
    if (!isGoodKernel(merged, first, second)) {
      merged.erase();
      continue;
    }
    for (Operation *dependent : *dependents)
      dependent->moveBefore(second);
    for (auto [old, result] : llvm::zip_equal(replaced, merged.getResults()))
      old.replaceAllUsesWith(result);
    second.erase();
    first.erase();
    return merged;
  }
  return {};
}

/// Earlier kernels that write what `op` reads, then those that read the same, and then nearby ones
/// that could share its launch.
SetVector<AggregateOp> findPartners(AggregateOp op) {
  SetVector<AggregateOp> partners;
  for (Value input : op.getInputs())
    if (auto producer = input.getDefiningOp<AggregateOp>())
      partners.insert(producer);
  for (Value input : op.getInputs())
    for (Operation *user : input.getUsers())
      if (auto sibling = dyn_cast<AggregateOp>(user);
          sibling && sibling->isBeforeInBlock(op) && partners.size() < kMaxPartners)
        partners.insert(sibling);
  constexpr int kMaxDistance = 16;
  Operation *earlier = op->getPrevNode();
  for (int distance = 0; earlier && distance < kMaxDistance;
       ++distance, earlier = earlier->getPrevNode())
    if (auto other = dyn_cast<AggregateOp>(earlier); other && savesLaunches(other, op))
      partners.insert(other);
  return partners;
}

/// Where a kernel writes one value twice, other kernels read the copy that something else needs.
void dropDuplicateResults(AggregateOp op) {
  SmallVector<Attribute> writes;
  SmallVector<Value> kept, yielded;
  for (OpResult result : op.getResults()) {
    unsigned index = result.getResultNumber();
    auto isTwin = [&](OpResult other) {
      unsigned at = other.getResultNumber();
      return at != index && !other.use_empty() && other.getType() == result.getType() &&
             op.getYielded()[at] == op.getYielded()[index] && op.getWrite(at) == op.getWrite(index);
    };
    auto twin = llvm::find_if(op.getResults(), isTwin);
    if (twin != op.getResults().end() &&
        llvm::all_of(result.getUsers(), llvm::IsaPred<AggregateOp, BlockOp>)) {
      result.replaceAllUsesWith(*twin);
      continue;
    }
    kept.push_back(result);
    yielded.push_back(op.getYielded()[index]);
    writes.push_back(op.getWrite(index));
  }
  if (kept.size() == op.getNumResults())
    return;
  OpBuilder b(op);
  op.setWritesAttr(b.getArrayAttr(writes));
  op.getBody()->back().setOperands(yielded);
  auto fewer = AggregateOp::create(b, op.getLoc(), TypeRange(kept), op->getOperands(),
                                   op->getAttrDictionary().getValue());
  fewer.getRegion().takeBody(op.getRegion());
  for (auto [old, result] : llvm::zip_equal(kept, fewer.getResults()))
    old.replaceAllUsesWith(result);
  op.erase();
}

void mergeKernelsIn(Block &block) {
  // A sum over rows can join no walk, and neither can what it has taken in. So sums go last.
  for (bool withSums : {false, true}) {
    auto isCandidate = [&](AggregateOp op) {
      return op && (withSums || op.getGraph() || !op.writesFixedPlace());
    };
    for (Operation *op = &block.front(); op;) {
      AggregateOp merged;
      if (auto kernel = dyn_cast<AggregateOp>(op); isCandidate(kernel))
        for (AggregateOp partner : findPartners(kernel))
          if (isCandidate(partner) && (merged = tryMerge(partner, kernel)))
            break;
      op = merged ? merged : op->getNextNode();
    }
  }
  llvm::for_each(llvm::to_vector(block.getOps<AggregateOp>()), dropDuplicateResults);
}

struct MergeKernels : impl::MergeKernelsPassBase<MergeKernels> {
  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (Block *block : blocksOf(getOperation()))
      mergeKernelsIn(*block);
  }
};

} // namespace
} // namespace mlir::gnn
