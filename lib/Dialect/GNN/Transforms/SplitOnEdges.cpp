// Takes apart the linear maps and concatenations on edges that mix the two ends.

#include "Builders.h"
#include "Homes.h"
#include "Linearity.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::gnn {
namespace {

constexpr int kMaxSplitDepth = 6;
/// Every op after a concatenation is copied for each part, so one of many parts is stored instead.
constexpr size_t kMaxSunkParts = 6;
/// Rows this narrow cost little to multiply on edges. They are often coordinates, whose differences
/// would lose their digits if each end were multiplied first.
constexpr int64_t kMaxUnsplitWidth = 4;

bool joinsColumns(ConcatOp op) { return op && op.getAxis() + 1 == shapeOf(op.getResult()).size(); }

class ProductSplitter {
public:
  ProductSplitter(LinearOp op, Homes &homes)
      : b(op.getLoc(), op), original(op), homes(homes), transposed(op.getTransposed()) {}

  bool canSplit(Value rows, int depth = kMaxSplitDepth) {
    Operation *op = rows.getDefiningOp();
    if (homes.of(rows))
      return true;
    if (!op || depth == 0 || isPinned(op))
      return false;
    auto splits = [&](Value input) { return canSplit(input, depth - 1); };
    if (joinsColumns(dyn_cast<ConcatOp>(op)))
      return llvm::any_of(op->getOperands(), splits);
    auto map = dyn_cast<MapOp>(op);
    auto isRows = [](Value input) { return widthOf(input) != 1; };
    return map && widthOf(rows) > kMaxUnsplitWidth && isLinearIn(map, isRows) &&
           llvm::all_of(map.getInputs(), [&](Value input) {
             return !isRows(input) || (input.getType() == rows.getType() && splits(input));
           });
  }

  /// The terms with one home are added first, so that they can move together.
  Value multiply(Value rows, Value weight) {
    SmallVector<Value> terms;
    collect(rows, weight, /*negated=*/false, terms);
    SmallVector<Value> groups;
    for (Value term : terms) {
      Value *same =
          llvm::find_if(groups, [&](Value group) { return homes.of(group) == homes.of(term); });
      same == groups.end() ? groups.push_back(term) : void(*same = buildAddition(b, *same, term));
    }
    Value total = groups[0];
    for (Value group : llvm::drop_begin(groups))
      total = buildAddition(b, total, group);
    return total;
  }

private:
  void collect(Value rows, Value weight, bool negated, SmallVectorImpl<Value> &terms) {
    Value term;
    if (homes.of(rows) || !canSplit(rows)) {
      term = buildLinear(b, rows, weight, transposed);
      inheritBlanks(term, original);
      if (isMasked)
        Blanks::inResult(term).markIfTrained(term);
    } else if (auto concat = rows.getDefiningOp<ConcatOp>()) {
      return collectParts(concat, weight, negated, terms);
    } else {
      auto map = rows.getDefiningOp<MapOp>();
      Operation &first = map.getBody()->front();
      if (isa<arith::AddFOp, arith::SubFOp>(first) &&
          map.getBody()->back().getOperand(0) == first.getResult(0)) {
        for (OpOperand &use : first.getOpOperands())
          collect(map.getInputs()[cast<BlockArgument>(use.get()).getArgNumber()], weight,
                  negated != (isa<arith::SubFOp>(first) && use.getOperandNumber() == 1), terms);
        return;
      }
      Shape shape = shapeOf(rows);
      shape.back() = shapeOf(weight)[!transposed];
      llvm::SaveAndRestore masking(isMasked, isMasked || !map.getOps<arith::SelectOp>().empty());
      auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) {
        return widthOf(input) == 1 ? input : multiply(input, weight);
      });
      term = rebuild(b, map, inputs, shape)->getResult(0);
    }
    terms.push_back(!negated ? term : buildMap(b, term.getType(), term, [&](ValueRange element) {
      return arith::NegFOp::create(b, element[0]);
    }));
  }

  /// Neighbouring parts that stay on the edges stay together.
  void collectParts(ConcatOp concat, Value weight, bool negated, SmallVectorImpl<Value> &terms) {
    int64_t start = 0;
    for (ValueRange rest = concat.getInputs(); !rest.empty();) {
      size_t staying =
          llvm::find_if(rest, [&](Value part) { return canSplit(part); }) - rest.begin();
      size_t count = std::max<size_t>(staying, 1);
      Value rows = buildConcat(b, rest.take_front(count), concat.getAxis());
      collect(rows, buildSlice(b, weight, transposed, start, widthOf(rows)), negated, terms);
      start += widthOf(rows);
      rest = rest.drop_front(count);
    }
  }

  Builder b;
  LinearOp original;
  Homes &homes;
  bool transposed;
  /// Whether the rows that are being multiplied were behind a mask, which now follows the product.
  bool isMasked = false;
};

ConcatOp concatOnEdges(Value value) {
  auto concat = value.getDefiningOp<ConcatOp>();
  return concat && concat.getInputs().size() <= kMaxSunkParts && !isPinned(concat) &&
                 isOnEdges(concat)
             ? concat
             : nullptr;
}

/// Replaces `op` with the concatenation, along `axis` of its result, of its copies for each part.
LogicalResult applyToParts(
    Operation *op, ConcatOp concat, uint64_t axis, PatternRewriter &rewriter,
    function_ref<Value(Builder &, Value operand, int64_t start, int64_t size)> cut = nullptr) {
  if (isPinned(op))
    return rewriter.notifyMatchFailure(op, "is pinned");
  Builder b = builderAt(op, rewriter);
  SmallVector<SmallVector<Value>> results(op->getNumResults());
  int64_t start = 0;
  for (Value part : concat.getInputs()) {
    Shape shape = shapeOf(op->getResult(0));
    shape[axis] = shapeOf(part)[concat.getAxis()];
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return operand == concat ? part : cut ? cut(b, operand, start, shape[axis].size) : operand;
    });
    for (OpResult result : rebuild(b, op, operands, shape)->getResults())
      results[result.getResultNumber()].push_back(result);
    start += shape[axis].size;
  }
  rewriter.replaceOp(op, llvm::map_to_vector(results, [&](ValueRange parts) {
                       return buildConcat(b, parts, axis);
                     }));
  return success();
}

LogicalResult splitMap(MapOp op, PatternRewriter &rewriter) {
  int64_t rank = op.getType().getRank();
  for (Value input : op.getInputs()) {
    ConcatOp concat = concatOnEdges(input);
    if (!concat || shapeOf(input)[concat.getAxis()].isOne())
      continue;
    int64_t fromEnd = concat.getType().getRank() - static_cast<int64_t>(concat.getAxis());
    return applyToParts(op, concat, rank - fromEnd, rewriter,
                        [&](Builder &b, Value other, int64_t start, int64_t size) {
                          Shape shape = shapeOf(other);
                          int64_t axis = std::ssize(shape) - fromEnd;
                          return axis < 0 || shape[axis].isOne()
                                     ? other
                                     : buildSlice(b, other, axis, start, size);
                        });
  }
  return rewriter.notifyMatchFailure(op, "reads no concatenation on edges");
}

LogicalResult splitReduce(ReduceOp op, PatternRewriter &rewriter) {
  ConcatOp concat = concatOnEdges(op.getInput());
  if (!concat || concat.getAxis() == op.getAxis())
    return rewriter.notifyMatchFailure(op, "reads no concatenation on edges");
  return applyToParts(op, concat, concat.getAxis(), rewriter);
}

LogicalResult splitCollapse(CollapseOp op, PatternRewriter &rewriter) {
  ConcatOp concat = concatOnEdges(op.getInput());
  if (!concat || isPinned(op))
    return rewriter.notifyMatchFailure(op, "reads no concatenation on edges");
  auto axis = static_cast<int64_t>(concat.getAxis());
  if (!llvm::is_contained(op.getAxes(), axis))
    return applyToParts(
        op, concat, axis - llvm::count_if(op.getAxes(), [&](int64_t gone) { return gone < axis; }),
        rewriter);
  if (op.getReducer() != Reducer::Sum)
    return rewriter.notifyMatchFailure(op, "ties between parts would be shared otherwise");
  Builder b = builderAt(op, rewriter);
  Value total;
  for (Value part : concat.getInputs()) {
    Value sum = buildCollapse(b, Reducer::Sum, part, op.getAxes(), computeTypeOf(op.getType()));
    total = total ? buildAddition(b, total, sum) : sum;
  }
  rewriter.replaceOp(op, buildConversion(b, total, op.getType()));
  return success();
}

LogicalResult splitSlice(SliceOp op, PatternRewriter &rewriter) {
  ConcatOp concat = concatOnEdges(op.getInput());
  int64_t size = op.getType().getDimSize(op.getAxis());
  if (!concat || size == 0)
    return rewriter.notifyMatchFailure(op, "reads no concatenation on edges");
  if (concat.getAxis() != op.getAxis())
    return applyToParts(op, concat, concat.getAxis(), rewriter);
  Builder b = builderAt(op, rewriter);
  SmallVector<Value> runs;
  auto start = static_cast<int64_t>(op.getStart());
  for (Value part : concat.getInputs()) {
    int64_t length = shapeOf(part)[op.getAxis()].size;
    int64_t begin = std::max<int64_t>(start, 0), end = std::min(start + size, length);
    if (begin < end)
      runs.push_back(buildSlice(b, part, op.getAxis(), begin, end - begin));
    start -= length;
  }
  rewriter.replaceOp(op, buildConcat(b, runs, op.getAxis()));
  return success();
}

LogicalResult splitBroadcast(BroadcastOp op, PatternRewriter &rewriter) {
  ConcatOp concat = concatOnEdges(op.getInput());
  if (!concat || shapeOf(op.getInput())[concat.getAxis()].isOne())
    return rewriter.notifyMatchFailure(op, "reads no concatenation on edges");
  return applyToParts(op, concat, op.getAxes()[concat.getAxis()], rewriter);
}

} // namespace

void splitProducts(Block &body, Homes &homes) {
  // Nothing is erased until the end, since homes are known by address.
  for (LinearOp op : llvm::to_vector(body.getOps<LinearOp>())) {
    ProductSplitter splitter(op, homes);
    if (!isPinned(op) && !homes.of(op.getInput()) && splitter.canSplit(op.getInput()))
      op.replaceAllUsesWith(splitter.multiply(op.getInput(), op.getWeight()));
  }
  eraseDeadOps(body);
}

void populateConcatSinking(RewritePatternSet &patterns) {
  patterns.add(splitMap).add(splitReduce).add(splitCollapse).add(splitSlice).add(splitBroadcast);
}

} // namespace mlir::gnn
