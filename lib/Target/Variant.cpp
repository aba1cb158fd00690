#include "gnnc/Target/Variant.h"

#include "Checks.h"
#include "Codegen.h"
#include "FunctionWriter.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

namespace format = gnnc::format;

namespace {

uint32_t dynamicSharedBytes(Operation &kernel) {
  uint64_t most = 0;
  kernel.walk([&](LLVM::AddressOfOp address) {
    auto array =
        SymbolTable::lookupNearestSymbolFrom<LLVM::GlobalOp>(address, address.getGlobalNameAttr());
    if (array && isSharedArray(*array))
      most = std::max<uint64_t>(most, DataLayout().getTypeSize(array.getType()));
  });
  return most > kMaxStaticSharedBytes ? most : 0;
}

std::vector<std::unique_ptr<format::KernelT>> listKernels(ModuleOp kernels) {
  std::vector<std::unique_ptr<format::KernelT>> listed;
  if (!kernels)
    return listed;
  for (Operation &op : llvm::make_filter_range(*kernels.getBody(), isKernel)) {
    format::KernelT &kernel = *listed.emplace_back(std::make_unique<format::KernelT>());
    kernel.name = SymbolTable::getSymbolName(&op).str();
    kernel.shared_bytes = dynamicSharedBytes(op);
    // A helper may shuffle too.
    op.walk([&](Operation *inner) {
      kernel.cooperative |= llvm::is_contained(
          {"nvvm.shfl.sync", "nvvm.vote.sync", "nvvm.bar.warp.sync", "nvvm.mma.sync",
           "nvvm.barrier", "nvvm.barrier0", "nvvm.cluster.wait", "llvm.call"},
          inner->getName().getStringRef());
    });
  }
  return listed;
}

/// Whether runtime/cpu/HostImage.cpp resolves this import.
bool isProvided(StringRef name) {
  return name.starts_with("gnnc_simt_") ||
         llvm::is_contained({"memcpy", "memset", "__extendhfsf2", "__truncsfhf2"}, name);
}

/// The kernel modules, by where their code runs.
struct KernelModules {
  ModuleOp gpu, host, ptx;
  SmallVector<ModuleOp> native;

  KernelModules(ModuleOp module, const Target &target)
      : gpu(module.lookupSymbol<ModuleOp>(gpugraph::kGpuKernels)),
        host(module.lookupSymbol<ModuleOp>(gpugraph::kHostKernels)),
        ptx(target.kind == Target::Kind::Cuda ? gpu : ModuleOp()) {
    for (ModuleOp kernels : {gpu, host})
      if (kernels && kernels != ptx && !kernels.getBody()->empty())
        native.push_back(kernels);
  }
};

/// The shared arrays and the declarations that a kernel names.
SetVector<Operation *> needsOf(Operation &kernel) {
  SetVector<Operation *> needs;
  auto kernels = cast<ModuleOp>(kernel.getParentOp());
  kernel.walk([&](Operation *op) {
    if (auto address = dyn_cast<LLVM::AddressOfOp>(op))
      needs.insert(kernels.lookupSymbol(address.getGlobalName()));
    if (auto call = dyn_cast<LLVM::CallOp>(op))
      needs.insert(kernels.lookupSymbol(*call.getCallee()));
  });
  return needs;
}

bool callsSource(ModuleOp kernels) { return llvm::any_of(*kernels.getBody(), isFromSource); }

/// The kernels' own source, and then each of the user's with the definitions that call into it.
FailureOr<std::vector<std::string>> sourcesOf(ModuleOp kernels) {
  FailureOr<std::string> own = emitCudaSource(kernels);
  if (failed(own))
    return failure();
  llvm::MapVector<StringRef, std::string> definitions;
  for (Operation &op : llvm::make_filter_range(*kernels.getBody(), isFromSource))
    definitions[op.getAttrOfType<StringAttr>(gpugraph::kSourceAttr)] +=
        op.getAttrOfType<StringAttr>(gpugraph::kDefinitionAttr).str() + "\n";
  std::vector<std::string> sources = {*own};
  for (const auto &[source, callers] : definitions)
    sources.push_back((source + "\n\n#line 1 \"the call that gnnc makes\"\n" + callers).str());
  return sources;
}

/// Deals the kernels out to units, which many cores can compile and link at once.
SmallVector<OwningOpRef<ModuleOp>> dealOut(ModuleOp kernels, format::VariantT &variant) {
  // A unit of this many ops takes several times as long to link as the linker takes to start.
  constexpr int64_t kUnitOps = 2000;
  SmallVector<OwningOpRef<ModuleOp>> units;
  if (!llvm::all_of(*kernels.getBody(), [](Operation &op) {
        return isKernel(op) || isSharedArray(op) || isFromSource(op);
      })) {
    variant.units.push_back(std::make_unique<format::UnitT>());
    units.push_back(kernels.clone());
    return units;
  }
  auto listed = variant.gpu_kernels.begin();
  int64_t ops = kUnitOps;
  for (Operation &kernel : llvm::make_filter_range(*kernels.getBody(), isKernel)) {
    SetVector<Operation *> needs = needsOf(kernel);
    bool onDemand = kernel.hasAttr(gpugraph::kOnDemandAttr);
    // The sources of two kernels may define the same names.
    bool standsAlone = llvm::any_of(llvm::make_pointee_range(needs), isFromSource);
    if (ops >= kUnitOps || standsAlone || onDemand != variant.units.back()->on_demand) {
      units.push_back(ModuleOp::create(kernels.getLoc()));
      variant.units.emplace_back(std::make_unique<format::UnitT>())->on_demand = onDemand;
      ops = standsAlone ? kUnitOps : 0;
    }
    for (Operation *needed : needs)
      if (!units.back()->lookupSymbol(SymbolTable::getSymbolName(needed)))
        units.back()->push_back(needed->clone());
    units.back()->push_back(kernel.clone());
    kernel.walk([&](Operation *) { ++ops; });
    (*listed++)->unit = units.size() - 1;
  }
  return units;
}

LogicalResult writeUnits(ModuleOp kernels, const Target &target, format::VariantT &variant) {
  SmallVector<OwningOpRef<ModuleOp>> units = dealOut(kernels, variant);
  SmallVector<ModuleOp> plain;
  SmallVector<format::UnitT *> ofPlain;
  for (auto [unit, stored] : llvm::zip_equal(units, variant.units)) {
    if (!callsSource(*unit)) {
      plain.push_back(*unit);
      ofPlain.push_back(stored.get());
    } else if (auto sources = sourcesOf(*unit); succeeded(sources)) {
      stored->sources = std::move(*sources);
    } else {
      return failure();
    }
  }
  auto ptx = emitPtx(plain, target);
  if (failed(ptx))
    return failure();
  for (auto [stored, text] : llvm::zip_equal(ofPlain, *ptx))
    stored->ptx = std::move(text);
  return success();
}

LogicalResult writeCode(ModuleOp module, const Target &target, format::VariantT &variant) {
  if (target.kind == Target::Kind::Reference) {
    llvm::raw_string_ostream text(variant.text);
    module.print(text);
    return success();
  }
  if (failed(checkPrograms(module, target)))
    return failure();
  KernelModules kernels(module, target);
  variant.gpu_kernels = listKernels(kernels.gpu);
  variant.host_kernels = listKernels(kernels.host);
  if (kernels.ptx && failed(writeUnits(kernels.ptx, target, variant)))
    return failure();
  if (kernels.native.empty())
    return success();
  FailureOr<std::string> object = emitHostCode(kernels.native, target, /*assembly=*/false);
  if (failed(object))
    return failure();
  auto image = linkImage(*object);
  if (!image)
    return module.emitError() << "cannot link host code: " << llvm::toString(image.takeError());
  for (const auto &import : (*image)->imports)
    if (!isProvided(import->name))
      return kernels.native.front().emitError()
             << "a kernel needs the library function " << import->name
             << ", and host code is linked with no library";
  variant.image = std::move(*image);
  variant.image->cpu_level = target.cpuLevel;
  return success();
}

} // namespace

LogicalResult writeVariant(ModuleOp module, const Target &target, format::VariantT &variant) {
  // No pass has needed ports if the program is to be interpreted.
  module.getContext()->loadDialect<gpugraph::GPUGraphDialect>();
  variant.backend = static_cast<format::Backend>(target.kind);
  variant.target = target.name();
  if (failed(writeCode(module, target, variant)))
    return failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    format::FunctionT &written =
        *variant.functions.emplace_back(std::make_unique<format::FunctionT>());
    if (target.kind == Target::Kind::Reference)
      writeInterpreted(function, written);
    else if (failed(writeProgram(function, variant, written)))
      return failure();
  }
  return success();
}

FailureOr<std::string> writeAssembly(ModuleOp module, const Target &target) {
  if (target.kind != Target::Kind::Reference && failed(checkPrograms(module, target)))
    return failure();
  KernelModules kernels(module, target);
  if (kernels.ptx && callsSource(kernels.ptx)) {
    format::VariantT variant;
    variant.gpu_kernels = listKernels(kernels.ptx);
    if (failed(writeUnits(kernels.ptx, target, variant)))
      return failure();
    std::string text;
    for (const auto &unit : variant.units)
      text += unit->sources.empty() ? unit->ptx : unit->sources.front();
    return text;
  }
  if (kernels.ptx) {
    auto ptx = emitPtx(kernels.ptx, target);
    return failed(ptx) ? FailureOr<std::string>() : ptx->front();
  }
  return kernels.native.empty() ? std::string()
                                : emitHostCode(kernels.native, target, /*assembly=*/true);
}

} // namespace mlir::gnn
