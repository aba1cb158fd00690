// Prints kernels as CUDA C++: a variable for each value, a statement for each instruction, and a
// goto for each branch. It knows the instructions that the generators emit, before any pass.

#include "Codegen.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {
namespace {

using llvm::formatv;
using llvm::Instruction;
using Texts = SmallVector<std::string>;

/// Integers are unsigned, as LLVM's are, and 16-bit floats are their bits.
constexpr StringLiteral kPrelude = R"cuda(
#define INLINE static __device__ __forceinline__
template <class T, int N> struct Vector { T at[N]; };
template <class To, class From> INLINE To bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
template <class T, class Unit, bool kIsInvariant> INLINE T load(const char *address) {
  Vector<Unit, sizeof(T) / sizeof(Unit)> units;
  _Pragma("unroll") for (int i = 0; i < sizeof(T) / sizeof(Unit); ++i)
    units.at[i] = kIsInvariant ? __ldg((const Unit *)address + i) : ((const Unit *)address)[i];
  return bits<T>(units);
}
template <class Unit, class T> INLINE void store(char *address, T value) {
  auto units = bits<Vector<Unit, sizeof(T) / sizeof(Unit)>>(value);
  _Pragma("unroll") for (int i = 0; i < sizeof(T) / sizeof(Unit); ++i)
    ((Unit *)address)[i] = units.at[i];
}
template <class T> INLINE T maximum(T a, T b) { return a != a || b != b ? a + b : max(a, b); }
template <class T> INLINE T minimum(T a, T b) { return a != a || b != b ? a + b : min(a, b); }
#define PTX(name, To, out, From, in, text) INLINE To name(From x) { \
  To y; asm(text " %0, %1;" : out(y) : in(x)); return y; }
PTX(fromHalf, float, "=f", uint16_t, "h", "cvt.f32.f16")
PTX(toHalf, uint16_t, "=h", float, "f", "cvt.rn.f16.f32")
PTX(toBFloat, uint16_t, "=h", float, "f", "cvt.rn.bf16.f32")
PTX(quickExp2, float, "=f", float, "f", "ex2.approx.ftz.f32")
PTX(quickLog2, float, "=f", float, "f", "lg2.approx.ftz.f32")
PTX(quickReciprocal, float, "=f", float, "f", "rcp.approx.ftz.f32")
#define DP2A(name, types) INLINE int name(int a, int b, bool isUpper, int c) { \
  if (isUpper) asm("dp2a.hi." types " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); \
  else asm("dp2a.lo." types " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); \
  return c; }
DP2A(signedPairs, "s32.s32")
DP2A(unsignedPairs, "s32.u32")
INLINE Vector<float, 4> multiply(int a0, int a1, int a2, int a3, int b0, int b1, float c0, float c1,
                                 float c2, float c3) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, "
               "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  return {{c0, c1, c2, c3}};
}
)cuda";

/// A pattern over the operands, which are signed where it says `$s`. Empty if there is none.
StringRef patternOf(llvm::Intrinsic::ID intrinsic) {
  using namespace llvm::Intrinsic;
  static const DenseMap<ID, StringRef> patterns = {
      {nvvm_read_ptx_sreg_tid_x, "threadIdx.x"},
      {nvvm_read_ptx_sreg_ctaid_x, "blockIdx.x"},
      {nvvm_shfl_sync_bfly_f32, "__shfl_xor_sync($0, $1, $2)"},
      {nvvm_shfl_sync_bfly_i32, "__shfl_xor_sync($0, $1, $2)"},
      {nvvm_shfl_sync_idx_i32, "__shfl_sync($0, $1, $2)"},
      {nvvm_shfl_sync_up_i32, "__shfl_up_sync($0, $1, $2)"},
      {nvvm_vote_ballot_sync, "__ballot_sync($0, $1)"},
      {nvvm_bar_warp_sync, "__syncwarp($0)"},
      {nvvm_barrier_cta_sync_aligned_all, "__syncthreads()"},
      {nvvm_barrier_cluster_arrive, R"(asm volatile("barrier.cluster.arrive;" ::: "memory"))"},
      {nvvm_barrier_cluster_wait, R"(asm volatile("barrier.cluster.wait;" ::: "memory"))"},
      {prefetch, R"(asm volatile("prefetch.L2 [%0];" ::"l"($0)))"},
      {nvvm_ex2_approx_ftz, "quickExp2($0)"},
      {nvvm_lg2_approx_ftz_f, "quickLog2($0)"},
      {nvvm_rcp_approx_ftz_f, "quickReciprocal($0)"},
      {nvvm_idp2a_s_s, "signedPairs($0, $1, $2, $3)"},
      {nvvm_idp2a_s_u, "unsignedPairs($0, $1, $2, $3)"},
      {nvvm_mma_m16n8k8_row_col_tf32, "multiply($0, $1, $2, $3, $4, $5, $6, $7, $8, $9)"},
      {ctpop, "sizeof($0) > 4 ? __popcll($0) : __popc($0)"},
      {cttz, "(sizeof($0) > 4 ? __ffsll($0) : __ffs($0)) - 1"},
      {smax, "$s0 > $s1 ? $0 : $1"},
      {smin, "$s0 < $s1 ? $0 : $1"},
      {umin, "$0 < $1 ? $0 : $1"},
      {llvm::Intrinsic::maximum, "maximum($0, $1)"},
      {llvm::Intrinsic::minimum, "minimum($0, $1)"},
      {maxnum, "max($0, $1)"},
      {minnum, "min($0, $1)"},
      {llvm::Intrinsic::fma, "fma($0, $1, $2)"},
      {fmuladd, "fma($0, $1, $2)"},
      {llvm::Intrinsic::copysign, "copysign($0, $1)"},
      {llvm::Intrinsic::fabs, "fabs($0)"},
      {llvm::Intrinsic::sqrt, "sqrt($0)"},
      {llvm::Intrinsic::floor, "floor($0)"},
      {llvm::Intrinsic::ceil, "ceil($0)"},
      {llvm::Intrinsic::roundeven, "rint($0)"}};
  return patterns.lookup(intrinsic);
}

std::string comparisonOf(llvm::CmpInst &comparison) {
  if (isa<llvm::ICmpInst>(comparison)) {
    constexpr std::array relations = {"==", "!=", ">", ">=", "<", "<=", ">", ">=", "<", "<="};
    return formatv("${0}0 {1} ${0}1", comparison.isSigned() ? "s" : "",
                   relations[comparison.getPredicate() - llvm::CmpInst::FIRST_ICMP_PREDICATE]);
  }
  // The bits of the predicate say which of the four outcomes make it true.
  constexpr std::array outcomes = {"$0 == $1", "$0 > $1", "$0 < $1", "$0 != $0 || $1 != $1"};
  std::string text = "false";
  for (auto [bit, outcome] : llvm::enumerate(outcomes))
    if (comparison.getPredicate() >> bit & 1)
      text += formatv(" || {0}", outcome);
  return text;
}

/// NVRTC would contract any plain operator.
std::string arithmeticOf(Instruction &op, StringRef symbol, StringRef name) {
  if (op.hasAllowContract())
    return formatv("$0 {0} $1", symbol);
  return formatv("__{0}{1}_rn($0, $1)", op.getType()->getScalarType()->isFloatTy() ? 'f' : 'd',
                 name);
}

/// For an instruction that works on each element alone. Assigning the result converts it.
std::string patternOf(Instruction &op) {
  llvm::Type *to = op.getType()->getScalarType();
  switch (op.getOpcode()) {
    // clang-format off
  case Instruction::Add: return to->isIntegerTy(1) ? "$0 ^ $1" : "$0 + $1";
  case Instruction::Sub: return "$0 - $1";
  case Instruction::Mul: return "$0 * $1";
  case Instruction::UDiv: return "$0 / $1";
  case Instruction::URem: return "$0 % $1";
  case Instruction::And: return "$0 & $1";
  case Instruction::Or: return "$0 | $1";
  case Instruction::Xor: return "$0 ^ $1";
  case Instruction::Shl: return "$0 << $1";
  case Instruction::LShr: return "$0 >> $1";
  case Instruction::AShr: return "$s0 >> $1";
  case Instruction::FAdd: return arithmeticOf(op, "+", "add");
  case Instruction::FSub: return arithmeticOf(op, "-", "sub");
  case Instruction::FMul: return arithmeticOf(op, "*", "mul");
  case Instruction::FDiv: return "$0 / $1";
  case Instruction::FNeg: return "-$0";
  case Instruction::Select: return "$0 ? $1 : $2";
  case Instruction::ICmp: case Instruction::FCmp: return comparisonOf(cast<llvm::CmpInst>(op));
  case Instruction::Trunc: return to->isIntegerTy(1) ? "$0 & 1" : "$0";
  case Instruction::ZExt: case Instruction::UIToFP: return "$0";
  case Instruction::SExt: case Instruction::SIToFP: return "$s0";
  case Instruction::FPToSI: return to->isIntegerTy(64) ? "(int64_t)$0" : "(int32_t)$0";
  case Instruction::FPTrunc: return to->isHalfTy() ? "toHalf($0)" : to->isBFloatTy() ? "toBFloat($0)" : "$0";
  case Instruction::FPExt: return op.getOperand(0)->getType()->getScalarType()->isHalfTy() ? "fromHalf($0)" : "$0";
    // clang-format on
  default:
    auto *intrinsic = dyn_cast<llvm::IntrinsicInst>(&op);
    return intrinsic ? patternOf(intrinsic->getIntrinsicID()).str() : "";
  }
}

unsigned widthOf(llvm::Type *type) {
  auto *vector = dyn_cast<llvm::FixedVectorType>(type);
  return vector ? vector->getNumElements() : type->isStructTy() ? type->getStructNumElements() : 0;
}

class Printer {
public:
  explicit Printer(llvm::Module &module) : module(module) {}

  std::string print() {
    out << kPrelude;
    for (llvm::GlobalVariable &array : module.globals()) {
      llvm::convertUsersOfConstantsToInstructions({&array});
      out << "static __shared__ " << arrayOf(array.getName(), array.getValueType());
    }
    for (llvm::Function &function : module)
      if (function.isDeclaration() && !function.isIntrinsic())
        out << R"(extern "C" __device__ )" << signatureOf(function) << ";\n";
    for (llvm::Function &function : module)
      if (!function.isDeclaration())
        print(function);
    return text;
  }

  /// The first thing that could not be printed, if any.
  std::string unknown;

private:
  template <typename Thing>
  std::string refuse(const Thing &thing) {
    if (llvm::raw_string_ostream stream(unknown); unknown.empty())
      stream << thing;
    return "";
  }

  std::string nameOf(llvm::Type *type, bool isSigned = false) {
    if (unsigned width = widthOf(type))
      return formatv("Vector<{0}, {1}>", nameOf(type->getContainedType(0)), width);
    if (type->isPointerTy() || type->isVoidTy())
      return type->isVoidTy() ? "void" : "char *";
    if (type->isFloatTy() || type->isDoubleTy())
      return type->isFloatTy() ? "float" : "double";
    unsigned bits = type->getScalarSizeInBits();
    if (!llvm::is_contained({1U, 8U, 16U, 32U, 64U}, bits))
      return refuse(*type);
    return bits == 1 ? "bool" : formatv("{0}int{1}_t", isSigned ? "" : "u", bits).str();
  }

  std::string arrayOf(StringRef name, llvm::Type *type) {
    return formatv("__align__(16) char {0}[{1}];\n", name,
                   module.getDataLayout().getTypeAllocSize(type).getFixedValue());
  }

  std::string nameOf(llvm::Value *value) {
    if (isa<llvm::GlobalValue>(value))
      return value->getName().str();
    auto *constant = dyn_cast<llvm::Constant>(value);
    if (!constant)
      return formatv("v{0}", numbers.try_emplace(value, numbers.size()).first->second);
    std::string type = nameOf(value->getType());
    if (isa<llvm::UndefValue>(constant))
      return type + "{}";
    if (unsigned width = widthOf(value->getType())) {
      auto element = [&](unsigned at) { return elementOf(value, at); };
      return type + "{{" + llvm::join(llvm::map_to_vector(llvm::seq(width), element), ", ") + "}}";
    }
    if (auto *integer = dyn_cast<llvm::ConstantInt>(constant))
      return formatv("{0}({1}ull)", type, integer->getZExtValue());
    auto *number = dyn_cast<llvm::ConstantFP>(constant);
    if (!number)
      return refuse(*constant);
    APInt bits = number->getValue().bitcastToAPInt();
    return formatv("bits<{0}>(uint{1}_t({2}ull))", type, bits.getBitWidth(), bits.getZExtValue());
  }

  /// A scalar stands for each of a vector's elements.
  std::string elementOf(llvm::Value *value, unsigned at) {
    if (!widthOf(value->getType()))
      return nameOf(value);
    auto *constant = dyn_cast<llvm::Constant>(value);
    return constant ? nameOf(constant->getAggregateElement(at))
                    : formatv("{0}.at[{1}]", nameOf(value), at).str();
  }

  std::string fill(StringRef pattern, Instruction &op, unsigned at) {
    auto [filled, rest] = std::pair(std::string(), pattern);
    while (rest.contains('$')) {
      filled += rest.take_front(rest.find('$'));
      rest = rest.split('$').second;
      bool isSigned = rest.consume_front("s");
      llvm::Value *operand = op.getOperand(rest.front() - '0');
      llvm::Type *element = operand->getType()->getScalarType();
      std::string name = elementOf(operand, at);
      filled += !isSigned                 ? name
                : element->isIntegerTy(1) ? "(-(int)" + name + ")"
                                          : "(" + nameOf(element, true) + ")" + name;
      rest = rest.drop_front();
    }
    return filled + rest.str();
  }

  /// The widest type in which an access can be made.
  std::string unitOf(Instruction &access) {
    uint64_t bytes = module.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(&access));
    uint64_t unit = llvm::commonAlignment(llvm::getLoadStoreAlignment(&access), bytes).value();
    return unit >= 16 ? "uint4" : unit == 8 ? "uint64_t" : formatv("uint{0}_t", 8 * unit).str();
  }

  std::string addressOf(llvm::GetElementPtrInst &op) {
    if (op.getNumIndices() != 1)
      return refuse(op);
    llvm::Value *index = op.getOperand(1);
    return formatv(
        "{0} + ({1}){2} * {3}ll", nameOf(op.getPointerOperand()), nameOf(index->getType(), true),
        nameOf(index),
        module.getDataLayout().getTypeAllocSize(op.getSourceElementType()).getFixedValue());
  }

  /// The expression for an instruction that does not work on each element alone, if it is one.
  std::string wholeOf(Instruction &op) {
    Texts operands = llvm::map_to_vector(op.operand_values(), [&](auto *v) { return nameOf(v); });
    if (isa<llvm::LoadInst>(op))
      return formatv("load<{0}, {1}, {2}>({3})", nameOf(op.getType()), unitOf(op),
                     op.hasMetadata(llvm::LLVMContext::MD_invariant_load), operands[0]);
    if (isa<llvm::StoreInst>(op))
      return formatv("store<{0}>({1}, {2})", unitOf(op), operands[1], operands[0]);
    if (auto *address = dyn_cast<llvm::GetElementPtrInst>(&op))
      return addressOf(*address);
    if (isa<llvm::BitCastInst>(op))
      return formatv("bits<{0}>({1})", nameOf(op.getType()), operands[0]);
    if (isa<llvm::ExtractElementInst>(op))
      return formatv("{0}.at[{1}]", operands[0], operands[1]);
    if (isa<llvm::InsertElementInst>(op))
      return formatv("{0}; {1}.at[{2}] = {3}", operands[0], nameOf(&op), operands[2], operands[1]);
    if (auto *field = dyn_cast<llvm::ExtractValueInst>(&op))
      return elementOf(op.getOperand(0), field->getIndices()[0]);
    if (auto *shuffle = dyn_cast<llvm::ShuffleVectorInst>(&op)) {
      unsigned width = widthOf(op.getOperand(0)->getType());
      Texts elements = llvm::map_to_vector(shuffle->getShuffleMask(), [&](int chosen) {
        unsigned at = std::max(chosen, 0);
        return elementOf(op.getOperand(at / width), at % width);
      });
      return "{{" + llvm::join(elements, ", ") + "}}";
    }
    if (isa<llvm::CallInst>(op) && !isa<llvm::IntrinsicInst>(op))
      return formatv("{0}({1})", operands.back(), llvm::join(ArrayRef(operands).drop_back(), ", "));
    return "";
  }

  /// A phi has a second variable, which each branch to it sets, since one phi may feed another.
  void jump(llvm::BasicBlock *from, llvm::BasicBlock *to) {
    for (llvm::PHINode &phi : to->phis())
      out << nameOf(&phi) << "_next = " << nameOf(phi.getIncomingValueForBlock(from)) << "; ";
    out << "goto " << nameOf(to) << ";";
  }

  void print(llvm::BranchInst &branch) {
    if (branch.isConditional()) {
      out << "if (!" << nameOf(branch.getCondition()) << ") { ";
      jump(branch.getParent(), branch.getSuccessor(1));
      out << " } ";
    }
    jump(branch.getParent(), branch.getSuccessor(0));
  }

  void print(Instruction &op) {
    std::string target = op.getType()->isVoidTy() ? "" : nameOf(&op) + " = ";
    if (auto *branch = dyn_cast<llvm::BranchInst>(&op))
      print(*branch);
    else if (isa<llvm::ReturnInst>(op))
      out << "return;";
    else if (isa<llvm::PHINode, llvm::AllocaInst>(op))
      out << target << nameOf(&op) << (isa<llvm::PHINode>(op) ? "_next;" : "_memory;");
    else if (std::string whole = wholeOf(op); !whole.empty())
      out << target << whole << ";";
    else if (std::string pattern = patternOf(op); pattern.empty())
      refuse(op);
    else if (!op.getType()->isVectorTy())
      out << target << fill(pattern, op, 0) << ";";
    else
      for (unsigned at : llvm::seq(widthOf(op.getType())))
        out << elementOf(&op, at) << " = " << fill(pattern, op, at) << "; ";
    out << "\n";
  }

  std::string signatureOf(llvm::Function &function) {
    Texts parameters = llvm::map_to_vector(function.args(), [&](llvm::Argument &argument) {
      return nameOf(argument.getType(), /*isSigned=*/function.isDeclaration()) +
             (argument.hasNoAliasAttr() ? "__restrict__ " : " ") + nameOf(&argument);
    });
    return formatv("{0} {1}({2})", nameOf(function.getReturnType(), /*isSigned=*/true),
                   function.getName(), llvm::join(parameters, ", "));
  }

  void print(llvm::Function &kernel) {
    if (kernel.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      refuse("the helper " + kernel.getName().str());
    auto setting = [&](StringRef name) { return kernel.getFnAttribute(name).getValueAsString(); };
    out << R"(extern "C" __global__ )";
    if (StringRef threads = setting("nvvm.maxntid").split(',').first; !threads.empty())
      out << "__launch_bounds__(" << threads << (setting("nvvm.minctasm").empty() ? "" : ", ")
          << setting("nvvm.minctasm") << ") ";
    if (!setting("nvvm.cluster_dim").empty())
      out << "__cluster_dims__(" << setting("nvvm.cluster_dim") << ") ";
    out << signatureOf(kernel) << " {\n";
    for (Instruction &op : llvm::instructions(kernel)) {
      if (auto *array = dyn_cast<llvm::AllocaInst>(&op))
        out << arrayOf(nameOf(&op) + "_memory", array->getAllocatedType());
      if (isa<llvm::PHINode>(op))
        out << nameOf(op.getType()) << " " << nameOf(&op) << "_next;\n";
      if (!op.getType()->isVoidTy())
        out << nameOf(op.getType()) << " " << nameOf(&op) << ";\n";
    }
    for (llvm::BasicBlock &block : kernel) {
      if (!block.isEntryBlock())
        out << nameOf(&block) << ":\n";
      for (Instruction &op : block)
        print(op);
    }
    out << "}\n";
  }

  llvm::Module &module;
  std::string text;
  llvm::raw_string_ostream out{text};
  DenseMap<llvm::Value *, size_t> numbers;
};

} // namespace

FailureOr<std::string> emitCudaSource(ModuleOp kernels) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context);
  if (!module)
    return failure();
  Printer printer(*module);
  std::string source = printer.print();
  if (!printer.unknown.empty())
    return kernels.emitError() << "a kernel that calls CUDA source cannot hold " << printer.unknown;
  return source;
}

} // namespace mlir::gnn
