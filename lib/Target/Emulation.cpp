// Makes GPU kernels run on the host. The functions called here are in runtime/cpu/Emulator.cpp.

#include "Codegen.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"

namespace mlir::gnn {

static llvm::Value *callEmulator(llvm::IRBuilder<> &b, StringRef name, llvm::Type *result,
                                 ArrayRef<llvm::Value *> arguments = {}) {
  auto types = llvm::map_to_vector(arguments, std::mem_fn(&llvm::Value::getType));
  llvm::Module *module = b.GetInsertBlock()->getModule();
  return b.CreateCall(
      module->getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)), arguments);
}

static unsigned clusterBlocksOf(const llvm::Function &kernel) {
  StringRef shape = kernel.getFnAttribute("nvvm.cluster_dim").getValueAsString();
  unsigned blocks = 0;
  return shape.consumeInteger(10, blocks) ? 1 : blocks;
}

static llvm::Value *laneOf(llvm::IRBuilder<> &b) {
  return b.CreateAnd(callEmulator(b, "gnnc_simt_thread", b.getInt32Ty()), kWarpThreads - 1);
}

/// Any other value cuts the warp into segments, which the emulator does not know.
static bool hasClamp(llvm::CallInst &call, uint64_t lane) {
  auto *clamp = dyn_cast<llvm::ConstantInt>(call.getArgOperand(3));
  return clamp && clamp->equalsInt(lane);
}

static llvm::Value *shuffle(llvm::IRBuilder<> &b, llvm::CallInst &call, llvm::Value *source) {
  llvm::Value *bits = b.CreateBitCast(call.getArgOperand(1), b.getInt32Ty());
  return b.CreateBitCast(
      callEmulator(b, "gnnc_simt_shuffle", b.getInt32Ty(), {call.getArgOperand(0), bits, source}),
      call.getType());
}

/// `dp2a`: two 16-bit factors, times the lower or the upper two of four bytes.
static llvm::Value *multiplyPairs(llvm::IRBuilder<> &b, llvm::CallInst &call) {
  bool isSigned = call.getIntrinsicID() == llvm::Intrinsic::nvvm_idp2a_s_s;
  bool isUpper = cast<llvm::ConstantInt>(call.getArgOperand(2))->isOne();
  llvm::Value *total = call.getArgOperand(3);
  for (unsigned term : {0, 1}) {
    auto *factor = b.CreateTrunc(b.CreateLShr(call.getArgOperand(0), 16 * term), b.getInt16Ty());
    auto *byte =
        b.CreateTrunc(b.CreateLShr(call.getArgOperand(1), 16 * isUpper + 8 * term), b.getInt8Ty());
    llvm::Value *left = b.CreateSExt(factor, total->getType());
    total =
        b.CreateAdd(total, b.CreateMul(left, b.CreateIntCast(byte, total->getType(), isSigned)));
  }
  return total;
}

/// The four results of the instruction that the warp has just run together, from `getter`.
static llvm::Value *collectResults(llvm::IRBuilder<> &b, llvm::CallInst &call, StringRef getter) {
  llvm::Value *results = llvm::PoisonValue::get(call.getType());
  llvm::Type *each = call.getType()->getStructElementType(0);
  for (unsigned index : llvm::seq(4))
    results = b.CreateInsertValue(results, callEmulator(b, getter, each, b.getInt32(index)), index);
  return results;
}

static llvm::Value *multiplyFragments(llvm::IRBuilder<> &b, llvm::CallInst &call, StringRef name) {
  auto operands = llvm::map_to_vector(call.args(), [&](llvm::Value *operand) {
    return operand->getType()->isVectorTy() ? b.CreateBitCast(operand, b.getInt32Ty()) : operand;
  });
  callEmulator(b, name, b.getVoidTy(), operands);
  return collectResults(b, call, "gnnc_simt_product");
}

static llvm::Value *loadMatrices(llvm::IRBuilder<> &b, llvm::CallInst &call, bool transposed) {
  callEmulator(b, "gnnc_simt_load_matrices", b.getVoidTy(),
               {call.getArgOperand(0), b.getInt32(transposed)});
  return collectResults(b, call, "gnnc_simt_matrix");
}

static llvm::Value *beginCopy(llvm::IRBuilder<> &b, llvm::CallInst &call, unsigned bytes) {
  return callEmulator(
      b, "gnnc_simt_begin_copy", b.getVoidTy(),
      {call.getArgOperand(0), call.getArgOperand(1), b.getInt32(bytes), call.getArgOperand(2)});
}

/// Each block gets its own copy of each array in shared memory, which it asks the emulator for.
static void emulateSharedMemory(llvm::Module &module) {
  unsigned number = 0;
  for (llvm::GlobalVariable &array : llvm::make_early_inc_range(module.globals())) {
    llvm::convertUsersOfConstantsToInstructions({&array});
    auto bytes =
        static_cast<uint32_t>(module.getDataLayout().getTypeAllocSize(array.getValueType()));
    DenseMap<llvm::Function *, llvm::Value *> addresses;
    for (llvm::Use &use : llvm::make_early_inc_range(array.uses())) {
      llvm::Function *kernel = cast<llvm::Instruction>(use.getUser())->getFunction();
      llvm::IRBuilder<> b(&*kernel->getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
      llvm::Value *&address = addresses[kernel];
      if (!address)
        address = callEmulator(b, "gnnc_simt_shared", array.getType(),
                               {b.getInt32(number), b.getInt32(bytes)});
      use.set(address);
    }
    array.eraseFromParent();
    ++number;
  }
}

/// The emulated result of `call`, or null if there is no emulation of it.
static llvm::Value *emulate(llvm::CallInst &call, unsigned clusterBlocks) {
  llvm::IRBuilder<> b(&call);
  switch (call.getIntrinsicID()) {
  case llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x:
    return callEmulator(b, "gnnc_simt_thread", b.getInt32Ty());
  case llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
    return callEmulator(b, "gnnc_simt_block", b.getInt32Ty());
  case llvm::Intrinsic::nvvm_shfl_sync_bfly_f32:
  case llvm::Intrinsic::nvvm_shfl_sync_bfly_i32:
    return shuffle(b, call, b.CreateXor(laneOf(b), call.getArgOperand(2)));
  case llvm::Intrinsic::nvvm_shfl_sync_idx_f32:
  case llvm::Intrinsic::nvvm_shfl_sync_idx_i32:
    return hasClamp(call, 31) ? shuffle(b, call, call.getArgOperand(2)) : nullptr;
  case llvm::Intrinsic::nvvm_shfl_sync_up_f32:
  case llvm::Intrinsic::nvvm_shfl_sync_up_i32: {
    if (!hasClamp(call, 0))
      return nullptr;
    llvm::Value *lane = laneOf(b), *below = b.CreateSub(lane, call.getArgOperand(2));
    return shuffle(b, call, b.CreateSelect(b.CreateIsNeg(below), lane, below));
  }
  case llvm::Intrinsic::nvvm_vote_ballot_sync:
    return callEmulator(
        b, "gnnc_simt_ballot", b.getInt32Ty(),
        {call.getArgOperand(0), b.CreateZExt(call.getArgOperand(1), b.getInt32Ty())});
  case llvm::Intrinsic::nvvm_bar_warp_sync:
    return callEmulator(b, "gnnc_simt_ballot", b.getInt32Ty(),
                        {call.getArgOperand(0), b.getInt32(0)});
  case llvm::Intrinsic::nvvm_idp2a_s_s:
  case llvm::Intrinsic::nvvm_idp2a_s_u:
    return multiplyPairs(b, call);
  case llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all:
    return callEmulator(b, "gnnc_simt_barrier", b.getVoidTy(), b.getInt32(1));
  case llvm::Intrinsic::nvvm_barrier_cluster_wait: {
    auto *arrival = dyn_cast_or_null<llvm::CallInst>(call.getPrevNode());
    if (!arrival || arrival->getIntrinsicID() != llvm::Intrinsic::nvvm_barrier_cluster_arrive)
      return nullptr;
    arrival->eraseFromParent();
    return callEmulator(b, "gnnc_simt_barrier", b.getVoidTy(), b.getInt32(clusterBlocks));
  }
  case llvm::Intrinsic::nvvm_ex2_approx_ftz:
    return callEmulator(b, "gnnc_simt_exp2", call.getType(), call.getArgOperand(0));
  case llvm::Intrinsic::nvvm_lg2_approx_ftz_f:
    return callEmulator(b, "gnnc_simt_log2", call.getType(), call.getArgOperand(0));
  case llvm::Intrinsic::nvvm_rcp_approx_ftz_f:
    return b.CreateFDiv(llvm::ConstantFP::get(call.getType(), 1), call.getArgOperand(0));
  case llvm::Intrinsic::nvvm_div_full:
    return b.CreateFDiv(call.getArgOperand(0), call.getArgOperand(1));
  case llvm::Intrinsic::nvvm_sqrt_approx_f:
    return b.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, call.getArgOperand(0));
  case llvm::Intrinsic::nvvm_mma_m16n8k8_row_col_tf32:
    return multiplyFragments(b, call, "gnnc_simt_multiply");
  case llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_bf16:
    return multiplyFragments(b, call, "gnnc_simt_multiply_bf16");
  case llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32:
    return multiplyFragments(b, call, "gnnc_simt_multiply_f16");
  case llvm::Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16:
    return loadMatrices(b, call, /*transposed=*/false);
  case llvm::Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16:
    return loadMatrices(b, call, /*transposed=*/true);
  case llvm::Intrinsic::nvvm_cp_async_ca_shared_global_4_s:
    return beginCopy(b, call, 4);
  case llvm::Intrinsic::nvvm_cp_async_ca_shared_global_8_s:
    return beginCopy(b, call, 8);
  case llvm::Intrinsic::nvvm_cp_async_cg_shared_global_16_s:
    return beginCopy(b, call, 16);
  case llvm::Intrinsic::nvvm_cp_async_wait_all:
    return callEmulator(b, "gnnc_simt_finish_copies", b.getVoidTy());
  default:
    return nullptr;
  }
}

/// The emulator returns the address if a GPU could access it, and otherwise a harmless one.
static void checkAccess(llvm::Instruction &access) {
  llvm::IRBuilder<> b(&access);
  access.setMetadata(llvm::LLVMContext::MD_nontemporal, nullptr);
  auto *atomic = dyn_cast<llvm::AtomicRMWInst>(&access);
  bool isStore = isa<llvm::StoreInst>(access);
  llvm::Value *address = access.getOperand(isStore ? 1 : 0);
  if (isa<llvm::AllocaInst>(llvm::getUnderlyingObject(address)))
    return;
  uint64_t bytes = access.getDataLayout().getTypeStoreSize(access.getAccessType());
  uint64_t alignment = (atomic ? atomic->getAlign() : llvm::getLoadStoreAlignment(&access)).value();
  // In the order of the emulator's `Access`.
  bool isInvariant = access.hasMetadata(llvm::LLVMContext::MD_invariant_load);
  unsigned kind = isStore || atomic ? 1 : isInvariant ? 2 : 0;
  access.setOperand(isStore ? 1 : 0, callEmulator(b, "gnnc_simt_access", address->getType(),
                                                  {address, b.getInt32(bytes),
                                                   b.getInt32(alignment), b.getInt32(kind)}));
}

void prepareForEmulation(llvm::Module &module) {
  emulateSharedMemory(module);
  for (llvm::Function &kernel : module) {
    if (kernel.isDeclaration())
      continue;
    unsigned clusterBlocks = clusterBlocksOf(kernel);
    kernel.setCallingConv(llvm::CallingConv::C);
    kernel.setAttributes({});
    for (llvm::Instruction &instruction : llvm::make_early_inc_range(llvm::instructions(kernel))) {
      if (isa<llvm::LoadInst, llvm::StoreInst, llvm::AtomicRMWInst>(instruction))
        checkAccess(instruction);
      auto *call = dyn_cast<llvm::CallInst>(&instruction);
      if (llvm::Value *result = call ? emulate(*call, clusterBlocks) : nullptr) {
        if (!call->use_empty())
          call->replaceAllUsesWith(result);
        call->eraseFromParent();
      }
    }
  }
}

} // namespace mlir::gnn
