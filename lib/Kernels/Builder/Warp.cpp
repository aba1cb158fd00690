// Emits warp collectives as NVVM votes and shuffles.

#include "Warp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::gnn {

Warp::Warp(KernelBuilder &k) : k(k), ownLane(Word(k.ops(), k.threadId(), 32) % kWarpThreads) {}

Word Warp::ballot(Flag condition) const {
  Builder &b = k.ops();
  Value predicate = condition.value(b), all = number(-1).value();
  return {b,
          NVVM::VoteSyncOp::create(b, b.getI32Type(), all, predicate, NVVM::VoteSyncKind::ballot)};
}

Word Warp::rankIn(Word mask) const { return (mask & ((number(1) << ownLane) - 1)).countOnes(); }

static Word shuffle(Builder &b, NVVM::ShflKind kind, Word word, Word offset, int64_t clamp) {
  if (word.value().getType().isInteger(64)) {
    Word low = shuffle(b, kind, word.to(32), offset, clamp).to(64);
    return shuffle(b, kind, (word >> 32).to(32), offset, clamp).to(64) << 32 | low;
  }
  Value all = word.like(-1).value(), limit = word.like(clamp).value();
  return {b, NVVM::ShflOp::create(b, b.getI32Type(), all, word.value(), offset.value(), limit, kind,
                                  UnitAttr())};
}

Word Warp::broadcast(Word word, Word::Operand source) const {
  return shuffle(k.ops(), NVVM::ShflKind::idx, word, ownLane.like(source), kWarpThreads - 1);
}

Word Warp::shiftUp(Word word) const {
  return shuffle(k.ops(), NVVM::ShflKind::up, word, number(1), 0);
}

Word Warp::largest(Word word) const {
  for (int64_t apart = kWarpThreads / 2; apart > 0; apart /= 2) {
    Word other = broadcast(word, ownLane ^ apart);
    word = word.unless(word < other, other);
  }
  return word;
}

void Warp::sync() const { NVVM::SyncWarpOp::create(k.ops(), number(-1).value()); }

void Warp::forEachLane(Word mask, function_ref<void(Word)> body) const {
  Variable rest(k, 32, mask);
  k.loopWhile([&] { return (*rest).isNot(0); },
              [&] {
                Word lanes = *rest;
                rest.set(lanes & (lanes - 1));
                body(lanes.lowestOne());
              });
}

Value membersOfGroup(KernelBuilder &k, int64_t lanes) {
  Type i32 = k.ops().getI32Type();
  Value members = k.fromIndex((int64_t{1} << lanes) - 1, i32);
  if (lanes == kWarpThreads)
    return members;
  Value first = k.fromIndex(k.threadId() % kWarpThreads / lanes * lanes, i32);
  return arith::ShLIOp::create(k.ops(), members, first);
}

SmallVector<LaneTotal> combineEachOverLanes(KernelBuilder &k, Reducer reducer, Values values,
                                            Index lane, int64_t lanes, Value members) {
  SmallVector<size_t> slots = llvm::to_vector(llvm::seq(values.size()));
  SmallVector<Flag> isHere(values.size());
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2) {
    size_t half = llvm::divideCeil(values.size(), 2);
    Flag isLower = lane % (2 * distance) < distance, isUpper = !isLower;
    for (size_t at : llvm::seq(half)) {
      bool isAlone = at + half == values.size();
      Value lower = values[at], upper = isAlone ? lower : values[at + half];
      Value theirs =
          k.shuffleXor(isAlone ? lower : isLower.select(upper, lower), members, distance);
      values[at] = k.combine(reducer, isAlone ? lower : isLower.select(lower, upper), theirs);
    }
    for (auto [slot, here] : llvm::zip_equal(slots, isHere)) {
      here = here & (slot < half ? isLower : isUpper);
      slot %= half;
    }
    values.truncate(half);
  }
  return llvm::map_to_vector(llvm::zip_equal(slots, isHere), [&](auto place) -> LaneTotal {
    return {values[std::get<0>(place)], std::get<1>(place)};
  });
}

} // namespace mlir::gnn
