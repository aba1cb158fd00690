// Matches sums over bytes, and emits their GPU and x86 intrinsics.

#include "BytePatterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

static ReadOp asBytes(Value value) {
  auto read = value.getDefiningOp<ReadOp>();
  return read && getElementTypeOrSelf(read.getTable()).isInteger(8) ? read : nullptr;
}

static bool isUnsigned(ReadOp bytes) {
  return getElementTypeOrSelf(bytes.getTable()).isUnsignedInteger();
}

static Bounds boundsOf(Value integer, int depth) {
  if (APInt known; matchPattern(integer, m_ConstantInt(&known)))
    return {known.getSExtValue(), known.getSExtValue()};
  if (ReadOp bytes = asBytes(integer))
    return isUnsigned(bytes) ? Bounds{0, UINT8_MAX} : Bounds{INT8_MIN, INT8_MAX};
  Operation *op = integer.getDefiningOp();
  if (depth == 0 || !isa_and_nonnull<arith::ExtSIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return {};
  Bounds a = boundsOf(op->getOperands().front(), depth - 1),
         b = boundsOf(op->getOperands().back(), depth - 1);
  if (isa<arith::MinSIOp>(op))
    return {std::min(a.least, b.least), std::min(a.most, b.most)};
  return {std::max(a.least, b.least), std::max(a.most, b.most)};
}

Bounds boundsOf(Value integer) { return boundsOf(integer, /*depth=*/4); }

static bool sumsWords(AlongOp op) {
  return op.getReducer() == Reducer::Sum && op.getType().isInteger(32);
}

std::pair<Value, ReadOp> matchByteProduct(AlongOp op, const PairAnalysis &analysis) {
  auto product = op.getValue().getDefiningOp<arith::MulIOp>();
  if (!product || !sumsWords(op))
    return {};
  for (unsigned side : {1, 0}) {
    Value factor = product->getOperand(1 - side);
    ReadOp bytes = asBytes(product->getOperand(side));
    Bounds bounds = boundsOf(factor);
    if (bytes && analysis.isLine(bytes) && bounds.least >= INT16_MIN && bounds.most <= INT16_MAX)
      return {factor, bytes};
  }
  return {};
}

bool canMultiplyBytes(KernelBuilder &k, int64_t width) {
  return k.onGpu() ? width % 4 == 0 : llvm::is_contained({8, 16, 32}, width);
}

static int64_t widthOf(Value vector) { return cast<VectorType>(vector.getType()).getNumElements(); }

static Value toHalfWords(Builder &b, Value words) {
  return arith::TruncIOp::create(b, VectorType::get({widthOf(words)}, b.getI16Type()), words);
}

static Value asWords(Builder &b, Value vector) {
  int64_t words = widthOf(vector) * elementBytes(vector.getType()) / 4;
  return LLVM::BitcastOp::create(b, KernelBuilder::vectorOf(b.getI32Type(), words), vector);
}

Value addByteProducts(KernelBuilder &k, Value total, Value factors, Value bytes, bool isSigned) {
  Builder &b = k.ops();
  Values pairs = k.elementsOf(asWords(b, toHalfWords(b, factors)));
  Values quads = k.elementsOf(asWords(b, bytes));
  for (auto [at, pair] : llvm::enumerate(pairs)) {
    Value isUpperHalf = arith::ConstantIntOp::create(b, static_cast<int64_t>(at % 2), 1);
    total = k.callIntrinsic(isSigned ? "llvm.nvvm.idp2a.s.s" : "llvm.nvvm.idp2a.s.u",
                            total.getType(), {pair, quads[at / 2], isUpperHalf, total});
  }
  return total;
}

Value pairwiseByteProducts(KernelBuilder &k, Value factors, Value bytes, bool isSigned) {
  Builder &b = k.ops();
  Value left = toHalfWords(b, factors);
  Value right = isSigned ? Value(arith::ExtSIOp::create(b, left.getType(), bytes))
                         : arith::ExtUIOp::create(b, left.getType(), bytes);
  int64_t width = widthOf(left);
  return k.callIntrinsic(width == 8    ? "llvm.x86.sse2.pmadd.wd"
                         : width == 16 ? "llvm.x86.avx2.pmadd.wd"
                                       : "llvm.x86.avx512.pmaddw.d.512",
                         VectorType::get({width / 2}, b.getI32Type()), {left, right});
}

std::pair<ReadOp, ReadOp> matchDifferingBits(AlongOp op, const PairAnalysis &analysis) {
  auto count = op.getValue().getDefiningOp<math::CtPopOp>();
  auto difference = count ? count.getOperand().getDefiningOp<arith::XOrIOp>() : nullptr;
  if (!difference || !sumsWords(op))
    return {};
  ReadOp a = asBytes(difference.getLhs()), b = asBytes(difference.getRhs());
  auto fits = [&](ReadOp side) { return side && isUnsigned(side) && analysis.isLine(side); };
  return fits(a) && fits(b) ? std::pair(a, b) : std::pair<ReadOp, ReadOp>();
}

Value differingBitsOfWords(KernelBuilder &k, Value a, Value b) {
  Value left = asWords(k.ops(), a), right = asWords(k.ops(), b);
  return LLVM::CtPopOp::create(k.ops(), arith::XOrIOp::create(k.ops(), left, right).getResult());
}

} // namespace mlir::gnn
