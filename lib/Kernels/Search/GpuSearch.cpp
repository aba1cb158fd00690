// Generates a search for a GPU: a walk for each list size, and then two kernels for the exact
// search. A query that ends one walk with too few rows that pass the filter is left pending for the
// next.

#include "BlockList.h"

#include "gnnc/Target/Device.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {
namespace {

/// A thread block keeps its resources until its slowest query ends, so it takes few queries.
constexpr int64_t kQueriesInBlock = 2;
/// With at most this many queries, a warp for each would leave most of a GPU idle. Each query then
/// gets a whole thread block.
constexpr int64_t kFewQueries = 192;
/// In such a thread block, a warp should measure between these numbers of candidates in a round.
constexpr int64_t kLeastShare = 4, kUsualShare = 16;
constexpr int64_t kUsualWarps = 8, kMostWarps = 16;
constexpr int64_t kMostLimitedRegisters = 96;
/// An exact search splits the rows into parts until it has `kScanWarps` warps, `kMostParts` parts,
/// or only `kLeastPartRows` rows in a part.
constexpr int64_t kScanWarps = 8192, kMostParts = 256, kLeastPartRows = 512;

std::string describe(SearchOp op, const Twine &what) {
  return llvm::formatv("{0} for {1} rows{2}", what, op.getWanted(), describeSource(op));
}

/// A kernel that walks once for each query, with a warp or a thread block. Both give the same
/// result.
class Walk {
public:
  /// `pending` has a flag for each query, unless no query can fall short of a quorum.
  Walk(ProgramBuilder &program, SearchOp op, const SearchMemory &memory, size_t stage, bool byBlock,
       std::optional<Layout> pending)
      : op(op), k(program, "search", op, memory), warp(k), stage(stage),
        size(op.getListSizes()[stage]), width(static_cast<int64_t>(op.getWidth())),
        pending(std::move(pending)) {
    if (!byBlock)
      return;
    int64_t candidates = width * k.degree();
    warps = std::clamp<int64_t>(llvm::bit_floor<uint64_t>(candidates / kLeastShare), 2,
                                candidates > kUsualWarps * kUsualShare ? kMostWarps : kUsualWarps);
    share = std::min(llvm::divideCeilSigned(candidates, warps), kWarpThreads);
  }

  /// `queries` is a host value: the number of queries, or 0 if the other form of the walk runs.
  void emit(Index queries) {
    int64_t together = warps == 1 ? kQueriesInBlock : 1, threads = together * warps * kWarpThreads;
    k.setBlockThreads(threads);
    if (int64_t registers = registersOfWalk(); warps == 1 && registers <= kMostLimitedRegisters)
      k.fitBlocks(Device::kRegisters / registers / threads);
    Index warpInBlock = k.threadId() / kWarpThreads, local = warps == 1 ? warpInBlock : 0;
    member = warps == 1 ? 0 : warpInBlock;
    query = k.blockId() * together + local;
    slots = std::clamp<int64_t>(llvm::PowerOf2Ceil(size * (warps == 1 ? 8 : 32)), 1024, 4096);
    WordArray met = WordArray::shared(k, 32, together * slots).from(local * slots);
    WordArray scratch =
        WordArray::shared(k, 32, threads / kWarpThreads * WarpMeasure::kScratchWords)
            .from(warpInBlock * WarpMeasure::kScratchWords);
    k.when(query < k.queries(), [&] {
      Flag isPending = stage == 0 ? Flag() : Flag(k.ops(), k.load(*pending, query, true));
      k.when(isPending, [&] { attempt(met, scratch); });
    });
    k.launch(ceilDiv(queries, together),
             describe(op, llvm::formatv("walk with a list of {0}, by a {1},", size,
                                        warps == 1 ? "warp" : "block")));
  }

private:
  /// The register limit for a walk by one warp. Without a limit, ptxas takes as many as the final
  /// reranking could use, and fewer walks run at once.
  int64_t registersOfWalk() {
    constexpr int64_t kUsual = 64, kShortList = 128, kShortQuery = 16;
    auto line = LineSchedule::choose(k.guide(), k.host().target(), op.getLanes());
    // Add registers for the elements of the query that a thread holds, and for a long list.
    int64_t held = line.steps > 1 ? line.steps * line.vector : 0;
    return kUsual + (held > kShortQuery ? held : std::min(held, kShortQuery / 2)) +
           (size > kShortList ? size / 8 : 0);
  }

  /// How far a walk has come through the candidates of a round. Those of round 0 are the entries.
  struct Progress {
    Variable round, first, candidates;
  };

  Progress start(WordArray met) {
    Index thread = member * kWarpThreads + warp.lane().index();
    k.forEach(0, slots / (warps * kWarpThreads),
              [&](Index at) { met.set(at * (warps * kWarpThreads) + thread, key::kNone); });
    return {{k, 32, 0}, {k, 32, 0}, {k, 32, k.number(min(k.entryCount(), kMaxSearchRows))}};
  }

  Flag hasMore(const Progress &now) { return *now.first < *now.candidates; }

  Flag mayGoOn(const Progress &now) {
    return op.getRounds() ? *now.round < static_cast<int64_t>(*op.getRounds()) : Flag();
  }

  /// Measures the next candidates, and returns this lane's key, or `key::kNone`.
  Word advance(const Progress &now, WarpMeasure &guide, WordArray met,
               function_ref<Word(Word number)> parentOf) {
    Word at = *now.first + k.number(member * share) + warp.lane();
    Flag exists = share < kWarpThreads ? warp.lane() < share : Flag();
    exists = exists & (at < *now.candidates);
    Word parent = parentOf(width == 1 ? warp.number(0) : at / k.degree() % kWarpThreads);
    Variable row(k, 32, key::kNone);
    k.when(exists, [&] {
      k.when((*now.round).is(0), [&] { row.set(k.entry(query, at.index())); },
             [&] { row.set(k.neighbour(parent, (width == 1 ? at : at % k.degree()).index())); });
    });
    Flag isFresh = meet(met, *row);
    Word key = guide.keysOf(*row, isFresh);
    now.first.set(*now.first + warps * share);
    return key;
  }

  /// Walks by the guide and, if a careful walk finds the guide too coarse, again by the distance.
  /// Both walks are in one kernel, since another launch would slow every search.
  void attempt(WordArray met, WordArray scratch) {
    std::optional<BlockList> shared;
    if (warps > 1)
      shared.emplace(k, warp, size, warps);
    auto walkBy = [&](Block &measure) {
      return shared ? walkTogether(*shared, measure, met, scratch)
                    : walkAlone(measure, met, scratch);
    };
    k.when(walkBy(k.guide()), [&] {
      // Pass these numbers through shuffles, so that LLVM takes them for new values. It would
      // otherwise keep everything computed from them live through the first walk, which needs those
      // registers.
      isRepeat = true;
      query = warp.broadcast(Word(k.ops(), query, 64), 0).index();
      member = warp.broadcast(k.number(member), 0).index();
      warp.forgetLane();
      walkBy(k.distance());
    });
  }

  /// This and `walkTogether` return whether the walk has to be repeated by the distance.
  Flag walkAlone(Block &measure, WordArray met, WordArray scratch) {
    WarpList list(k, warp, size);
    Progress now = start(met);
    warp.sync();
    WarpMeasure guide(k, warp, measure, query, scratch, isRepeat);
    // If a round has several parents, lane `i` holds parent `i`.
    Variable parents(k, 32, key::kNone);
    auto parentOf = [&](Word number) {
      return width == 1 ? *parents : warp.broadcast(*parents, number);
    };
    k.loopWhile([&] { return hasMore(now); },
                [&] {
                  list.offer(advance(now, guide, met, parentOf));
                  k.when(!hasMore(now), [&] {
                    now.first.set(0);
                    now.candidates.set(0);
                    k.when(mayGoOn(now), [&] { pickParents(list, parents, now.candidates); });
                    now.round.set(*now.round + 1);
                  });
                });
    return finish(list, measure, met, scratch);
  }

  Flag walkTogether(BlockList &list, Block &measure, WordArray met, WordArray scratch) {
    Progress now = start(met);
    list.clear(member * kWarpThreads + warp.lane().index());
    WarpMeasure guide(k, warp, measure, query, scratch, isRepeat);
    auto parentOf = [&](Word number) { return list.parent(number); };
    k.loopWhile([&] { return hasMore(now); },
                [&] {
                  Word key = advance(now, guide, met, parentOf);
                  Flag endsRound = !hasMore(now), expands = endsRound & mayGoOn(now);
                  // Prefetch a new row's neighbours while it is sorted into the list, in case it is
                  // the next parent.
                  list.offer(key, warp.number(0).unless(expands, width),
                             [&] { k.prefetchNeighbours(key::rowOf(key)); });
                  k.when(endsRound, [&] {
                    now.first.set(0);
                    now.candidates.set(list.parentCount() * k.degree());
                    now.round.set(*now.round + 1);
                  });
                });
    WordArray verdict = WordArray::shared(k, 32, 1);
    k.when(equal(member, 0), [&] {
      Flag isBlurred = finish(list, measure, met, scratch);
      verdict.set(0, warp.number(0).unless(isBlurred, 1));
    });
    if (!k.checks(measure))
      return false;
    k.barrier(false);
    return verdict[0].isNot(0);
  }

  /// Records `row` in the table of visited rows, and returns whether it has to be measured. A row
  /// that the table forgets is only measured again, so the table may be lossy and racy.
  ///
  /// Each word holds the 16-bit tags of the last two rows that hashed to it. The hash is a
  /// bijection on rows below `rowsWithTags`, so a word and a tag identify a row, and there are no
  /// false hits. Higher rows are always measured.
  Flag meet(WordArray met, Word row) {
    constexpr int64_t kTagBits = 16, kNoTag = 0xffff, kOddFactor = 0x1e3779b1;
    int64_t rowsWithTags = slots << kTagBits;
    Word hash = row * kOddFactor % rowsWithTags, tag = hash & kNoTag;
    Index slot = (hash >> kTagBits).index();
    Word tags = met[slot];
    Flag isLow = row < rowsWithTags, hasTag = isLow & tag.isNot(kNoTag);
    Flag isNewer = (tags & kNoTag).is(tag), isKnown = isNewer | (tags >> kTagBits).is(tag);
    k.when(hasTag & !isKnown, [&] { met.set(slot, tags << kTagBits | tag); });
    Flag exists = row.isNot(key::kNone);
    return exists & !(hasTag & isKnown);
  }

  void pickParents(const WarpList &list, Variable parents, Variable candidates) {
    k.forEach(0, width, [&](Index at) {
      Word parent = list.expandBest();
      parents.set(width == 1 ? parent : (*parents).unless(warp.lane().is(k.number(at)), parent));
      candidates.set((*candidates + k.degree()).unless(parent.is(key::kNone), *candidates));
    });
  }

  Flag finish(const SortedKeys &walked, Block &measure, WordArray spilled, WordArray scratch) {
    if (!k.reranks(measure) && !pending) {
      storeResults(walked);
      return false;
    }
    // The table of visited rows is no longer needed. Spill the list to it, as two 32-bit halves.
    warp.sync();
    walked.forEachHeld(size, [&](Index position, Word key) {
      spilled.set(position, key.to(32));
      spilled.set(size + position, (key >> 32).to(32));
    });
    warp.sync();

    std::optional<PairEmitter> filter = k.filterFor(query);
    WarpMeasure distance(k, warp, k.distance(), query, scratch, isRepeat);
    WarpList best(k, warp, op.getWanted());
    GuideCheck check(k);
    auto quorum = static_cast<int64_t>(op.getQuorum());
    Variable passed(k, 32, 0), isBlurred(k, 32, 0);
    k.rankUntilSeparate(size, isBlurred, [&](Word limit) -> Flag {
      Variable first(k, 32, 0);
      passed.set(0);
      k.loopWhile(
          [&] {
            Flag hasMore = *first < size;
            return hasMore & (*passed < limit.unless(limit < quorum, quorum));
          },
          [&] {
            Word at = *first + warp.lane(), high = spilled[(at + size).index()].to(64) << 32;
            Word guided = (high | spilled[at.index()].to(64)).onlyIf(at < size);
            Flag exists = guided.isNot(key::kNone);
            Word row = key::rowOf(guided).onlyIf(exists);
            Flag passes = k.passes(filter, row);
            Word mask = warp.ballot(passes), rank = warp.rankIn(mask), place = rank + *passed;
            Flag isRanked = passes & (place < limit);
            Word keys = distance.keysOf(row, isRanked);
            best.offer(keys);
            if (k.checks(measure)) {
              Word exact = distance.ownOf(keys, rank);
              k.when(isRanked, [&] { check.note(guided, exact, place < op.getWanted()); });
            }
            passed.set(mask.countOnes() + *passed);
            first.set(*first + kWarpThreads);
          });
      if (!k.checks(measure))
        return false;
      check.share([&](Word word) { return warp.largest(word); });
      Flag isFull = !(*passed < std::max(quorum, op.getWanted()));
      return isFull & !check.separates();
    });
    storeResults(best);
    if (pending)
      k.when(warp.lane().is(0), [&] { k.store(*pending, query, (*passed < quorum).value()); });
    warp.sync();
    return k.checks(measure) ? (*isBlurred).isNot(0) : Flag(false);
  }

  void storeResults(const SortedKeys &list) {
    list.forEachHeld(op.getWanted(),
                     [&](Index place, Word key) { k.storeResult(query, place, key); });
  }

  SearchOp op;
  SearchKernel k;
  Warp warp;
  size_t stage;
  int64_t size, width;
  std::optional<Layout> pending;
  /// The warps for one query, the candidates that each warp takes at once, and the words in their
  /// table of visited rows.
  int64_t warps = 1, share = kWarpThreads, slots = 0;
  Index query, member;
  bool isRepeat = false;
};

/// The exact search. A query's rows are dealt to `parts` warps, 32 at a time. Each warp keeps its
/// best rows, and a second kernel merges those lists.
class Scan {
public:
  Scan(ProgramBuilder &program, SearchOp op, const SearchMemory &memory,
       std::optional<Layout> pending)
      : program(program), op(op), memory(memory), pending(std::move(pending)),
        queries(program.size(op.getQueryCount())) {
    Index rows = program.size(op.getRowCount()), filling = ceilDiv(kScanWarps, max(queries, 1));
    parts = max(min(min(filling, kMostParts), ceilDiv(rows, kLeastPartRows)), 1);
    Index mostLists = queries * kMostParts;
    keys = Layout::temporaryRows(program, min(queries + kScanWarps, mostLists),
                                 Extent::fixed(op.getWanted()), program.ops().getI64Type());
  }

  void emit() {
    emitKernel("scan", "exact search", parts,
               [&](SearchKernel &k, const Warp &warp, const WarpList &best, Index query,
                   Index part) { scanPart(k, warp, best, query, part); });
    emitKernel("merge", "merge of exact searches", 1,
               [&](SearchKernel &k, const Warp &warp, const WarpList &best, Index query, Index) {
                 merge(k, warp, best, query);
               });
  }

private:
  using Body = function_ref<void(SearchKernel &, const Warp &, const WarpList &, Index, Index)>;
  static constexpr int64_t kWarps = KernelBuilder::kBlockThreads / kWarpThreads;

  /// Neighbouring warps take the same part for different queries, and so share its rows in L1.
  void emitKernel(StringRef kind, StringRef summary, Index each, Body body) {
    SearchKernel k(program, kind, op, memory);
    Warp warp(k);
    Index own = k.threadId() / kWarpThreads, number = k.blockId() * kWarps + own;
    Index query = number % k.queries(), part = number / k.queries();
    k.when(part < k.parameter(each), [&] {
      k.when(pending ? Flag(k.ops(), k.load(*pending, query)) : Flag(),
             [&] { body(k, warp, WarpList(k, warp, op.getWanted()), query, part); });
    });
    k.launch(ceilDiv(queries * each, kWarps), describe(op, summary));
  }

  void scanPart(SearchKernel &k, const Warp &warp, const WarpList &best, Index query, Index part) {
    WordArray scratch = WordArray::shared(k, 32, kWarps * WarpMeasure::kScratchWords);
    scratch = scratch.from(k.threadId() / kWarpThreads * WarpMeasure::kScratchWords);
    WarpMeasure distance(k, warp, k.distance(), query, scratch);
    std::optional<PairEmitter> filter = k.filterFor(query);
    auto [begin, end] = k.rangeOf(query);
    Index count = k.parameter(parts), start = begin + part * kWarpThreads;
    k.fold(start, end, count * kWarpThreads, {}, [&](Index first, ArrayRef<Value>) {
      Index at = first + warp.lane().index();
      Flag exists = at < end;
      Word row = k.number(at).onlyIf(exists);
      best.offer(distance.keysOf(row, k.passes(filter, row)));
      return Values();
    });
    Index list = query * count + part;
    best.forEachHeld(op.getWanted(),
                     [&](Index place, Word key) { k.store(keys, {list, place}, key.value()); });
  }

  void merge(SearchKernel &k, const Warp &warp, const WarpList &best, Index query) {
    Index count = k.parameter(parts), list = query * count, total = count * op.getWanted();
    k.fold(0, total, kWarpThreads, {}, [&](Index first, ArrayRef<Value>) {
      Index at = first + warp.lane().index();
      Word key(k.ops(), k.load(keys, {list, min(at, total - 1)}));
      best.offer(key.onlyIf(at < total));
      return Values();
    });
    best.forEachHeld(op.getWanted(),
                     [&](Index place, Word key) { k.storeResult(query, place, key); });
  }

  ProgramBuilder &program;
  SearchOp op;
  const SearchMemory &memory;
  std::optional<Layout> pending;
  Index queries, parts;
  Layout keys;
};

} // namespace

void emitGpuSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory) {
  Index queries = program.size(op.getQueryCount());
  std::optional<Layout> pending;
  if (op.getNeighbours() && op.mayScan())
    pending = Layout::temporaryRows(program, queries, {}, program.ops().getI1Type());

  for (size_t stage : llvm::seq(pending ? op.getListSizes().size() : !op.mayScan())) {
    // Size rules give all the queries to one kernel, and none to the other.
    Index areFew = stage > 0 || op.getTeam() == "warp" ? 0
                   : op.getTeam() == "block"           ? 1
                                                       : min(max(kFewQueries + 1 - queries, 0), 1);
    for (bool byBlock : {false, true})
      if (Index own = queries * (byBlock ? areFew : 1 - areFew); own.constant() != 0)
        Walk(program, op, memory, stage, byBlock, pending).emit(own);
  }
  if (op.mayScan())
    Scan(program, op, memory, pending).emit();
}

} // namespace mlir::gnn
