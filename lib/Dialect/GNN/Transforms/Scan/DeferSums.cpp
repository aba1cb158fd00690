#include "Scans.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_DEFERSUMSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// A sum over rows that is added to a carry at each step, perhaps through some views.
struct Deferred {
  unsigned carry;
  Operation *sum;
  /// The last to be applied comes first.
  SmallVector<Operation *> views;
};

class Deferrer {
public:
  explicit Deferrer(ScanOp scan) : scan(scan) {}

  void run() {
    for (unsigned carry : llvm::seq(scan.getCarries().size()))
      takeSums(carry);
    // Products go first. A bias's gradient is then often a sum of what they have stacked.
    for (bool isProduct : {true, false}) {
      SmallVector<Value> parts;
      for (const Deferred &each : deferred)
        if (isa<OuterSumOp>(each.sum) == isProduct)
          for (Value operand : each.sum->getOperands())
            if (isProduct || !findStackedConcat(operand))
              parts.push_back(operand);
      scan = addStacks(scan, parts);
    }

    Builder b(scan.getLoc(), scan->getNextNode());
    for (unsigned carry : llvm::seq(scan.getCarries().size())) {
      SmallVector<Value> terms;
      for (const Deferred &each : deferred)
        if (each.carry == carry)
          terms.push_back(sumOverTime(b, each));
      if (terms.empty())
        continue;
      Value last = scan.getResult(carry);
      auto uses = llvm::to_vector(llvm::make_pointer_range(last.getUses()));
      if (scan.getNext()[carry] != scan.getCurrent()[carry] || !isZeros(scan.getCarries()[carry]))
        terms.push_back(last);
      Value total = buildSum(b, last.getType(), terms);
      for (OpOperand *use : uses)
        use->set(total);
    }
    eraseDeadOps(*scan.getBody());
  }

private:
  std::optional<Deferred> match(unsigned carry, Value term) {
    Deferred found{carry, term.getDefiningOp()};
    while (isa_and_nonnull<ReshapeOp, BroadcastOp>(found.sum) && found.sum->hasOneUse()) {
      found.views.push_back(found.sum);
      found.sum = found.sum->getOperand(0).getDefiningOp();
    }
    auto collapse = dyn_cast_or_null<CollapseOp>(found.sum);
    if (!(collapse ? collapse.getReducer() == Reducer::Sum
                   : isa_and_nonnull<OuterSumOp>(found.sum)) ||
        isPinned(found.sum))
      return std::nullopt;
    // Two biases of one gate share a sum.
    if (!found.sum->hasOneUse() && !llvm::all_of(found.sum->getUsers(), isAddition))
      return std::nullopt;
    // A gradient's memory grows with the length anyway. Another scan's must not begin to.
    auto isAffordable = [&](Value rows) {
      return findStack(scan, rows) ||
             (scan->hasAttr(kDerivedAttr) && canStack(scan, rows) && !isOnEdges(rows));
    };
    return llvm::all_of(found.sum->getOperands(), isAffordable) ? std::optional(found)
                                                                : std::nullopt;
  }

  /// If the carry only accumulates, takes out of it the terms that can wait.
  void takeSums(unsigned carry) {
    Value current = scan.getCurrent()[carry], next = scan.getNext()[carry];
    SmallVector<Value> addends = addendsOf(next), kept;
    if (!current.hasOneUse() || !next.hasOneUse() || !llvm::is_contained(addends, current))
      return;
    for (Value term : addends) {
      if (std::optional<Deferred> found = match(carry, term))
        deferred.push_back(*found);
      else
        kept.push_back(term);
    }
    if (kept.size() == addends.size())
      return;
    Operation &yield = scan.getBody()->back();
    Builder b(next.getLoc(), &yield);
    yield.setOperand(carry, buildSum(b, next.getType(), kept));
  }

  /// A use of `part` by a concatenation that is stacked, or null.
  OpOperand *findStackedConcat(Value part) {
    auto found = llvm::find_if(part.getUses(), [&](OpOperand &use) {
      return isa<ConcatOp>(use.getOwner()) && findStack(scan, use.getOwner()->getResult(0));
    });
    return found == part.use_end() ? nullptr : &*found;
  }

  Value stackOf(Builder &b, Value part) {
    if (Value stack = findStack(scan, part))
      return stack;
    OpOperand &use = *findStackedConcat(part);
    auto concat = cast<ConcatOp>(use.getOwner());
    int64_t start = 0;
    for (Value earlier : concat.getInputs().take_front(use.getOperandNumber()))
      start += shapeOf(earlier)[concat.getAxis()].size;
    Value stack = findStack(scan, concat);
    return buildSlice(b, stack, concat.getAxis() + timeAxes(stack), start,
                      shapeOf(part)[concat.getAxis()].size);
  }

  int64_t timeAxes(Value stack) { return scan.getPacking(stack.getType()) ? 0 : 1; }

  Value sumOverTime(Builder &b, const Deferred &each) {
    b.setLoc(each.sum->getLoc());
    auto stacks =
        llvm::map_to_vector(each.sum->getOperands(), [&](Value rows) { return stackOf(b, rows); });
    Operation *total = rebuild(b, each.sum, stacks, shapeOf(each.sum->getResult(0)));
    if (auto collapse = dyn_cast<CollapseOp>(total); collapse && timeAxes(stacks[0])) {
      SmallVector<int64_t> axes = {0};
      for (int64_t axis : collapse.getAxes())
        axes.push_back(axis + 1);
      collapse.setAxes(axes);
    }
    for (Operation *view : llvm::reverse(each.views))
      total = rebuild(b, view, total->getResult(0), shapeOf(view->getResult(0)));
    return total->getResult(0);
  }

  ScanOp scan;
  SmallVector<Deferred> deferred;
};

struct DeferSums : impl::DeferSumsPassBase<DeferSums> {
  void runOnOperation() override {
    SmallVector<ScanOp> scans = opsOf<ScanOp>(getOperation());
    if (scans.empty())
      return markAllAnalysesPreserved();
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (ScanOp scan : scans)
      if (!scan.getRun())
        Deferrer(scan).run();
  }
};

} // namespace
} // namespace mlir::gnn
