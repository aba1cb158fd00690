// Recognises grouped matmuls by labelling the axes of a sum of products, as `einsum` does.

#include "GroupedProducts.h"

#include "../Builders.h"

#include "gnnc/Dialect/GNN/IR/Block.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {
namespace {

/// Tensor cores would mostly multiply padding for a smaller matrix.
constexpr int64_t kLeastSide = 8, kLeastElements = 256;

/// A label names an axis of the tensor that is summed, as a letter does in `einsum`.
using Labels = SmallVector<int64_t>;
constexpr int64_t kNoLabel = -1;

/// A tensor with a label for each of its axes. Axes of size 1 have `kNoLabel`.
struct Labelled {
  Value tensor;
  Labels labels;

  /// Labels `tensor`, given that it broadcasts, as a map's input does, to a shape labelled `outer`.
  static Labelled within(Value tensor, ArrayRef<int64_t> outer) {
    Shape shape = shapeOf(tensor);
    Labelled found{tensor, Labels(outer.take_back(shape.size()))};
    for (auto [label, extent] : llvm::zip_equal(found.labels, shape))
      label = extent.isOne() ? kNoLabel : label;
    return found;
  }

  Labels used() const {
    return llvm::filter_to_vector(labels, [](int64_t label) { return label != kNoLabel; });
  }
  bool hasExactly(ArrayRef<int64_t> wanted) const {
    Labels own = used();
    return std::is_permutation(own.begin(), own.end(), wanted.begin(), wanted.end());
  }
  Type element() const { return getElementTypeOrSelf(tensor); }

  /// Looks through broadcasts, and through the conversions that `skips` accepts.
  Labelled source(function_ref<bool(Type from, Type to)> skips) const {
    if (auto view = tensor.getDefiningOp<BroadcastOp>()) {
      auto inner = llvm::map_to_vector(view.getAxes(), [&](int64_t axis) { return labels[axis]; });
      return within(view.getInput(), inner).source(skips);
    }
    auto copy = tensor.getDefiningOp<MapOp>();
    if (copy && !copy->hasAttr(kStoredAttr) && copy->getNumOperands() == 1 &&
        isa<BlockArgument>(copy.getBody()->back().getOperand(0)) &&
        skips(getElementTypeOrSelf(copy.getOperand(0)), element()))
      return within(copy.getOperand(0), labels).source(skips);
    return *this;
  }

  /// The tensor without its axes of size 1, transposed so that its labels are in `order`.
  Value arranged(Builder &b, ArrayRef<int64_t> order) const {
    Shape own = llvm::filter_to_vector<4>(shapeOf(tensor), std::not_fn(&Extent::isOne)),
          shape = own;
    auto axes = llvm::map_to_vector(
        used(), [&](int64_t label) -> int64_t { return llvm::find(order, label) - order.begin(); });
    for (auto [axis, extent] : llvm::zip_equal(axes, own))
      shape[axis] = extent;
    return b.createOrFold<BroadcastOp>(tensorOf(shape, element()), buildReshape(b, tensor, own),
                                       axes);
  }
};

bool isWidening(Type from, Type to) { return elementBytes(from) <= elementBytes(to); }
bool isAnyConversion(Type, Type) { return true; }

/// A sum, over one axis, of the product of two tensors. Label 0 is that of the rows.
class Contraction {
public:
  /// `sum` is a `gnn.collapse`, or a `gnn.reduce` by a lookup.
  static std::optional<Contraction> of(Operation *sum, Value input) {
    Shape space = shapeOf(input);
    auto isUnsuitable = [](Extent extent) { return extent.size < 1; };
    if (space.size() < 3 || !space[0].name || llvm::any_of(llvm::drop_begin(space), isUnsuitable) ||
        !computeTypeOf(input.getType()).isF32())
      return std::nullopt;
    Labelled all = Labelled::within(input, llvm::to_vector(llvm::seq(std::ssize(space))));
    Labelled terms = all.source(isAnyConversion);
    auto map = terms.tensor.getDefiningOp<MapOp>();
    auto product =
        map ? map.getBody()->back().getOperand(0).getDefiningOp<arith::MulFOp>() : nullptr;
    if (!product || map->hasAttr(kStoredAttr) || !terms.hasExactly(all.used()) ||
        !llvm::all_of(product->getOperands(), llvm::IsaPred<BlockArgument>))
      return std::nullopt;
    auto factor = [&](Value element) {
      Value tensor = map.getOperand(cast<BlockArgument>(element).getArgNumber());
      return Labelled::within(tensor, terms.labels).source(isWidening);
    };
    return Contraction{
        sum, space, all.used(), {factor(product.getLhs()), factor(product.getRhs())}};
  }

  /// Builds a grouped `gnn.linear`, if this is `[rows, (head,) depth]` times
  /// `[rows or head, depth, column]`. Otherwise returns null.
  Value asLinear(Builder &b, int64_t depth, bool byType) const {
    for (int side : {0, 1}) {
      const Labelled &rows = factors[side], &given = factors[1 - side];
      Labels others = without(labels, {0, depth}), columns = without(others, rows.used()),
             heads = without(others, columns);
      if (columns.size() != 1 || heads.size() > 1 || !rows.hasExactly(without(labels, columns)))
        continue;
      int64_t column = columns[0], group = heads.empty() ? 0 : heads[0];
      if (!given.hasExactly({group, depth, column}) || !isLargeEnough(depth, column) ||
          rows.element() != given.element() ||
          rows.element() != getElementTypeOrSelf(sum->getResult(0)))
        continue;
      // Under autocast, matrices are converted after they are gathered.
      Labelled matrices = heads.empty() ? given.source(isAnyConversion) : given;
      auto gather = matrices.tensor.getDefiningOp<GatherOp>();
      if (heads.empty() && !(byType && isByLookup(gather) && matrices.labels.size() == 3 &&
                             matrices.labels[0] == 0 && matrices.used().size() == 3))
        continue;

      Labels sides = without(matrices.used(), group);
      Value weight;
      if (heads.empty()) {
        Value table = gather.getInput();
        table = buildConversion(b, table, withElement(table.getType(), rows.element()));
        weight = table == gather.getInput() ? gather
                                            : buildGather(b, End::Src, gather.getGraph(), table, 0);
      } else {
        weight = matrices.arranged(b, {group, sides[0], sides[1]});
      }
      Value product =
          buildLinear(b, rows.arranged(b, rowsOf(heads, depth)), weight, sides[0] == column);
      if (Attribute reason = sum->getAttr(kStoredAttr))
        product.getDefiningOp()->setAttr(kStoredAttr, reason);
      return asResult(b, {product, rowsOf(heads, column)}, depth);
    }
    return {};
  }

  /// Builds a grouped `gnn.outer_sum`, if this is `[rows, (head,) down]` times
  /// `[rows, (head,) across]`, summed over all rows or by a lookup. Otherwise returns null.
  Value asOuterSum(Builder &b) const {
    auto reduce = dyn_cast<ReduceOp>(sum);
    auto [left, right] = factors;
    Labels down = without(labels, right.used()), across = without(labels, left.used());
    if (down.size() != 1 || across.size() != 1 || down[0] == across[0] || down[0] == 0 ||
        across[0] == 0)
      return {};
    if (down[0] > across[0]) {
      std::swap(left, right);
      std::swap(down, across);
    }
    Labels heads = without(labels, {0, down[0], across[0]});
    Type element = getElementTypeOrSelf(sum->getResult(0));
    if (heads.size() != (reduce ? 0 : 1) || !isLargeEnough(down[0], across[0]) || isPinned(sum) ||
        left.element() != right.element() || (!reduce && element != left.element()))
      return {};

    int64_t group = reduce ? 0 : heads[0];
    Value lhs = left.arranged(b, rowsOf(heads, down[0])),
          rhs = right.arranged(b, rowsOf(heads, across[0]));
    Value total = OuterSumOp::create(
        b, tensorOf({space[group], space[down[0]], space[across[0]]}, left.element()), lhs, rhs);
    if (reduce)
      return buildReshape(
          b, buildReduce(b, Reducer::Sum, End::Src, reduce.getGraph(), total, 0, element),
          shapeOf(reduce.getResult()));
    return asResult(b, {total, {group, down[0], across[0]}}, 0);
  }

private:
  Contraction(Operation *sum, Shape space, Labels labels, std::array<Labelled, 2> factors)
      : sum(sum), space(std::move(space)), labels(std::move(labels)), factors(std::move(factors)) {}

  static Labels without(ArrayRef<int64_t> all, ArrayRef<int64_t> others) {
    return llvm::filter_to_vector(
        all, [&](int64_t label) { return !llvm::is_contained(others, label); });
  }

  static Labels rowsOf(ArrayRef<int64_t> heads, int64_t last) {
    return heads.empty() ? Labels{0, last} : Labels{0, heads[0], last};
  }

  bool isLargeEnough(int64_t first, int64_t second) const {
    return std::min(space[first].size, space[second].size) >= kLeastSide &&
           space[first].size * space[second].size >= kLeastElements;
  }

  Value asResult(Builder &b, const Labelled &product, int64_t summed) const {
    return buildReshape(b, product.arranged(b, without(labels, summed)),
                        shapeOf(sum->getResult(0)));
  }

  Operation *sum;
  Shape space;
  Labels labels;
  std::array<Labelled, 2> factors;
};

Value buildGroupedProduct(Builder &b, Operation *op, bool byType) {
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    bool isSumByType = byType && reduce.getReducer() == Reducer::Sum && isByLookup(reduce);
    auto terms = isSumByType ? Contraction::of(op, reduce.getInput()) : std::nullopt;
    return terms ? terms->asOuterSum(b) : Value();
  }
  auto sum = dyn_cast<CollapseOp>(op);
  if (!sum || sum.getReducer() != Reducer::Sum)
    return {};
  Shape shape = shapeOf(sum.getInput());
  auto axes =
      llvm::filter_to_vector(sum.getAxes(), [&](int64_t axis) { return !shape[axis].isOne(); });
  auto terms = axes.size() == 1 ? Contraction::of(op, sum.getInput()) : std::nullopt;
  return !terms         ? Value()
         : axes[0] == 0 ? terms->asOuterSum(b)
                        : terms->asLinear(b, axes[0], byType);
}

/// Removes sums over axes of size 1 that a broadcast has just added, which differentiation leaves
/// behind. They would hide the original rows from a block.
void skipTrivialSums(Block &body) {
  for (CollapseOp sum : body.getOps<CollapseOp>()) {
    auto view = sum.getInput().getDefiningOp<BroadcastOp>();
    if (view && !isPinned(sum) && view.getInput().getType() == sum.getType() &&
        llvm::equal(view.getAxes(), axesBut(view.getType().getRank(), sum.getAxes())) &&
        llvm::all_of(sum.getAxes(),
                     [&](int64_t axis) { return view.getType().getDimSize(axis) == 1; }))
      sum.replaceAllUsesWith(view.getInput());
  }
}

} // namespace

void findGroupedProducts(Block &body, bool byType) {
  skipTrivialSums(body);
  for (Operation &op : body.without_terminator()) {
    Builder b(op.getLoc(), &op);
    if (Value product = buildGroupedProduct(b, &op, byType))
      op.getResult(0).replaceAllUsesWith(product);
  }
}

void expandGroupedProducts(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(body)) {
    Builder b(op.getLoc(), &op);
    Value expanded;
    if (auto linear = dyn_cast<LinearOp>(op);
        linear && linear.getWeight().getType().getRank() == 3) {
      expanded =
          buildLinearFromTerms(b, linear.getInput(), linear.getWeight(), linear.getTransposed());
      expanded.getDefiningOp()->setDiscardableAttrs(op.getDiscardableAttrDictionary());
    } else if (auto outer = dyn_cast<OuterSumOp>(op); outer && outer.getType().getRank() == 3) {
      expanded = buildOuterTerms(b, outer.getLhs(), outer.getRhs());
      if (outer.getType().hasStaticShape())
        expanded = buildCollapse(b, Reducer::Sum, expanded, 0, outer.getType().getElementType());
    }
    if (expanded) {
      op.getResult(0).replaceAllUsesWith(expanded);
      op.erase();
    }
  }
}

} // namespace mlir::gnn
