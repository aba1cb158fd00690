// Lays a weight out in shared memory, and multiplies by it.
//
// The weight is stored as 128-byte matrices, of 8 rows of 16 bytes each. With 16-bit elements,
// column 8t + 2u + i of a group goes to position 2t + i of the group's matrix u. Rows are permuted
// in the same way.
//
// TF32 has no transposing load, so there a matrix's rows always run along the depth. Element 4t + u
// of a group of the depth goes to position t of matrix u. Column 4t + 2u + i of a group of the
// result goes to row 2t + i of matrix u.

#include "SharedWeight.h"

#include "../Builder/TensorCores.h"
#include "../Builder/Warp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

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
    Values parts = thread.partsOf(words, /*replaceWords=*/true);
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
      // Past the end, a warp repeats its first octet, which no other warp writes.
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
      // One `ldmatrix` loads the right operands of two steps.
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

SmallVector<ProductStep> SharedWeight::stepsOf(ArrayRef<FactorGroup> factor, size_t leftPart,
                                               int64_t rightPart) const {
  KernelBuilder &k = thread.k;
  SmallVector<ProductStep> steps;
  for (const FactorGroup &halves : factor) {
    Values upper = k.elementsOf(halves[0][leftPart]), lower = k.elementsOf(halves[1][leftPart]);
    for (int64_t word : {0, 2})
      steps.push_back({{upper[word], lower[word], upper[word + 1], lower[word + 1]},
                       rightPart * partBytes + 2 * std::ssize(steps) * placed.depthStride});
  }
  return steps;
}

Value SharedWeight::sumOver(ArrayRef<ProductStep> steps, const SharedFactor &right,
                            int64_t sets) const {
  KernelBuilder &k = thread.k;
  return k.vectorFrom(k.host().target().hasWarpgroups()
                          ? multiplyByWarpgroup(k, thread.tile.element, steps, right, sets)
                          : multiplyByWarp(steps, right, sets));
}

Value SharedWeight::multiplyParts(ArrayRef<FactorGroup> factor, const SharedFactor &right,
                                  int64_t sets) const {
  KernelBuilder &k = thread.k;
  Value zeros = k.constant(KernelBuilder::vectorOf(k.ops().getF32Type(), 4 * sets), 0);
  Value unscaling = k.constant(zeros.getType(), kUnscaling);
  // This loop runs once, but ptxas cannot tell. Without it, ptxas would delay the additions below,
  // and run out of registers.
  return k.fold(0, thread.zero + 1, 1, zeros, [&](Index, ArrayRef<Value> before) {
    // Tensor cores round their sums towards 0, so they add only `kAccurateSteps` steps of high x
    // high terms before an ordinary float32 addition takes over. The terms with a low part are
    // small, and are all summed first, in the same chain as the first high steps.
    constexpr size_t kAccurateSteps = 4;
    SmallVector<ProductStep> high = stepsOf(factor, 0, 0), steps = stepsOf(factor, 0, 1);
    steps.append(stepsOf(factor, 1, 0));
    Value total = before[0];
    for (size_t done = 0; done < high.size(); done += kAccurateSteps) {
      llvm::append_range(steps, ArrayRef(high).drop_front(done).take_front(kAccurateSteps));
      total = k.multiplyAdd(sumOver(steps, right, sets), unscaling, total);
      steps.clear();
    }
    return Values{total};
  })[0];
}

Value SharedWeight::makeStash(const TileThread &thread, BlockOp block) {
  int64_t groups = 0;
  for (LinearOp product : block.getOps<LinearOp>())
    groups = std::max(groups, thread.tile.groupsOf(columnsOf(product.getInput())));
  // A group has a piece for each of two rows and two parts.
  return thread.k.stackMemory(KernelBuilder::vectorOf(thread.k.ops().getI32Type(), 4), 4 * groups);
}

Value SharedWeight::multiplyInFloat32(ArrayRef<FactorGroup> factor, const SharedFactor &right,
                                      int64_t sets) const {
  KernelBuilder &k = thread.k;
  Builder &b = k.ops();
  // A loop cannot index registers, so copy the left operand to the stack: first the high parts,
  // then the low ones. Each has one word of both rows for each matrix along the depth.
  int64_t stashedBytes = 0;
  for (size_t part : {0, 1}) {
    for (const ProductStep &step : stepsOf(factor, part, 0)) {
      LLVM::StoreOp::create(b, k.vectorFrom(step.left), advanced(k, thread.stash, stashedBytes),
                            kPiece);
      stashedBytes += kPiece;
    }
  }

  auto loadWhole = [&](Value high, int64_t bytesToLow) {
    auto load = [&](Value address) -> Value {
      return LLVM::LoadOp::create(b, b.getF32Type(), address, kWordBytes);
    };
    return unsplit(k, {load(high), load(advanced(k, high, bytesToLow))});
  };
  Value zeros = k.constant(KernelBuilder::vectorOf(b.getF32Type(), 4 * sets), 0);
  Index depth = thread.zero + std::ssize(factor) * thread.tile.groupColumns();
  return k.foldCompactly(0, depth, zeros, [&](Index term, ArrayRef<Value> before) {
    Index matrix = term / kQuadLanes, position = term % kQuadLanes;
    Word holder(b, thread.quad * kQuadLanes + position, 32);
    Value stashed = advanced(k, thread.stash, matrix * (2 * kWordBytes));
    Values lefts, terms = k.elementsOf(before[0]);
    for (int64_t half : {0, 1}) {
      Value own = loadWhole(advanced(k, stashed, half * kWordBytes), stashedBytes / 2);
      Word word = Warp(k).broadcast({b, LLVM::BitcastOp::create(b, b.getI32Type(), own)}, holder);
      lefts.push_back(LLVM::BitcastOp::create(b, b.getF32Type(), word.value()));
    }
    Index along = matrix * right.depthStride, within = along + position * kWordBytes;
    Value first = advanced(k, right.start, within + thread.laneInQuad * (2 * kPiece));
    for (int64_t set : llvm::seq(sets)) {
      for (int64_t column : {0, 1}) {
        Value entry =
            loadWhole(advanced(k, first, set * right.resultStride + column * kPiece), partBytes);
        for (int64_t half : {0, 1}) {
          Value &sum = terms[4 * set + 2 * half + column];
          sum = k.multiplyAdd(lefts[half], entry, sum);
        }
      }
    }
    return Values{k.vectorFrom(terms)};
  })[0];
}

/// Whether any lane of the warp has a sum that is not finite, ignoring rows past the end of the
/// input.
static Flag hasOverflowed(KernelBuilder &k, Value sums, std::array<Flag, 2> areReal) {
  std::array<Values, 2> rows;
  for (auto [at, sum] : llvm::enumerate(k.elementsOf(sums)))
    rows[at / 2 % 2].push_back(sum);
  Flag isLost = false;
  for (int64_t half : {0, 1}) {
    Flag isRight(k.ops(), isFinite(k, k.combineElements(Reducer::Sum, k.vectorFrom(rows[half]))));
    isLost = isLost | (areReal[half] & !isRight);
  }
  return Warp(k).ballot(isLost).isNot(0);
}

SmallVector<std::array<Value, 2>> SharedWeight::multiply(ArrayRef<FactorGroup> factor,
                                                         std::array<Flag, 2> areReal, int64_t first,
                                                         int64_t count) const {
  KernelBuilder &k = thread.k;
  int64_t setsInGroup = thread.tile.groupColumns() / 8, sets = count * setsInGroup;
  SharedFactor right = placed;
  right.start = advanced(k, placed.start, first * setsInGroup * placed.resultStride);
  Value total = thread.tile.isSplit ? multiplyParts(factor, right, sets)
                                    : sumOver(stepsOf(factor, 0, 0), right, sets);
  if (thread.tile.isSplit) {
    // Replace only the sums that are not finite, so that a row's bits do not depend on the other
    // rows of its warp.
    auto mend = [&] {
      Value again = multiplyInFloat32(factor, right, sets);
      return Values{arith::SelectOp::create(k.ops(), isFinite(k, total), total, again)};
    };
    total = k.choose(hasOverflowed(k, total, areReal), mend, total)[0];
  }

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

} // namespace mlir::gnn
