#include "Codegen.h"

#include "base/Stopping.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Dialect/GPUGraph/IR/KernelModule.h"
#include "gnnc/Target/Variant.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/AlwaysInliner.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/ADCE.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SROA.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"

#include <csetjmp>
#include <mutex>

namespace mlir::gnn {

void registerKernelTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

namespace {

/// Once the caller has left, LLVM skips every pass that it can, and so ends sooner.
struct StopGate : llvm::OptPassGate {
  bool isEnabled() const override { return flag && *flag; }
  bool shouldRunPass(StringRef, StringRef) const override { return false; }

  /// That of the thread that made the gate, since a pool's threads have none.
  const std::atomic<bool> *flag = gnnc::stopFlag;
};

bool isStopped(llvm::Module &module) { return module.getContext().getOptPassGate().isEnabled(); }

/// Runs after each function's code is emitted. Once the caller has left, it marks the next
/// function as defined elsewhere, so that LLVM generates no code for it.
struct SkipRestIfStopped : llvm::FunctionPass {
  static inline char id = 0;
  SkipRestIfStopped() : FunctionPass(id) {}

  void getAnalysisUsage(llvm::AnalysisUsage &usage) const override { usage.setPreservesAll(); }

  bool runOnFunction(llvm::Function &function) override {
    llvm::Module &module = *function.getParent();
    auto next = std::find_if_not(std::next(function.getIterator()), module.end(),
                                 std::mem_fn(&llvm::Function::isDeclaration));
    if (next != module.end() && isStopped(module))
      next->setLinkage(llvm::GlobalValue::AvailableExternallyLinkage);
    return false;
  }
};

/// LLVM ends the process over code that it cannot generate, such as a hand-written kernel with an
/// instruction that the target lacks. This turns that into a diagnostic.
class Backend {
public:
  Backend() {
    context->setOptPassGate(gate);
    context->setDiagnosticHandlerCallBack(
        [](const llvm::DiagnosticInfo *info, void *self) {
          llvm::raw_string_ostream stream(static_cast<Backend *>(self)->errors);
          llvm::DiagnosticPrinterRawOStream printer(stream);
          if (info->getSeverity() == llvm::DS_Error && stream.str().empty())
            info->print(printer);
        },
        this);
  }

  llvm::LLVMContext &getContext() { return *context; }

  /// After a fatal error LLVM's objects are not safe to destroy. So `work` owns them, and they
  /// leak.
  void run(function_ref<void()> work) {
    if (gate.isEnabled())
      return;
    static std::once_flag installed;
    std::call_once(installed, [] { llvm::install_fatal_error_handler(escape); });
    current = this;
    llvm::scope_exit reset([] { current = nullptr; });
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): LLVM is built without exceptions.
    if (setjmp(start) != 0)
      llvm::BuryPointer(std::move(context));
    else
      work();
  }

  LogicalResult report(Location loc, const Target &target) const {
    if (errors.empty())
      return failure(gate.isEnabled());
    return emitError(loc) << "cannot generate these kernels for " << target.name() << ": "
                          << StringRef(errors).trim();
  }

private:
  static void escape(void *, const char *reason, bool) {
    if (!current) {
      llvm::errs() << "LLVM ERROR: " << reason << "\n";
      return;
    }
    current->errors = reason;
    std::longjmp(current->start, 1); // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  static inline thread_local Backend *current = nullptr;
  StopGate gate;
  std::unique_ptr<llvm::LLVMContext> context = std::make_unique<llvm::LLVMContext>();
  std::string errors;
  std::jmp_buf start{};
};

} // namespace

/// Refuses what belongs to another kind of machine, which code generators do not expect to meet.
static LogicalResult checkInstructions(llvm::Module &module, ModuleOp kernels, const Target &target,
                                       bool isPtx) {
  for (llvm::Function &function : module) {
    for (llvm::Instruction &instruction : llvm::instructions(function)) {
      auto *call = dyn_cast<llvm::CallBase>(&instruction);
      llvm::Function *callee = call ? call->getCalledFunction() : nullptr;
      bool isForeign = callee && callee->isTargetIntrinsic() &&
                       !callee->getName().starts_with(isPtx ? "llvm.nvvm." : "llvm.x86.");
      if (isForeign || (call && call->isInlineAsm() && !isPtx))
        return kernels.lookupSymbol(function.getName())->emitError()
               << "the target " << target.name() << " cannot run "
               << (callee ? callee->getName() : "inline assembly");
    }
  }
  return success();
}

static std::unique_ptr<llvm::TargetMachine> createMachine(StringRef name, StringRef cpu,
                                                          StringRef features) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    // Sinking a load to its use would undo the batching that hides its latency. These options are
    // global, but this copy of LLVM is private to the library.
    auto &options = llvm::cl::getRegisteredOptions();
    options["instcombine-code-sinking"]->addOccurrence(0, "", "false");
    options["disable-machine-sink"]->addOccurrence(0, "", "true");
  });
  llvm::Triple triple(name);
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, cpu, features, llvm::TargetOptions(), llvm::Reloc::PIC_));
}

static void retarget(llvm::Module &module, llvm::TargetMachine &machine) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
}

/// The generators have vectorised and unrolled already, so only tidying is left. LLVM's full
/// pipeline would take several times as long, and move loads away from where they were put.
static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  callbacks.registerShouldRunOptionalPassCallback(
      [&](StringRef, llvm::Any) { return !isStopped(module); });
  llvm::PassBuilder builder(&machine, llvm::PipelineTuningOptions(), std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  llvm::LoopPassManager perLoop;
  perLoop.addPass(llvm::LoopRotatePass());
  perLoop.addPass(llvm::LICMPass(llvm::LICMOptions()));
  llvm::FunctionPassManager perFunction;
  perFunction.addPass(llvm::SROAPass(llvm::SROAOptions::PreserveCFG));
  perFunction.addPass(llvm::EarlyCSEPass(/*UseMemorySSA=*/true));
  perFunction.addPass(llvm::InstCombinePass());
  perFunction.addPass(llvm::SimplifyCFGPass());
  perFunction.addPass(
      llvm::createFunctionToLoopPassAdaptor(std::move(perLoop), /*UseMemorySSA=*/true));
  perFunction.addPass(llvm::ADCEPass());
  perFunction.addPass(llvm::SimplifyCFGPass());
  llvm::ModulePassManager passes;
  passes.addPass(llvm::AlwaysInlinerPass());
  passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(perFunction)));
  passes.run(module, modules);
}

static std::string emit(llvm::Module &module, llvm::TargetMachine &machine,
                        llvm::CodeGenFileType type) {
  if (isStopped(module))
    return {};
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.add(new SkipRestIfStopped);
  passes.run(module);
  return code.str().str();
}

/// NVPTX ignores `!nontemporal`, so this writes such accesses of floats with PTX's `.cs`.
static void lowerStreamingAccesses(llvm::Module &module) {
  constexpr unsigned kGlobalAddressSpace = 1;
  for (llvm::Function &function : module) {
    for (llvm::Instruction &access : llvm::make_early_inc_range(llvm::instructions(function))) {
      if (!access.hasMetadata(llvm::LLVMContext::MD_nontemporal) ||
          llvm::getLoadStoreAddressSpace(&access) != kGlobalAddressSpace)
        continue;
      llvm::Type *type = llvm::getLoadStoreType(&access);
      if (access.getDataLayout().getTypeStoreSize(type) != 16 ||
          llvm::getLoadStoreAlignment(&access) < 16)
        continue;
      llvm::IRBuilder<> b(&access);
      llvm::Type *word = b.getInt32Ty(), *words = llvm::FixedVectorType::get(word, 4);
      SmallVector<llvm::Value *> operands = {llvm::getLoadStorePointerOperand(&access)};
      auto call = [&](llvm::Type *result, StringRef text, StringRef constraints) {
        auto *signature = llvm::FunctionType::get(
            result, llvm::map_to_vector(operands, std::mem_fn(&llvm::Value::getType)), false);
        return b.CreateCall(
            llvm::InlineAsm::get(signature, text, constraints, /*hasSideEffects=*/true), operands);
      };
      if (auto *store = dyn_cast<llvm::StoreInst>(&access)) {
        llvm::Value *bits = b.CreateBitCast(store->getValueOperand(), words);
        for (uint64_t index : llvm::seq(4))
          operands.push_back(b.CreateExtractElement(bits, index));
        call(b.getVoidTy(), "st.global.cs.v4.b32 [$0], {$1, $2, $3, $4};", "l,r,r,r,r");
      } else {
        llvm::Value *loaded =
            call(llvm::StructType::get(word, word, word, word),
                 "ld.global.cs.nc.v4.b32 {$0, $1, $2, $3}, [$4];", "=r,=r,=r,=r,l");
        llvm::Value *bits = llvm::PoisonValue::get(words);
        for (unsigned index : llvm::seq(4))
          bits = b.CreateInsertElement(bits, b.CreateExtractValue(loaded, index), index);
        access.replaceAllUsesWith(b.CreateBitCast(bits, type));
      }
      access.eraseFromParent();
    }
  }
}

/// NVPTX ignores `llvm.prefetch` too, and has an intrinsic of its own only from sm_90 on.
static void lowerPrefetches(llvm::Module &module) {
  for (llvm::Function &declaration : module) {
    if (declaration.getIntrinsicID() != llvm::Intrinsic::prefetch)
      continue;
    for (llvm::User *user : llvm::make_early_inc_range(declaration.users())) {
      auto *call = cast<llvm::CallInst>(user);
      llvm::IRBuilder<> b(call);
      llvm::Value *address = b.CreateAddrSpaceCast(call->getArgOperand(0), b.getPtrTy());
      auto *signature = llvm::FunctionType::get(b.getVoidTy(), address->getType(), false);
      b.CreateCall(
          llvm::InlineAsm::get(signature, "prefetch.L2 [$0];", "l", /*hasSideEffects=*/true),
          address);
      call->eraseFromParent();
    }
  }
}

/// All lanes may have to run it together, so LLVM must not copy it into the arms of a branch.
static void keepAssemblyConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
        call->setConvergent();
}

static void makeLargeSharedArraysDynamic(llvm::Module &module) {
  for (llvm::GlobalVariable &array : llvm::make_early_inc_range(module.globals())) {
    if (array.getAddressSpace() != gpugraph::kSharedAddressSpace ||
        module.getDataLayout().getTypeAllocSize(array.getValueType()) <= kMaxStaticSharedBytes)
      continue;
    auto *unsized = llvm::ArrayType::get(llvm::Type::getInt8Ty(module.getContext()), 0);
    auto *dynamic = new llvm::GlobalVariable(
        module, unsized, /*isConstant=*/false, llvm::GlobalValue::ExternalLinkage, nullptr, "",
        &array, llvm::GlobalValue::NotThreadLocal, gpugraph::kSharedAddressSpace);
    dynamic->setAlignment(array.getAlign());
    dynamic->takeName(&array);
    array.replaceAllUsesWith(dynamic);
    array.eraseFromParent();
  }
}

static std::string generatePtx(std::unique_ptr<llvm::Module> module, const Target &target) {
  // The lowest ISA that suffices, which every newer linker takes for every newer GPU.
  auto machine = target.hasWarpgroups() ? createMachine("nvptx64-nvidia-cuda", "sm_90a", "+ptx80")
                 : target.sm >= 90      ? createMachine("nvptx64-nvidia-cuda", "sm_90", "+ptx78")
                                        : createMachine("nvptx64-nvidia-cuda", "sm_80", "+ptx71");
  retarget(*module, *machine);
  keepAssemblyConvergent(*module);
  optimize(*module, *machine);
  makeLargeSharedArraysDynamic(*module);
  lowerStreamingAccesses(*module);
  lowerPrefetches(*module);
  return emit(*module, *machine, llvm::CodeGenFileType::AssemblyFile);
}

FailureOr<std::vector<std::string>> emitPtx(ArrayRef<ModuleOp> modules, const Target &target) {
  std::vector<Backend> backends(modules.size());
  std::vector<std::unique_ptr<llvm::Module>> translated(modules.size());
  std::vector<std::string> ptx(modules.size());
  // Only this thread may touch MLIR's context. The pool ends with the call, so a fork finds none.
  llvm::DefaultThreadPool pool;
  for (size_t at : llvm::seq(modules.size())) {
    ModuleOp kernels = modules[at];
    Backend &backend = backends[at];
    backend.run([&] { translated[at] = translateModuleToLLVMIR(kernels, backend.getContext()); });
    if (failed(backend.report(kernels.getLoc(), target)) || !translated[at] ||
        failed(checkInstructions(*translated[at], kernels, target, /*isPtx=*/true)))
      return failure();
    pool.async([&, at] {
      backends[at].run([&] { ptx[at] = generatePtx(std::move(translated[at]), target); });
    });
  }
  pool.wait();
  for (auto [backend, kernels] : llvm::zip_equal(backends, modules))
    if (failed(backend.report(ModuleOp(kernels).getLoc(), target)))
      return failure();
  return ptx;
}

/// Without AVX512-BF16, x86 rounds to bfloat16 by one library call for each element, and with it,
/// flushes subnormal numbers. So this rounds to nearest even with integer vectors.
static void expandRoundingToBFloat(llvm::Module &module) {
  SmallVector<llvm::Instruction *> roundings;
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (isa<llvm::FPTruncInst>(instruction) &&
          instruction.getOperand(0)->getType()->getScalarType()->isFloatTy() &&
          instruction.getType()->getScalarType()->isBFloatTy())
        roundings.push_back(&instruction);

  for (llvm::Instruction *round : roundings) {
    llvm::IRBuilder<> b(round);
    llvm::Value *value = round->getOperand(0);
    llvm::Type *wide = value->getType()->getWithNewType(b.getInt32Ty());
    llvm::Value *bits = b.CreateBitCast(value, wide);
    llvm::Value *isOdd = b.CreateAnd(b.CreateLShr(bits, 16), 1);
    llvm::Value *bias = b.CreateAdd(isOdd, llvm::ConstantInt::get(wide, 0x7fff));
    llvm::Value *rounded = b.CreateLShr(b.CreateAdd(bits, bias), 16);
    llvm::Value *isNan = b.CreateFCmpUNO(value, value);
    llvm::Value *result = b.CreateSelect(isNan, llvm::ConstantInt::get(wide, 0x7fc0), rounded);
    result = b.CreateTrunc(result, wide->getWithNewBitWidth(16));
    round->replaceAllUsesWith(b.CreateBitCast(result, round->getType()));
    round->eraseFromParent();
  }
}

/// Gives `kernel`'s name to a function that takes its arguments from an array.
static void addEntryPoint(llvm::Function &kernel, bool takesBlock) {
  llvm::IRBuilder<> b(kernel.getContext());
  auto *type = llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty()}, false);
  auto *entry =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, "", kernel.getParent());
  entry->takeName(&kernel);
  entry->addFnAttr(llvm::Attribute::NoUnwind);
  entry->addFnAttr("min-legal-vector-width", "512");
  entry->addFnAttr("prefer-vector-width", "512");
  entry->addFnAttr("probe-stack", "inline-asm");
  kernel.setLinkage(llvm::Function::PrivateLinkage);
  kernel.addFnAttr(llvm::Attribute::AlwaysInline);

  b.SetInsertPoint(llvm::BasicBlock::Create(kernel.getContext(), "", entry));
  SmallVector<llvm::Value *> arguments;
  for (llvm::Argument &parameter : llvm::drop_end(kernel.args(), takesBlock)) {
    llvm::Value *slot =
        b.CreateConstGEP1_64(b.getInt64Ty(), entry->getArg(0), parameter.getArgNo());
    arguments.push_back(b.CreateLoad(parameter.getType(), slot));
  }
  if (takesBlock)
    arguments.push_back(entry->getArg(1));
  b.CreateCall(&kernel, arguments);
  b.CreateRetVoid();
}

/// Emulation must see which accesses are to a thread's own stack.
static void inlineHelpers(llvm::Module &module, llvm::TargetMachine &machine) {
  auto helpers = llvm::make_filter_range(module, std::mem_fn(&llvm::Function::hasInternalLinkage));
  for (llvm::Function &helper : helpers) {
    helper.setAttributes({});
    helper.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  if (!helpers.empty())
    optimize(module, machine);
}

static FailureOr<std::string> generateHostCode(ArrayRef<ModuleOp> modules, const Target &target,
                                               bool assembly, llvm::LLVMContext &context) {
  auto machine =
      createMachine("x86_64-unknown-linux-gnu", "x86-64-v" + std::to_string(target.cpuLevel), "");
  llvm::Module linked("kernels", context);
  retarget(linked, *machine);
  for (ModuleOp kernels : modules) {
    std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context);
    if (!module)
      return failure();
    retarget(*module, *machine);
    bool emulated = kernels.getName() == gpugraph::kGpuKernels;
    if (emulated) {
      inlineHelpers(*module, *machine);
      prepareForEmulation(*module);
    }
    if (failed(checkInstructions(*module, kernels, target, /*isPtx=*/false)))
      return failure();
    for (llvm::Function *kernel : llvm::to_vector(llvm::make_pointer_range(*module)))
      if (!kernel->isDeclaration() && kernel->hasExternalLinkage())
        addEntryPoint(*kernel, /*takesBlock=*/!emulated);
    if (llvm::Linker::linkModules(linked, std::move(module)))
      return kernels.emitError("cannot link the kernels");
  }
  expandRoundingToBFloat(linked);
  optimize(linked, *machine);
  return emit(linked, *machine,
              assembly ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile);
}

FailureOr<std::string> emitHostCode(ArrayRef<ModuleOp> modules, const Target &target,
                                    bool assembly) {
  Backend backend;
  FailureOr<std::string> code;
  backend.run([&] { code = generateHostCode(modules, target, assembly, backend.getContext()); });
  if (failed(backend.report(ModuleOp(modules.front()).getLoc(), target)))
    return failure();
  return code;
}

} // namespace mlir::gnn
