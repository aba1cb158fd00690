// `--gnn-form-blocks`: chooses which matmuls share a block kernel.
//
// The choice is greedy. A block starts from the first matmul that is in no block yet, and adds
// matmuls that share data with it for as long as a `BlockPlan` exists.

#include "../Builders.h"
#include "BlockDraft.h"
#include "GroupedProducts.h"
#include "LargeProducts.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_FORMBLOCKSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// How many of the next matmuls on the same rows are considered each time a block grows.
constexpr size_t kMaxCandidates = 8;
/// Up to this row size, a walk reduces faster than a block kernel, whose reduction of a tile is
/// bound by latency however short the rows are.
constexpr int64_t kShortRowBytes = 256;

class BlockFormer {
public:
  BlockFormer(Block &function, int64_t sharedBytes)
      : function(function), sharedBytes(sharedBytes) {}

  void run() {
    findGroupedProducts(function);
    eraseDeadOps(function);
    cutLargeProducts(function, sharedBytes);
    exposeSums();
    // Merge equal sums now. Inside one block they would later become one value that is yielded
    // twice.
    IRRewriter rewriter(function.getParentOp()->getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, function.getParentOp());
    listProducts();
    while (!waiting.empty()) {
      Operation *seed = waiting.front();
      rows = *BlockRows::ofProduct(seed);
      Products members = withPartners(withSources({}, seed));
      if (!fits(members))
        members = withSources({}, seed);
      if (fits(members)) {
        while (grow(members)) {
        }
        addReductions(members);
        if (BlockDraft draft(rows, members, waiting); gains(*draft.build())) {
          draft.commit();
          waiting.set_subtract(members);
          continue;
        }
      }
      waiting.remove(seed);
    }
    expandGroupedProducts(function);
  }

private:
  /// Lists the matmuls in the order in which their results are needed, rather than in program
  /// order. A backward function begins with the matmuls that it recomputes, and those belong with
  /// their uses.
  void listProducts() {
    DenseSet<Operation *> seen;
    SmallVector<std::pair<Operation *, unsigned>> path;
    for (Operation &root : function) {
      if (isView(&root) || isa<MapOp, LinearOp, GatherOp, ConcatOp>(root) ||
          isRowReduction(&root) || !seen.insert(&root).second)
        continue;
      for (path.push_back({&root, 0}); !path.empty();) {
        auto &[op, next] = path.back();
        if (next == op->getNumOperands()) {
          if (!op->hasAttr(kFusedAttr) && rowsIfFusible(op, sharedBytes))
            waiting.insert(op);
          path.pop_back();
        } else if (Operation *source = op->getOperand(next++).getDefiningOp();
                   source && seen.insert(source).second) {
          path.push_back({source, 0});
        }
      }
    }
  }

  /// Rewrites reductions into plain sums that a block can absorb. A mean becomes a sum and a
  /// division. `sum(-x)`, as in the gradient of a difference, becomes `-sum(x)`, since the block
  /// may have that sum already.
  void exposeSums() {
    for (ReduceOp op : function.getOps<ReduceOp>()) {
      auto hasItsRows = [&](Operation &product) {
        std::optional<BlockRows> own = rowsIfFusible(&product, sharedBytes);
        return own && own->spans(op.getInput());
      };
      auto map = op.getInput().getDefiningOp<MapOp>();
      auto negation =
          map ? map.getBody()->back().getOperand(0).getDefiningOp<arith::NegFOp>() : nullptr;
      bool isNegated = op.getReducer() == Reducer::Sum && !isPinned(op) && negation &&
                       map->getNumOperands() == 1 && isa<BlockArgument>(negation.getOperand()) &&
                       map.getOperand(0).getType() == map.getType();
      if ((op.getReducer() != Reducer::Mean && !isNegated) || llvm::none_of(function, hasItsRows))
        continue;
      Builder b(op.getLoc(), op);
      op.getResult().replaceAllUsesWith(
          isNegated ? buildNegation(b, rebuild(b, op, {op.getGraph(), map.getOperand(0)},
                                               shapeOf(op.getResult()))
                                           ->getResult(0))
                    : buildMeanFromSum(b, op));
    }
    eraseDeadOps(function);
  }

  /// Adds `product` to `members`, after the waiting matmuls that its operands are computed from.
  Products withSources(Products members, Operation *product) const {
    SetVector<Operation *> cone;
    cone.insert(product);
    for (size_t next = 0; next < cone.size(); ++next)
      for (Value operand : cone[next]->getOperands())
        if (Operation *source = operand.getDefiningOp();
            isRepeatable(source, rows) ||
            (isa_and_nonnull<LinearOp>(source) && isCandidate(source) && !members.contains(source)))
          cone.insert(source);
    for (Operation *op : llvm::reverse(cone))
      if (waiting.contains(op))
        members.insert(op);
    return members;
  }

  bool isCandidate(Operation *op) const {
    return waiting.contains(op) && BlockRows::ofProduct(op) == rows;
  }

  /// Adds the partner of the last member. In a layer's backward, the gradients of the input and of
  /// the weight read the same cotangent, so they should be in one block.
  Products withPartners(Products members) const {
    Operation *product = members.back();
    for (Value factor : product->getOperands()) {
      for (Operation *partner : factor.getUsers()) {
        if (!isCandidate(partner) || members.contains(partner) ||
            partner->getName() == product->getName())
          continue;
        Operation *linear = isa<LinearOp>(product) ? product : partner,
                  *outer = linear == product ? partner : product;
        BlockDraft alone(rows, Products(&linear, &linear + 1), waiting);
        if (rowsIfFusible(linear, sharedBytes, /*withGradient=*/true) &&
            llvm::none_of(outer->getOperands(),
                          [&](Value operand) { return alone.follows(operand); }))
          return withSources(std::move(members), partner);
      }
    }
    return members;
  }

  bool fits(const Products &members) const { return storedBytes(members).has_value(); }

  /// Whether the first op that combines the result of `product` with other rows can run only after
  /// the block. The result would then be stored only to be read again.
  bool mustWait(Operation *product, const BlockDraft &draft) const {
    Value value = product->getResult(0);
    while (value.hasOneUse() && isRepeatable(*value.user_begin(), rows)) {
      Operation *user = *value.user_begin();
      value = user->getResult(0);
      if (llvm::count_if(user->getOperands(), [&](Value operand) { return rows.spans(operand); }) >
          1)
        return draft.isDetoured(value);
    }
    return false;
  }

  bool grow(Products &members) const {
    BlockDraft draft(rows, members, waiting);
    size_t offered = 0;
    for (Operation *candidate : waiting) {
      if (!isCandidate(candidate) || members.contains(candidate) ||
          llvm::any_of(candidate->getOperands(),
                       [&](Value factor) { return draft.isDetoured(factor); }))
        continue;
      if (++offered > kMaxCandidates)
        break;
      if (!draft.sharesDataWith(candidate) || mustWait(candidate, draft))
        continue;
      if (Products larger = withPartners(withSources(members, candidate)); fits(larger)) {
        members = std::move(larger);
        return true;
      }
    }
    return false;
  }

  /// The bytes that the block would store for each row, or nothing if the block is impossible or
  /// does not fit.
  std::optional<int64_t> storedBytes(const Products &members) const {
    BlockDraft draft(rows, members, waiting);
    OwningOpRef<BlockOp> op = draft.isPossible() ? draft.build() : nullptr;
    if (!op || !BlockPlan::of(*op, sharedBytes))
      return std::nullopt;
    return llvm::sum_of(llvm::map_range(op->getResults(), [&](Value result) -> int64_t {
      return rows.spans(result) ? columnsOf(result) * elementBytes(result.getType()) : 0;
    }));
  }

  /// Adds reductions by destination. A reduction costs a block about as much as it costs a walk. So
  /// it is added only if the block then stores less, or if its input rows are long and an outer sum
  /// has them in shared memory anyway.
  void addReductions(Products &members) const {
    BlockDraft draft(rows, members, waiting);
    SmallVector<ReduceOp> offered;
    for (ReduceOp op : function.getOps<ReduceOp>()) {
      // A block's reduction needs CSC offsets, which a snapshot of a graph in a scan does not have.
      bool isOfSnapshot =
          !isa<func::FuncOp>(outermost(op.getGraph()).getParentBlock()->getParentOp());
      if (rows.isSegmentReduction(op) && draft.has(op.getInput()) && !isPinned(op) &&
          !isOfSnapshot && (offered.empty() || offered[0].getGraph() == op.getGraph()))
        offered.push_back(op);
    }
    auto addIfStoresLess = [&](ArrayRef<ReduceOp> reductions, int64_t leastSaving) {
      Products larger = members;
      for (ReduceOp op : reductions)
        larger.insert(op);
      std::optional<int64_t> bytes =
          larger.size() > members.size() ? storedBytes(larger) : std::nullopt;
      if (bytes && *bytes + leastSaving <= storedBytes(members))
        members = std::move(larger);
    };
    addIfStoresLess(offered, 1);
    for (ReduceOp op : offered) {
      Value input = op.getInput();
      bool isInSlot = llvm::any_of(input.getUsers(), [&](Operation *user) {
        return isa<OuterSumOp>(user) && members.contains(user);
      });
      addIfStoresLess(op, !isInSlot ||
                              columnsOf(input) * elementBytes(input.getType()) <= kShortRowBytes);
    }
  }

  /// Whether the block beats cuBLASLt, which is as fast at one plain matmul with nothing fused to
  /// it.
  bool gains(BlockOp op) const {
    return rows.isGrouped() || rows.tile.isSplit ||
           llvm::count_if(op.getBody()->without_terminator(),
                          [](Operation &each) { return !isView(&each); }) > 1;
  }

  Block &function;
  int64_t sharedBytes;
  Products waiting;
  /// The rows of the block that is being formed.
  BlockRows rows;
};

struct FormBlocks : impl::FormBlocksPassBase<FormBlocks> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (Block *block : blocksOf(getOperation()))
      BlockFormer(*block, sharedBytes).run();
  }
};

} // namespace
} // namespace mlir::gnn
