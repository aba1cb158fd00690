#include "SharedTiles.h"

#include "../TensorCores.h"

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

/// All 32 banks once. It holds the 8 x 8 matrix of 16-bit elements that `ldmatrix` reads.
constexpr int64_t kLineBytes = 128, kPiece = TileShape::kPieceBytes, kWordBytes = 4;

static Value loadShared(KernelBuilder &k, Value address) {
  return LLVM::LoadOp::create(k.ops(), KernelBuilder::vectorOf(k.ops().getI32Type(), 4), address,
                              kPiece);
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
// A weight is made of matrices of 8 rows of 16 bytes, a line each. With 16 bits, column 8t + 2u + i
// of a group goes to position 2t + i of the group's matrix u, and so does each row.
//
// With TF32 there is no transposing load, so a matrix's rows always run along the depth. Place
// 4t + u of a group of the depth goes to position t of matrix u. Column 4t + 2u + i of a group of
// the result goes to row 2t + i of matrix u.
//===------------------------------------------------------------------------------------------===//

SharedWeight::SharedWeight(const TileThread &thread, LinearOp product, Value start)
    : thread(thread), weight(product.getWeight()), rows(shapeOf(weight)[0].size),
      columns(columnsOf(weight)), groupsAcross(thread.tile.groupsOf(columns)),
      transposed(product.getTransposed()) {
  int64_t depthGroups = thread.tile.groupsOf(transposed ? columns : rows);
  if (transposed || thread.tile.isTf32())
    placed = {start, kLineBytes, 4 * depthGroups * kLineBytes, /*runsAlongResult=*/false};
  else
    placed = {start, 4 * groupsAcross * kLineBytes, kLineBytes, /*runsAlongResult=*/true};
}

void SharedWeight::put(Value words, Index octet, int64_t group) const {
  KernelBuilder &k = thread.k;
  Values each = k.elementsOf(thread.rounded(words));
  if (thread.tile.isTf32()) {
    Index row = octet * kOctetRows + thread.quad, first = thread.columnIn(group);
    for (int64_t at : llvm::seq(4)) {
      Index column = first + at;
      auto [depth, result] = transposed ? std::pair(column, row) : std::pair(row, column);
      Index offset = 0;
      for (auto [digit, bytes] : {std::pair(depth / 16, 4 * placed.depthStride),
                                  {depth / 4 % 4, kWordBytes},
                                  {depth % 4, placed.depthStride},
                                  {result / 16, 2 * placed.resultStride},
                                  {result / 4 % 4, 2 * kPiece},
                                  {result / 2 % 2, placed.resultStride},
                                  {result % 2, kPiece}})
        offset = offset + digit * bytes;
      LLVM::StoreOp::create(k.ops(), each[at], advanced(k, placed.start, offset), kWordBytes);
    }
    return;
  }
  Index matrices = (octet * groupsAcross + group) * (4 * kLineBytes);
  Value address = advanced(k, placed.start, matrices + thread.lane * kWordBytes);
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
  if (k.host().target().hasWarpgroups())
    publishToWarpgroups(k);
}

Values SharedWeight::multiplyByWarp(ArrayRef<Values> left, const SharedFactor &right,
                                    int64_t sets) const {
  KernelBuilder &k = thread.k;
  Index matrix = thread.lane / kOctetRows * right.depthStride;
  Value own = advanced(k, right.start, matrix + thread.lane % kOctetRows * kPiece);
  Values sums(4 * sets, k.constant(k.ops().getF32Type(), 0));
  SmallVector<Values> loaded(sets);
  // Successive instructions add to different sums, so that none waits for the one before it.
  for (int64_t step : llvm::seq(std::ssize(left))) {
    for (int64_t set : llvm::seq(sets)) {
      // One load serves two steps.
      int64_t offset = 2 * step * right.depthStride + set * right.resultStride;
      if (step % 2 == 0)
        loaded[set] = loadMatrices(k, advanced(k, own, offset), right.runsAlongResult);
      Values factors = left[step];
      llvm::append_range(factors, ArrayRef(loaded[set]).slice(step % 2 * 2, 2));
      llvm::copy(
          multiplyFragments(k, thread.tile.element, factors, ArrayRef(sums).slice(4 * set, 4)),
          sums.begin() + 4 * set);
    }
  }
  return sums;
}

SmallVector<std::array<Value, 2>> SharedWeight::multiply(ArrayRef<std::array<Value, 2>> factor,
                                                         int64_t first, int64_t count) const {
  KernelBuilder &k = thread.k;
  SmallVector<Values> left;
  for (const std::array<Value, 2> &halves : factor) {
    Values upper = k.elementsOf(halves[0]), lower = k.elementsOf(halves[1]);
    for (int64_t word : {0, 2})
      left.push_back({upper[word], lower[word], upper[word + 1], lower[word + 1]});
  }
  int64_t setsInGroup = thread.tile.groupColumns() / 8, sets = count * setsInGroup;
  SharedFactor right = placed;
  right.start = advanced(k, placed.start, first * setsInGroup * placed.resultStride);
  Values sums = k.host().target().hasWarpgroups()
                    ? multiplyByWarpgroup(k, thread.tile.element, left, right, sets)
                    : multiplyByWarp(left, right, sets);
  SmallVector<std::array<Value, 2>> pieces(count);
  for (int64_t group : llvm::seq(count)) {
    for (int64_t half : {0, 1}) {
      Values elements;
      for (int64_t set : llvm::seq(group * setsInGroup, (group + 1) * setsInGroup))
        elements.append({sums[4 * set + 2 * half], sums[4 * set + 2 * half + 1]});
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
  return loadShared(thread.k, addressOf(half, group));
}

void SharedRows::storeWords(Value words, int64_t half, int64_t group) const {
  LLVM::StoreOp::create(thread.k.ops(), words, addressOf(half, group), kPiece);
}

int64_t SharedRows::steps() const {
  return TileShape::kRows / kOctetRows / (thread.tile.isTf32() ? 1 : 2);
}

std::array<Values, 2> SharedRows::loadTransposed(Index step, Index unit, bool isLeft) const {
  KernelBuilder &k = thread.k;
  std::array<Values, 2> words;
  if (thread.tile.isTf32()) {
    for (int64_t half : {0, 1}) {
      Index octet = step * groups, first = octet + unit * 2,
            group = (first + thread.quad / 4) * kOctetGroupBytes;
      Index row = thread.laneInQuad + 4 * half, piece = placeInOctet(row, thread.quad % 4);
      words[half] = k.elementsOf(thread.rounded(loadShared(k, advanced(k, start, group + piece))));
    }
    return words;
  }
  // A load fills adjacent registers, in the order in which the product's instruction needs them.
  Index matrix = thread.lane / kOctetRows, low = matrix % 2, high = matrix / 2;
  auto [set, half] = isLeft ? std::pair(low, high) : std::pair(high, low);
  Index octet = step * 2, group = ((octet + half) * groups + unit) * kOctetGroupBytes;
  for (int64_t first : {0, 2}) {
    Index row = thread.lane % kOctetRows, piece = placeInOctet(row, set + first);
    Values four = loadMatrices(k, advanced(k, start, group + piece), /*transposed=*/true);
    for (int64_t at : llvm::seq(4))
      words[isLeft ? at / 2 : at % 2].push_back(four[at]);
  }
  return words;
}

Index SharedRows::columnOf(TileShape tile, int64_t set, Index position) {
  return tile.isTf32() ? position * 4 + set : position + 8 * set;
}

} // namespace mlir::gnn
