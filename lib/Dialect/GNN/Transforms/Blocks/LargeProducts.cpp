// Rewrites a large matmul as sums and concatenations of matmuls on slices of its operands.

#include "LargeProducts.h"

#include "../Builders.h"
#include "../Linearity.h"
#include "BlockDraft.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {
namespace {

/// The most parts that are worthwhile, since each part reads its rows again. Beyond 6, cuBLASLt is
/// as fast. A grouped matmul would fall back to a much slower walk, so it may have more.
constexpr int64_t kMaxPlainParts = 6, kMaxGroupedParts = 32;

/// How many parts a matrix has along its depth, and along the result's columns.
using Parts = std::array<int64_t, 2>;

int64_t lengthOfPart(int64_t whole, int64_t parts) {
  return std::min<int64_t>(whole,
                           llvm::alignTo(llvm::divideCeilSigned(whole, parts), OuterTiling::kSide));
}

/// The cut into the fewest parts that fit a block, and among those the one that moves the fewest
/// bytes.
std::optional<Parts> chooseParts(Operation *product, const BlockRows &rows, int64_t sharedBytes) {
  int64_t depth = columnsOf(product->getOperand(0)), columns = columnsOf(product->getResult(0));
  bool isLinear = isa<LinearOp>(product);
  std::optional<Parts> best;
  // The elements moved for each row. The partial sums of a `gnn.linear` count twice, since they are
  // written and then read again.
  auto cost = [&](Parts parts) {
    return parts[1] * depth + parts[0] * columns * (isLinear ? 2 : 1);
  };
  for (int64_t count = 1; !best && count <= (rows.isGrouped() ? kMaxGroupedParts : kMaxPlainParts);
       ++count)
    for (int64_t down : llvm::seq<int64_t>(1, count + 1))
      if (Parts parts{down, count / down};
          count % down == 0 && (!best || cost(parts) < cost(*best)) &&
          BlockPlan::has(isLinear ? BlockPlan::Room::Product : BlockPlan::Room::Gradient, rows.tile,
                         lengthOfPart(depth, parts[0]), lengthOfPart(columns, parts[1]),
                         sharedBytes))
        best = parts;
  return best;
}

/// Cuts `tensor` along its last axis, or else the one before. For a gather, it cuts the table and
/// gathers each slice.
SmallVector<Value> cutAlong(Builder &b, Value tensor, bool isLast, int64_t parts) {
  Shape shape = shapeOf(tensor);
  uint64_t axis = shape.size() - (isLast ? 1 : 2);
  auto gather = tensor.getDefiningOp<GatherOp>();
  int64_t whole = shape[axis].size, length = lengthOfPart(whole, parts);
  if (length == whole)
    return {tensor};
  SmallVector<Value> slices;
  for (int64_t start = 0; start < whole; start += length) {
    Value slice = buildSlice(b, gather ? gather.getInput() : tensor, axis, start,
                             std::min(length, whole - start));
    slices.push_back(
        gather ? buildGather(b, gather.getEnd(), gather.getGraph(), slice, gather.getAxis())
               : slice);
  }
  return slices;
}

Value buildInParts(Builder &b, LinearOp op, Parts parts) {
  SmallVector<Value> inputs = cutAlong(b, op.getInput(), /*isLast=*/true, parts[0]), results;
  for (Value strip : cutAlong(b, op.getWeight(), !op.getTransposed(), parts[1])) {
    Value total;
    for (auto [input, weight] :
         llvm::zip_equal(inputs, cutAlong(b, strip, op.getTransposed(), parts[0]))) {
      Value term = buildLinear(b, input, weight, op.getTransposed());
      total = total ? buildAddition(b, total, term) : term;
    }
    results.push_back(total);
  }
  return buildConcat(b, results, op.getType().getRank() - 1);
}

Value buildInParts(Builder &b, OuterSumOp op, Parts parts) {
  auto sum = totalOf(op).getDefiningOp<ReduceOp>();
  uint64_t last = op.getType().getRank() - 1;
  SmallVector<Value> rights = cutAlong(b, op.getRhs(), /*isLast=*/true, parts[1]), strips;
  for (Value left : cutAlong(b, op.getLhs(), /*isLast=*/true, parts[0])) {
    auto squares = llvm::map_to_vector(rights, [&](Value right) {
      Type type = withExtent(withExtent(op.getType(), last - 1, shapeOf(left).back()), last,
                             shapeOf(right).back());
      Value square = OuterSumOp::create(b, type, left, right);
      return sum ? buildReduce(b, Reducer::Sum, End::Src, sum.getGraph(), square, 0,
                               getElementTypeOrSelf(sum.getResult()))
                 : square;
    });
    strips.push_back(buildConcat(b, squares, last));
  }
  return buildConcat(b, strips, last - 1);
}

/// A split float32 operand of this depth takes a quarter of a thread's registers, which leaves room
/// to load ahead.
constexpr int64_t kDepthOfTerm = 64;
/// The most terms that a sum of products is cut into.
constexpr int64_t kMaxTerms = 64;

bool isPlainAddition(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(op);
  SmallVector<SignedTerm, 2> terms =
      map && !isPinned(op) ? termsOf(map) : SmallVector<SignedTerm, 2>();
  return !terms.empty() && llvm::all_of(terms, [&](SignedTerm term) {
    return !term.isNegated && term.value.getType() == map.getType();
  });
}

/// Matches a split float32 matmul on edges whose result has at most `kDepthOfTerm` columns.
LinearOp asNarrowingProduct(Value value) {
  auto op = value.getDefiningOp<LinearOp>();
  std::optional<BlockRows> rows = op ? BlockRows::ofProduct(op) : std::nullopt;
  bool narrows = rows && rows->tile.isSplit && !rows->isGrouped() && !isPinned(op) &&
                 !Blanks::of(op) && isOnEdges(op) && isBlockWorthwhile(op, *rows) &&
                 columnsOf(op) <= kDepthOfTerm;
  return narrows ? op : nullptr;
}

/// Rebuilds a sum of such matmuls, if its total depth is large, as a chain of matmuls of depth
/// `kDepthOfTerm`. One block can then take several in turn, so that the running sum passes through
/// memory less often.
void chainTerms(Value sum) {
  SmallVector<Value> terms, waiting = {sum};
  int64_t depth = 0;
  while (!waiting.empty()) {
    Value value = waiting.pop_back_val();
    bool isOwn = value == sum || value.hasOneUse();
    if (isOwn && isPlainAddition(value.getDefiningOp())) {
      auto addends = termsOf(value.getDefiningOp<MapOp>());
      for (SignedTerm term : llvm::reverse(addends))
        waiting.push_back(term.value);
    } else if (LinearOp product = isOwn ? asNarrowingProduct(value) : nullptr) {
      depth += columnsOf(product.getInput());
      terms.push_back(value);
    } else {
      return;
    }
  }
  if (depth < 4 * kDepthOfTerm || depth > kMaxTerms * kDepthOfTerm)
    return;
  Builder b(sum.getLoc(), sum.getDefiningOp());
  Value total;
  for (Value term : terms) {
    auto op = term.getDefiningOp<LinearOp>();
    int64_t parts = llvm::divideCeilSigned(columnsOf(op.getInput()), kDepthOfTerm);
    SmallVector<Value> inputs = cutAlong(b, op.getInput(), /*isLast=*/true, parts);
    for (auto [input, weight] :
         llvm::zip_equal(inputs, cutAlong(b, op.getWeight(), op.getTransposed(), parts))) {
      Value product = buildLinear(b, input, weight, op.getTransposed());
      total = total ? buildAddition(b, total, product) : product;
    }
  }
  sum.replaceAllUsesWith(total);
}

} // namespace

void cutLargeProducts(Block &body, int64_t sharedBytes) {
  for (Operation &op : body) {
    bool isTerm = op.hasOneUse() && isPlainAddition(*op.user_begin());
    if (!isTerm && (isa<LinearOp>(op) || isPlainAddition(&op)))
      chainTerms(op.getResult(0));
  }
  eraseDeadOps(body);
  for (Operation &op : body) {
    std::optional<BlockRows> rows = op.use_empty() ? std::nullopt : BlockRows::ofProduct(&op);
    if (!rows || !(rows->isGrouped() || rows->tile.isSplit) || isPinned(&op) ||
        !isBlockWorthwhile(&op, *rows))
      continue;
    std::optional<Parts> parts = chooseParts(&op, *rows, sharedBytes);
    if (!parts || *parts == Parts{1, 1})
      continue;
    Builder b(op.getLoc(), &op);
    auto outer = dyn_cast<OuterSumOp>(op);
    Value whole =
        outer ? buildInParts(b, outer, *parts) : buildInParts(b, cast<LinearOp>(op), *parts);
    (outer ? totalOf(outer) : op.getResult(0)).replaceAllUsesWith(whole);
  }
  eraseDeadOps(body);
}

} // namespace mlir::gnn
