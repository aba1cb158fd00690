#include "SharedTiles.h"

#include "../Builder/TensorCores.h"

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
    : thread(thread), weight(product.getWeight()), rows(shapeOf(weight).end()[-2].size),
      columns(columnsOf(weight)), groupsAcross(thread.tile.groupsOf(columns)),
      transposed(product.getTransposed()),
      partBytes(thread.tile.groupsOf(rows) * thread.tile.groupColumns() * groupsAcross *
                TileShape::kGroupBytes) {
  int64_t depthGroups = thread.tile.groupsOf(transposed ? columns : rows);
  if (transposed || thread.tile.isTf32())
    placed = {start, kLineBytes, 4 * depthGroups * kLineBytes, /*runsAlongResult=*/false};
  else
    placed = {start, 4 * groupsAcross * kLineBytes, kLineBytes, /*runsAlongResult=*/true};
}

void SharedWeight::put(Value words, Index octet, int64_t group) const {
  KernelBuilder &k = thread.k;
  if (thread.tile.isTf32()) {
    Values parts = thread.partsOf(words);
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
      for (auto [number, part] : llvm::enumerate(parts)) {
        Value address =
            advanced(k, placed.start, offset + static_cast<int64_t>(number) * partBytes);
        LLVM::StoreOp::create(k.ops(), k.extract(part, at), address, kWordBytes);
      }
    }
    return;
  }
  Values each = k.elementsOf(words);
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
      RowAccess access(thread, weight, layout, min(row, rows - 1), RowAccess::kWeight);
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

Values SharedWeight::multiplyByWarp(ArrayRef<ProductStep> steps, const SharedFactor &right,
                                    int64_t sets) const {
  KernelBuilder &k = thread.k;
  Index matrix = thread.lane / kOctetRows * right.depthStride;
  Value own = advanced(k, right.start, matrix + thread.lane % kOctetRows * kPiece);
  Values sums(4 * sets, k.constant(k.ops().getF32Type(), 0));
  SmallVector<Values> loaded(sets);
  // Successive instructions add to different sums, so that none waits for the one before it.
  for (auto [number, step] : llvm::enumerate(steps)) {
    for (int64_t set : llvm::seq(sets)) {
      // One load serves two steps.
      int64_t offset = step.offset + set * right.resultStride;
      if (number % 2 == 0)
        loaded[set] = loadMatrices(k, advanced(k, own, offset), right.runsAlongResult);
      Values factors = step.left;
      llvm::append_range(factors, ArrayRef(loaded[set]).slice(number % 2 * 2, 2));
      llvm::copy(
          multiplyFragments(k, thread.tile.element, factors, ArrayRef(sums).slice(4 * set, 4)),
          sums.begin() + 4 * set);
    }
  }
  return sums;
}

SmallVector<std::array<Value, 2>> SharedWeight::multiply(ArrayRef<FactorGroup> factor,
                                                         int64_t first, int64_t count) const {
  KernelBuilder &k = thread.k;
  auto stepsOf = [&](size_t leftPart, int64_t rightPart) {
    SmallVector<ProductStep> steps;
    for (const FactorGroup &halves : factor) {
      Values upper = k.elementsOf(halves[0][leftPart]), lower = k.elementsOf(halves[1][leftPart]);
      for (int64_t word : {0, 2})
        steps.push_back({{upper[word], lower[word], upper[word + 1], lower[word + 1]},
                         rightPart * partBytes + 2 * std::ssize(steps) * placed.depthStride});
    }
    return steps;
  };
  int64_t setsInGroup = thread.tile.groupColumns() / 8, sets = count * setsInGroup;
  SharedFactor right = placed;
  right.start = advanced(k, placed.start, first * setsInGroup * placed.resultStride);
  auto sumOver = [&](ArrayRef<ProductStep> steps) {
    return k.vectorFrom(k.host().target().hasWarpgroups()
                            ? multiplyByWarpgroup(k, thread.tile.element, steps, right, sets)
                            : multiplyByWarp(steps, right, sets));
  };

  auto addSplitProduct = [&](Index, ArrayRef<Value> before) {
    // Tensor cores round their sums towards 0, so an accurate sum has only a few of their steps.
    constexpr size_t kAccurateSteps = 4;
    SmallVector<ProductStep> steps = stepsOf(0, 0);
    Value high = before[0];
    for (size_t done = 0; done < steps.size(); done += kAccurateSteps)
      high = k.add(high, sumOver(ArrayRef(steps).drop_front(done).take_front(kAccurateSteps)));
    steps = stepsOf(0, 1);
    steps.append(stepsOf(1, 0));
    return Values{joinSplitSums(k, high, sumOver(steps))};
  };
  // The loop runs once. Without it, ptxas would put the additions off, and run out of registers.
  Value zeros = k.constant(KernelBuilder::vectorOf(k.ops().getF32Type(), 4 * sets), 0);
  Value total = thread.tile.isSplit ? k.fold(0, thread.zero + 1, 1, zeros, addSplitProduct)[0]
                                    : sumOver(stepsOf(0, 0));

  Values sums = k.elementsOf(total);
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
// Vectors
//===------------------------------------------------------------------------------------------===//

Value SharedVector::addressOf(int64_t group) const {
  Value own = advanced(thread.k, start, thread.columnIn(0) * kWordBytes);
  return advanced(thread.k, own, group * thread.tile.groupColumns() * kWordBytes);
}

void SharedVector::fill(const Layout &layout) const {
  // Each quad holds the same pieces, so the first stores them.
  KernelBuilder &k = thread.k;
  k.when(k.threadId() < kQuadLanes, [&] {
    RowAccess row(thread, tensor, layout, 0, RowAccess::kInput);
    auto pieces = llvm::map_to_vector(llvm::seq(thread.tile.groupsOf(columnsOf(tensor))),
                                      [&](int64_t group) { return row.loadBits(group); });
    for (auto [group, bits] : llvm::enumerate(pieces)) {
      Value address = addressOf(static_cast<int64_t>(group));
      LLVM::StoreOp::create(k.ops(), widenBits(k, layout.element, bits), address, kPiece);
    }
  });
}

Value SharedVector::piece(int64_t group) const {
  Builder &b = thread.k.ops();
  return LLVM::LoadOp::create(b,
                              KernelBuilder::vectorOf(b.getF32Type(), thread.tile.pieceColumns()),
                              addressOf(group), kPiece);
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

Index SharedRows::offsetOf(Index octet, Index row, Index piece) const {
  Index first = octet * groups, group = (first + piece / kQuadLanes) * kOctetGroupBytes;
  return group + placeInOctet(row, piece % kQuadLanes);
}

Value SharedRows::addressOf(int64_t half, int64_t quad, Index byte) const {
  Index octet = thread.warp * 2 + half, piece = offsetOf(octet, quad, byte / kPiece);
  return advanced(thread.k, start, piece + byte % kPiece);
}

Value SharedRows::loadPiece(Index row, Index piece) const {
  Index octet = row / kOctetRows, offset = offsetOf(octet, row % kOctetRows, piece);
  return loadShared(thread.k, advanced(thread.k, start, offset));
}

int64_t SharedRows::steps() const {
  return TileShape::kRows / kOctetRows / (thread.tile.isTf32() ? 1 : 2);
}

SmallVector<SharedRows::Operand, 2> SharedRows::loadTransposed(Index step, Index unit,
                                                               bool isLeft) const {
  KernelBuilder &k = thread.k;
  SmallVector<Operand, 2> parts(thread.tile.factorParts());
  if (thread.tile.isTf32()) {
    for (int64_t half : {0, 1}) {
      Index octet = step * groups, first = octet + unit * 2,
            group = (first + thread.quad / 4) * kOctetGroupBytes;
      Index row = thread.laneInQuad + 4 * half, piece = placeInOctet(row, thread.quad % 4);
      for (auto [part, words] :
           llvm::zip_equal(parts, thread.partsOf(loadShared(k, advanced(k, start, group + piece)))))
        part[half] = k.elementsOf(words);
    }
    return parts;
  }
  // A load fills adjacent registers, in the order in which the product's instruction needs them.
  Index matrix = thread.lane / kOctetRows, low = matrix % 2, high = matrix / 2;
  auto [set, half] = isLeft ? std::pair(low, high) : std::pair(high, low);
  Index octet = step * 2, group = ((octet + half) * groups + unit) * kOctetGroupBytes;
  for (int64_t first : {0, 2}) {
    Index row = thread.lane % kOctetRows, piece = placeInOctet(row, set + first);
    Values four = loadMatrices(k, advanced(k, start, group + piece), /*transposed=*/true);
    for (int64_t at : llvm::seq(4))
      parts[0][isLeft ? at / 2 : at % 2].push_back(four[at]);
  }
  return parts;
}

Index SharedRows::columnOf(TileShape tile, int64_t set, Index position) {
  return tile.isTf32() ? position * 4 + set : position + 8 * set;
}

} // namespace mlir::gnn
