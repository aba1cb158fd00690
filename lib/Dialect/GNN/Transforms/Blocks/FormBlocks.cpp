// Chooses which products share a block kernel.

#include "../Builders.h"
#include "BlockDraft.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_FORMBLOCKSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// How many of the next products on the same rows are offered to a block.
constexpr size_t kMaxCandidates = 8;

class BlockFormer {
public:
  BlockFormer(Block &function, int64_t sharedBytes)
      : function(function), sharedBytes(sharedBytes) {}

  void run() {
    eraseDeadOps(function);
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
        if (BlockDraft draft(rows, members, waiting); gains(*draft.build())) {
          draft.commit();
          waiting.set_subtract(members);
          continue;
        }
      }
      waiting.remove(seed);
    }
  }

private:
  /// In the order in which their results are needed. A backward function begins with the products
  /// that it repeats from forward, and those belong with their uses.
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

  /// Adds `product`, after the waiting products that its factors are computed from.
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

  /// The two products of a layer's backward read one cotangent, so they join or stay out together.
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

  bool fits(const Products &members) const {
    BlockDraft draft(rows, members, waiting);
    return draft.isPossible() && BlockPlan::of(*draft.build(), sharedBytes);
  }

  /// Whether the result of `product` meets, at once, something that has to wait for the block. It
  /// would then be stored only to be read again.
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

  /// The library is as fast at a product alone. With TF32, even at one that a map has to follow.
  bool gains(BlockOp op) const {
    auto inner = op.getBody()->without_terminator();
    if (rows.tile.isTf32())
      return llvm::count_if(inner, [](Operation &each) {
               return isa<LinearOp, OuterSumOp, GatherOp>(each) || isRowReduction(&each);
             }) > 1;
    return llvm::count_if(inner, [](Operation &each) { return !isView(&each); }) > 1;
  }

  Block &function;
  int64_t sharedBytes;
  Products waiting;
  /// Of the block that is being formed.
  BlockRows rows;
};

struct FormBlocks : impl::FormBlocksPassBase<FormBlocks> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    BlockFormer(getOperation().front(), sharedBytes).run();
  }
};

} // namespace
} // namespace mlir::gnn
