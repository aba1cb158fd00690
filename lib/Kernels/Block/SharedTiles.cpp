// Emits the addresses and accesses of vectors and of swizzled tiles in shared memory.

#include "SharedTiles.h"

#include "../Builder/TensorCores.h"

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

static Value loadShared(KernelBuilder &k, Value address) {
  return LLVM::LoadOp::create(k.ops(), KernelBuilder::vectorOf(k.ops().getI32Type(), 4), address,
                              kPiece);
}

Values loadMatrices(KernelBuilder &k, Value row, bool transposed) {
  StringRef intrinsic = transposed ? "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16"
                                   : "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16";
  return callForFourResults(k, intrinsic, k.ops().getI32Type(), row);
}

//===------------------------------------------------------------------------------------------===//
// Vectors
//===------------------------------------------------------------------------------------------===//

Value SharedVector::addressOf(int64_t group) const {
  Value own = advanced(thread.k, start, thread.columnIn(0) * kWordBytes);
  return advanced(thread.k, own, group * thread.tile.groupColumns() * kWordBytes);
}

void SharedVector::fill(const Layout &layout) const {
  // All quads hold the same pieces, so only the first quad stores them.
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
// One group of an octet is 8 rows of 64 bytes. Each row's four pieces are swizzled, by an XOR with
// bits of the row's number.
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
      Value whole = loadShared(k, advanced(k, start, group + piece));
      for (auto [part, words] :
           llvm::zip_equal(parts, thread.partsOf(whole, /*replaceWords=*/false)))
        part[half] = k.elementsOf(words);
    }
    return parts;
  }
  // One `ldmatrix` fills four adjacent registers. Assign its matrices so that they arrive in the
  // order that `mma` needs, which differs for the left and the right operand.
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
