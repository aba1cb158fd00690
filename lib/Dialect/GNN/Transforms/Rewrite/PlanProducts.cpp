// Decides how each dense product is computed: with its siblings, inside kernels, or alone.

#include "../Blocks/BlockDraft.h"
#include "../Builders.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Target/Device.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_FUSEPRODUCTSPASS
#define GEN_PASS_DEF_JOINPRODUCTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// A matrix with a side this short is applied by multiplying and summing.
constexpr int64_t kMaxThinSide = 4;
/// The largest matrix for tensor cores inside a kernel. A thread holds a quarter of two rows.
constexpr int64_t kMaxFusedDepth = 128, kMaxFusedElements = 128 * 128;
/// A weight's gradient stores the operand and the cotangent, and the library multiplies what is
/// stored faster than a kernel does. So training fuses only products that widen a narrow row.
constexpr int64_t kMaxTrainedDepth = 32;

/// Whether `weight` comes from static tensors alone, and so from no product on nodes.
bool isParameter(Value weight, int depth = 8) {
  auto type = dyn_cast<RankedTensorType>(weight.getType());
  Operation *op = weight.getDefiningOp();
  return type && type.hasStaticShape() &&
         (!op || (depth > 0 && !isa<ScanOp>(op) && llvm::all_of(op->getOperands(), [&](Value v) {
                    return isParameter(v, depth - 1);
                  })));
}

/// A slice of a joined result is not contiguous, which only kernels can read.
bool needsOwnMemory(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<func::ReturnOp, YieldOp, ScanOp, SearchOp, LinearOp, OuterSumOp, RegroupOp>(user) ||
           isCudnnCall(user) || (isa<ReshapeOp>(user) && needsOwnMemory(user->getResult(0)));
  });
}

void join(ArrayRef<LinearOp> products) {
  LinearOp first = products.front();
  Builder b(first.getLoc(), first);
  // Only leading columns can have blanks.
  auto hasBlanks = [](LinearOp op) { return Blanks::of(op).second > 0; };
  SmallVector<LinearOp> siblings = llvm::filter_to_vector(products, hasBlanks);
  llvm::append_range(siblings, llvm::make_filter_range(products, std::not_fn(hasBlanks)));
  auto weights = llvm::map_to_vector(siblings, [](LinearOp op) -> Value { return op.getWeight(); });
  bool transposed = first.getTransposed();
  Value joined = buildLinear(b, first.getInput(), buildConcat(b, weights, !transposed), transposed);
  int64_t start = 0;
  for (LinearOp op : siblings) {
    int64_t width = op.getType().getShape().back();
    op.replaceAllUsesWith(buildSlice(b, joined, op.getType().getRank() - 1, start, width));
    Blanks blanks = Blanks::of(op);
    blanks.second += blanks.second > 0 ? start : 0;
    blanks.mark(joined);
    start += width;
  }
  for (LinearOp op : siblings)
    op.erase();
}

struct JoinProducts : impl::JoinProductsPassBase<JoinProducts> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    // Rows of whole cache lines are joined only with each other, so that they stay aligned.
    llvm::MapVector<std::tuple<Value, int, int>, SmallVector<LinearOp>> groups;
    for (LinearOp op : opsOf<LinearOp>(getOperation())) {
      int64_t bytes = op.getType().getShape().back() * elementBytes(op.getType());
      std::optional<BlockRows> inBlock = rowsIfFusible(op, sharedBytes);
      if (!(inBlock && inBlock->tile.isSplit) && !op.getType().hasStaticShape() && !isOnEdges(op) &&
          !isPinned(op) && bytes % Device::kAccessBytes == 0 && isParameter(op.getWeight()) &&
          !needsOwnMemory(op))
        groups[{op.getInput(), op.getTransposed(), bytes % Device::kLineBytes == 0}].push_back(op);
    }
    for (ArrayRef<LinearOp> siblings : llvm::make_second_range(groups))
      if (siblings.size() > 1)
        join(siblings);
    for (Block *block : blocksOf(getOperation()))
      sortTopologically(block);
  }
};

bool isThin(LinearOp op) {
  int64_t depth = widthOf(op.getInput()), columns = widthOf(op.getResult());
  return std::min(depth, columns) <= kMaxThinSide && depth * columns <= kMaxCombinedElements / 4;
}

void expandThinProduct(LinearOp op) {
  Builder b(op.getLoc(), op);
  op.replaceAllUsesWith(buildLinearFromTerms(b, op.getInput(), op.getWeight(), op.getTransposed()));
  op.erase();
}

/// Whether all that is computed from `product` on the edges ends in reductions, so that a walk
/// which multiplies stores nothing for an edge.
bool endsInReductions(LinearOp product) {
  SetVector<Operation *> users(product->user_begin(), product->user_end());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (isa<func::ReturnOp, OuterSumOp>(user) ||
        (isa<LinearOp>(user) && !user->hasAttr(kFusedAttr)))
      return false;
    if (user->getNumResults() == 1 && isOnEdges(user->getResult(0)))
      users.insert(user->user_begin(), user->user_end());
  }
  return true;
}

/// Whether the input of `product` comes from another on the edges. A walk would store the rows
/// between the two, or compute them again for each reader, where a block kernel takes the chain.
bool followsProduct(LinearOp product) {
  SetVector<Value> sources;
  sources.insert(product.getInput());
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *source = sources[next].getDefiningOp();
    if (!source || isa<GatherOp>(source) || !isOnEdges(sources[next]))
      continue;
    if (auto earlier = dyn_cast<LinearOp>(source); earlier && !isThin(earlier))
      return true;
    sources.insert(source->operand_begin(), source->operand_end());
  }
  return false;
}

struct FuseProducts : impl::FuseProductsPassBase<FuseProducts> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    bool trains = awaitsDifferentiation(function) || function->hasAttr(kDerivedAttr);
    SmallVector<LinearOp> products = opsOf<LinearOp>(function);
    for (LinearOp op : llvm::reverse(products)) {
      RankedTensorType type = op.getType();
      int64_t depth = op.getInput().getType().getShape().back(), columns = type.getShape().back();
      if (!isOnEdges(op) || !isFloat(op) || isPinned(op) || depth * columns == 0 ||
          type.getRank() == kMaxRank)
        continue;
      // A map and a sum would not tell the weight's gradient of any blanks.
      if (Blanks::of(op) && takesGradient(op.getWeight()))
        continue;
      if (isThin(op))
        expandThinProduct(op);
      else if (tensorCores && suitsTensorCores(op) && type.getRank() == 2 &&
               depth <= (trains || followsProduct(op) ? kMaxTrainedDepth : kMaxFusedDepth) &&
               std::min(depth, columns) > 1 && depth * columns <= kMaxFusedElements &&
               ((isa<ScanOp>(op->getParentOp()) && depth <= kMaxTrainedDepth) ||
                endsInReductions(op)))
        op->setAttr(kFusedAttr, UnitAttr::get(&getContext()));
    }
  }
};

} // namespace
} // namespace mlir::gnn
