// A function of a query and a row is written on tensors, and runs as a scalar body of its search.

#include "../Builders.h"

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_OUTLINEPAIRSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

constexpr int kMaxPairDepth = 4096;
/// In place of a position: the whole line, or the only element.
constexpr int64_t kWholeLine = -1;

/// Part of a tensor from outside the search.
struct TableView {
  Value table;
  /// For each of the table's axes: the tensor that indexes it, a fixed position, or neither.
  SmallVector<std::pair<Value, std::optional<int64_t>>> indices;
  /// For each of the view's own axes, the table's, if any.
  SmallVector<std::optional<int64_t>> axes;

  static TableView whole(Value table) {
    TableView view{table, {}, {}};
    llvm::append_range(view.axes, llvm::seq(std::ssize(shapeOf(table))));
    view.indices.resize(view.axes.size());
    return view;
  }

  /// Whether it runs along an axis of the table other than the last, as no line can.
  bool hasColumn() const {
    Shape shape = shapeOf(table);
    return llvm::any_of(axes, [&](std::optional<int64_t> axis) {
      return axis && *axis + 1 < std::ssize(shape) && !shape[*axis].isOne();
    });
  }
};

SmallVector<int64_t> longAxesOf(Value tensor) {
  Shape shape = shapeOf(tensor);
  return llvm::filter_to_vector(llvm::seq<int64_t>(std::ssize(shape)),
                                [&](int64_t axis) { return !shape[axis].isOne(); });
}

/// Writes tensors' elements into one body. After an error it gives nulls.
class PairWriter {
public:
  PairWriter(SearchOp search, Block &body, const SetVector<Operation *> &inside)
      : search(search), body(body), inside(inside), b(search.getLoc(), &body.front()),
        role(body.getParent() == &search.getFilter() ? "a filter" : "a metric") {}

  Value element(Value tensor, int64_t position = kWholeLine) {
    SmallVector<int64_t> line = longAxesOf(tensor);
    if (line.size() > 1)
      return refuse(tensor, "computes a matrix for one row");
    if (!line.empty() && shapeOf(tensor)[line[0]].isDynamic())
      return refuse(tensor, "computes a vector whose length is not fixed");
    std::pair key(tensor, line.empty() ? kWholeLine : position);
    if (Value known = elements.lookup(key); known || hasFailed)
      return known;
    if (++depth > kMaxPairDepth)
      return refuse(tensor, "is too long");
    std::optional<TableView> view = viewOf(tensor, /*mayCopy=*/false);
    auto readsColumn = [&] { return view && key.second == kWholeLine && view->hasColumn(); };
    if (readsColumn())
      view = viewOf(tensor, /*mayCopy=*/true);
    if (readsColumn())
      refuse(tensor, "reads a column of an array, rather than a row");
    Value value = hasFailed ? Value()
                  : view    ? read(tensor, *view, key.second)
                            : compute(tensor.getDefiningOp(), key.second);
    --depth;
    return elements[key] = value;
  }

private:
  Value refuse(Value tensor, const Twine &problem) {
    if (!std::exchange(hasFailed, true))
      emitError(isa<OpResult>(tensor) ? tensor.getLoc() : search.getLoc())
          << role << " " << problem
          << "; it may look arrays up, use elementwise functions, and take the sum, maximum or "
             "minimum of a whole vector";
    return {};
  }

  bool isInside(Value tensor) const { return inside.contains(tensor.getDefiningOp()); }

  Value compute(Operation *op, int64_t position) {
    auto unsupported = [&] {
      return refuse(op->getResult(0), "uses " + op->getName().stripDialect());
    };
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](QueryOp) { return body.getArgument(kQueryArgument); })
        .Case([&](RowOp) { return body.getArgument(kRowArgument); })
        .Case([&](MapOp map) { return inlineMap(map, position); })
        .Case([&](ExternOp call) { return callExtern(call); })
        .Case([&](CollapseOp collapse) { return combine(collapse, position); })
        .Case<ReshapeOp, BroadcastOp, StopGradientOp>(
            [&](auto view) { return element(view.getInput(), position); })
        .Case([&](SliceOp slice) {
          if (!shapeOf(slice)[slice.getAxis()].isOne())
            return unsupported();
          bool isAlong = !shapeOf(slice.getInput())[slice.getAxis()].isOne();
          return element(slice.getInput(),
                         isAlong ? static_cast<int64_t>(slice.getStart()) : position);
        })
        .Default([&](Operation *) { return unsupported(); });
  }

  Value inlineMap(MapOp map, int64_t position) {
    IRMapping copies;
    for (auto [input, argument] : llvm::zip_equal(map.getInputs(), map.getBody()->getArguments()))
      copies.map(argument, element(input, position));
    if (hasFailed)
      return {};
    for (Operation &op : map.getBody()->without_terminator())
      b.clone(op, copies)->setLoc(map.getLoc());
    return copies.lookup(map.getBody()->back().getOperand(0));
  }

  /// The function gets a pointer for each operand that is the same for all pairs.
  Value callExtern(ExternOp call) {
    if (!isa<TensorType>(call.getType()) || !longAxesOf(call).empty() ||
        !llvm::all_of(call.getOperandTypes(), llvm::IsaPred<TensorType>))
      return refuse(call, "calls a function that does not take tensors and give one element");
    SmallVector<Value> operands = llvm::map_to_vector(call.getInputs(), [&](Value input) {
      return isInside(input) ? element(input) : inputFor(input);
    });
    if (hasFailed)
      return {};
    Operation *copy = b.clone(*call);
    copy->setOperands(operands);
    copy->getResult(0).setType(computeTypeOf(call.getType()));
    return copy->getResult(0);
  }

  Value combine(CollapseOp collapse, int64_t position) {
    Value input = collapse.getInput();
    SmallVector<int64_t> line = longAxesOf(input);
    if (line.size() != 1 || !longAxesOf(collapse).empty() || shapeOf(input)[line[0]].isDynamic())
      return element(input, position);
    int64_t size = shapeOf(input)[line[0]].size;
    if (size == 0)
      return arith::ConstantOp::create(b, b.getZeroAttr(computeTypeOf(input.getType())));
    length = length.value_or(size);
    if (size != length && !std::exchange(hasFailed, true))
      emitError(collapse.getLoc())
          << role << " reduces vectors of " << *length << " and of " << size
          << " elements, but all must have one length; pad the shorter, or read its elements one "
             "by one";
    Value terms = element(input);
    return hasFailed ? Value()
                     : AlongOp::create(b, collapse.getLoc(), terms.getType(), collapse.getReducer(),
                                       size, terms);
  }

  /// Nothing if `tensor` is to be computed in the body. With `mayCopy`, a view that is the same for
  /// all pairs is a table of its own, which is made before the search.
  std::optional<TableView> viewOf(Value tensor, bool mayCopy) {
    Operation *op = tensor.getDefiningOp();
    if (++depth > kMaxPairDepth)
      refuse(tensor, "is too long");
    bool looksThrough = op && !hasFailed && (!mayCopy || isInside(tensor));
    std::optional<TableView> view = looksThrough ? viewThrough(op, mayCopy) : std::nullopt;
    --depth;
    // A map without axes costs less than a kernel of its own, and may be a constant.
    if (view || isInside(tensor) || (isa_and_nonnull<MapOp>(op) && shapeOf(tensor).empty()))
      return view;
    return TableView::whole(tensor);
  }

  std::optional<TableView> viewThrough(Operation *op, bool mayCopy) {
    if (!isa<FetchOp, SliceOp, ReshapeOp, BroadcastOp, StopGradientOp>(op))
      return std::nullopt;
    Value input = op->getOperand(0), result = op->getResult(0);
    std::optional<TableView> view = viewOf(input, mayCopy);
    if (auto fetch = dyn_cast<FetchOp>(op))
      return viewOfFetch(fetch, view);
    if (!view)
      return view;
    if (auto slice = dyn_cast<SliceOp>(op)) {
      std::optional<int64_t> axis = std::exchange(view->axes[slice.getAxis()], std::nullopt);
      if (!axis || !shapeOf(result)[slice.getAxis()].isOne())
        return std::nullopt;
      view->indices[*axis].second = slice.getStart();
      return view;
    }
    // The other views may only add and drop axes of size 1.
    SmallVector<int64_t> before = longAxesOf(input), after = longAxesOf(result);
    auto broadcast = dyn_cast<BroadcastOp>(op);
    auto stays = [&](int64_t from, int64_t to) {
      return shapeOf(input)[from] == shapeOf(result)[to] &&
             (!broadcast || broadcast.getAxes()[from] == to);
    };
    if (!std::ranges::equal(before, after, stays))
      return std::nullopt;
    SmallVector<std::optional<int64_t>> axes(shapeOf(result).size());
    for (auto [from, to] : llvm::zip_equal(before, after))
      axes[to] = view->axes[from];
    view->axes = axes;
    return view;
  }

  std::optional<TableView> viewOfFetch(FetchOp fetch, std::optional<TableView> view) {
    uint64_t axis = fetch.getAxis();
    if ((!view || !view->axes[axis]) && !isInside(fetch.getTable()))
      view = TableView::whole(fetch.getTable());
    std::optional<int64_t> indexed = view ? view->axes[axis] : std::nullopt;
    if (!view || !indexed) {
      refuse(fetch, "indexes something that it has computed");
      return std::nullopt;
    }
    view->indices[*indexed].first = fetch.getIds();
    view->axes.insert(view->axes.erase(view->axes.begin() + axis), shapeOf(fetch.getIds()).size(),
                      std::nullopt);
    return view;
  }

  Value read(Value tensor, const TableView &view, int64_t position) {
    Shape shape = shapeOf(view.table);
    SmallVector<Value> indices;
    for (auto [axis, index] : llvm::enumerate(view.indices)) {
      int64_t fixed = index.second.value_or(shape[axis].isOne() ? 0 : position);
      if (index.first)
        indices.push_back(element(index.first, position));
      else if (fixed != kWholeLine)
        indices.push_back(arith::ConstantIntOp::create(b, b.getI64Type(), fixed));
    }
    if (hasFailed)
      return {};
    Value table = inputFor(view.table);
    return ReadOp::create(b, tensor.getLoc(), computeTypeOf(table.getType()), table, indices);
  }

  /// The body's argument for a tensor from outside.
  Value inputFor(Value table) {
    size_t slot = llvm::find(search.getInputs(), table) - search.getInputs().begin();
    if (slot == search.getInputs().size()) {
      search.getInputsMutable().append(table);
      for (Region &region : search->getRegions())
        if (!region.empty())
          region.addArgument(table.getType(), table.getLoc());
    }
    return body.getArgument(kFirstInputArgument + slot);
  }

  SearchOp search;
  Block &body;
  const SetVector<Operation *> &inside;
  Builder b;
  StringRef role;
  DenseMap<std::pair<Value, int64_t>, Value> elements;
  std::optional<int64_t> length;
  int depth = 0;
  bool hasFailed = false;
};

/// Replaces each input that is computed `inside` by its computation, in the bodies that read it.
LogicalResult outlineInputs(SearchOp search, const SetVector<Operation *> &inside) {
  SmallVector<unsigned> slots;
  for (auto [slot, input] : llvm::enumerate(search.getInputs()))
    if (inside.contains(input.getDefiningOp()))
      slots.push_back(slot);
  for (Block &body :
       llvm::concat<Block>(search.getDistance(), search.getGuide(), search.getFilter())) {
    PairWriter writer(search, body, inside);
    for (unsigned slot : slots) {
      Value input = search.getInputs()[slot];
      for (Operation *user :
           llvm::to_vector(body.getArgument(kFirstInputArgument + slot).getUsers())) {
        if (!isa<ReadOp>(user) || !shapeOf(input).empty())
          return user->emitOpError("may only read, from a tensor without axes, what is computed "
                                   "from the query or the row");
        Value value = writer.element(input);
        if (!value)
          return failure();
        user->getResult(0).replaceAllUsesWith(value);
      }
    }
    eraseDeadOps(body);
  }
  for (unsigned slot : llvm::reverse(slots)) {
    search.getInputsMutable().erase(slot);
    for (Region &region : search->getRegions())
      if (!region.empty())
        region.eraseArgument(kFirstInputArgument + slot);
  }
  return success();
}

LogicalResult outlinePairs(Block &block) {
  SetVector<Operation *> inside;
  auto isInside = [&](Value value) { return inside.contains(value.getDefiningOp()); };
  for (Operation &op : block) {
    if (auto search = dyn_cast<SearchOp>(op); search &&
                                              llvm::any_of(search.getInputs(), isInside) &&
                                              failed(outlineInputs(search, inside)))
      return failure();
    if (!isa<QueryOp, RowOp, FetchOp>(op) && llvm::none_of(op.getOperands(), isInside))
      continue;
    if (isa<SearchOp>(op) || op.getNumResults() == 0)
      return op.emitOpError("uses what is computed from gnn.query, gnn.row or gnn.fetch, which "
                            "only the inputs of a search may");
    if (!llvm::all_of(op.getResultTypes(), isSupportedTensor))
      return op.emitOpError("must give tensors, since it depends on a query or a row");
    inside.insert(&op);
  }
  for (Operation *op : llvm::reverse(inside))
    op->erase();
  return success();
}

struct OutlinePairs : impl::OutlinePairsPassBase<OutlinePairs> {
  void runOnOperation() override {
    // Any other function is no program, as the passes that follow will say.
    if (!getOperation().getBody().hasOneBlock())
      return;
    for (Block *block : blocksOf(getOperation()))
      if (failed(outlinePairs(*block)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
