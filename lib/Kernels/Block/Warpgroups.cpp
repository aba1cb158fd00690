// Emits `wgmma` as inline PTX.

#include "Warpgroups.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {

/// A matrix descriptor gives addresses and strides in units of 16 bytes.
constexpr int64_t kDescriptorUnit = 16;

static Operation *emitPtx(KernelBuilder &k, TypeRange result, const std::string &text,
                          const std::string &constraints, ValueRange operands) {
  return LLVM::InlineAsmOp::create(k.ops(), result, operands, text, constraints + "~{memory}",
                                   /*has_side_effects=*/true, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
}

/// The `wgmma` descriptor of `factor`: its address, and its strides at bits 16 and 32. The other
/// fields are 0, which means no swizzle.
static Value descriptorOf(KernelBuilder &k, const SharedFactor &factor) {
  constexpr int64_t kAddressBits = 0x3FFFF;
  Builder &b = k.ops();
  Index address(b, LLVM::PtrToIntOp::create(b, b.getI64Type(), factor.start));
  int64_t strides =
      (factor.depthStride / kDescriptorUnit << 16) + (factor.resultStride / kDescriptorUnit << 32);
  return ((address & kAddressBits) / kDescriptorUnit + strides).value(b);
}

static std::string operandList(int64_t first, int64_t count) {
  return "{" +
         llvm::join(llvm::map_range(llvm::seq(first, first + count),
                                    [](int64_t number) { return "$" + std::to_string(number); }),
                    ", ") +
         "}";
}

Values multiplyByWarpgroup(KernelBuilder &k, Type element, ArrayRef<ProductStep> steps,
                           const SharedFactor &right, int64_t sets) {
  int64_t sums = 4 * sets;
  StringRef type = element.isF32() ? "tf32" : element.isF16() ? "f16" : "bf16";
  StringRef transposition = element.isF32() ? "" : right.runsAlongResult ? ", 1" : ", 0";

  // `wgmma` is asynchronous. One asm statement holds everything from the fence to the wait, so that
  // the compiler cannot touch its registers in between.
  Values operands = {descriptorOf(k, right)};
  std::string text = "{\n.reg .b64 right;\nwgmma.fence.sync.aligned;\n", constraints;
  for (int64_t sum = 0; sum < sums; ++sum)
    constraints += "=&f,";
  constraints += "l,";
  for (auto [number, step] : llvm::enumerate(steps)) {
    text += llvm::formatv("add.s64 right, ${0}, {1};\n", sums, step.offset / kDescriptorUnit);
    text += llvm::formatv(
        "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {3}, {4}, right, {5}, 1, 1{6};\n",
        8 * sets, element.isF32() ? 8 : 16, type, operandList(0, sums),
        operandList(sums + std::ssize(operands), 4), number > 0 ? 1 : 0, transposition);
    operands.append(step.left);
    constraints += "r,r,r,r,";
  }
  text += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n}";

  Builder &b = k.ops();
  Type all =
      LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(sums, b.getF32Type()));
  Value results = emitPtx(k, all, text, constraints, operands)->getResult(0);
  return llvm::map_to_vector(llvm::seq(sums), [&](int64_t position) -> Value {
    return LLVM::ExtractValueOp::create(b, results, position);
  });
}

void publishToWarpgroups(KernelBuilder &k) {
  emitPtx(k, {}, "fence.proxy.async.shared::cta;", "", {});
}

} // namespace mlir::gnn
