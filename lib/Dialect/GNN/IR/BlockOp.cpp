#include "gnnc/Dialect/GNN/IR/Block.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

int64_t columnsOf(Value tensor) {
  auto type = cast<ShapedType>(tensor.getType());
  return type.getRank() == 0 || type.isDynamicDim(type.getRank() - 1) ? 1 : type.getShape().back();
}

bool isInMemory(Value value) {
  if (auto gather = value.getDefiningOp<GatherOp>())
    return isInMemory(gather.getInput());
  auto slice = value.getDefiningOp<SliceOp>();
  return slice ? isInMemory(slice.getInput()) : isa<BlockArgument>(value);
}

Value totalOf(OuterSumOp op) {
  auto sum = op->hasOneUse() ? dyn_cast<ReduceOp>(*op->user_begin()) : nullptr;
  return sum && !op.getType().hasStaticShape() ? sum.getResult() : op.getResult();
}

/// The lookup that gives `product` a matrix for each row, or sums those that it makes; or null.
static Value lookupOf(Operation *product) {
  if (auto linear = dyn_cast<LinearOp>(product)) {
    auto gather = linear.getWeight().getDefiningOp<GatherOp>();
    return isByLookup(gather) ? gather.getGraph() : Value();
  }
  auto sum = totalOf(cast<OuterSumOp>(product)).getDefiningOp<ReduceOp>();
  return isByLookup(sum) && sum.getReducer() == Reducer::Sum ? sum.getGraph() : Value();
}

static bool allowsTf32(Operation *product) {
  auto block = dyn_cast<BlockOp>(product->getParentOp());
  return block ? !block.getSplit()
               : isSet(product->getParentOfType<func::FuncOp>()->getAttr(kTf32Attr));
}

std::optional<BlockRows> BlockRows::ofProduct(Operation *op) {
  if (!isa<LinearOp, OuterSumOp>(op))
    return std::nullopt;
  Value input = op->getOperand(0), result = op->getResult(0);
  Shape shape = shapeOf(input);
  Type element = getElementTypeOrSelf(input);
  if (!shape[0].name || element.isF64() || !isa<FloatType>(element) ||
      std::min(columnsOf(input), columnsOf(result)) < 2)
    return std::nullopt;
  BlockRows rows{shape[0], {element, element.isF32() && !allowsTf32(op)}};
  if (shapeOf(isa<LinearOp>(op) ? op->getOperand(1) : result).size() == 2)
    return shape.size() == 2 ? std::optional(rows) : std::nullopt;
  if (shape.size() == 2)
    rows.lookup = lookupOf(op);
  else if (shape.size() == 3 && !shape[1].isDynamic())
    rows.heads = shape[1].size;
  return rows.isGrouped() ? std::optional(rows) : std::nullopt;
}

BlockRows BlockRows::of(BlockOp op) {
  auto product = llvm::find_if(*op.getBody(), llvm::IsaPred<LinearOp, OuterSumOp>);
  return *ofProduct(&*product);
}

bool BlockRows::spans(Value tensor) const {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || type.getRank() == 0 || shapeOf(type)[0] != count)
    return false;
  ArrayRef<int64_t> row = type.getShape().drop_front();
  if (row.empty())
    return true;
  return row.back() > 0 &&
         (heads > 0 ? row.size() == 2 && (row[0] == heads || row[0] == 1) : row.size() == 1);
}

/// Whether a tensor without rows is one number, or one row.
static bool isSameForEachRow(Value tensor, int64_t heads) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.hasStaticShape() || type.getRank() > (heads > 0 ? 3 : 2))
    return false;
  bool hasHeads = heads > 0 && type.getRank() > 1 && type.getShape().end()[-2] == heads;
  return type.getNumElements() == columnsOf(tensor) * (hasHeads ? heads : 1);
}

bool BlockRows::isLocal(Operation *op) const {
  auto fits = [&](Value operand) { return spans(operand) || isSameForEachRow(operand, heads); };
  if (!isa<MapOp, BroadcastOp, ReshapeOp, StopGradientOp, SliceOp, ConcatOp, CollapseOp>(op) ||
      !spans(op->getResult(0)) || !llvm::all_of(op->getOperands(), fits))
    return false;
  // A thread block has one head, so no view or sum may move an element to another.
  if (heads > 0 && !isa<MapOp, StopGradientOp>(op) &&
      !(isa<BroadcastOp, ReshapeOp>(op) && spans(op->getOperand(0)) &&
        shapeOf(op->getOperand(0)).size() == 1))
    return false;
  auto isWholeGroups = [&](int64_t columns) { return columns % tile.groupColumns() == 0; };
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](MapOp map) { return map.getOps<ExternOp>().empty(); })
      .Case([&](BroadcastOp broadcast) { return llvm::is_sorted(broadcast.getAxes()); })
      .Case([&](SliceOp slice) {
        return isWholeGroups(static_cast<int64_t>(slice.getStart())) && columnsOf(slice) > 1;
      })
      .Case([&](ConcatOp concat) {
        auto widths = llvm::map_to_vector(concat.getInputs(), columnsOf);
        return llvm::all_of(llvm::drop_end(widths), isWholeGroups) && widths.back() > 1;
      })
      .Case([&](CollapseOp collapse) { return computeTypeOf(collapse.getType()).isF32(); })
      .Default(true);
}

bool BlockRows::isColumnSum(Operation *op) const {
  auto sum = dyn_cast<CollapseOp>(op);
  return sum && !isGrouped() && sum.getReducer() == Reducer::Sum &&
         sum.getAxes() == ArrayRef<int64_t>{0} && spans(sum.getInput()) &&
         columnsOf(sum.getInput()) > 1 && computeTypeOf(sum.getType()).isF32();
}

bool BlockRows::isSegmentReduction(Operation *op) const {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && !isGrouped() && reduce.getEnd() == End::Dst && reduce.getAxis() == 0 &&
         reduce.getReducer() != Reducer::Mean && !reduce.getWinners() &&
         !reduce.getGraph().getType().getLookup() && spans(reduce.getInput()) &&
         !spans(reduce.getResult()) && columnsOf(reduce.getInput()) > 1 &&
         getElementTypeOrSelf(reduce.getInput()) == tile.element;
}

bool BlockRows::gathersMatrices(GatherOp op) const {
  return op.getGraph() == lookup && op.getEnd() == End::Src && op.getType().getRank() == 3;
}

/// A gather's rows are looked up once, so its table cannot be gathered too.
static bool isReadInPlace(Operation &op, const BlockRows &rows) {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather)
    return isa<SliceOp>(op) && isInMemory(op.getResult(0));
  Value table = gather.getInput();
  while (auto slice = table.getDefiningOp<SliceOp>())
    table = slice.getInput();
  return isa<BlockArgument>(table) && gather.getAxis() == 0 &&
         (rows.spans(gather) || rows.gathersMatrices(gather));
}

LogicalResult BlockOp::verifyRegions() {
  Block &body = *getBody();
  if (body.getArgumentTypes() != getInputs().getTypes() || body.empty() ||
      !isa<YieldOp>(body.back()) || getYielded().getTypes() != getResultTypes())
    return emitOpError("needs a body that takes its inputs and yields its results (C1)");

  auto products = llvm::make_filter_range(body, llvm::IsaPred<LinearOp, OuterSumOp>);
  std::optional<BlockRows> rows =
      products.empty() ? std::nullopt : BlockRows::ofProduct(&*products.begin());
  if (!rows || rows->count.name != getRowsAttr() ||
      llvm::any_of(products, [&](Operation &op) { return BlockRows::ofProduct(&op) != rows; }))
    return emitOpError(
        "needs products of one element type and grouping, on matrices with its rows (C2)");

  Value graph;
  for (Operation &op : body.without_terminator()) {
    if (auto outer = dyn_cast<OuterSumOp>(op); outer && rows->lookup)
      continue;
    bool isSegments = rows->isSegmentReduction(&op);
    if (auto reduce = dyn_cast<ReduceOp>(op);
        reduce && !reduce.getInput().getDefiningOp<OuterSumOp>()) {
      if (!isSegments || (graph && graph != reduce.getGraph()))
        return op.emitOpError("is no reduction by destination that this block can have (C5)");
      graph = reduce.getGraph();
    }
    bool combinesRows = isa<OuterSumOp, ReduceOp>(op) || rows->isColumnSum(&op);
    auto linear = dyn_cast<LinearOp>(op);
    if (!combinesRows && !rows->isLocal(&op) && !isReadInPlace(op, *rows) &&
        !(linear && isInMemory(linear.getWeight())))
      return op.emitOpError("cannot be computed for one row at a time in a block (C3)");
    if (combinesRows && !(op.hasOneUse() && isa<YieldOp>(*op.user_begin())))
      return op.emitOpError("combines several rows, so it can only be yielded, once (C4)");
  }
  for (Value yielded : getYielded())
    if (!rows->spans(yielded) && isInMemory(yielded))
      return emitOpError("yields an input that lacks its rows (C3)");
  return success();
}

} // namespace mlir::gnn
