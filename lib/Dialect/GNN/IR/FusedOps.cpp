// Verifiers of `gnn.aggregate` and the ops inside it. A kernel that passes stays in bounds.

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/IR/GNN.h"
#include "gnnc/Dialect/GNN/IR/WalkForm.h"

using namespace mlir;
using namespace mlir::gnn;

Shape AggregateOp::getSpaceShape() { return llvm::map_to_vector<4>(getSpace(), Extent::of); }

Place AggregateOp::getFixedPlace() {
  std::optional<End> end = getEnd();
  return end ? placeOf(*end) : Place::All;
}

static bool accesses(AggregateOp op, Place place) {
  auto isAtPlace = [&](AccessAttr at) { return at.getPlace() == place; };
  return llvm::any_of(op.getReads().getAsRange<AccessAttr>(), isAtPlace) ||
         llvm::any_of(op.getWrites().getAsRange<AccessAttr>(), isAtPlace);
}

bool AggregateOp::readsNeighbours() {
  return accesses(*this, placeOf(opposite(getEnd().value_or(End::Dst))));
}

bool AggregateOp::readsEdgeIds() {
  return accesses(*this, Place::Edge) || llvm::any_of(getOps<AccumulateOp>(), [](AccumulateOp op) {
           return op.getWinner() && !op.getSharing();
         });
}

bool AggregateOp::writesFixedPlace() {
  return llvm::any_of(getWrites().getAsRange<AccessAttr>(),
                      [&](AccessAttr write) { return write.getPlace() == getFixedPlace(); });
}

static LogicalResult verifySpace(AggregateOp op) {
  if (op.getSpace().empty() || op.getSpace().size() > kMaxSpaceRank ||
      !llvm::all_of(op.getSpace(), Extent::isValid))
    return op.emitOpError() << "(C1) space must list 1 to " << kMaxSpaceRank
                            << " sizes or size names";
  Shape space = op.getSpaceShape();
  ArrayRef<Extent> others = ArrayRef(space).drop_front();
  if (!std::ranges::is_partitioned(others, &Extent::isDynamic))
    return op.emitOpError("(C1) named sizes must come before static ones");
  int64_t points = 1;
  for (Extent extent : others)
    if (extent.size > 0 && (llvm::MulOverflow(points, extent.size, points) || points >> 56))
      return op.emitOpError("(C1) space is too large");
  if (op.getEnd().has_value() != static_cast<bool>(op.getGraph()))
    return op.emitOpError("(C1) needs an end exactly when it has a graph");
  if (op.getGraph() && space[0] != shapeOf(op.getGraph())[kEdgeAxis])
    return op.emitOpError("(C1) the first axis must be named as the graph's edge count");
  return success();
}

/// The kernel's space as a tensor at `place` sees it, or nothing if the kernel has no such place.
static std::optional<Shape> spaceAt(AggregateOp op, Place place) {
  Shape space = op.getSpaceShape();
  if (place == Place::All)
    space[0] = Extent::fixed(1);
  else if ((place == Place::Row) == static_cast<bool>(op.getGraph()))
    return std::nullopt;
  else if (place == Place::Src || place == Place::Dst)
    space[0] = shapeOf(op.getGraph())[place == Place::Src ? kSrcAxis : kDstAxis];
  return space;
}

static bool spansAxis(AffineExpr index, Extent extent, ArrayRef<Extent> space) {
  auto axis = dyn_cast<AffineDimExpr>(index);
  return axis && space[axis.getPosition()] == extent;
}

static bool staysInBounds(AffineExpr index, Extent extent, ArrayRef<Extent> space) {
  if (extent.isDynamic())
    return spansAxis(index, extent, space);
  std::optional<LinearForm> form = LinearForm::of(index, space.size());
  if (!form)
    return false;
  int64_t largest = form->constant;
  for (auto [coefficient, axis] : llvm::zip_equal(form->coefficients, space)) {
    if (coefficient != 0 && axis.isDynamic())
      return false;
    if (coefficient != 0)
      largest += coefficient * (axis.size - 1);
  }
  return largest < extent.size || staticElements(space) == 0;
}

static bool isValidAccess(AggregateOp op, AccessAttr access, Type tensor, bool isWrite) {
  AffineMap map = access.getMap();
  Shape shape = shapeOf(tensor);
  std::optional<Shape> space = spaceAt(op, access.getPlace());
  if (!space || map.getNumDims() != space->size() || map.getNumSymbols() != 0 ||
      map.getNumResults() != shape.size() ||
      (access.getPlace() == Place::All && map.isFunctionOfDim(0)))
    return false;
  for (auto [index, extent] : llvm::zip_equal(map.getResults(), shape)) {
    bool covers = spansAxis(index, extent, *space) || (extent.isOne() && index == 0);
    if (isWrite ? !covers : !staysInBounds(index, extent, *space))
      return false;
  }
  if (!isWrite)
    return true;
  // An axis that a write leaves out is written from its first point, so it must have one.
  for (auto [axis, extent] : llvm::enumerate(*space))
    if (!map.isFunctionOfDim(axis) && (axis == 0 ? !extent.isOne() : extent.size < 1))
      return false;
  Place place = access.getPlace();
  return map.dropZeroResults().isProjectedPermutation() &&
         (place == op.getFixedPlace() || (place != Place::Src && place != Place::Dst));
}

LogicalResult AggregateOp::verify() {
  if (failed(verifySpace(*this)))
    return failure();
  if (getReads().size() != getInputs().size() || getWrites().size() != getNumResults() ||
      getNumResults() == 0)
    return emitOpError("(C2) needs a result, and one access for each input and each result");
  for (auto [index, type] : llvm::enumerate(getInputs().getTypes()))
    if (!isValidAccess(*this, getRead(index), type, /*isWrite=*/false))
      return emitOpError() << "(C2) cannot read " << type << " at " << getRead(index);
  for (auto [index, type] : llvm::enumerate(getResultTypes()))
    if (!isValidAccess(*this, getWrite(index), type, /*isWrite=*/true))
      return emitOpError() << "(C2) cannot write " << type << " at " << getWrite(index);
  return success();
}

LogicalResult AggregateOp::verifyRegions() {
  if (failed(verifyScalarSignature(*this, *getBody(), getInputs().getTypes(), getResultTypes(),
                                   "(C3)")))
    return failure();
  for (Operation &op : getBody()->without_terminator())
    if (!isScalarOp(&op) && !isa<AccumulateOp, AcrossOp, ProductOp>(op))
      return op.emitOpError("(C3) is not supported in a kernel's body");

  BodyAnalysis analysis(*this);
  if (Operation *op = analysis.secondWalk())
    return op->emitOpError("(C4) needs an accumulated value during the walk");
  for (auto [index, value] : llvm::enumerate(getYielded())) {
    auto sum = value.getDefiningOp<AccumulateOp>();
    auto isWrittenAsTotal = [&](OpOperand &use) {
      return isa<YieldOp>(use.getOwner()) && isTotal(*this, use.getOperandNumber());
    };
    if (isTotal(*this, index) &&
        (!sum || sum.getReducer() != Reducer::Sum || sum.getPeak() || analysis.hasProducts() ||
         isa<ScanOp>((*this)->getParentOp()) || !llvm::all_of(value.getUses(), isWrittenAsTotal)))
      return emitOpError() << "(C7) result " << index << " must be a plain sum with no other use";
    bool fixed = getWrite(index).getPlace() == getFixedPlace();
    if ((fixed && analysis.phase(value) == Phase::During) ||
        (analysis.axes(value) & ~axesOf(getWrite(index).getMap())))
      return emitOpError() << "(C5) result " << index << " lacks an axis along which it varies";
  }
  if (analysis.hasTangledAxes())
    return emitOpError("(C6) has a value that varies along axes which are combined separately");
  if (pointsIn(analysis.openAxes() | analysis.outerAxes(), getSpaceShape()) > kMaxStaticElements)
    return emitOpError("(C1) space is too large");
  for (ProductOp product : getOps<ProductOp>())
    if (llvm::popcount(analysis.axes(product.getMatrix())) != 2 ||
        !(analysis.axes(product.getMatrix()) >> product.getAxis() & 1) ||
        (analysis.axes(product.getMatrix()) & ~analysis.openAxes() &
         ~llvm::accumulate(analysis.combinedSets(), AxisSet(), std::bit_or())))
      return product.emitOpError("(C2) needs a matrix along two static axes");
  return success();
}

static Type indexTypeOf(Operation *inner) {
  auto graph = cast<AggregateOp>(inner->getParentOp()).getGraph();
  return graph ? graph.getType().getIndexType() : Type();
}

LogicalResult AccumulateOp::verify() {
  if (getReducer() == Reducer::Mean)
    return emitOpError("(C1) cannot accumulate a mean");
  if ((getWinner() || getSharing()) && getReducer() == Reducer::Sum)
    return emitOpError("(C2) only max and min have a winner");
  if (getWinner() && getWinner().getType() != indexTypeOf(*this))
    return emitOpError("(C2) a winner needs a graph with this index type");
  if (!getPeak())
    return success();
  auto peak = getPeak().getDefiningOp<AccumulateOp>();
  if (getReducer() != Reducer::Sum || !peak || peak.getReducer() != Reducer::Max ||
      getPeak().getType() != getValue().getType())
    return emitOpError("(C3) only a sum is under a peak, which is a maximum of its type");
  return success();
}

static LogicalResult verifyCombinedAxes(Operation *op, ArrayRef<int64_t> axes) {
  Shape space = cast<AggregateOp>(op->getParentOp()).getSpaceShape();
  int64_t previous = 0;
  for (int64_t axis : axes)
    if (axis <= std::exchange(previous, axis) || axis >= std::ssize(space) ||
        space[axis].isDynamic())
      return op->emitOpError("(C1) needs increasing static axes, other than the walked one");
  int64_t points = pointsIn(axesOf(axes), space);
  if (axes.empty() || points < 1 || points > kMaxCombinedElements)
    return op->emitOpError() << "(C1) combines 1 to " << kMaxCombinedElements << " elements";
  return success();
}

LogicalResult AcrossOp::verify() {
  if (getReducer() == Reducer::Mean)
    return emitOpError("(C2) cannot take a mean");
  return verifyCombinedAxes(*this, getAxes());
}

LogicalResult ProductOp::verify() {
  auto kernel = cast<AggregateOp>((*this)->getParentOp());
  auto matrix = dyn_cast<BlockArgument>(getMatrix());
  auto isMatrixUse = [](OpOperand &use) {
    return isa<ProductOp>(use.getOwner()) && use.getOperandNumber() == 1;
  };
  if (!kernel.getGraph() || !matrix || matrix.getArgNumber() >= kernel.getReads().size() ||
      kernel.getRead(matrix.getArgNumber()).getPlace() != Place::All ||
      !llvm::all_of(matrix.getUses(), isMatrixUse))
    return emitOpError("(C2) needs a graph, and a matrix that is read at all for products alone");
  return verifyCombinedAxes(*this, static_cast<int64_t>(getAxis()));
}
