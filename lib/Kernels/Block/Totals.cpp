#include "Totals.h"

#include "../TensorCores.h"

#include <map>

namespace mlir::gnn {

constexpr int64_t kUnitSide = OuterTiling::kSide, kSetsInUnit = kUnitSide / 8;
/// The elements that one warp joins, which are a sector of each partial sum.
constexpr int64_t kJoinedRun = 8;

Total::Total(const TileThread &thread, Value sum, Layout result, Index mostBlocks)
    : thread(thread), shape{1, columnsOf(sum)}, partsInBlock(TileShape::kWarps),
      result(std::move(result)) {
  int64_t count = thread.tile.groupsOf(shape[1]);
  padded = {1, static_cast<int64_t>(llvm::alignTo(shape[1], kUnitSide))};
  if (sum.getDefiningOp<OuterSumOp>()) {
    shape[0] = shapeOf(sum)[0].size;
    padded[0] = static_cast<int64_t>(llvm::alignTo(shape[0], kUnitSide));
    tiling = OuterTiling::of(shape[0], shape[1]);
    partsInBlock = tiling->slices;
    count = tiling->registers();
  }
  Type f32 = thread.k.ops().getF32Type();
  sums.assign(count, thread.k.constant(f32, 0));
  partials = Layout::temporaryRows(thread.k.host(), mostBlocks * partsInBlock,
                                   {Extent::fixed(padded[0]), Extent::fixed(padded[1])}, f32);
}

void Total::addColumns(Value piece, int64_t group) {
  // The quads swap halves of their columns as they add, and each ends with one column.
  KernelBuilder &k = thread.k;
  Values columns = k.elementsOf(piece);
  for (int64_t distance = kWarpThreads / 2; distance >= kQuadLanes; distance /= 2) {
    size_t half = columns.size() / 2;
    if (half == 0) {
      columns[0] = k.add(columns[0], thread.exchange(columns[0], distance));
      continue;
    }
    Flag keepsLow = equal(thread.lane & distance, 0);
    for (size_t at = 0; at < half; ++at) {
      Value kept = keepsLow.select(columns[at], columns[at + half]);
      Value given = keepsLow.select(columns[at + half], columns[at]);
      columns[at] = k.add(kept, thread.exchange(given, distance));
    }
    columns.truncate(half);
  }
  sums[group] = k.add(sums[group], columns[0]);
}

Index Total::firstUnit(int64_t side) const {
  Index place = side == 0 ? thread.warp : thread.warp / tiling->warps[0];
  return place % tiling->warps[side] * tiling->units[side];
}

void Total::addOuterProducts(const SharedRows &left, const SharedRows &right) {
  KernelBuilder &k = thread.k;
  // A square past the edge repeats the last one, and is never stored.
  std::array<SmallVector<Index>, 2> units;
  for (int64_t side : {0, 1})
    for (int64_t unit : llvm::seq(tiling->units[side]))
      units[side].push_back(min(firstUnit(side) + unit, padded[side] / kUnitSide - 1));
  int64_t steps = left.steps() / tiling->slices;
  Index firstStep = thread.warp / (tiling->warps[0] * tiling->warps[1]) * steps;

  sums = k.fold(0, steps, 1, sums, [&](Index turn, ArrayRef<Value> before) {
    Index step = firstStep + turn;
    auto lefts = llvm::map_to_vector(
        units[0], [&](Index unit) { return left.loadTransposed(step, unit, /*isLeft=*/true); });
    auto rights = llvm::map_to_vector(
        units[1], [&](Index unit) { return right.loadTransposed(step, unit, /*isLeft=*/false); });
    Values after;
    for (const auto &[a, b] : lefts)
      for (const auto &[c, d] : rights)
        for (int64_t down = 0; down < kSetsInUnit; down += 2)
          for (int64_t across : llvm::seq(kSetsInUnit))
            after.append(multiplyFragments(
                k, thread.tile.element,
                {a[down], a[down + 1], b[down], b[down + 1], c[across], d[across]},
                before.slice(after.size(), 4)));
    return after;
  });
}

void Total::storePartialSums() const {
  KernelBuilder &k = thread.k;
  TileShape tile = thread.tile;
  Buffer buffer(k, partials, AffineMap::getMultiDimIdentityMap(3, k.ops().getContext()),
                /*writable=*/true);
  Index first = k.blockId() * partsInBlock,
        part = first + thread.warp / (TileShape::kWarps / partsInBlock);
  if (!tiling) {
    Index within = thread.quad / (kOctetRows / tile.pieceColumns());
    for (auto [group, sum] : llvm::enumerate(sums))
      buffer.store(sum, {{part, 0, thread.columnIn(static_cast<int64_t>(group)) + within}});
    return;
  }
  ArrayRef<Value> rest = sums;
  for (int64_t down : llvm::seq(tiling->units[0])) {
    for (int64_t across : llvm::seq(tiling->units[1])) {
      Index top = (firstUnit(0) + down) * kUnitSide, left = (firstUnit(1) + across) * kUnitSide;
      Index row = top + SharedRows::columnOf(tile, 0, thread.quad);
      Index column = left + SharedRows::columnOf(tile, 0, thread.laneInQuad * 2);
      Flag isInside = top < padded[0];
      k.when(isInside & (left < padded[1]), [&] {
        Buffer own = buffer.from({{part, row, column}});
        // The sums come in the order of `addOuterProducts`, and then of the instruction's results.
        std::map<std::pair<int64_t, int64_t>, Value> placed;
        for (int64_t at : llvm::seq(kUnitSide)) {
          int64_t setDown = at / (4 * kSetsInUnit) * 2 + at / 2 % 2,
                  setAcross = at / 4 % kSetsInUnit;
          placed[{*SharedRows::columnOf(tile, setDown, 0).constant(),
                  *SharedRows::columnOf(tile, setAcross, at % 2).constant()}] = rest[at];
        }
        int64_t adjacent = tile.isTf32() ? 4 : 2;
        Values run;
        for (auto [place, sum] : placed) {
          run.push_back(sum);
          if (std::ssize(run) == adjacent)
            own.store(k.vectorFrom(std::exchange(run, {})),
                      {{0, place.first, place.second + 1 - adjacent}, adjacent, adjacent});
        }
      });
      rest = rest.drop_front(kUnitSide);
    }
  }
}

void Total::joinRun(KernelBuilder &k, Index run, Index blocks) const {
  MLIRContext *context = k.ops().getContext();
  Buffer parts(k, partials, AffineMap::getMultiDimIdentityMap(3, context), /*writable=*/false);
  Buffer joined(k, result, AffineMap::getMinorIdentityMap(2, result.strides.size(), context),
                /*writable=*/true);
  int64_t runsInRow = llvm::divideCeilSigned(shape[1], kJoinedRun);
  Index row = run / runsInRow, column = run % runsInRow * kJoinedRun,
        lane = k.threadId() % kWarpThreads;
  Value zeros = k.constant(KernelBuilder::vectorOf(k.ops().getF32Type(), kJoinedRun), 0);
  Value own = k.fold(
      lane, blocks * partsInBlock, kWarpThreads, zeros, [&](Index part, ArrayRef<Value> sum) {
        return Values{k.add(sum[0], parts.load({{part, row, column}, kJoinedRun, kJoinedRun}))};
      })[0];
  Value chosen;
  for (auto [at, element] : llvm::enumerate(k.elementsOf(own))) {
    Value total = k.combineLanes(Reducer::Sum, element, kWarpThreads);
    chosen = chosen ? equal(lane, static_cast<int64_t>(at)).select(total, chosen) : total;
  }
  k.when(lane < min(Index(shape[1]) - column, kJoinedRun),
         [&] { joined.store(chosen, {{row, column + lane}}); });
}

void Total::join(ProgramBuilder &program, ArrayRef<const Total *> totals, Index blocks) {
  constexpr int64_t kWarpsInBlock = KernelBuilder::kBlockThreads / kWarpThreads;
  KernelBuilder k(program, "join", /*onGpu=*/true);
  Index first = k.blockId() * kWarpsInBlock, warp = first + k.threadId() / kWarpThreads,
        count = k.parameter(blocks);
  int64_t begin = 0;
  for (const Total *total : totals) {
    int64_t end = begin + total->shape[0] * llvm::divideCeilSigned(total->shape[1], kJoinedRun);
    Flag hasBegun = Index(begin - 1) < warp;
    k.when(hasBegun & (warp < end), [&] { total->joinRun(k, warp - begin, count); });
    begin = end;
  }
  k.launch(llvm::divideCeilSigned(begin, kWarpsInBlock), "join the partial sums of the blocks");
}

} // namespace mlir::gnn
