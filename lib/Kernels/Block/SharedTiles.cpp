#include "SharedTiles.h"

#include "../TensorCores.h"

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

/// All 32 banks once. It holds the 8 x 8 matrix of 16-bit elements that `ldmatrix` reads.
constexpr int64_t kLineBytes = 128, kPiece = TileShape::kPieceBytes, kWordBytes = 4;

static Value loadShared(KernelBuilder &k, Value address, int64_t words) {
  return LLVM::LoadOp::create(k.ops(), KernelBuilder::vectorOf(k.ops().getI32Type(), words),
                              address, words * kWordBytes);
}

/// Each lane names one row of four matrices, and gets a word of each.
static Values loadMatrices(KernelBuilder &k, Value row, bool transposed) {
  StringRef intrinsic = transposed ? "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16"
                                   : "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16";
  return callForFourResults(k, intrinsic, k.ops().getI32Type(), row);
}

//===------------------------------------------------------------------------------------------===//
// Weights
//
// With 16 bits, a weight is 8 x 8 matrices of a line each. Column 8t + 2u + i of a group goes to
// position 2t + i of the group's matrix u, and so does each row.
//
// With TF32 it is squares of 16 x 16, which have two rows in each line. Within a line, pieces swap
// places by the row's number, and each piece has its elements in the order 0, 2, 1, 3.
//===------------------------------------------------------------------------------------------===//

constexpr int64_t kSquareBytes = 8 * kLineBytes;

/// Where piece `piece` of row `4 * quarter + 2 * line + odd` of a TF32 square lies.
static Index placeInSquare(Index quarter, Index line, Index odd, Index piece) {
  Index swap = quarter * 2, lines = swap + line, place = (odd * 4 + piece) ^ swap;
  Index start = lines * kLineBytes;
  return start + place * kPiece;
}

SharedWeight::SharedWeight(const TileThread &thread, Value weight, Value start)
    : thread(thread), weight(weight), start(start), rows(shapeOf(weight)[0].size),
      columns(columnsOf(weight)), groupsAcross(thread.tile.groupsOf(columns)) {
  KernelBuilder &k = thread.k;
  if (!thread.tile.isTf32()) {
    alongRows = advanced(k, start, thread.lane * kPiece);
    Index matrix = thread.lane / kOctetRows * (4 * groupsAcross * kLineBytes);
    acrossRows[0] = advanced(k, start, matrix + thread.lane % kOctetRows * kPiece);
    return;
  }
  Index pair = thread.quad / 2, odd = thread.quad % 2;
  alongRows = advanced(k, start, placeInSquare(pair, 0, odd, thread.laneInQuad));
  for (int64_t row : {0, 1}) {
    Index piece = placeInSquare(thread.laneInQuad, 0, row, pair);
    acrossRows[row] = advanced(k, start, piece + odd * (2 * kWordBytes));
  }
}

void SharedWeight::put(Value words, Index octet, int64_t group) const {
  KernelBuilder &k = thread.k;
  Values each = k.elementsOf(thread.rounded(words));
  if (thread.tile.isTf32()) {
    Index square = (octet / 2 * groupsAcross + group) * kSquareBytes;
    Index half = octet % 2 * 2, quarter = half + thread.quad / 4, line = thread.quad / 2 % 2;
    Index piece = placeInSquare(quarter, line, thread.quad % 2, thread.laneInQuad);
    Value address = advanced(k, start, square + piece);
    LLVM::StoreOp::create(k.ops(), k.vectorFrom({each[0], each[2], each[1], each[3]}), address,
                          kPiece);
    return;
  }
  Index matrices = (octet * groupsAcross + group) * (4 * kLineBytes);
  Value address = advanced(k, start, matrices + thread.lane * kWordBytes);
  for (int64_t matrix : llvm::seq(4))
    LLVM::StoreOp::create(k.ops(), each[matrix], advanced(k, address, matrix * kLineBytes),
                          kWordBytes);
}

void SharedWeight::fill(const Layout &layout) const {
  KernelBuilder &k = thread.k;
  TileShape tile = thread.tile;
  int64_t octets = tile.groupsOf(rows) * tile.groupColumns() / kOctetRows;
  // A thread issues the loads of several rows together, since nothing else hides their latency.
  int64_t batch =
      std::clamp<int64_t>(8 / groupsAcross, 1, llvm::divideCeilSigned(octets, TileShape::kWarps));
  k.fold(thread.warp, octets, TileShape::kWarps * batch, {}, [&](Index first, ArrayRef<Value>) {
    SmallVector<std::tuple<Value, Index, int64_t>> loaded;
    for (int64_t turn : llvm::seq(batch)) {
      // Past the end it repeats its first octet, which no other warp writes.
      Index next = first + turn * TileShape::kWarps;
      Index octet = select(next < octets, next, first, k.ops());
      Index row = octet * kOctetRows + thread.quad;
      if (!tile.isTf32()) {
        Index group = octet / 4 * tile.groupColumns(), pair = octet % 4 * 2;
        Index piece = thread.quad / 2 * tile.pieceColumns(), base = group + pair + piece;
        row = base + thread.quad % 2;
      }
      Flag isReal = rows % tile.groupColumns() == 0 ? Flag() : row < rows;
      RowAccess access(thread, weight, layout, min(row, rows - 1), /*writable=*/false);
      for (int64_t group : llvm::seq(groupsAcross)) {
        Value bits = access.loadBits(group);
        Value zero = k.constant(getElementTypeOrSelf(bits), 0);
        bits = thread.padded(bits, group, columns, zero);
        loaded.push_back({thread.asWords(isReal.select(bits, k.splat(zero, tile.pieceColumns()))),
                          octet, group});
      }
    }
    for (auto [words, octet, group] : loaded)
      put(words, octet, group);
    return Values();
  });
}

SmallVector<Values> SharedWeight::load(int64_t depthGroup, int64_t resultGroup,
                                       bool transposed) const {
  KernelBuilder &k = thread.k;
  auto [down, across] =
      transposed ? std::pair(resultGroup, depthGroup) : std::pair(depthGroup, resultGroup);
  SmallVector<Values> sets;
  if (!thread.tile.isTf32()) {
    for (int64_t set : llvm::seq(4)) {
      int64_t matrix = transposed ? (4 * down + set) * 4 * groupsAcross + 4 * across
                                  : 4 * down * 4 * groupsAcross + 4 * across + set;
      sets.push_back(
          loadMatrices(k, advanced(k, transposed ? alongRows : acrossRows[0], matrix * kLineBytes),
                       !transposed));
    }
    return sets;
  }
  int64_t square = (down * groupsAcross + across) * kSquareBytes;
  sets.resize(2);
  if (transposed) {
    for (int64_t set : {0, 1}) {
      Values words =
          k.elementsOf(loadShared(k, advanced(k, alongRows, square + set * kLineBytes), 4));
      sets[set] = {words[0], words[2], words[1], words[3]};
    }
    return sets;
  }
  for (int64_t row : llvm::seq(4)) {
    Value address = advanced(k, acrossRows[row % 2], square + row / 2 * kLineBytes);
    for (auto [set, word] : llvm::zip_equal(sets, k.elementsOf(loadShared(k, address, 2))))
      set.push_back(word);
  }
  return sets;
}

SmallVector<std::array<Value, 2>> SharedWeight::multiply(ArrayRef<std::array<Value, 2>> factor,
                                                         bool transposed, int64_t first,
                                                         int64_t count) const {
  KernelBuilder &k = thread.k;
  int64_t setsInGroup = thread.tile.groupColumns() / 8;
  SmallVector<Values> sums(count * setsInGroup, Values(4, k.constant(k.ops().getF32Type(), 0)));
  for (auto [depthGroup, halves] : llvm::enumerate(factor)) {
    Values upper = k.elementsOf(halves[0]), lower = k.elementsOf(halves[1]);
    SmallVector<Values> right;
    for (int64_t group : llvm::seq(first, first + count))
      right.append(load(static_cast<int64_t>(depthGroup), group, transposed));
    // Successive instructions add to different sums, so that none waits for the one before it.
    for (int64_t word : {0, 2})
      for (auto [sum, words] : llvm::zip_equal(sums, right))
        sum = multiplyFragments(k, thread.tile.element,
                                {upper[word], lower[word], upper[word + 1], lower[word + 1],
                                 words[word], words[word + 1]},
                                sum);
  }
  SmallVector<std::array<Value, 2>> pieces(count);
  for (int64_t group : llvm::seq(count)) {
    for (int64_t half : {0, 1}) {
      Values elements;
      for (const Values &sum : ArrayRef(sums).slice(group * setsInGroup, setsInGroup))
        elements.append({sum[2 * half], sum[2 * half + 1]});
      pieces[group][half] = k.vectorFrom(elements);
    }
  }
  return pieces;
}

//===------------------------------------------------------------------------------------------===//
// Rows
//
// Each group of an octet takes four lines, and its pieces swap places by the row's number.
//===------------------------------------------------------------------------------------------===//

constexpr int64_t kOctetGroupBytes = kOctetRows * TileShape::kGroupBytes;

static Index placeInOctet(Index row, Index piece) {
  Index high = row & 2, swap = high + row / 4, place = (piece ^ swap) * kPiece;
  return row * TileShape::kGroupBytes + place;
}

SharedRows::SharedRows(const TileThread &thread, int64_t columns, Value start)
    : thread(thread), groups(thread.tile.groupsOf(llvm::alignTo(columns, OuterTiling::kSide))),
      start(start) {
  Index octets = thread.warp * (2 * groups * kOctetGroupBytes);
  own = advanced(thread.k, start, octets + placeInOctet(thread.quad, thread.laneInQuad));
}

Value SharedRows::addressOf(int64_t half, int64_t group) const {
  return advanced(thread.k, own, (half * groups + group) * kOctetGroupBytes);
}

Value SharedRows::loadWords(int64_t half, int64_t group) const {
  return loadShared(thread.k, addressOf(half, group), 4);
}

void SharedRows::storeWords(Value words, int64_t half, int64_t group) const {
  LLVM::StoreOp::create(thread.k.ops(), words, addressOf(half, group), kPiece);
}

int64_t SharedRows::steps() const {
  return TileShape::kRows / kOctetRows / (thread.tile.isTf32() ? 1 : 2);
}

std::array<Values, 2> SharedRows::loadTransposed(Index step, Index unit) const {
  KernelBuilder &k = thread.k;
  std::array<Values, 2> words;
  for (int64_t half : {0, 1}) {
    if (thread.tile.isTf32()) {
      Index octet = step * groups, first = octet + unit * 2,
            group = (first + thread.quad / 4) * kOctetGroupBytes;
      Index row = thread.laneInQuad + 4 * half, piece = placeInOctet(row, thread.quad % 4);
      words[half] =
          k.elementsOf(thread.rounded(loadShared(k, advanced(k, start, group + piece), 4)));
    } else {
      Index group = ((step * 2 + half) * groups + unit) * kOctetGroupBytes;
      Index row = thread.lane % kOctetRows, piece = placeInOctet(row, thread.lane / kOctetRows);
      words[half] = loadMatrices(k, advanced(k, start, group + piece), /*transposed=*/true);
    }
  }
  return words;
}

Index SharedRows::columnOf(TileShape tile, int64_t set, Index position) {
  return tile.isTf32() ? position * 4 + set : position + 8 * set;
}

} // namespace mlir::gnn
