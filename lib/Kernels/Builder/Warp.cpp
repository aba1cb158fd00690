// Emits warp collectives as NVVM votes and shuffles.

#include "Warp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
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

/// CUDA shuffles 32 bits at a time.
static Value shuffle(Builder &b, NVVM::ShflKind kind, Value members, Value value, Value offset) {
  Type type = value.getType(), i32 = b.getI32Type();
  if (type.getIntOrFloatBitWidth() == 64) {
    Value words = LLVM::BitcastOp::create(b, VectorType::get({2}, i32), value);
    for (int64_t word : {0, 1}) {
      Value position = Index(word).value(b);
      Value own = LLVM::ExtractElementOp::create(b, words, position);
      Value theirs = shuffle(b, kind, members, own, offset);
      words = LLVM::InsertElementOp::create(b, words, theirs, position);
    }
    return LLVM::BitcastOp::create(b, type, words);
  }
  int64_t edgeLane = kind == NVVM::ShflKind::up ? 0 : kWarpThreads - 1;
  Value clamp = arith::ConstantIntOp::create(b, i32, edgeLane);
  return NVVM::ShflOp::create(b, type, members, value, offset, clamp, kind, UnitAttr());
}

Value KernelBuilder::shuffleXor(Value value, Value members, int64_t distance) {
  Value offset = fromIndex(distance, builder.getI32Type());
  return shuffle(builder, NVVM::ShflKind::bfly, members, value, offset);
}

Word Warp::broadcast(Word word, Word::Operand source) const {
  Value lane = ownLane.like(source).value(), all = number(-1).value();
  return {k.ops(), shuffle(k.ops(), NVVM::ShflKind::idx, all, word.value(), lane)};
}

Word Warp::shiftUp(Word word) const {
  Value one = number(1).value(), all = number(-1).value();
  return {k.ops(), shuffle(k.ops(), NVVM::ShflKind::up, all, word.value(), one)};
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
                                            Index lane, int64_t lanes, Value members,
                                            int64_t apart) {
  SmallVector<size_t> slots = llvm::to_vector(llvm::seq(values.size()));
  SmallVector<Flag> isHere(values.size());
  for (int64_t distance = lanes / 2; distance >= apart; distance /= 2) {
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
