// Sizes a block kernel's grid, and emits each thread block's loop over its shares.

#include "Shares.h"

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

namespace mlir::gnn {

/// Partial sums are allocated before the device is known, so at most this many multiprocessors are
/// used.
constexpr int64_t kMaxMultiprocessors = 192;
/// Loading another matrix and storing its gradient take about as long as processing this many rows.
constexpr int64_t kGapRows = 2 * TileShape::kRows;

Index findPartition(KernelBuilder &k, Index count, function_ref<Flag(Index)> isBefore) {
  constexpr int64_t kLargestCount = int64_t{1} << 40;
  Builder &b = k.ops();
  int64_t bits = llvm::bit_width<uint64_t>(count.constant().value_or(kLargestCount));
  Values initial = {Index(0).value(b), Index(int64_t{1} << (bits - 1)).value(b)};
  return {b, k.fold(0, bits, 1, initial, [&](Index, ArrayRef<Value> carried) {
            Index last = Index(b, carried[0]) + Index(b, carried[1]) - 1;
            auto advance = [&]() -> Values {
              Index next = last + 1;
              return {isBefore(last).select(next.value(b), carried[0])};
            };
            // If `count` is 2^n - 1, no probe reaches it, so the bounds check can be left out.
            bool staysInside = count.constant() && llvm::isMask_64(*count.constant());
            Value found = k.choose(staysInside ? Flag() : last < count, advance, carried[0])[0];
            return Values{found, (Index(b, carried[1]) / 2).value(b)};
          })[0]};
}

Shares::Shares(ProgramBuilder &program, const BlockPlan &plan, std::optional<Layout> offsets)
    : matrices(std::max<int64_t>(plan.rows.heads, 1)), offsets(std::move(offsets)),
      rows(program.size(plan.rows.count)) {
  Builder &host = program.ops();
  Index multiprocessors(host, gpugraph::MultiprocessorsOp::create(host, host.getI64Type()));
  Index resident = min(multiprocessors, kMaxMultiprocessors) * plan.blocksPerMultiprocessor;
  int64_t mostResident = kMaxMultiprocessors * plan.blocksPerMultiprocessor;
  Index tiles = ceilDiv(rows, TileShape::kRows);
  if (plan.rows.lookup) {
    matrices = program.size(shapeOf(plan.rows.lookup)[kSrcAxis]);
    Index length = rows + matrices * kGapRows;
    each = max(ceilDiv(length, resident), TileShape::kRows);
    blocks = ceilDiv(length, each);
    mostShares = matrices + min(ceilDiv(length, TileShape::kRows), mostResident);
    return;
  }
  each = min(tiles, max(resident / matrices, 1));
  blocks = each * matrices;
  mostShares = min(tiles, max(Index(mostResident) / matrices, 1)) * matrices;
}

std::pair<Index, Index> Shares::spacedRowsOf(KernelBuilder &k, Index matrix) const {
  Buffer starts(k, *offsets, k.ops().getDimIdentityMap(), /*writable=*/false);
  Index gaps = matrix * kGapRows, begin = k.toIndex(starts.load({{matrix}})) + gaps;
  return {begin, k.toIndex(starts.load({{matrix + 1}})) + gaps};
}

void Shares::forEach(KernelBuilder &k, function_ref<void(const Share &)> body) const {
  Index block = k.blockId(), count = k.parameter(matrices), own = k.parameter(each);
  if (!offsets) {
    // A row's heads are adjacent in memory, so adjacent thread blocks take the heads of one tile.
    Index matrix = block % count, turn = block / count;
    return body({matrix, turn * TileShape::kRows, own * TileShape::kRows, k.parameter(rows),
                 matrix * own + turn});
  }
  Index from = block * own, to = from + own;
  Index first = findPartition(
      k, count, [&](Index matrix) { return !(from < spacedRowsOf(k, matrix).second); });
  Index last =
      findPartition(k, count, [&](Index matrix) { return spacedRowsOf(k, matrix).first < to; });
  k.forEach(first, last, [&](Index matrix) {
    auto [begin, end] = spacedRowsOf(k, matrix);
    Index gaps = matrix * kGapRows;
    Share share{matrix, max(begin, from) - gaps, TileShape::kRows, min(end, to) - gaps,
                block + matrix};
    k.when(share.begin < share.end, [&] {
      body(share);
      // Wait for all warps, since the next share's weights overwrite these.
      k.barrier(false);
    });
  });
}

std::pair<Index, Index> Shares::numbersOf(KernelBuilder &k, Index matrix) const {
  Index own = k.parameter(each);
  if (!offsets) {
    Index first = matrix * own;
    return {first, first + own};
  }
  auto [begin, end] = spacedRowsOf(k, matrix);
  Index first = begin / own + matrix, last = ceilDiv(end, own) + matrix;
  return {first, select(begin < end, last, first, k.ops())};
}

} // namespace mlir::gnn
