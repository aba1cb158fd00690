#include "ThreadMapping.h"

namespace mlir::gnn {

ThreadMapping::ThreadMapping(Shape shape, ScheduleAttr schedule, unsigned summedAxes)
    : space(std::move(shape)), schedule(schedule),
      freeRepeats(summedAxes ? 1 : schedule.getRepeats()) {
  unsigned firstStatic =
      1 + llvm::count_if(llvm::drop_begin(space), std::mem_fn(&Extent::isDynamic));
  unsigned firstSummed = space.size() - summedAxes;
  free = span(firstStatic, firstSummed);
  summed = span(firstSummed, space.size());
}

int64_t ThreadMapping::unitsOf(unsigned axis) const {
  int64_t size = space[axis].size;
  return axis + 1 == space.size() ? llvm::divideCeilSigned(size, schedule.getVector()) : size;
}

ThreadMapping::Span ThreadMapping::span(unsigned begin, unsigned end) const {
  int64_t units = 1;
  for (unsigned axis : llvm::seq(begin, end))
    units *= unitsOf(axis);
  return {begin, end, units};
}

bool ThreadMapping::isValid(bool onGpu) const {
  int64_t width = free.begin == space.size() ? 1 : space.back().size;
  int64_t vector = schedule.getVector(), lanes = schedule.getLanes(),
          repeats = schedule.getRepeats();
  if (vector > width || (onGpu ? width % vector != 0 : lanes != 1))
    return false;
  if (summed.begin == summed.end)
    return lanes == 1 && repeats <= free.units;
  return repeats == llvm::divideCeilSigned(summed.units, lanes);
}

int64_t ThreadMapping::threadsPerItem() const {
  return llvm::divideCeilSigned(free.units, freeRepeats) * schedule.getLanes();
}

Index ThreadMapping::batchSize(ProgramBuilder &host) const {
  return host.size(ArrayRef(space).slice(1, free.begin - 1));
}

Run ThreadMapping::batchRun(KernelBuilder &k, Index batch) const {
  Run run{SmallVector<Index>(space.size())};
  for (unsigned axis = free.begin - 1; axis > 0; --axis) {
    Index size = k.parameter(k.host().size(space[axis]));
    run.point[axis] = axis == 1 ? batch : batch % size;
    batch = axis == 1 ? 0 : batch / size;
  }
  return run;
}

void ThreadMapping::place(Run &run, Span axes, Index unit) const {
  for (unsigned axis : llvm::reverse(llvm::seq(axes.begin, axes.end))) {
    run.point[axis] = axis == axes.begin ? unit : unit % unitsOf(axis);
    unit = axis == axes.begin ? 0 : unit / unitsOf(axis);
    if (axis + 1 < space.size())
      continue;

    int64_t size = space[axis].size, vector = schedule.getVector();
    Index start = run.point[axis] * vector;
    run.width = run.granule = vector;
    if (size % vector != 0) {
      // The last vector of a line moves back over the one before, whose results the same thread
      // then writes again. In a sum that would count twice, so there it is cut short.
      std::optional<int64_t> known = summed.begin == summed.end ? std::nullopt : start.constant();
      run.width = known ? std::min(vector, size - *known) : vector;
      run.granule = 1;
      start = known ? start : min(start, size - vector);
    }
    run.point[axis] = start;
  }
}

SmallVector<Piece> ThreadMapping::pieces(const Run &batch, Index firstUnit, int64_t unitStep,
                                         Index lane) const {
  SmallVector<Piece> held;
  auto hold = [&](Run run, Span axes, Index unit, bool mayOverrun) {
    Flag valid = mayOverrun ? unit < axes.units : Flag();
    place(run, axes, mayOverrun ? min(unit, axes.units - 1) : unit);
    held.push_back({run, valid});
  };
  if (summed.begin == summed.end) {
    bool fillsEvenly = free.units % (unitStep * freeRepeats) == 0;
    for (int64_t repeat : llvm::seq(freeRepeats))
      hold(batch, free, firstUnit + unitStep * repeat, repeat > 0 && !fillsEvenly);
    return held;
  }
  Run outer = batch;
  place(outer, free, firstUnit);
  int64_t lanes = schedule.getLanes();
  for (int64_t repeat : llvm::seq(schedule.getRepeats()))
    hold(outer, summed, lane + repeat * lanes, (repeat + 1) * lanes > summed.units);
  return held;
}

Index ThreadMapping::emitGpu(KernelBuilder &k, Index hostItems, bool batchFirst, Body body) const {
  // Blocks start roughly in order, so all items are done for one slice of the columns before the
  // next.
  Index hostBatch = batchSize(k.host());
  Index hostRows = hostItems * hostBatch;
  int64_t tile = schedule.getTile(),
          slices = llvm::divideCeilSigned(free.units, tile * freeRepeats);
  Index hostThreads = hostRows * (tile * schedule.getLanes());
  Index hostSliceBlocks = ceilDiv(hostThreads, KernelBuilder::kBlockThreads);

  Index block = k.blockId(), slice = 0;
  if (slices > 1) {
    Index sliceBlocks = k.parameter(hostSliceBlocks);
    slice = block / sliceBlocks;
    block = block - slice * sliceBlocks;
  }
  Index blockStart = block * KernelBuilder::kBlockThreads;
  Index thread = blockStart + k.threadId();
  Index group = thread / schedule.getLanes();
  Index row = group / tile;
  Index column = group - row * tile;
  Index firstUnit = column + slice * (tile * freeRepeats);
  Flag inRows = row < k.parameter(hostRows);

  k.when(inRows & (firstUnit < free.units), [&] {
    Index item = row, batch = 0;
    if (hostBatch.constant() != 1) {
      Index inner = k.parameter(batchFirst ? hostBatch : hostItems);
      item = row % inner;
      batch = row / inner;
      if (batchFirst)
        std::swap(item, batch);
    }
    Run run = batchRun(k, batch);
    body(item, pieces(run, firstUnit, tile, thread % schedule.getLanes()));
  });
  return hostSliceBlocks * slices;
}

Index ThreadMapping::emitCpu(KernelBuilder &k, Index hostItems, int64_t itemsPerBlock,
                             Body body) const {
  Index first = k.blockId() * itemsPerBlock;
  Index items = k.parameter(hostItems), batches = k.parameter(batchSize(k.host()));
  k.forEach(first, min(first + itemsPerBlock, items), [&](Index item) {
    k.forEach(0, batches, [&](Index batch) {
      Run run = batchRun(k, batch);
      k.forEach(0, llvm::divideCeilSigned(free.units, freeRepeats),
                [&](Index slice) { body(item, pieces(run, slice * freeRepeats, 1, 0)); });
    });
  });
  return ceilDiv(hostItems, itemsPerBlock);
}

} // namespace mlir::gnn
