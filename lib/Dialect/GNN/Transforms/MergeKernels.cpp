#include "KernelDraft.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

constexpr size_t kMaxKernelResults = 12;

/// One way for two kernels to share a walk. The host's walk is kept; a guest without a graph does
/// its work at `guestPlace` of that walk.
struct Sharing {
  AggregateOp host, guest;
  Place guestPlace;
  Shape space;

  /// An access of `owner`, as the merged kernel has it.
  AccessAttr translate(AggregateOp owner, AccessAttr at) const {
    Place place = owner == guest && at.getPlace() == Place::Row ? guestPlace : at.getPlace();
    MLIRContext *context = at.getContext();
    return AccessAttr::get(context, place,
                           AffineMap::get(space.size(), 0, at.getMap().getResults(), context));
  }
};

unsigned summedAxes(AggregateOp op) {
  auto sums = op.getOps<SumAcrossOp>();
  return sums.empty() ? 0 : (*sums.begin()).getCount();
}

/// The axes after the walked one, if one kernel's begin with the other's and the rest are static.
std::optional<Shape> commonAxes(AggregateOp a, AggregateOp b) {
  if (a.getSpace().size() < b.getSpace().size())
    std::swap(a, b);
  Shape wide = a.getSpaceShape(), narrow = b.getSpaceShape();
  bool isPrefix = std::equal(narrow.begin() + 1, narrow.end(), wide.begin() + 1);
  bool restIsStatic = llvm::all_of(llvm::drop_begin(wide, narrow.size()),
                                   [](Extent extent) { return extent.size > 0; });
  bool sumsAgree = summedAxes(b) == 0 || (wide.size() == narrow.size() &&
                                          llvm::is_contained({0U, summedAxes(b)}, summedAxes(a)));
  if (!isPrefix || !restIsStatic || !sumsAgree)
    return std::nullopt;
  return Shape(wide.begin() + 1, wide.end());
}

SmallVector<Sharing> findSharings(AggregateOp a, AggregateOp b) {
  std::optional<Shape> axes = commonAxes(a, b);
  if (!axes)
    return {};
  auto rigidity = [](AggregateOp op) { return std::pair(!!op.getGraph(), op.writesFixedPlace()); };
  AggregateOp host = rigidity(a) >= rigidity(b) ? a : b, guest = host == a ? b : a;
  Extent walked = host.getSpaceShape()[0], rows = guest.getSpaceShape()[0];
  axes->insert(axes->begin(), walked);

  SmallVector<Sharing> sharings;
  auto offer = [&](bool possible, Place place) {
    if (possible)
      sharings.push_back({host, guest, place, *axes});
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

/// Whether merging saves memory traffic, and `second` reads `first` only where that has just
/// written.
bool savesTraffic(const Sharing &sharing, AggregateOp first, AggregateOp second) {
  bool saves = false;
  for (auto [index, input] : llvm::enumerate(second.getInputs())) {
    AccessAttr read = sharing.translate(second, second.getRead(index));
    if (input.getDefiningOp() == first) {
      unsigned result = cast<OpResult>(input).getResultNumber();
      AccessAttr write = sharing.translate(first, first.getWrite(result));
      if (read.getMap() != write.getMap() ||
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

bool fitOneKernel(AggregateOp a, AggregateOp b) {
  auto ops = [](AggregateOp op) { return op.getBody()->getOperations().size(); };
  return !a.getSchedule() && !b.getSchedule() && ops(a) + ops(b) <= kMaxKernelOps &&
         a.getInputs().size() + b.getInputs().size() <= kMaxKernelReads &&
         a.getNumResults() + b.getNumResults() <= kMaxKernelResults;
}

/// The ops between the two that depend on `first`, or nothing if `second` depends on one of them.
std::optional<SetVector<Operation *>> findDependents(AggregateOp first, AggregateOp second) {
  SetVector<Operation *> dependents;
  auto usesDependent = [&](Operation *op) {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return dependents.contains(operand.getDefiningOp());
    });
  };
  for (Operation *op = first->getNextNode(); op != second; op = op->getNextNode())
    if (usesDependent(op) || llvm::is_contained(first->getUsers(), op))
      dependents.insert(op);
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
    for (auto [index, input] : llvm::enumerate(op.getInputs()))
      elements.map(op.getBody()->getArgument(index),
                   elements.contains(input)
                       ? elements.lookup(input)
                       : kernel.read(input, sharing.translate(op, op.getRead(index))));
    for (Operation &inner : op.getBody()->without_terminator())
      kernel.body().clone(inner, elements);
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
  return kernel.finish(b);
}

/// Merges the two if they can share a walk, and returns the merged kernel.
AggregateOp tryMerge(AggregateOp first, AggregateOp second) {
  if (!fitOneKernel(first, second))
    return {};
  for (const Sharing &sharing : findSharings(first, second)) {
    if (!savesTraffic(sharing, first, second))
      continue;
    std::optional<SetVector<Operation *>> dependents = findDependents(first, second);
    if (!dependents)
      return {};
    SmallVector<Value> replaced;
    AggregateOp merged = buildMerged(sharing, first, second, replaced);
    if (BodyAnalysis(merged).secondWalk()) {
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

/// Earlier kernels that write what `op` reads, and then those that read the same.
SetVector<AggregateOp> findPartners(AggregateOp op) {
  SetVector<AggregateOp> partners;
  for (Value input : op.getInputs())
    if (auto producer = input.getDefiningOp<AggregateOp>())
      partners.insert(producer);
  for (Value input : op.getInputs())
    for (Operation *user : input.getUsers())
      if (auto sibling = dyn_cast<AggregateOp>(user); sibling && sibling->isBeforeInBlock(op))
        partners.insert(sibling);
  return partners;
}

struct MergeKernels : impl::MergeKernelsPassBase<MergeKernels> {
  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (Operation *op = &getOperation().front().front(); op;) {
      AggregateOp merged;
      if (auto kernel = dyn_cast<AggregateOp>(op))
        for (AggregateOp partner : findPartners(kernel))
          if ((merged = tryMerge(partner, kernel)))
            break;
      op = merged ? merged : op->getNextNode();
    }
  }
};

} // namespace
} // namespace mlir::gnn
