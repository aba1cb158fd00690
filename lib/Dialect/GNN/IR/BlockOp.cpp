#include "gnnc/Dialect/GNN/IR/Block.h"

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

std::optional<BlockRows> BlockRows::ofProduct(Operation *op) {
  if (!isa<LinearOp, OuterSumOp>(op))
    return std::nullopt;
  Value input = op->getOperand(0), result = op->getResult(0);
  Shape shape = shapeOf(input);
  Type element = getElementTypeOrSelf(input);
  if (shape.size() != 2 || !shape[0].name || element.isF64() || !isa<FloatType>(element) ||
      std::min(columnsOf(input), columnsOf(result)) < 2)
    return std::nullopt;
  return BlockRows{shape[0], {element}};
}

BlockRows BlockRows::of(BlockOp op) {
  auto product = llvm::find_if(*op.getBody(), llvm::IsaPred<LinearOp, OuterSumOp>);
  return *ofProduct(&*product);
}

bool BlockRows::spans(Value tensor) const {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type && (type.getRank() == 1 || (type.getRank() == 2 && type.getDimSize(1) > 0)) &&
         shapeOf(type)[0] == count;
}

/// Whether a tensor without rows is one number, or one row.
static bool isSameForEachRow(Value tensor) {
  auto type = cast<ShapedType>(tensor.getType());
  return type.hasStaticShape() && type.getRank() <= 2 && type.getNumElements() == columnsOf(tensor);
}

bool BlockRows::isLocal(Operation *op) const {
  auto fits = [&](Value operand) { return spans(operand) || isSameForEachRow(operand); };
  if (!isa<MapOp, BroadcastOp, ReshapeOp, StopGradientOp, SliceOp, ConcatOp, CollapseOp>(op) ||
      !spans(op->getResult(0)) || !llvm::all_of(op->getOperands(), fits))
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
  return sum && sum.getReducer() == Reducer::Sum && sum.getAxes() == ArrayRef<int64_t>{0} &&
         spans(sum.getInput()) && columnsOf(sum.getInput()) > 1 &&
         computeTypeOf(sum.getType()).isF32();
}

/// A gather's rows are looked up once, so its table cannot be gathered too.
static bool isReadInPlace(Operation &op, const BlockRows &rows) {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather)
    return isa<SliceOp>(op) && isInMemory(op.getResult(0));
  Value table = gather.getInput();
  while (auto slice = table.getDefiningOp<SliceOp>())
    table = slice.getInput();
  return isa<BlockArgument>(table) && gather.getAxis() == 0 && rows.spans(gather);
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
    return emitOpError("needs products of one element type, on matrices with its rows (C2)");

  for (Operation &op : body.without_terminator()) {
    bool isTotal = isa<OuterSumOp>(op) || rows->isColumnSum(&op);
    auto linear = dyn_cast<LinearOp>(op);
    if (!isTotal && !rows->isLocal(&op) && !isReadInPlace(op, *rows) &&
        !(linear && isInMemory(linear.getWeight())))
      return op.emitOpError("cannot be computed for one row at a time in a block (C3)");
    if (isTotal && !(op.hasOneUse() && isa<YieldOp>(*op.user_begin())))
      return op.emitOpError("sums over all rows, so it can only be yielded, once (C4)");
  }
  for (Value yielded : getYielded())
    if (!rows->spans(yielded) && isInMemory(yielded))
      return emitOpError("yields an input that lacks its rows (C3)");
  return success();
}

} // namespace mlir::gnn
