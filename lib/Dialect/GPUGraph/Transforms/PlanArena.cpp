#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

#include <set>

namespace mlir::gpugraph {

#define GEN_PASS_DEF_PLANARENAPASS
#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h.inc"

namespace {

/// A temporary is live from the first step that touches it to the last.
struct Temporary {
  AllocOp alloc;
  Operation *first;
  Operation *last;
};

/// Temporaries that take turns in one range of the arena.
using Slot = SmallVector<Temporary>;

SmallVector<Temporary> findTemporaries(Block &body) {
  SmallVector<Temporary> temporaries;
  DenseMap<Operation *, unsigned> positions;
  for (Operation &step : body) {
    for (Value operand : step.getOperands()) {
      auto alloc = operand.getDefiningOp<AllocOp>();
      if (!alloc)
        continue;
      auto [entry, isNew] = positions.try_emplace(alloc, temporaries.size());
      if (isNew)
        temporaries.push_back({alloc, &step, &step});
      temporaries[entry->second].last = &step;
    }
  }
  return temporaries;
}

/// The named sizes that a rule depends on; or, for a constant, whether it is large. A slot is as
/// large as its largest tenant, so a small one that lives long must not take a large slot.
std::pair<std::set<StringRef>, bool> sizeClassOf(AllocOp alloc) {
  APInt bytes;
  if (matchPattern(alloc.getBytes(), m_ConstantInt(&bytes)))
    return {{}, bytes.uge(1 << 20)};
  std::set<StringRef> names;
  SetVector<Value> rules;
  rules.insert(alloc.getBytes());
  for (size_t next = 0; next < rules.size(); ++next) {
    if (auto size = rules[next].getDefiningOp<SizeOp>())
      names.insert(size.getName());
    else if (Operation *op = rules[next].getDefiningOp())
      rules.insert(op->operand_begin(), op->operand_end());
  }
  return {names, false};
}

SmallVector<Slot> assignSlots(ArrayRef<Temporary> temporaries) {
  SmallVector<Slot> slots;
  for (Temporary temporary : temporaries) {
    auto isFree = [&](Slot &slot) { return slot.back().last->isBeforeInBlock(temporary.first); };
    auto fitsExactly = [&](Slot &slot) {
      return isFree(slot) && llvm::any_of(slot, [&](Temporary earlier) {
               return earlier.alloc.getBytes() == temporary.alloc.getBytes();
             });
    };
    Slot *slot = llvm::find_if(slots, fitsExactly);
    auto sizeClass = sizeClassOf(temporary.alloc);
    auto isAlike = [&](Slot &slot) {
      return isFree(slot) && sizeClassOf(slot.front().alloc) == sizeClass;
    };
    if (slot == slots.end())
      slot = llvm::find_if(slots, isAlike);
    if (slot == slots.end())
      slot = &slots.emplace_back();
    slot->push_back(temporary);
  }
  return slots;
}

/// Moves the size rules ahead of the steps, and returns the first op that is not a rule.
Operation *hoistRules(Block &body) {
  auto isRule = [](Operation &op) {
    return isa<SizeOp, StrideOp>(op) || isa_and_nonnull<arith::ArithDialect>(op.getDialect());
  };
  Operation *firstStep = &*llvm::find_if_not(body, isRule);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range(firstStep->getIterator(), body.end())))
    if (isRule(op))
      op.moveBefore(firstStep);
  return firstStep;
}

struct PlanArena : impl::PlanArenaPassBase<PlanArena> {
  void runOnOperation() override {
    func::FuncOp program = getOperation();
    if (program.getOps<AllocOp>().empty())
      return;
    if (!program.getBody().hasOneBlock() || !program.getOps<ArenaOp>().empty()) {
      program.emitError("can only plan a single block that has no arena yet");
      return signalPassFailure();
    }
    Block &body = program.front();
    ImplicitLocOpBuilder b(program.getLoc(), hoistRules(body));
    SmallVector<Slot> slots = assignSlots(findTemporaries(body));

    Value alignment = arith::ConstantIntOp::create(b, kArenaAlignment, 64);
    SmallVector<Value> offsets = {arith::ConstantIntOp::create(b, 0, 64)};
    for (Slot &slot : slots) {
      Value bytes = slot.front().alloc.getBytes();
      for (Temporary temporary : slot)
        bytes = b.createOrFold<arith::MaxUIOp>(bytes, temporary.alloc.getBytes());
      Value lines = b.createOrFold<arith::CeilDivUIOp>(bytes, alignment);
      Value padded = b.createOrFold<arith::MulIOp>(lines, alignment);
      offsets.push_back(b.createOrFold<arith::AddIOp>(offsets.back(), padded));
    }

    Type buffer = b.getType<BufferType>();
    Value arena = ArenaOp::create(b, buffer, offsets.pop_back_val());
    for (auto [slot, offset] : llvm::zip_equal(slots, offsets)) {
      for (Temporary temporary : slot) {
        Value view = ViewOp::create(b, buffer, arena, offset, temporary.alloc.getBytes());
        temporary.alloc.replaceAllUsesWith(view);
      }
    }
    for (AllocOp alloc : llvm::make_early_inc_range(program.getOps<AllocOp>()))
      alloc.erase();
  }
};

} // namespace
} // namespace mlir::gpugraph
