#include "Inliner.h"

#include "../CollapsedAxes.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

/// How deep inlining recurses before it stores a value instead.
constexpr unsigned kMaxInliningDepth = 128;
/// A sum of more elements than this for each edge, or in a kernel of more, costs more to repeat
/// than its result costs to store.
constexpr int64_t kMaxRepeatedElements = 2048, kMaxRowRepeats = 16;

static AccessAttr withIndices(AccessAttr at, ArrayRef<AffineExpr> indices) {
  MLIRContext *context = at.getContext();
  return AccessAttr::get(context, at.getPlace(),
                         AffineMap::get(kMaxSpaceRank, 0, indices, context));
}

/// Where `input` is read when it is broadcast along `axes` to a tensor that is read at `at`.
static AccessAttr throughBroadcast(AccessAttr at, Value input, ArrayRef<int64_t> axes) {
  SmallVector<AffineExpr> indices;
  for (auto [extent, axis] : llvm::zip_equal(shapeOf(input), axes))
    indices.push_back(extent.isOne() ? getAffineConstantExpr(0, at.getContext())
                                     : at.getMap().getResult(axis));
  return withIndices(at, indices);
}

static bool isAtNodes(AccessAttr at) {
  return (at.getPlace() == Place::Src || at.getPlace() == Place::Dst) &&
         at.getMap().isFunctionOfDim(0);
}

Value Inliner::element(Value tensor, AccessAttr at) {
  if (Value known = elements.lookup({tensor, at}))
    return known;
  Value result;
  if (tensor.getDefiningOp() && !stored.contains(tensor) && depth < kMaxInliningDepth &&
      !kernel.isFull()) {
    ++depth;
    result = compute(tensor.getDefiningOp(), at);
    --depth;
  }
  return elements[{tensor, at}] = result ? result : kernel.read(tensor, at);
}

Value Inliner::compute(Operation *op, AccessAttr at) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<MapOp, GatherOp, BroadcastOp, SliceOp, ReshapeOp, CollapseOp, LinearOp>(
          [&](auto op) { return inlineOp(op, at); })
      .Default(Value());
}

Value Inliner::inlineOp(MapOp op, AccessAttr at) {
  // Work on nodes is done once for each node, not again for each of its edges.
  if (isAtNodes(at) && !isCheapToRepeat(op))
    return {};
  // Nor is an edge's row computed again for each row of that edge's matrix.
  if (depth > 0 && kernel.breadth() > kMaxRepeatedElements && isOnEdges(op) &&
      staticElements(shapeOf(op.getResult())) * kMaxRowRepeats < kernel.breadth())
    return {};
  IRMapping mapping;
  for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments())) {
    auto axes = trailingAxes(std::ssize(shapeOf(input)), op.getType().getRank());
    mapping.map(argument, element(input, throughBroadcast(at, input, axes)));
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    Operation *copy = kernel.body().clone(inner, mapping);
    copy->setLoc(op.getLoc());
    // A node's value is the same at both ends of an edge, whatever it goes into.
    if ((op->hasAttr(kExactAttr) || isAtNodes(at)) && copy->getNumOperands() > 0)
      copy->setAttr(kExactAttr, kernel.body().getUnitAttr());
  }
  return mapping.lookup(op.getBody()->getTerminator()->getOperand(0));
}

Value Inliner::inlineOp(GatherOp op, AccessAttr at) {
  if (at.getPlace() != Place::Row ||
      at.getMap().getResult(op.getAxis()) != getAffineDimExpr(0, at.getContext()) ||
      !walks(op.getGraph()))
    return {};
  return element(op.getInput(),
                 AccessAttr::get(op.getContext(), placeOf(op.getEnd()), at.getMap()));
}

Value Inliner::inlineOp(BroadcastOp op, AccessAttr at) {
  // A table is transposed once, so that its many readers get whole lines.
  Shape shape = shapeOf(op.getInput());
  auto longAxes = llvm::make_filter_range(llvm::zip_equal(op.getAxes(), shape),
                                          [](auto axis) { return !std::get<1>(axis).isOne(); });
  if (isAtNodes(at) && !llvm::is_sorted(longAxes, llvm::less_first()))
    return {};
  return element(op.getInput(), throughBroadcast(at, op.getInput(), op.getAxes()));
}

Value Inliner::inlineOp(SliceOp op, AccessAttr at) {
  SmallVector<AffineExpr> indices(at.getMap().getResults());
  indices[op.getAxis()] = indices[op.getAxis()] + static_cast<int64_t>(op.getStart());
  return element(op.getInput(), withIndices(at, indices));
}

Value Inliner::inlineOp(ReshapeOp op, AccessAttr at) {
  Shape coarse = shapeOf(op.getInput()), fine = shapeOf(op.getResult());
  auto owners = splitAxes(coarse, fine);
  if (!owners)
    return {};
  SmallVector<AffineExpr> indices(coarse.size(), getAffineConstantExpr(0, op.getContext()));
  for (auto [owner, extent, index] : llvm::zip_equal(*owners, fine, at.getMap().getResults()))
    if (owner >= 0)
      indices[owner] = extent.isDynamic() ? index : indices[owner] * extent.size + index;
  return element(op.getInput(), withIndices(at, indices));
}

Value Inliner::inlineOp(CollapseOp op, AccessAttr at) {
  CollapsedAxes axes(op);
  Shape shape = shapeOf(op.getInput());
  auto sizes = llvm::map_to_vector(axes.across, [&](int64_t axis) { return shape[axis].size; });
  // A sum on nodes gets a kernel, which may merge with its user's. One on edges is repeated.
  bool repeats = !isAtNodes(at) && isOnEdges(op) &&
                 (axes.across.empty() ||
                  std::max(staticElements(shape), kernel.breadth()) <= kMaxRepeatedElements);
  bool isRoot = depth == 0, isTrivial = axes.across.empty() && axes.unrolled.empty();
  if (!axes.walked.empty() || !(isRoot || isTrivial || repeats))
    return {};

  MLIRContext *context = op.getContext();
  SmallVector<AffineExpr> indices(at.getMap().getResults());
  for (int64_t axis : op.getAxes())
    indices.insert(indices.begin() + axis, getAffineConstantExpr(0, context));
  if (axes.across.empty()) {
    Value total;
    for (int64_t position : llvm::seq(axes.unrolled.empty() ? 1 : shape[axes.unrolled[0]].size)) {
      for (int64_t axis : axes.unrolled)
        indices[axis] = getAffineConstantExpr(position, context);
      Value term = element(op.getInput(), withIndices(at, indices));
      total = total ? buildCombination(kernel.body(), op.getReducer(), total, term) : term;
    }
    return total;
  }

  SmallVector<int64_t> combined = kernel.axesToCombine(sizes, axesOf(at.getMap()));
  if (combined.empty())
    return {};
  for (auto [axis, inSpace] : llvm::zip_equal(axes.across, combined))
    indices[axis] = getAffineDimExpr(inSpace, context);
  Value term = element(op.getInput(), withIndices(at, indices));
  return AcrossOp::create(kernel.body(), term.getType(), op.getReducer(), term, combined);
}

Value Inliner::inlineOp(LinearOp op, AccessAttr at) {
  AffineMap map = at.getMap();
  AffineExpr column = map.getResults().back();
  Value graph = graphOfEdges(op);
  if (!op->hasAttr(kFusedAttr) || !graph || !computeTypeOf(op.getType()).isF32() ||
      at.getPlace() != Place::Row || column.isFunctionOfDim(0) || !map.isFunctionOfDim(0) ||
      axesOf(map.dropResult(map.getNumResults() - 1)) != 0 ||
      !kernel.canMultiply(widthOf(op.getInput()), axesOf(map)) || !walks(graph))
    return {};

  int64_t axis = kernel.axisToContract(widthOf(op.getInput()), axesOf(map));
  AffineExpr inner = getAffineDimExpr(axis, op.getContext());
  SmallVector<AffineExpr> indices(map.getResults());
  indices.back() = inner;
  Value row = element(op.getInput(), withIndices(at, indices));
  Value matrix =
      kernel.readMatrix(op.getWeight(), op.getTransposed() ? withIndices(at, {column, inner})
                                                           : withIndices(at, {inner, column}));
  return ProductOp::create(kernel.body(), row, matrix, axis);
}

bool Inliner::walks(Value graph) {
  // A lookup's edges all end in one node, so there is nothing to gain from walking them.
  if (!kernel.graph() && mayWalkGraph && !cast<CscGraphType>(graph.getType()).getLookup() &&
      kernel.space()[0] == shapeOf(graph)[kEdgeAxis])
    kernel.walk(graph, End::Dst);
  return kernel.graph() == graph;
}

} // namespace mlir::gnn
