// Computes, from a thread's number, its item and the coordinates of the pieces that it holds.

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
  // If slices divide the last open axis evenly, treat the other open axes as outer ones. A thread
  // then computes a value that is constant along the last axis once, and not for each repeat.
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
  // On the CPU, LLVM keeps a vector in registers across a loop only if its width is a power of two.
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
      // The width does not divide the axis. Move the last vector back to overlap the one before;
      // the same thread then writes some results twice. A reduction across the axis would count the
      // overlap twice, so there the last vector is shortened instead.
      std::optional<int64_t> known = axes.isCombined ? start.constant() : std::nullopt;
      run.width = known ? std::min(vector, size - *known) : vector;
      run.granule = 1;
      start = known ? start : min(start, size - vector);
    }
    run.point[axis] = start;
  }
}

/// The pieces that `lane` holds of `portion`. Along the axes of other spans, a piece has the
/// coordinates of the first lane's first piece.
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
      // A lane whose first piece is out of range has already exited, unless it is needed for
      // shuffles.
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

/// Splits a flat row number into its item and its position in the batch axes.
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
  // Thread blocks start roughly in order, so numbering them tile by tile finishes all items for one
  // tile before the next.
  //
  // With tensor cores, the rows of a warp use the same columns of the weight matrix, so they must
  // take the same portion. Such rows form a *bundle*; otherwise a bundle is one row.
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
