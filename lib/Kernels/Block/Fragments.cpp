// Computes a thread's rows and columns in a tile, and packs its pieces for tensor cores.

#include "Fragments.h"

#include "../Builder/TensorCores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

TileThread::TileThread(KernelBuilder &k, TileShape tile) : k(k), tile(tile) {
  Index thread = k.threadId();
  warp = thread / kWarpThreads;
  lane = thread % kWarpThreads;
  quad = lane / kQuadLanes;
  laneInQuad = lane % kQuadLanes;
}

Index TileThread::rowInTile(Index half) const {
  Index upper = warp * TileShape::kWarpRows + quad;
  return upper + half * kOctetRows;
}

Index TileThread::columnIn(Index group) const {
  Index first = group * tile.groupColumns();
  return first + laneInQuad * tile.pieceColumns();
}

Value TileThread::padded(Value piece, int64_t group, int64_t columns, Value fill) const {
  int64_t real = columns - group * tile.groupColumns();
  if (real >= tile.groupColumns())
    return piece;
  Values elements = k.elementsOf(piece);
  for (int64_t at : llvm::seq(tile.pieceColumns())) {
    int64_t lanes = llvm::divideCeilSigned(real - at, tile.pieceColumns());
    Flag isReal = lanes <= 0 ? Flag(false) : lanes == kQuadLanes ? Flag(true) : laneInQuad < lanes;
    elements[at] = isReal.select(elements[at], fill);
  }
  return k.vectorFrom(elements);
}

Value TileThread::pack(Value piece) const {
  Type narrow = KernelBuilder::vectorOf(tile.element, tile.pieceColumns());
  return asWords(tile.isTf32() ? piece : arith::TruncFOp::create(k.ops(), narrow, piece));
}

Value TileThread::asWords(Value bits) const {
  return LLVM::BitcastOp::create(k.ops(), KernelBuilder::vectorOf(k.ops().getI32Type(), 4), bits);
}

Value TileThread::asBits(Value words) const {
  Type each = tile.isTf32() ? tile.element : k.ops().getI16Type();
  return LLVM::BitcastOp::create(k.ops(), KernelBuilder::vectorOf(each, tile.pieceColumns()),
                                 words);
}

Values TileThread::partsOf(Value words, bool replaceWords) const {
  if (!tile.isSplit)
    return {tile.isTf32() ? asWords(roundForTf32(k, asBits(words))) : words};
  return llvm::map_to_vector((replaceWords ? splitReversibly : splitForTf32)(k, asBits(words)),
                             [&](Value part) { return asWords(part); });
}

Values TileThread::asFactor(Value words) const {
  if (tile.isTf32())
    return partsOf(words, /*replaceWords=*/true);
  return {
      arith::XOrIOp::create(k.ops(), words, k.splat(k.fromIndex(zero, k.ops().getI32Type()), 4))};
}

Value TileThread::exchange(Value value, int64_t distance) const {
  return k.shuffleXor(value, k.constant(k.ops().getI32Type(), -1), distance);
}

} // namespace mlir::gnn
