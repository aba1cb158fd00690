#include "TensorCores.h"

#include "Real.h"

#include <numbers>

namespace mlir::gnn {

/// The instruction drops the low 13 bits of each factor, so half a place is added first. A place is
/// 2^-11 to 2^-10 of a number, and this is half their mean. `cvt.rna` takes two instructions, which
/// for a large matrix cost more than the products do.
constexpr double kHalfPlace = 0x1p-12 / std::numbers::ln2;

Value roundForTf32(KernelBuilder &k, Value value) {
  return k.multiplyAdd(value, k.constant(value.getType(), kHalfPlace), value);
}

/// The low part is scaled up, so that it keeps its bits where the number is tiny.
constexpr double kLowScale = 0x1p10;

std::array<Value, 2> splitForTf32(KernelBuilder &k, Value value) {
  constexpr int64_t kTf32Bits = -(1 << 13);
  Value half = k.constant(k.ops().getF32Type(), kHalfPlace);
  // Rounded towards 0, the largest number stays finite.
  real::Real whole{&k, value},
      bits = real::Real{
          &k, k.forEachElement(value, [&](Value each) {
            return k.callIntrinsic("llvm.nvvm.fma.rz.f", each.getType(), {each, half, each});
          })}.bits();
  real::Real high = whole.withBits(bits.apply<arith::AndIOp>(bits.constant(kTf32Bits)));
  return {high.value, ((whole - high) * kLowScale).value};
}

Value joinSplitSums(KernelBuilder &k, Value high, Value mixed) {
  // An infinity has NaN for its low part, and the product of the high parts is then right as it is.
  real::Real large{&k, high}, small{&k, mixed}, both = small.times(1 / kLowScale, large);
  return large.but(small.abs().is(arith::CmpFPredicate::OLT, real::kInfinity), both).value;
}

Values callForFourResults(KernelBuilder &k, StringRef intrinsic, Type each, ValueRange operands) {
  Builder &b = k.ops();
  Value all = k.callIntrinsic(
      intrinsic, LLVM::LLVMStructType::getLiteral(b.getContext(), {each, each, each, each}),
      operands);
  return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t position) -> Value {
    return LLVM::ExtractValueOp::create(b, all, position);
  });
}

Values multiplyFragments(KernelBuilder &k, Type element, ArrayRef<Value> factors,
                         ArrayRef<Value> sums) {
  Values operands(factors);
  if (element.isF16())
    for (Value &operand : operands)
      operand = LLVM::BitcastOp::create(k.ops(), KernelBuilder::vectorOf(element, 2), operand);
  operands.append(sums.begin(), sums.end());
  StringRef intrinsic = element.isF32()   ? "llvm.nvvm.mma.m16n8k8.row.col.tf32"
                        : element.isF16() ? "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"
                                          : "llvm.nvvm.mma.m16n8k16.row.col.bf16";
  return callForFourResults(k, intrinsic, k.ops().getF32Type(), operands);
}

/// The elements of `pieces` in order, ready for TF32, and padded to an even number.
static Values toFragments(KernelBuilder &k, ArrayRef<Value> pieces) {
  Type i32 = k.ops().getI32Type();
  Values fragments;
  for (Value piece : pieces)
    for (Value element : k.elementsOf(roundForTf32(k, piece)))
      fragments.push_back(LLVM::BitcastOp::create(k.ops(), i32, element));
  if (fragments.size() % 2)
    fragments.push_back(k.constant(i32, 0));
  return fragments;
}

SmallVector<Values> WarpProduct::emit(KernelBuilder &k, ArrayRef<Values> rows) const {
  Builder &b = k.ops();
  Type f32 = b.getF32Type();
  auto blanked = [&](const Piece &piece, Value contents) {
    return piece.valid.isAlways() ? contents
                                  : piece.valid.select(contents, k.constant(contents.getType(), 0));
  };
  auto left = llvm::map_to_vector(rows, [&](const Values &row) {
    Values pieces;
    for (auto [piece, contents] : llvm::zip_equal(depth.pieces, row))
      pieces.push_back(blanked(piece, contents));
    return toFragments(k, pieces);
  });

  // Of the eight columns of one instruction, each lane gets two, and each group loads one.
  Run line = columns.pieces[0].run;
  int64_t held = std::ssize(columns.pieces) * line.width;
  Index group = k.threadId() % kWarpThreads / kProductLanes;
  Index owner = columns.firstVector + group / 2, parity = group % 2;
  SmallVector<Values> sums(rows.size());
  for (int64_t pair = 0; pair < held; pair += 2) {
    bool splitsPair = line.width % 2 != 0;
    Index element = splitsPair ? parity + pair : pair;
    Index vector = owner + element / line.width * kProductLanes;
    Index within = splitsPair ? element % line.width : parity + pair % line.width;
    Index column = vector * line.width + within;
    if (!columns.pieces.back().valid.isAlways() || held % 2)
      column = min(column, columnCount - 1);
    column = column + barrier;
    Values right = toFragments(k, llvm::map_to_vector(depth.pieces, [&](const Piece &piece) {
                                 Run run = piece.run;
                                 run.point[line.vectorAxis()] = column;
                                 return blanked(piece, matrix.load(run));
                               }));

    for (size_t row = 0; row < rows.size(); row += 2) {
      const Values &upper = left[row], &lower = left[row + 1];
      Values total(4, k.constant(f32, 0));
      for (size_t at = 0; at < right.size(); at += 2)
        total = multiplyFragments(
            k, f32, {upper[at], lower[at], upper[at + 1], lower[at + 1], right[at], right[at + 1]},
            total);
      sums[row].append({total[0], total[1]});
      sums[row + 1].append({total[2], total[3]});
    }
  }
  return llvm::map_to_vector(sums, [&](ArrayRef<Value> elements) {
    return llvm::map_to_vector(llvm::seq(columns.pieces.size()), [&](size_t piece) {
      return k.vectorFrom(elements.slice(piece * line.width, line.width));
    });
  });
}

} // namespace mlir::gnn
