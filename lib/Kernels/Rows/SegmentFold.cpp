// Emits a segment's unrolled loop, and the predicated remainder after it.

#include "SegmentFold.h"

namespace mlir::gnn {

Value loadElement(KernelBuilder &k, const Layout &vector, Index position) {
  return Buffer(k, vector, k.ops().getDimIdentityMap(), /*writable=*/false).load({{position}});
}

Values SegmentFold::loadIndices(Index first, int64_t count, bool mayOverrun) const {
  Values indices;
  for (int64_t ahead : llvm::seq(indexArrays.empty() ? 0 : count)) {
    Index position = first + segment.step * ahead;
    indices.append(k.choose(mayOverrun ? position < segment.end : Flag(), [&] {
      return llvm::map_to_vector(
          indexArrays, [&](const Layout &array) { return loadElement(k, array, position); });
    }));
  }
  return indices;
}

Values SegmentFold::foldBatch(Index first, int64_t count, bool mayOverrun,
                              ArrayRef<Value> carried) const {
  size_t carriedIndices = readsAhead ? unroll * indexArrays.size() : 0;
  Values indices = readsAhead ? Values(carried.take_back(carriedIndices))
                              : loadIndices(first, count, mayOverrun);
  SmallVector<Step> steps;
  for (int64_t ahead : llvm::seq(count)) {
    Index position = first + segment.step * ahead;
    Flag valid = segment.warpSteps || (mayOverrun && ahead > 0) ? position < segment.end : Flag();
    steps.push_back(
        {select(valid, position, segment.warpSteps ? 0 : first, k.ops()), valid,
         Values(ArrayRef(indices).slice(ahead * indexArrays.size(), indexArrays.size()))});
  }
  SmallVector<Accumulator::Message> batch;
  for (auto [step, parts] : llvm::zip_equal(steps, messagesOf(steps)))
    batch.push_back({parts, step.valid});
  Values state =
      accumulator.absorb(carried.drop_back(carriedIndices), batch, equal(first, segment.begin));
  afterBatch();
  return state;
}

Values SegmentFold::emit(ArrayRef<Value> initial) const {
  Values carried(initial);
  size_t stateSize = carried.size();
  if (segment.isOneStep)
    return foldBatch(segment.begin, 1, false, carried);
  if (readsAhead)
    carried.append(loadIndices(segment.begin, unroll, true));

  if (segment.warpSteps)
    return k.fold(0, *segment.warpSteps, unroll, carried, [&](Index done, ArrayRef<Value> before) {
      return foldBatch(segment.begin + done, unroll, true, before);
    });

  // Whole batches are folded in a loop, and then what is left in one predicated batch.
  Index stride = segment.step * unroll;
  Index batches = ceilDiv(segment.end - segment.begin, segment.step) / unroll;
  Index rest = segment.begin + batches * stride;
  carried = k.fold(segment.begin, rest, stride, carried, [&](Index first, ArrayRef<Value> before) {
    Values next = readsAhead ? loadIndices(first + stride, unroll, true) : Values();
    Values state = foldBatch(first, unroll, false, before);
    state.append(next);
    return state;
  });
  Values state(ArrayRef(carried).take_front(stateSize));
  if (unroll == 1)
    return state;
  return k.choose(
      rest < segment.end, [&] { return foldBatch(rest, unroll - 1, true, carried); }, state);
}

} // namespace mlir::gnn
