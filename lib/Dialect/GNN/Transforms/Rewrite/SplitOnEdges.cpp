// Takes apart the linear maps and concatenations on edges that mix the two ends.

#include "../Builders.h"
#include "../Linearity.h"
#include "Homes.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::gnn {
namespace {

constexpr int kMaxSplitDepth = 6;
/// Every op after a concatenation is copied for each part, so one of many parts is stored instead.
constexpr size_t kMaxSunkParts = 6;
/// Rows this narrow cost little to multiply on edges.
constexpr int64_t kMaxUnsplitWidth = 4;

bool joinsColumns(ConcatOp op) { return op && op.getAxis() + 1 == shapeOf(op.getResult()).size(); }

/// Whether `product` is only scaled or shifted and then summed, so that it can follow that sum.
bool isOnlySummed(Value product) {
  if (!product.hasOneUse())
    return false;
  Operation *user = *product.user_begin();
  if (auto reduce = dyn_cast<ReduceOp>(user))
    return !picksOne(reduce.getReducer());
  auto map = dyn_cast<MapOp>(user);
  auto isBias = [](SignedTerm term) { return shapeOf(term.value).size() == 1; };
  return map &&
         (llvm::any_of(termsOf(map), isBias) ||
          isLinearIn(map, [&](Value input) { return input == product; })) &&
         isOnlySummed(map);
}

class ProductSplitter {
public:
  ProductSplitter(LinearOp op, Homes &homes, bool splitsSums)
      : b(op.getLoc(), op), original(op), homes(homes), transposed(op.getTransposed()),
        splitsSums(splitsSums) {}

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
    if (!map || widthOf(rows) <= kMaxUnsplitWidth)
      return false;
    auto isRows = [](Value input) { return widthOf(input) != 1; };
    auto inputs = llvm::filter_to_vector(map.getInputs(), isRows);
    if (inputs.size() != 1)
      return splitsSums && isSumOfEnds(rows, depth);
    return isLinearIn(map, isRows) && inputs[0].getType() == rows.getType() && splits(inputs[0]);
  }

  Value multiply(Value rows, Value weight) {
    SmallVector<Value> terms;
    collect(rows, weight, terms);
    auto isWidened = [&](Value term) {
      return getElementTypeOrSelf(term) != getElementTypeOrSelf(rows);
    };
    if (llvm::none_of(terms, isWidened))
      return addByHome(terms);
    Value total = addByHome(llvm::map_to_vector(
        terms, [&](Value term) { return isWidened(term) ? term : widen(term); }));
    Type type = withElement(total.getType(), getElementTypeOrSelf(rows));
    return buildMap(b, type, total, [&](ValueRange at) {
      return arith::TruncFOp::create(b, computeTypeOf(type), at[0]);
    });
  }

private:
  /// The terms with one home are added first, so that they can move together.
  Value addByHome(ArrayRef<Value> terms) {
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

  /// Whether `rows` only adds and subtracts values that have homes.
  bool isSumOfEnds(Value rows, int depth) {
    if (homes.of(rows))
      return true;
    auto map = rows.getDefiningOp<MapOp>();
    auto terms = map && depth > 0 && !isPinned(map) ? termsOf(map) : SmallVector<SignedTerm, 2>();
    return !terms.empty() && llvm::all_of(terms, [&](SignedTerm term) {
      return term.value.getType() == rows.getType() && isSumOfEnds(term.value, depth - 1);
    });
  }

  Value buildPart(Value rows, Value weight) {
    Value product = buildLinear(b, rows, weight, transposed);
    inheritBlanks(product, original);
    if (isMasked)
      Blanks::inResult(product).markIfTrained(product);
    return product;
  }

  void collect(Value rows, Value weight, SmallVectorImpl<Value> &terms) {
    if (homes.of(rows) || !canSplit(rows))
      return terms.push_back(buildPart(rows, weight));
    if (auto concat = rows.getDefiningOp<ConcatOp>())
      return collectParts(concat, weight, terms);
    if (isSumOfEnds(rows, kMaxSplitDepth))
      return collectInFloat64(rows, widen(weight), /*isNegated=*/false, terms);
    auto map = rows.getDefiningOp<MapOp>();
    Shape shape = shapeOf(rows);
    shape.back() = shapeOf(weight)[!transposed];
    llvm::SaveAndRestore masking(isMasked, isMasked || !map.getOps<arith::SelectOp>().empty());
    auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) {
      return widthOf(input) == 1 ? input : multiply(input, weight);
    });
    terms.push_back(rebuild(b, map, inputs, shape)->getResult(0));
  }

  Value widen(Value narrow) {
    return buildMap(b, withElement(narrow.getType(), b.getF64Type()), narrow,
                    [&](ValueRange at) { return arith::ExtFOp::create(b, b.getF64Type(), at[0]); });
  }

  /// The terms of `sum` may cancel, as the coordinates of neighbours do. So their products keep
  /// 29 more bits than float32 has, until they have been added.
  void collectInFloat64(Value sum, Value weight, bool isNegated, SmallVectorImpl<Value> &terms) {
    if (homes.of(sum)) {
      Value product = buildPart(widen(sum), weight);
      return terms.push_back(isNegated ? buildNegation(b, product) : product);
    }
    for (SignedTerm term : termsOf(sum.getDefiningOp<MapOp>()))
      collectInFloat64(term.value, weight, term.isNegated != isNegated, terms);
  }

  /// Neighbouring parts that stay on the edges stay together.
  void collectParts(ConcatOp concat, Value weight, SmallVectorImpl<Value> &terms) {
    int64_t start = 0;
    for (ValueRange rest = concat.getInputs(); !rest.empty();) {
      size_t staying =
          llvm::find_if(rest, [&](Value part) { return canSplit(part); }) - rest.begin();
      size_t count = std::max<size_t>(staying, 1);
      Value rows = buildConcat(b, rest.take_front(count), concat.getAxis());
      collect(rows, buildSlice(b, weight, transposed, start, widthOf(rows)), terms);
      start += widthOf(rows);
      rest = rest.drop_front(count);
    }
  }

  Builder b;
  LinearOp original;
  Homes &homes;
  bool transposed, splitsSums;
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

void splitProducts(Block &body, Homes &homes, const MoveToNodesPassOptions &target) {
  // Nothing is erased until the end, since homes are known by address.
  for (LinearOp op : llvm::to_vector(body.getOps<LinearOp>())) {
    bool isCheapWhole = (target.tensorCores && suitsTensorCores(op)) ||
                        (isOnlySummed(op) && !op.getInput().getDefiningOp<ConcatOp>());
    bool canWiden = target.fastFloat64 && computeTypeOf(op.getType()).isF32();
    ProductSplitter splitter(op, homes, /*splitsSums=*/canWiden && !isCheapWhole);
    if (!isPinned(op) && !homes.of(op.getInput()) && splitter.canSplit(op.getInput()))
      op.replaceAllUsesWith(splitter.multiply(op.getInput(), op.getWeight()));
  }
  eraseDeadOps(body);
}

void populateConcatSinking(RewritePatternSet &patterns) {
  patterns.add(splitMap).add(splitReduce).add(splitCollapse).add(splitSlice).add(splitBroadcast);
}

} // namespace mlir::gnn
