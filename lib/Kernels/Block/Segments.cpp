// Emits the segmented reduction of one tile, and the join of the segments that span tiles.

#include "Segments.h"

#include "Shares.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

namespace mlir::gnn {

Value Destinations::addressOf(Index row) const {
  return advanced(thread.k, start, row * elementBytes(indexType));
}

void Destinations::store(int64_t half, Index destination, Flag isReal) const {
  KernelBuilder &k = thread.k;
  Value stored = k.fromIndex(select(isReal, destination, past(), k.ops()), indexType);
  k.when(equal(thread.laneInQuad, 0), [&] {
    LLVM::StoreOp::create(k.ops(), stored, addressOf(thread.rowInTile(half)),
                          elementBytes(indexType));
  });
}

Index Destinations::load(Index row) const {
  return thread.k.toIndex(
      LLVM::LoadOp::create(thread.k.ops(), indexType, addressOf(row), elementBytes(indexType)));
}

SegmentReduction::SegmentReduction(const TileThread &thread, ReduceOp op, Layout result)
    : thread(thread), reducer(op.getReducer()), nodes(shapeOf(op.getResult())[0]),
      columns(columnsOf(op.getInput())), width(thread.tile.pieceColumns()),
      pieces(llvm::divideCeilSigned(columns, width)), result(std::move(result)) {
  ProgramBuilder &program = thread.k.host();
  Index tiles = ceilDiv(program.size(shapeOf(op.getInput())[0]), TileShape::kRows);
  partials =
      Layout::temporaryRows(program, tiles, {Extent::fixed(2), Extent::fixed(pieces * width)},
                            program.ops().getF32Type());
}

Buffer SegmentReduction::partialsIn(KernelBuilder &k, bool writable) const {
  return {k, partials, k.ops().getMultiDimIdentityMap(3), writable};
}

Run SegmentReduction::partialRun(Index tile, Index side, Index piece) const {
  return {{tile, side, piece * width}, width, width};
}

void SegmentReduction::storeResult(KernelBuilder &k, Value total, Index node, Index piece) const {
  Buffer buffer(k, result, k.ops().getMultiDimIdentityMap(2), /*writable=*/true);
  int64_t length = std::gcd(columns, width);
  Values elements = k.elementsOf(total);
  for (int64_t first = 0; first < width; first += length) {
    Index column = piece * width + first;
    k.when((pieces - 1) * width + first < columns ? Flag() : column < columns, [&] {
      buffer.store(k.vectorFrom(ArrayRef(elements).slice(first, length)),
                   {{node, column}, length, length});
    });
  }
}

void SegmentReduction::reduceTile(const SharedRows &rows, const Destinations &destinations,
                                  Index tile) const {
  // The threads form teams, with one lane for each piece of a row. Each team has a run of `length`
  // rows, and reduces the segments that begin in that run.
  KernelBuilder &k = thread.k;
  Builder &b = k.ops();
  int64_t lanes = std::max<int64_t>(llvm::PowerOf2Ceil(pieces), kQuadLanes);
  int64_t length = TileShape::kRows * lanes / (TileShape::kWarps * kWarpThreads);
  Index own = k.threadId() ^ thread.zero, piece = own % lanes, begin = own / lanes * length,
        end = begin + length;
  Value identity = k.identity(reducer, KernelBuilder::vectorOf(b.getF32Type(), width));
  auto add = [&](Value total, Index row) {
    return k.combine(reducer, total,
                     widenBits(k, thread.tile.element, thread.asBits(rows.loadPiece(row, piece))));
  };

  k.when(pieces == lanes ? Flag() : piece < pieces, [&] {
    // 1. Finish the segments that also end in the run. The tile's first segment is skipped, as if
    // it had begun in an earlier run.
    Index earlier = destinations.load(max(begin - 1, 0)), node = destinations.load(begin);
    Value total = identity;
    for (int64_t step : llvm::seq(length - 1)) {
      total = add(total, begin + step);
      Index following = destinations.load(begin + (step + 1));
      Flag ends = node < following;
      k.when(ends & (earlier < node), [&] { storeResult(k, total, node, piece); });
      total = ends.select(identity, total);
      node = following;
    }
    total = add(total, end - 1);

    // 2. Follow the run's last segment past the run, to where it ends. The last team's run ends
    // with the tile, so that team stores a partial result and reduces the tile's first segment
    // instead.
    Flag hasBegunHere = earlier < node, isOwn = hasBegunHere & destinations.isReal(node);
    Flag isLastTeam = equal(end, TileShape::kRows);
    Buffer partial = partialsIn(k, /*writable=*/true);
    k.when(isLastTeam & isOwn, [&] { partial.store(total, partialRun(tile, kLast, piece)); });
    k.when(isLastTeam | isOwn, [&] {
      Index followed = select(isLastTeam, destinations.load(0), node, b),
            from = end % TileShape::kRows;
      Index to =
          findPartition(k, TileShape::kRows - 1,
                        [&](Index row) { return !(followed < destinations.load(row + 1)); }) +
          1;
      Value whole =
          k.fold(from, to, 1, isLastTeam.select(identity, total),
                 [&](Index row, ArrayRef<Value> before) { return Values{add(before[0], row)}; })[0];
      k.when(
          isLastTeam | equal(to, TileShape::kRows),
          [&] {
            partial.store(whole,
                          partialRun(tile, select(isLastTeam, Index(kFirst), kLast, b), piece));
          },
          [&] { storeResult(k, whole, followed, piece); });
    });
  });
}

void SegmentReduction::join(ProgramBuilder &program, const Layout &offsets) const {
  KernelBuilder k(program, "join", /*onGpu=*/true);
  Builder &b = k.ops();
  Index threads = program.size(nodes) * pieces;
  Index first = k.blockId() * KernelBuilder::kBlockThreads, own = first + k.threadId();
  k.when(own < k.parameter(threads), [&] {
    Index node = own / pieces, piece = own % pieces;
    Buffer starts(k, offsets, b.getDimIdentityMap(), /*writable=*/false),
        partial = partialsIn(k, /*writable=*/false);
    Index begin = k.toIndex(starts.load({{node}})), end = k.toIndex(starts.load({{node + 1}}));
    Index tile = begin / TileShape::kRows, next = tile + 1;
    Flag hasEdges = begin < end, isFirst = equal(begin % TileShape::kRows, 0);
    Flag endsInside = end < next * TileShape::kRows, isFinished = hasEdges & endsInside & !isFirst;
    k.when(!isFinished, [&] {
      auto combineTiles = [&] {
        Value total =
            partial.load(partialRun(tile, select(isFirst, Index(kFirst), kLast, b), piece));
        return k.fold(next, ceilDiv(end, TileShape::kRows), 1, total,
                      [&](Index later, ArrayRef<Value> before) {
                        return Values{k.combine(reducer, before[0],
                                                partial.load(partialRun(later, kFirst, piece)))};
                      });
      };
      storeResult(k, k.choose(hasEdges, combineTiles)[0], node, piece);
    });
  });
  k.launch(ceilDiv(threads, KernelBuilder::kBlockThreads),
           "join the destinations that tiles share");
}

} // namespace mlir::gnn
