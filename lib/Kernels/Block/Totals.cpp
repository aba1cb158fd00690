// Emits the accumulation, the partial stores and the join of weights' and biases' gradients.

#include "Totals.h"

#include "../Builder/TensorCores.h"
#include "../Builder/Warp.h"

#include <map>
#include <numeric>

namespace mlir::gnn {

constexpr int64_t kUnitSide = OuterTiling::kSide, kSetsInUnit = kUnitSide / 8;
/// The join takes this many adjacent elements together: one 32-byte sector of each partial sum.
constexpr int64_t kJoinedRun = 8;

/// Locates sum number `at` among a thread's 32 in one unit: its set of rows, its set of columns,
/// and which of the lane's two adjacent columns it is. Sums are numbered in the order of the `mma`
/// instructions and their results.
struct PlaceInSquare {
  explicit PlaceInSquare(int64_t at)
      : setDown(at / (4 * kSetsInUnit) * 2 + at / 2 % 2), setAcross(at / 4 % kSetsInUnit),
        position(at % 2) {}
  int64_t setDown, setAcross, position;
};

Total::Total(const TileThread &thread, Value sum, Layout result, const Shares &shares)
    : thread(thread), shares(shares), shape{1, columnsOf(sum)}, partsInShare(TileShape::kWarps),
      result(std::move(result)) {
  int64_t count = thread.tile.groupsOf(shape[1]);
  padded = {1, static_cast<int64_t>(llvm::alignTo(shape[1], kUnitSide))};
  if (!sum.getDefiningOp<CollapseOp>()) {
    shape[0] = shapeOf(sum).end()[-2].size;
    padded[0] = static_cast<int64_t>(llvm::alignTo(shape[0], kUnitSide));
    tiling = OuterTiling::of(shape[0], shape[1]);
    // With a lookup there may be many matrices, each with its own partial sums. One slice keeps
    // that memory small.
    if (shares.areFew())
      tiling->slices = 1;
    partsInShare = tiling->slices;
    count = tiling->registers();
  }
  Type f32 = thread.k.ops().getF32Type();
  sums.assign(count, thread.k.constant(f32, 0));
  partials = Layout::temporaryRows(thread.k.host(), shares.mostShares * partsInShare,
                                   {Extent::fixed(padded[0]), Extent::fixed(padded[1])}, f32);
}

void Total::addColumns(Value piece, int64_t group) {
  // This sums over the warp's eight quads, and leaves each lane with the total of one column.
  KernelBuilder &k = thread.k;
  Value everyLane = membersOfGroup(k, kWarpThreads);
  SmallVector<LaneTotal> totals = combineEachOverLanes(
      k, Reducer::Sum, k.elementsOf(piece), thread.lane, kWarpThreads, everyLane, kQuadLanes);
  sums[group] = k.add(sums[group], totals[0].value);
}

Index Total::slice() const { return thread.warp / (tiling->warps[0] * tiling->warps[1]); }

Index Total::firstUnit(int64_t side) const {
  Index place = side == 0 ? thread.warp : thread.warp / tiling->warps[0];
  return place % tiling->warps[side] * tiling->units[side];
}

Total::Units Total::units() const {
  Units own;
  for (int64_t side : {0, 1})
    for (int64_t unit : llvm::seq(tiling->units[side]))
      own[side].push_back(min(firstUnit(side) + unit, padded[side] / kUnitSide - 1));
  return own;
}

std::pair<Index, int64_t> Total::stepsIn(const SharedRows &rows) const {
  int64_t steps = rows.steps() / tiling->slices;
  return {slice() % tiling->slices * steps, steps};
}

Values Total::multiplyTile(const SharedRows &left, const SharedRows &right,
                           ArrayRef<Value> initial) const {
  KernelBuilder &k = thread.k;
  Units own = units();
  auto [firstStep, steps] = stepsIn(left);

  // `thread.zero` hides the trip count. If ptxas unrolled this loop, it would delay the `mma`
  // instructions and spill their operands meanwhile.
  return k.fold(0, thread.zero + steps, 1, initial, [&](Index turn, ArrayRef<Value> before) {
    Index step = firstStep + turn;
    auto lefts = llvm::map_to_vector<2>(
        own[0], [&](Index unit) { return left.loadTransposed(step, unit, /*isLeft=*/true); });
    auto rights = llvm::map_to_vector<2>(
        own[1], [&](Index unit) { return right.loadTransposed(step, unit, /*isLeft=*/false); });
    Values after(before);
    size_t at = 0;
    Values zeros(4, k.constant(k.ops().getF32Type(), 0));
    for (const auto &a : lefts) {
      for (const auto &b : rights) {
        for (int64_t down = 0; down < kSetsInUnit; down += 2) {
          for (int64_t across = 0; across < kSetsInUnit; ++across, at += 4) {
            auto multiply = [&](size_t leftPart, size_t rightPart, ArrayRef<Value> addends) {
              const auto &[c, d] = a[leftPart];
              const auto &[e, f] = b[rightPart];
              return multiplyFragments(
                  k, thread.tile.element,
                  {c[down], c[down + 1], d[down], d[down + 1], e[across], f[across]}, addends);
            };
            if (!thread.tile.isSplit) {
              llvm::copy(multiply(0, 0, before.slice(at, 4)), &after[at]);
              continue;
            }
            // Tensor cores round sums towards 0, and over many rows that bias would grow. So each
            // step starts from 0, and an ordinary addition accumulates it.
            Values mixed = multiply(1, 0, multiply(0, 1, zeros));
            for (auto [offset, term] : llvm::enumerate(multiply(0, 0, mixed)))
              after[at + offset] = k.add(before[at + offset], term);
          }
        }
      }
    }
    return after;
  });
}

Values Total::multiplyInFloat32(const SharedRows &left, const SharedRows &right) const {
  KernelBuilder &k = thread.k;
  Units own = units();
  auto [firstStep, steps] = stepsIn(left);
  Values zeros(sums.size(), k.constant(k.ops().getF32Type(), 0));
  return k.foldCompactly(
      0, thread.zero + steps * kOctetRows, zeros, [&](Index turn, ArrayRef<Value> before) {
        Index row = firstStep * kOctetRows + turn;
        // In TF32, piece `position` of a unit holds that position's column of all four sets.
        auto load = [&](const SharedRows &rows, Index unit, Index position) {
          return k.elementsOf(
              thread.asBits(rows.loadPiece(row, unit * (kUnitSide / kSetsInUnit) + position)));
        };
        Values after;
        for (Index down : own[0]) {
          Values lefts = load(left, down, thread.quad);
          for (Index across : own[1]) {
            Index first = thread.laneInQuad * 2;
            std::array rights = {load(right, across, first), load(right, across, first + 1)};
            for (int64_t at : llvm::seq(kUnitSide)) {
              auto [setDown, setAcross, position] = PlaceInSquare(at);
              after.push_back(
                  k.multiplyAdd(lefts[setDown], rights[position][setAcross], before[after.size()]));
            }
          }
        }
        return after;
      });
}

static Value sumOf(KernelBuilder &k, ArrayRef<Value> terms) {
  return k.combineElements(Reducer::Sum, k.vectorFrom(terms));
}

Value Total::sumWithoutPadding(ArrayRef<Value> terms) const {
  KernelBuilder &k = thread.k;
  auto ifReal = [&](Value term, int64_t side, Index unit, int64_t set, Index position) {
    if (shape[side] == padded[side])
      return term;
    Index first = unit * kUnitSide + thread.zero;
    Flag isReal = first + SharedRows::columnOf(thread.tile, set, position) < shape[side];
    return isReal.select(term, k.constant(term.getType(), 0));
  };
  Units own = units();
  Values rowSums;
  for (Index down : own[0]) {
    std::array<Values, kSetsInUnit> rows;
    for (Index across : own[1]) {
      for (int64_t at : llvm::seq(kUnitSide)) {
        auto [setDown, setAcross, position] = PlaceInSquare(at);
        rows[setDown].push_back(
            ifReal(terms.consume_front(), 1, across, setAcross, thread.laneInQuad * 2 + position));
      }
    }
    for (int64_t set : llvm::seq(kSetsInUnit))
      rowSums.push_back(ifReal(sumOf(k, rows[set]), 0, down, set, thread.quad));
  }
  return sumOf(k, rowSums);
}

Flag Total::hasOverflowed(ArrayRef<Value> terms) const {
  KernelBuilder &k = thread.k;
  auto isLost = [&](Value sum) { return !Flag(k.ops(), isFinite(k, sum)); };
  Value sum = sumOf(k, terms);
  // A slot's padding may hold anything, even NaN. Masking it costs more than the sum does, so do
  // that only if the plain sum is not finite.
  if (shape != padded)
    sum = k.choose(isLost(sum), [&] { return Values{sumWithoutPadding(terms)}; }, sum)[0];
  return isLost(sum);
}

void Total::addOuterProducts(const SharedRows &left, const SharedRows &right) {
  if (!thread.tile.isSplit) {
    sums = multiplyTile(left, right, sums);
    return;
  }
  KernelBuilder &k = thread.k;
  Type f32 = k.ops().getF32Type();
  Values terms = multiplyTile(left, right, Values(sums.size(), k.constant(f32, 0)));
  Flag isLost = hasOverflowed(terms);
  terms = k.choose(isLost, [&] { return multiplyInFloat32(left, right); }, terms);
  Value one = k.constant(f32, 1), scale = isLost.select(one, k.constant(f32, kUnscaling));
  for (auto [sum, term] : llvm::zip_equal(sums, terms))
    sum = k.multiplyAdd(term, scale, sum);
}

void Total::storePartialSums(const Share &share) const {
  KernelBuilder &k = thread.k;
  TileShape tile = thread.tile;
  Buffer buffer(k, partials, AffineMap::getMultiDimIdentityMap(3, k.ops().getContext()),
                /*writable=*/true);
  Index first = share.number * partsInShare, own = tiling ? slice() : thread.warp,
        part = first + own;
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
      Flag isNeeded = own < partsInShare, isInside = isNeeded & (top < padded[0]);
      k.when(isInside & (left < padded[1]), [&] {
        Buffer square = buffer.from({{part, row, column}});
        std::map<std::pair<int64_t, int64_t>, Value> placed;
        for (int64_t at : llvm::seq(kUnitSide)) {
          auto [setDown, setAcross, position] = PlaceInSquare(at);
          placed[{*SharedRows::columnOf(tile, setDown, 0).constant(),
                  *SharedRows::columnOf(tile, setAcross, position).constant()}] = rest[at];
        }
        int64_t adjacent = tile.isTf32() ? 4 : 2;
        Values run;
        for (auto [place, sum] : placed) {
          run.push_back(sum);
          if (std::ssize(run) == adjacent)
            square.store(k.vectorFrom(std::exchange(run, {})),
                         {{0, place.first, place.second + 1 - adjacent}, adjacent, adjacent});
        }
      });
      rest = rest.drop_front(kUnitSide);
    }
  }
}

int64_t Total::runsOfMatrix() const {
  return shape[0] * llvm::divideCeilSigned(shape[1], kJoinedRun);
}

void Total::joinRun(KernelBuilder &k, Index number, int64_t lanes) const {
  MLIRContext *context = k.ops().getContext();
  Buffer parts(k, partials, AffineMap::getMultiDimIdentityMap(3, context), /*writable=*/false);
  Buffer joined(k, result, AffineMap::getMinorIdentityMap(3, result.strides.size(), context),
                /*writable=*/true);
  int64_t runsInRow = llvm::divideCeilSigned(shape[1], kJoinedRun);
  Index matrix = number / runsOfMatrix(), run = number % runsOfMatrix();
  Index row = run / runsInRow, column = run % runsInRow * kJoinedRun, lane = k.threadId() % lanes;
  auto [first, last] = shares.numbersOf(k, matrix);
  Index begin = first * partsInShare + lane;
  Value zeros = k.constant(KernelBuilder::vectorOf(k.ops().getF32Type(), kJoinedRun), 0);
  Value own =
      k.fold(begin, last * partsInShare, lanes, zeros, [&](Index part, ArrayRef<Value> sum) {
        return Values{k.add(sum[0], parts.load({{part, row, column}, kJoinedRun, kJoinedRun}))};
      })[0];
  Value total = k.forEachElement(
      own, [&](Value element) { return k.combineLanes(Reducer::Sum, element, lanes); });
  int64_t length = std::gcd(shape[1], kJoinedRun);
  Values elements = k.elementsOf(total);
  k.when(equal(lane, 0), [&] {
    for (int64_t at = 0; at < kJoinedRun; at += length)
      k.when(column < shape[1] - at, [&] {
        joined.store(k.vectorFrom(ArrayRef(elements).slice(at, length)),
                     {{matrix, row, column + at}, length, length});
      });
  });
}

void Total::join(ProgramBuilder &program, ArrayRef<const Total *> totals) {
  const Shares &shares = totals[0]->shares;
  int64_t lanes =
      shares.areFew()
          ? 1
          : kWarpThreads /
                std::min<int64_t>(llvm::bit_floor<uint64_t>(*shares.matrices.constant()), 8);
  KernelBuilder k(program, "join", /*onGpu=*/true);
  Index first = k.blockId() * KernelBuilder::kBlockThreads, number = (first + k.threadId()) / lanes;
  Index matrices = k.parameter(shares.matrices);
  int64_t runs = 0;
  for (const Total *total : totals) {
    Index own = number - matrices * runs;
    Flag hasBegun = Index(-1) < own;
    k.when(hasBegun & (own < matrices * total->runsOfMatrix()),
           [&] { total->joinRun(k, own, lanes); });
    runs += total->runsOfMatrix();
  }
  k.launch(ceilDiv(shares.matrices * (runs * lanes), KernelBuilder::kBlockThreads),
           "join the partial sums of the blocks");
}

} // namespace mlir::gnn
