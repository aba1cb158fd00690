// Emits a warp's sorted list in registers, and its loop that measures candidate rows.

#include "WarpList.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

WarpList::WarpList(KernelBuilder &k, const Warp &warp, int64_t size)
    : k(k), warp(warp), size(size), run(llvm::divideCeilSigned(size, kWarpThreads)),
      keys(WordArray::onStack(k, 64, run)) {
  for (int64_t held : llvm::seq(run))
    keys.set(held, key::kNone);
}

Flag WarpList::isBelow(int64_t held, int64_t end) const {
  return held >= end || end == run * kWarpThreads ? Flag(held < end) : positionOf(held) < end;
}

void WarpList::insert(Word key) const {
  // Every key above the new one moves up by one position. Lane 0 has no lane before it, and the
  // shuffle returns its own last key, so replace that with 0.
  Word before = warp.shiftUp(keys[run - 1]);
  before = before.unless(warp.lane().is(0), 0);
  Flag isAfterKey = key < before;
  for (int64_t held : llvm::seq(run)) {
    Word old = keys[held];
    Flag moves = key < old;
    keys.set(held, old.unless(moves, key.unless(isAfterKey, before)));
    before = old;
    isAfterKey = moves;
  }
}

void WarpList::offer(Word key) const {
  Word last = warp.broadcast(keys[(size - 1) % run], (size - 1) / run);
  warp.forEachLane(warp.ballot(key < last), [&](Word lane) {
    Word offered = warp.broadcast(key, lane), marked = offered.to(32) | 1;
    Flag isHeld = false;
    for (int64_t held : llvm::seq(run))
      isHeld = isHeld | (keys[held].to(32) | 1).is(marked);
    // Avoid a branch: a duplicate is inserted as `key::kNone`, which moves nothing.
    insert(offered.onlyIf(warp.ballot(isHeld).is(0)));
  });
}

Word WarpList::expandBest() const {
  Word own = warp.number(key::kNone);
  for (int64_t held : llvm::reverse(llvm::seq(run))) {
    Flag isInside = isBelow(held, size), isOpen = isInside & key::isOpen(keys[held]);
    own = own.unless(isOpen, keys[held].to(32));
  }
  // Set the last lane's bit, so that the mask is never empty. If no row is open, that lane supplies
  // `key::kNone`.
  Word owners = warp.ballot(own.isNot(key::kNone)) | INT32_MIN;
  Word best = warp.broadcast(own, owners.lowestOne());
  for (int64_t held : llvm::seq(run)) {
    Word key = keys[held], marked = key | 1;
    keys.set(held, key.unless(key.to(32).is(best), marked));
  }
  Flag exists = best.isNot(key::kNone);
  return (best >> 1).onlyIf(exists);
}

void WarpList::forEachHeld(int64_t end, function_ref<void(Index, Word)> body) const {
  for (int64_t held : llvm::seq(run))
    k.when(isBelow(held, end), [&] {
      Index position = positionOf(held).index();
      body(position, keys[held]);
    });
}

static LineSchedule scheduleOf(SearchKernel &k, Block &body, bool isRare) {
  LineSchedule schedule = LineSchedule::choose(body, k.host().target(), k.op.getLanes());
  schedule.flight = isRare ? 1 : schedule.flight;
  return schedule;
}

WarpMeasure::WarpMeasure(SearchKernel &k, const Warp &warp, Block &body, Index query,
                         WordArray scratch, bool isRare)
    : k(k), warp(warp), schedule(scheduleOf(k, body, isRare)),
      emitter(k.emitter(body, schedule, query, (warp.lane() % schedule.lanes).index())),
      rows(scratch), distances(scratch.from(kWarpThreads)) {}

Word WarpMeasure::keysOf(Word row, Flag wanted) {
  Builder &b = k.ops();
  if (schedule.lanes == 1) {
    auto measure = [&]() -> Values {
      return {key::of(k, emitter.evaluate(row.index()), row).value()};
    };
    return {b, k.choose(wanted, measure, k.fromIndex(key::kNone, b.getI64Type()))[0]};
  }

  Word mask = warp.ballot(wanted), count = mask.countOnes();
  k.when(wanted, [&] { rows.set(warp.rankIn(mask).index(), row); });
  warp.sync();
  int64_t teams = kWarpThreads / schedule.lanes;
  Word team = warp.lane() / schedule.lanes, last = count - 1;
  Variable first(k, 32, 0);
  k.loopWhile([&] { return *first < count; },
              [&] {
                Word start = *first + team;
                // A team without a row measures the last row again, whose loads are in flight
                // anyway.
                auto measured = llvm::map_to_vector(llvm::seq(schedule.flight), [&](int64_t ahead) {
                  return rows[(start + ahead * teams).atMost(last).index()].index();
                });
                Index place = start.index() + emitter.ownRow(schedule.flight) * teams;
                distances.store(place, emitter.evaluate(measured));
                first.set(*first + rowsAtOnce());
              });
  warp.sync();
  Index own = warp.lane().index();
  Value distance = arith::BitcastOp::create(b, b.getF32Type(), distances[own].value());
  Word key = key::of(k, distance, rows[own]);
  warp.sync();
  return key.onlyIf(warp.lane() < count);
}

} // namespace mlir::gnn
