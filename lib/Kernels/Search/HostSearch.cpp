// Generates a search for a CPU: one thread takes a query through all its walks and its exact
// search.

#include "SearchKernel.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {
namespace {

/// The list of best rows: sorted keys on the stack.
class HostList {
public:
  HostList(KernelBuilder &k, int64_t size)
      : k(k), size(size), capacity(llvm::PowerOf2Ceil(size)),
        keys(WordArray::onStack(k, 64, kShift + capacity + 1).from(kShift)), firstOpen(k, 32, 0) {
    k.forEach(-kShift, capacity + 1, [&](Index at) { keys.set(at, key::kNone); });
  }

  Word operator[](Index position) const { return keys[position]; }

  /// Inserts `key` and runs `onEntry`, if the key is not in the list and beats the list's last.
  void insert(Word key, function_ref<void()> onEntry = nullptr) const {
    k.when(key < keys[size - 1], [&] {
      Word place = key.like(0);
      for (int64_t half = capacity / 2; half > 0; half /= 2) {
        Flag isAfter = keys[(place + (half - 1)).index()] < key;
        place = place.unless(isAfter, place + half);
      }
      Word marked = key | 1;
      k.when((keys[place.index()] | 1).isNot(marked), [&] {
        makeRoom(place.index());
        keys.set(place.index(), key);
        firstOpen.set(place.to(32).atMost(*firstOpen));
        if (onEntry)
          onEntry();
      });
    });
  }

  /// Marks the best open row as expanded and returns it, or returns `key::kNone`.
  Word expandBest() const {
    auto current = [&] { return keys[(*firstOpen).index()]; };
    auto isInside = [&] { return *firstOpen < size; };
    k.loopWhile(
        [&] {
          Flag inside = isInside();
          return inside & !key::isOpen(current());
        },
        [&] { firstOpen.set(*firstOpen + 1); });
    Word best = current();
    keys.set((*firstOpen).index(), best | 1);
    Flag exists = isInside();
    return key::rowOf(best).onlyIf(exists);
  }

private:
  static constexpr int64_t kShift = 4;

  /// Moves the keys from `place` on up by one, a vector at a time. The last move may overwrite keys
  /// below `place`, so those are saved and restored.
  void makeRoom(Index place) const {
    Value before = keys.load(place - kShift, kShift);
    k.forEach(0, ceilDiv(size - 1 - place, kShift), [&](Index move) {
      Index from = size - 1 - kShift - move * kShift;
      keys.store(from + 1, keys.load(from, kShift));
    });
    keys.store(place - kShift, before);
  }

  KernelBuilder &k;
  int64_t size, capacity;
  WordArray keys;
  /// No key before this one is open.
  Variable firstOpen;
};

/// Hashes `row` into the table of visited rows. `slots` is a power of two.
Index slotOf(Word row, int64_t slots) {
  constexpr auto kGoldenRatio = static_cast<int32_t>(0x9e3779b1);
  return (row * kGoldenRatio >> (32 - llvm::Log2_64(slots))).index();
}

class HostSearch {
public:
  HostSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory)
      : op(op), k(program, "search", op, memory), query(k.blockId()), filter(k.filterFor(query)),
        isDone(k, 32, 0) {}

  void emit() {
    for (int64_t size : op.getListSizes().take_front(op.mayScan() ? SIZE_MAX : 1))
      k.when((*isDone).is(0), [&] { attempt(size); });
    if (op.mayScan())
      k.when((*isDone).is(0), [&] { scan(); });
    k.launch(k.host().size(op.getQueryCount()),
             llvm::formatv("{0} for {1} rows{2}", op.getNeighbours() ? "walk" : "exact search",
                           op.getWanted(), describeSource(op)));
  }

private:
  /// This many candidates are prefetched together, before any of them is measured.
  static constexpr int64_t kBatch = 64;

  PairEmitter emitterOf(Block &body) {
    return k.emitter(body, LineSchedule::choose(body, k.host().target(), std::nullopt), query);
  }

  Word keyOf(PairEmitter &measure, Word row) {
    return key::of(k, measure.evaluate(row.index()), row);
  }

  void attempt(int64_t size) {
    Flag isBlurred = finish(walk(size, k.guide()), size, k.guide());
    k.when(isBlurred, [&] { finish(walk(size, k.distance()), size, k.distance()); });
  }

  HostList walk(int64_t size, Block &measure) {
    HostList list(k, size);
    PairEmitter guide = emitterOf(measure);
    // A row that is evicted from the table of visited rows is only measured again, so the table may
    // be lossy.
    int64_t slots = std::clamp<int64_t>(llvm::PowerOf2Ceil(size * k.degree() * 2), 1024, 32768);
    WordArray met = WordArray::onStack(k, 32, slots), fresh = WordArray::onStack(k, 32, kBatch + 1);
    Value nones = k.splat(k.number(key::kNone).value(), 16);
    k.forEach(0, slots / 16, [&](Index at) { met.store(at * 16, nones); });

    auto width = static_cast<int64_t>(op.getWidth());
    WordArray parents = WordArray::onStack(k, 32, width);
    Variable candidates(k, 64, Word(k.ops(), k.entryCount(), 64)), round(k, 32, 0);
    auto meet = [&](Index first, Index end) {
      Variable count(k, 32, 0);
      k.forEach(first, end, [&](Index at) {
        Variable candidate(k, 32, key::kNone);
        k.when((*round).is(0), [&] { candidate.set(k.entry(query, at)); },
               [&] {
                 Word parent = parents[width == 1 ? 0 : at / k.degree()];
                 candidate.set(k.neighbour(parent, width == 1 ? at : at % k.degree()));
               });
        Word row = *candidate;
        Index slot = slotOf(row, slots);
        Flag exists = row.isNot(key::kNone), isFresh = exists & met[slot].isNot(row);
        met.set(slot, row);
        fresh.set((*count).index(), row);
        count.set((*count).unless(isFresh, *count + 1));
      });
      k.forEach(0, (*count).index(), [&](Index at) { guide.prefetch(fresh[at].index()); });
      k.forEach(0, (*count).index(), [&](Index at) {
        Word row = fresh[at];
        list.insert(keyOf(guide, row), [&] { k.prefetchNeighbours(row); });
      });
    };

    k.loopWhile([&] { return (*candidates).isNot(0); },
                [&] {
                  Index total = (*candidates).index();
                  k.forEach(0, ceilDiv(total, kBatch), [&](Index batch) {
                    Index first = batch * kBatch;
                    meet(first, min(first + kBatch, total));
                  });
                  candidates.set(0);
                  k.when(op.getRounds() ? *round < static_cast<int64_t>(*op.getRounds()) : Flag(),
                         [&] { pickParents(list, parents, candidates); });
                  round.set(*round + 1);
                });
    return list;
  }

  void pickParents(const HostList &list, WordArray parents, Variable candidates) {
    k.forEach(0, static_cast<int64_t>(op.getWidth()), [&](Index at) {
      Word parent = list.expandBest();
      parents.set(at, parent);
      candidates.set((*candidates + k.degree()).unless(parent.is(key::kNone), *candidates));
    });
  }

  /// Filters and reranks a walk's list, and stores the results if enough rows pass. Returns whether
  /// the walk has to be repeated by the distance.
  Flag finish(const HostList &walked, int64_t size, Block &measure) {
    WordArray passed = WordArray::onStack(k, 64, size + 1);
    auto quorum = static_cast<int64_t>(op.getQuorum());
    Variable count(k, 32, 0), next(k, 32, 0);
    auto collect = [&](Word needed) {
      k.loopWhile(
          [&] {
            Flag hasMore = *next < size;
            return hasMore & (*count < needed);
          },
          [&] {
            Word key = walked[(*next).index()];
            Flag exists = key.isNot(key::kNone);
            passed.set((*count).index(), key);
            Flag passes = k.passes(filter, key::rowOf(key).onlyIf(exists));
            count.set((*count).unless(passes, *count + 1));
            next.set(*next + 1);
          });
    };
    collect(k.number(quorum));
    Variable isBlurred(k, 32, 0);
    k.when(!(*count < quorum), [&] {
      isDone.set(1);
      if (!k.reranks(measure))
        return storeResults(walked);
      HostList best(k, op.getWanted());
      PairEmitter distance = emitterOf(k.distance());
      GuideCheck check(k);
      Variable ranked(k, 32, 0);
      auto rankUpTo = [&](Word limit) -> Flag {
        collect(limit);
        Index begin = (*ranked).index(), end = (*count).atMost(limit).index();
        k.forEach(begin, end, [&](Index at) { distance.prefetch(key::rowOf(passed[at]).index()); });
        k.forEach(begin, end, [&](Index at) {
          Word guided = passed[at], exact = keyOf(distance, key::rowOf(guided));
          best.insert(exact);
          if (k.checks(measure))
            check.note(guided, exact, at < op.getWanted());
        });
        ranked.set(k.number(end));
        Flag isFull = !(*ranked < op.getWanted());
        return k.checks(measure) ? isFull & !check.separates() : Flag(false);
      };
      k.rankUntilSeparate(size, isBlurred, rankUpTo);
      storeResults(best);
      isDone.set(*isBlurred ^ 1);
    });
    return k.checks(measure) ? (*isBlurred).isNot(0) : Flag(false);
  }

  void scan() {
    HostList best(k, op.getWanted());
    PairEmitter distance = emitterOf(k.distance());
    auto [begin, end] = k.rangeOf(query);
    k.forEach(begin, end, [&](Index at) {
      Word row = k.number(at);
      k.when(k.passes(filter, row), [&] { best.insert(keyOf(distance, row)); });
    });
    storeResults(best);
  }

  void storeResults(const HostList &list) {
    k.forEach(0, op.getWanted(), [&](Index place) { k.storeResult(query, place, list[place]); });
  }

  SearchOp op;
  SearchKernel k;
  Index query;
  std::optional<PairEmitter> filter;
  Variable isDone;
};

} // namespace

void emitHostSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory) {
  HostSearch(program, op, memory).emit();
}

} // namespace mlir::gnn
