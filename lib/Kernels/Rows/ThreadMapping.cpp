#include "ThreadMapping.h"

#include <numeric>

namespace mlir::gnn {

const Holding::Span &Holding::spanOf(AxisSet axes) const {
  return *llvm::find_if(spans, [&](const Span &span) { return !span.axes || (span.axes & axes); });
}

SmallVector<int64_t> Holding::widthsOf(AxisSet axes) const {
  return llvm::map_to_vector(piecesOf(axes), [&](const Piece &piece) {
    return axes >> piece.run.vectorAxis() & 1 ? piece.run.width : 1;
  });
}

ThreadMapping::ThreadMapping(AggregateOp op, const BodyAnalysis &analysis, bool onGpu)
    : space(op.getSpaceShape()), schedule(op.getScheduleAttr()), onGpu(onGpu),
      hasProducts(analysis.hasProducts()),
      batchAxes(llvm::count_if(llvm::drop_begin(space), std::mem_fn(&Extent::isDynamic))),
      open(span(analysis.openAxes(), schedule.getVector(), false)) {
  // If each slice lies along the last axis, a value that is constant along it is computed once.
  int64_t sliceUnits = schedule.getLanes() * schedule.getRepeats();
  AxisSet last = llvm::bit_floor(analysis.openAxes());
  if (Span narrower = span(last, schedule.getVector(), false); narrower.units % sliceUnits == 0)
    open = narrower;
  outer = span((analysis.outerAxes() | analysis.openAxes()) & ~axesOf(open.axes), 1, false);
  slices = llvm::divideCeilSigned(open.units, sliceUnits);
  portions = outer.units * slices;
  for (AxisSet axes : analysis.combinedSets())
    combined.push_back(span(axes, schedule.getVector(), true));
}

ThreadMapping::Span ThreadMapping::span(AxisSet axes, int64_t widest, bool isCombined) const {
  int64_t points = pointsIn(axes, space);
  if (axes == 0 || points == 0)
    return {};
  int64_t length = space[axesIn(axes).back()].size;
  // LLVM keeps only vectors of a power of two in registers across a loop on the CPU.
  int64_t vector = onGpu ? std::gcd(length, widest)
                         : std::min<int64_t>(llvm::bit_floor<uint64_t>(length), widest);
  return {axesIn(axes), vector, points / length * llvm::divideCeilSigned(length, vector),
          isCombined};
}

bool ThreadMapping::isValid() const {
  int64_t lanes = schedule.getLanes();
  if (schedule.getRepeats() > open.units || (!onGpu && (lanes != 1 || hasProducts)))
    return false;
  if (hasProducts)
    return lanes == kProductLanes && schedule.getUnroll() % 2 == 0;
  return combined.empty() || (llvm::isPowerOf2_64(lanes) && lanes <= kWarpThreads);
}

Index ThreadMapping::batchSize(ProgramBuilder &host) const {
  return host.size(ArrayRef(space).slice(1, batchAxes));
}

Run ThreadMapping::batchRun(KernelBuilder &k, Index batch) const {
  Run run{SmallVector<Index>(space.size())};
  for (size_t axis = batchAxes; axis > 0; --axis) {
    Index size = k.parameter(k.host().size(space[axis]));
    run.point[axis] = axis == 1 ? batch : batch % size;
    batch = axis == 1 ? 0 : batch / size;
  }
  return run;
}

void ThreadMapping::place(Run &run, const Span &axes, Index unit) const {
  for (int64_t axis : llvm::reverse(axes.axes)) {
    bool isFirst = axis == axes.axes.front(), isLast = axis == axes.axes.back();
    int64_t size = space[axis].size, vector = isLast ? axes.vector : 1;
    int64_t units = llvm::divideCeilSigned(size, vector);
    Index start = (isFirst ? unit : unit % units) * vector;
    unit = isFirst ? 0 : unit / units;
    if (isLast) {
      run.axis = axis;
      run.width = run.granule = vector;
    }
    if (size % vector != 0) {
      // The last vector of an axis moves back over the one before, whose results the same thread
      // then writes again. In a sum that would count twice, so there it is cut short.
      std::optional<int64_t> known = axes.isCombined ? start.constant() : std::nullopt;
      run.width = known ? std::min(vector, size - *known) : vector;
      run.granule = 1;
      start = known ? start : min(start, size - vector);
    }
    run.point[axis] = start;
  }
}

/// Along the axes of other spans, a piece has the coordinates of the first lane's first piece.
Holding ThreadMapping::hold(Run batch, Index portion, Index lane) const {
  int64_t lanes = schedule.getLanes(), sliceUnits = lanes * schedule.getRepeats();
  Index firstOpen = (outer.units == 1 ? portion : portion % slices) * sliceUnits;
  Run first = std::move(batch);
  place(first, outer, portion / slices);
  place(first, open, slices == 1 ? 0 : firstOpen);
  first.width = first.granule = 1;

  Holding holding;
  auto add = [&](const Span &axes, Index firstUnit, int64_t repeats, int64_t lastStart) {
    Holding::Span &held = holding.spans.emplace_back(axesOf(axes.axes), firstUnit);
    for (int64_t repeat : llvm::seq(repeats)) {
      Index unit = firstUnit + lane + repeat * lanes;
      // Unless they have sums to join in, lanes with nothing to hold have left already.
      bool mayOverrun =
          lastStart + (repeat + 1) * lanes > axes.units && (repeat > 0 || !combined.empty());
      Piece &piece = held.pieces.emplace_back(first, mayOverrun ? unit < axes.units : Flag());
      place(piece.run, axes, mayOverrun ? min(unit, axes.units - 1) : unit);
    }
  };
  for (const Span &axes : combined)
    add(axes, 0, llvm::divideCeilSigned(axes.units, lanes), 0);
  if (!open.axes.empty())
    add(open, slices == 1 ? 0 : firstOpen, schedule.getRepeats(), (slices - 1) * sliceUnits);
  holding.spans.push_back({0, 0, {Piece{first, equal(lane, 0)}}});
  return holding;
}

/// A row's item, and its position in the batch.
static std::pair<Index, Index> splitRow(KernelBuilder &k, Index row, Index hostItems,
                                        Index hostBatch, bool batchFirst) {
  if (hostBatch.constant() == 1)
    return {row, 0};
  Index inner = k.parameter(batchFirst ? hostBatch : hostItems);
  Index slow = row / inner, fast = row % inner;
  return batchFirst ? std::pair(slow, fast) : std::pair(fast, slow);
}

Index ThreadMapping::emitGpu(KernelBuilder &k, Index hostItems, Index hostIsTiled, bool batchFirst,
                             Body body) const {
  // Blocks start roughly in order, so all items are done for one tile of the portions before the
  // next. The rows of a warp that multiplies share a matrix, and so a portion. They are one
  // *bundle*.
  int64_t tile = std::min(schedule.getTile(), portions), lanes = schedule.getLanes();
  int64_t tiles = llvm::divideCeilSigned(portions, tile),
          rowsTogether = hasProducts ? kWarpThreads / lanes : 1;
  Index hostBatch = batchSize(k.host());
  Index hostRows = hostItems * hostBatch;
  auto ifTiled = [&](int64_t yes, int64_t no) { return hostIsTiled * (yes - no) + no; };
  Index hostBundles = ceilDiv(hostRows, rowsTogether);
  Index hostThreads = hostBundles * (ifTiled(tile, portions) * (rowsTogether * lanes));
  Index hostTileBlocks = ceilDiv(hostThreads, KernelBuilder::kBlockThreads);

  Index block = k.blockId(), firstPortion = 0;
  if (tiles > 1) {
    Index tileBlocks = k.parameter(hostTileBlocks);
    Index number = block / tileBlocks;
    block = block - number * tileBlocks;
    firstPortion = number * tile;
  }
  Index blockStart = block * KernelBuilder::kBlockThreads;
  Index thread = blockStart + k.threadId();
  Index group = thread / lanes, lane = thread % lanes;
  Index bundle = group / rowsTogether;
  Flag isTiled = equal(k.parameter(hostIsTiled), 1);
  auto byTile = [&](auto divide) {
    Index inTiles = divide(bundle, tile), inWholeRows = divide(bundle, portions);
    return select(isTiled, inTiles, inWholeRows, k.ops());
  };
  Index portion = firstPortion + byTile(std::modulus<Index>());
  Index firstRow = byTile(std::divides<Index>()) * rowsTogether, rows = k.parameter(hostRows);
  Flag hasWork = firstRow < rows;
  if (portions % tile != 0)
    hasWork = hasWork & (portion < portions);
  if (combined.empty() && open.units % (lanes * schedule.getRepeats()) != 0)
    hasWork = hasWork & (portion * (lanes * schedule.getRepeats()) + lane < open.units);

  k.when(hasWork, [&] {
    Index row = firstRow + group % rowsTogether;
    Flag exists = hasProducts ? row < rows : Flag();
    auto [item, batch] =
        splitRow(k, select(exists, row, firstRow, k.ops()), hostItems, hostBatch, batchFirst);
    body(item, exists, hold(batchRun(k, batch), portion, lane));
  });
  return hostTileBlocks * ifTiled(tiles, 1);
}

Index ThreadMapping::emitCpu(KernelBuilder &k, Index hostItems, bool batchFirst,
                             Index hostRowsPerTask, Body body) const {
  Index hostBatch = batchSize(k.host());
  Index hostRows = hostItems * hostBatch, rowsPerTask = k.parameter(hostRowsPerTask);
  Index first = k.blockId() * rowsPerTask;
  k.forEach(first, min(first + rowsPerTask, k.parameter(hostRows)), [&](Index row) {
    auto [item, batch] = splitRow(k, row, hostItems, hostBatch, batchFirst);
    Run run = batchRun(k, batch);
    k.forEach(0, portions, [&](Index portion) { body(item, true, hold(run, portion, 0)); });
  });
  return ceilDiv(hostRows, hostRowsPerTask);
}

} // namespace mlir::gnn
