// Emits the pipelined loads of a block kernel's row indices.

#include "TileRows.h"

namespace mlir::gnn {

TileRows::TileRows(const TileThread &thread, const Share &share, std::optional<Layout> order,
                   ArrayRef<Layout> gathers)
    : thread(thread), share(share), position(share.begin), isReordered(order.has_value()) {
  if (order)
    streams.push_back({*order});
  for (const Layout &array : gathers)
    streams.push_back({array});
  for (auto [number, stream] : llvm::enumerate(streams))
    while (stream.entries.size() < (isReordered && number == 0 ? 3 : 2))
      loadNext(stream);
}

Index TileRows::positionOf(Index half, int64_t tilesAhead) const {
  Index tile = position + share.step * tilesAhead;
  return tile + thread.rowInTile(half);
}

void TileRows::loadNext(Stream &stream) {
  KernelBuilder &k = thread.k;
  int64_t ahead = std::ssize(stream.entries);
  Index at = isReordered && &stream != &streams[0] ? k.toIndex(streams[0].entries[ahead])
                                                   : clamped(positionOf(thread.lane % 2, ahead));
  stream.entries.push_back(
      Buffer(k, stream.array, k.ops().getDimIdentityMap(), /*writable=*/false).load({{at}}));
}

void TileRows::enter(Index next) {
  position = next;
  exchanged.clear();
  for (Stream &stream : streams)
    loadNext(stream);
}

void TileRows::leave() {
  for (Stream &stream : streams)
    stream.entries.erase(stream.entries.begin());
}

SmallVector<Value *> TileRows::carried() {
  SmallVector<Value *> all;
  for (Stream &stream : streams)
    llvm::append_range(all, llvm::make_pointer_range(stream.entries));
  return all;
}

Flag TileRows::isReal(int64_t half, bool isOfNextTile) const {
  return positionOf(half, isOfNextTile) < share.end;
}

Index TileRows::rowOf(int64_t half, bool isOfNextTile, Value indices) {
  if (!indices && !isReordered)
    return clamped(positionOf(half, isOfNextTile));
  auto holdsIndices = [&](const Stream &stream) { return stream.array.buffer == indices; };
  Value own = (indices ? *llvm::find_if(streams, holdsIndices) : streams[0]).entries[isOfNextTile];
  auto [both, isNew] = exchanged.try_emplace(own);
  if (isNew) {
    Value other = thread.exchange(own, 1);
    Flag hasUpper = equal(thread.lane % 2, 0);
    both->second = {thread.k.toIndex(hasUpper.select(own, other)),
                    thread.k.toIndex(hasUpper.select(other, own))};
  }
  return both->second[half];
}

} // namespace mlir::gnn
