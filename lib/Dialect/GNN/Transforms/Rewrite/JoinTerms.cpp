// A long sum of products, as over the relations that reach a node, becomes one deep product.

#include "../Scan/Scans.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_JOINTERMSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Two products already cost one addend at most, and a block kernel may take both.
constexpr size_t kFewestProducts = 3;

/// The tensors that `op` adds up, if it sums over the axis along which they were just stacked.
SmallVector<Value> stackedTerms(CollapseOp op) {
  auto stack = op.getInput().getDefiningOp<ConcatOp>();
  auto axis = static_cast<int64_t>(stack ? stack.getAxis() : 0);
  if (!stack || !stack->hasOneUse() || op.getReducer() != Reducer::Sum || isPinned(op) ||
      op.getAxes() != ArrayRef(axis))
    return {};
  SmallVector<Value> terms;
  for (Value layer : stack.getInputs()) {
    auto view = layer.getDefiningOp<BroadcastOp>();
    if (!view || !view->hasOneUse() || view.getInput().getType() != op.getType() ||
        !shapeOf(layer)[axis].isOne() ||
        view.getAxes() != ArrayRef(axesBut(op.getType().getRank() + 1, axis)))
      return {};
    Value term = view.getInput();
    terms.append(term.hasOneUse() ? addendsOf(term) : SmallVector<Value>{term});
  }
  return terms;
}

bool canJoin(LinearOp op, Type sum) {
  return op && op->hasOneUse() && op.getType() == sum && isFloat(op) && !isPinned(op) &&
         !Blanks::of(op) && !isOnEdges(op) && !op.getType().hasStaticShape() &&
         widthOf(op.getInput()) > 0;
}

/// Each product after the first reads and writes the running sum. Joined rows cost a copy only
/// where their kernel cannot write them in place.
bool savesTraffic(const llvm::MapVector<Value, SmallVector<LinearOp>> &byInput, int64_t width) {
  int64_t copied = 0, passes = -1;
  for (ArrayRef<LinearOp> products : llvm::make_second_range(byInput)) {
    Value input = LinearOp(products.front()).getInput();
    bool isInPlace = isa_and_nonnull<ReduceOp, MapOp>(input.getDefiningOp()) &&
                     llvm::hasNItems(input.getUses(), products.size());
    copied += isInPlace ? 0 : widthOf(input);
    passes += std::ssize(products);
  }
  return copied < passes * width;
}

void joinTerms(Value sum, ArrayRef<Value> terms) {
  llvm::MapVector<Value, SmallVector<LinearOp>> byInput;
  SmallVector<Value> biases, others;
  SmallVector<LinearOp> products;
  for (Value term : terms) {
    auto product = term.getDefiningOp<LinearOp>();
    if (canJoin(product, sum.getType()) &&
        (products.empty() || product.getTransposed() == products[0].getTransposed())) {
      products.push_back(product);
      // A sum of float16 weights could overflow where the products do not.
      bool isShared = !getElementTypeOrSelf(term).isF16();
      byInput[isShared ? Value(product.getInput()) : term].push_back(product);
      continue;
    }
    bool isBias =
        shapeOf(term).size() == 1 && (biases.empty() || term.getType() == biases[0].getType());
    (isBias ? biases : others).push_back(term);
  }
  if (products.size() < kFewestProducts || !savesTraffic(byInput, widthOf(sum)))
    return;

  Builder b(products[0].getLoc(), sum.getDefiningOp());
  SmallVector<Value> rows, weights;
  for (SmallVector<LinearOp> &alike : llvm::make_second_range(byInput)) {
    auto own = llvm::map_to_vector(alike, [](LinearOp op) -> Value { return op.getWeight(); });
    rows.push_back(alike.front().getInput());
    weights.push_back(buildSum(b, own[0].getType(), own));
  }
  SmallVector<Value> joined = {buildJoinedProduct(b, rows, weights, products)};
  if (!biases.empty())
    joined.push_back(buildSum(b, biases[0].getType(), biases));
  if (biases.size() > 1)
    joined.back().getDefiningOp()->setAttr(kStoredAttr, b.getStringAttr("a product adds it"));
  joined.append(others);
  sum.replaceAllUsesWith(buildSum(b, sum.getType(), joined));
}

struct JoinTerms : impl::JoinTermsPassBase<JoinTerms> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    // Stacks go first, so that the sums inside them are not joined each by itself.
    for (CollapseOp op : llvm::to_vector(function.getOps<CollapseOp>()))
      joinTerms(op, stackedTerms(op));
    eraseDeadOps(function.front());
    for (MapOp op : llvm::filter_to_vector(function.getOps<MapOp>(), isWholeSum))
      joinTerms(op, addendsOf(op));
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace mlir::gnn
