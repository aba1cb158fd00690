#include "KernelDraft.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::gnn {

/// How many times over a kernel may do a sum, rather than have it stored.
constexpr int64_t kMaxRedundancy = 4;

KernelDraft::KernelDraft(Location loc, Shape space)
    : extents(std::move(space)), initial(staticAxes()), neededPoints(pointsIn(initial, extents)),
      block(std::make_unique<Block>()), builder(loc, loc.getContext()) {
  builder.setInsertionPointToEnd(block.get());
}

void KernelDraft::walk(Value graph, End by) {
  walked = graph;
  end = by;
  for (Read &read : reads)
    read.at = normalized(read.at);
}

AccessAttr KernelDraft::normalized(AccessAttr at) const {
  bool byEdge = walked && at.getPlace() == Place::Row;
  return byEdge ? AccessAttr::get(at.getContext(), Place::Edge, at.getMap()) : at;
}

Value KernelDraft::read(Value tensor, AccessAttr at) { return read(tensor, at, false); }
Value KernelDraft::readMatrix(Value tensor, AccessAttr at) { return read(tensor, at, true); }

Value KernelDraft::read(Value tensor, AccessAttr at, bool isMatrix) {
  if (!at.getMap().isFunctionOfDim(0))
    at = AccessAttr::get(at.getContext(), Place::All, at.getMap());
  Read access{tensor, normalized(at), isMatrix};
  if (auto *found = llvm::find(reads, access); found != reads.end())
    return block->getArgument(found - reads.begin());
  reads.push_back(access);
  return block->addArgument(computeTypeOf(tensor.getType()), tensor.getLoc());
}

void KernelDraft::write(Value element, Type tensor, AccessAttr at) {
  writes.emplace_back(tensor, at);
  yielded.push_back(element);
}

AxisSet KernelDraft::staticAxes() const {
  AxisSet axes = 0;
  for (auto [axis, extent] : llvm::drop_begin(llvm::enumerate(extents)))
    axes |= extent.isDynamic() ? 0 : 1U << axis;
  return axes;
}

bool KernelDraft::hasSizes(AxisSet axes, ArrayRef<int64_t> sizes) const {
  return llvm::map_to_vector(axesIn(axes), [&](int64_t axis) { return extents[axis].size; }) ==
         sizes;
}

bool KernelDraft::hasRoomFor(int64_t axes) const {
  return std::ssize(extents) + axes <= kMaxSpaceRank &&
         staticElements(ArrayRef(extents).drop_front()) < int64_t{1} << 40;
}

AxisSet KernelDraft::append(ArrayRef<int64_t> sizes) {
  AxisSet before = staticAxes();
  extents.append(llvm::map_to_vector(sizes, Extent::fixed));
  return staticAxes() & ~before;
}

SmallVector<int64_t> KernelDraft::axesToCombine(ArrayRef<int64_t> sizes, AxisSet kept) {
  kept &= staticAxes();
  AxisSet taken = llvm::accumulate(combined, AxisSet(), std::bit_or());
  if ((kept & taken) || (kept && matrixElements) || !hasRoomFor(std::ssize(sizes)))
    return {};

  const auto *found = llvm::find_if(combined, [&](AxisSet set) { return hasSizes(set, sizes); });
  SmallVector<int64_t> own = axesIn(initial);
  AxisSet trailing = axesOf(ArrayRef(own).take_back(sizes.size()));
  bool takesTrailing = found == combined.end() && hasSizes(trailing, sizes) &&
                       !(trailing & (outer | kept)) && !(initial & taken);
  AxisSet nextOuter = outer | kept | (takesTrailing ? initial & ~trailing : 0);

  // Each point of the outer axes does every sum, including those that do not vary along them.
  int64_t size = llvm::product_of(sizes), largest = size;
  for (AxisSet set : combined)
    largest = std::max(largest, pointsIn(set, extents));
  int64_t needed = std::max(neededPoints, pointsIn(kept, extents) * size);
  if (pointsIn(nextOuter, extents) * largest > kMaxRedundancy * needed)
    return {};

  neededPoints = needed;
  outer = nextOuter;
  AxisSet axes = found != combined.end() ? *found : takesTrailing ? trailing : append(sizes);
  combined.insert(axes);
  return axesIn(axes);
}

bool KernelDraft::canMultiply(int64_t depth, AxisSet columns) const {
  return outer == 0 && llvm::popcount(initial) <= 1 && llvm::has_single_bit(columns) &&
         (columns == initial || combined.contains(columns)) && hasRoomFor(1) &&
         matrixElements + depth * pointsIn(columns, extents) <= kMaxKernelMatrixElements;
}

int64_t KernelDraft::axisToContract(int64_t size, AxisSet columns) {
  matrixElements += size * pointsIn(columns, extents);
  const auto *found =
      llvm::find_if(combined, [&](AxisSet set) { return set != columns && hasSizes(set, size); });
  AxisSet axis = found == combined.end() ? append(size) : *found;
  combined.insert(axis);
  return llvm::countr_zero(axis);
}

AggregateOp KernelDraft::finish(OpBuilder &b) {
  auto trimmed = [&](AccessAttr at) {
    MLIRContext *context = b.getContext();
    return AccessAttr::get(context, normalized(at).getPlace(),
                           AffineMap::get(extents.size(), 0, at.getMap().getResults(), context));
  };
  YieldOp::create(builder, yielded);
  eraseDeadOps(*block);

  SmallVector<Value> inputs;
  SmallVector<Attribute> readAccesses, writeAccesses, space;
  for (auto [argument, access] : llvm::zip_equal(block->getArguments(), reads)) {
    if (argument.use_empty())
      continue;
    inputs.push_back(access.tensor);
    readAccesses.push_back(trimmed(access.at));
  }
  block->eraseArguments([](BlockArgument argument) { return argument.use_empty(); });
  for (auto [type, at] : writes)
    writeAccesses.push_back(trimmed(at));
  for (Extent extent : extents)
    space.push_back(extent.attribute(b.getContext()));

  auto op = AggregateOp::create(
      b, builder.getLoc(), llvm::to_vector(llvm::make_first_range(writes)), walked, inputs,
      walked ? EndAttr::get(b.getContext(), end) : EndAttr(), b.getArrayAttr(space),
      b.getArrayAttr(readAccesses), b.getArrayAttr(writeAccesses), ScheduleAttr());
  op.getRegion().push_back(block.release());

  IRRewriter rewriter(b.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
  return op;
}

} // namespace mlir::gnn
