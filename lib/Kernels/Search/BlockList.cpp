// Merges new keys into a thread block's list in three phases: append, scatter and compact.

#include "BlockList.h"

namespace mlir::gnn {

/// Offered keys are compared this many at a time, so that many `key::kNone` must follow the last.
constexpr int64_t kKeysAtOnce = 8;
/// Up to this many groups of 32 keys are compacted without a loop, so that their loads overlap.
constexpr int64_t kUnrolledGroups = 4;

static int64_t roomFor(int64_t size, int64_t warps) { return size + (warps + 1) * kWarpThreads; }

BlockList::BlockList(KernelBuilder &k, const Warp &warp, int64_t size, int64_t warps)
    : k(k), warp(warp), size(size), warps(warps), thread(k.ops(), k.threadId(), 32),
      keys(WordArray::shared(k, 64, roomFor(size, warps))),
      merged(WordArray::shared(k, 64, roomFor(size, warps))),
      offeredByWarp(WordArray::shared(k, 32, warps)),
      parents(WordArray::shared(k, 32, kWarpThreads + 1)) {}

void BlockList::clear(Index ownThread) {
  thread = Word(k.ops(), ownThread, 32);
  k.fold(thread.index(), roomFor(size, warps), warps * kWarpThreads, {},
         [&](Index at, ArrayRef<Value>) {
           keys.set(at, key::kNone);
           merged.set(at, key::kNone);
           return Values();
         });
  k.barrier(false);
}

void BlockList::offer(Word key, Word quota, function_ref<void()> onEntry) const {
  Flag isWanted = key < keys[size - 1];
  k.when(isWanted, onEntry);
  Word offered = append(key, isWanted);
  k.barrier(false);
  scatter(offered);
  k.barrier(false);
  k.when(thread < kWarpThreads, [&] { compact(offered, quota); });
  k.barrier(false);
}

/// Puts the wanted keys after the list, and returns their number.
Word BlockList::append(Word key, Flag isWanted) const {
  Word mask = warp.ballot(isWanted), own = thread / kWarpThreads;
  k.when(warp.lane().is(0), [&] { offeredByWarp.set(own.index(), mask.countOnes()); });
  k.barrier(false);
  Word place = warp.rankIn(mask), total = warp.number(0);
  for (int64_t other : llvm::seq(warps)) {
    Word count = offeredByWarp[other], later = place + count;
    place = place.unless(warp.number(other) < own, later);
    total = total + count;
  }
  WordArray offered = keys.from(size);
  k.when(isWanted, [&] { offered.set(place.index(), key); });
  k.when(thread < kKeysAtOnce, [&] { offered.set((total + thread).index(), key::kNone); });
  return total;
}

/// A binary search for the number of the list's keys that are below `key`. It returns at most
/// `size - 1`.
Word BlockList::placeInList(Word key) const {
  Word place = warp.number(0);
  for (int64_t length = size; length > 1; length -= length / 2) {
    Word upper = place + length / 2, middle = keys[(upper - 1).index()];
    place = place.unless(middle < key, upper);
  }
  return place;
}

/// Writes each listed or offered key to its rank in `merged`. Equal offered keys get the same rank,
/// and an offered row that the list already has is dropped.
void BlockList::scatter(Word offered) const {
  Index count = offered.index();
  k.fold(thread.index(), count + size, warps * kWarpThreads, {}, [&](Index at, ArrayRef<Value>) {
    Word key = keys[at];
    k.when(key.isNot(key::kNone), [&] {
      Word place = placeInList(key), listed = keys[place.index()] | 1;
      Flag isRepeat = listed.is(key | 1);
      isRepeat = isRepeat & !(at < size);
      Variable rank(k, 32, place);
      k.fold(0, count, kKeysAtOnce, {}, [&](Index first, ArrayRef<Value>) {
        for (int64_t ahead : llvm::seq(kKeysAtOnce)) {
          Word other = keys[first + (size + ahead)], below(k.ops(), (other < key).value(k.ops()));
          rank.set(*rank + below.to(32));
        }
        return Values();
      });
      k.when(!isRepeat, [&] { merged.set((*rank).index(), key); });
    });
    return Values();
  });
}

/// One warp copies `merged` back to the list without its gaps, and picks the parents as it goes.
void BlockList::compact(Word offered, Word quota) const {
  Variable filled(k, 32, 0), picked(k, 32, 0);
  auto take = [&](Index first) {
    Index at = first + warp.lane().index();
    Word key = merged[at];
    merged.set(at, key::kNone);
    Flag exists = key.isNot(key::kNone);
    Word present = warp.ballot(exists), place = warp.rankIn(present);
    place = place + *filled;
    Flag isKept = exists & (place < size), isOpen = isKept & key::isOpen(key);
    Word open = warp.ballot(isOpen), turn = warp.rankIn(open), marked = key | 1;
    turn = turn + *picked;
    Flag isParent = isOpen & (turn < quota);
    k.when(isKept, [&] { keys.set(place.index(), key.unless(isParent, marked)); });
    k.when(isParent, [&] { parents.set(turn.index(), key::rowOf(key)); });
    filled.set(present.countOnes() + *filled);
    picked.set(open.countOnes() + *picked);
  };
  int64_t unrolled = std::min(size / kWarpThreads + 1, kUnrolledGroups);
  for (int64_t group : llvm::seq(unrolled))
    take(group * kWarpThreads);
  Index end = offered.index() + size;
  k.fold(unrolled * kWarpThreads, end, kWarpThreads, {}, [&](Index first, ArrayRef<Value>) {
    take(first);
    return Values();
  });
  k.when(warp.lane().is(0), [&] { parents.set(kWarpThreads, (*picked).atMost(quota)); });
}

void BlockList::forEachHeld(int64_t end, function_ref<void(Index, Word)> body) const {
  k.fold(warp.lane().index(), end, kWarpThreads, {}, [&](Index position, ArrayRef<Value>) {
    body(position, keys[position]);
    return Values();
  });
}

} // namespace mlir::gnn
