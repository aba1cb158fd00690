#include "Checks.h"

#include "gnnc/Dialect/GNN/IR/Shapes.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::gnn {

using gpugraph::kGpuKernels;
using gpugraph::kHostKernels;

/// A launch's parameters must fit the 4 KiB that every CUDA driver takes.
constexpr size_t kMaxOperands = 512;

bool isFromSource(Operation &op) {
  auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
  return function && function.isExternal() && op.hasAttrOfType<StringAttr>(gpugraph::kSourceAttr) &&
         op.hasAttrOfType<StringAttr>(gpugraph::kDefinitionAttr);
}

/// PTX takes nothing else, and host code imports the reserved ones.
static bool isUsableName(StringRef name) {
  return !name.empty() && llvm::isAlpha(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }) &&
         !name.starts_with("gnnc_") && !llvm::is_contained({"memcpy", "memmove", "memset"}, name);
}

/// The LLVM dialect lets an array or a struct hold any type, and its translation then crashes.
static LogicalResult checkTypes(Operation *op) {
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(types, block.getArgumentTypes());
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto type = dyn_cast<TypeAttr>(attribute.getValue()))
      types.push_back(type.getValue());
  for (Type type : types)
    if (!LLVM::isCompatibleType(type))
      return op->emitOpError() << "uses " << type << ", which LLVM has no type for";
  return success();
}

static LogicalResult checkKernels(ModuleOp kernels, const Target &target,
                                  llvm::StringSet<> &names) {
  bool onGpu = kernels.getName() == kGpuKernels;
  if (onGpu ? !target.hasGpuKernels() : target.kind == Target::Kind::Cuda)
    return kernels.emitError() << (onGpu ? "GPU" : "host") << " kernels cannot run on the target "
                               << target.name() << "; compile for " << (onGpu ? "sm_NN" : "cpu")
                               << " or simt";
  for (Operation &op : *kernels.getBody()) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    if (isFromSource(op) && target.kind == Target::Kind::Cuda && isUsableName(function.getName()))
      continue;
    if (isa<LLVM::GlobalOp>(op) && target.kind != Target::Kind::Cuda &&
        !(onGpu && isSharedArray(op)))
      return op.emitError() << "globals need a GPU, not " << target.name();
    if (!isa<LLVM::GlobalOp>(op) && (!function || function.isExternal()))
      return op.emitOpError("cannot stand among kernels, which are llvm.func ops with bodies");
    if (function && !isKernel(op) && function.getLinkage() != LLVM::Linkage::Internal)
      return op.emitError("a function that is not a kernel must be internal");
    StringRef name = SymbolTable::getSymbolName(&op);
    if (!isUsableName(name))
      return op.emitError() << "@" << name << " needs a name of letters, digits and _ that starts "
                            << "with a letter, and is not memcpy, memmove, memset or gnnc_*";
    if (!names.insert(name).second)
      return op.emitError() << "@" << name << " names both a GPU kernel and a host kernel";
    if (!isKernel(op))
      continue;
    ArrayRef<Type> parameters = function.getArgumentTypes();
    auto isWord = [](Type t) {
      return isa<LLVM::LLVMPointerType>(t) || t.isInteger(64) || t.isF64();
    };
    if (!function.getResultTypes().empty() || !llvm::all_of(parameters, isWord) ||
        (!onGpu && (parameters.empty() || !parameters.back().isInteger(64))))
      return op.emitError("a kernel returns nothing, and takes pointers, i64 and f64")
             << (onGpu ? "" : ", and last its block's number") << "; make a helper internal";
  }
  WalkResult walk = kernels.walk([&](Operation *op) -> WalkResult {
    if (auto call = dyn_cast<LLVM::CallOp>(op)) {
      std::optional<StringRef> name = call.getCallee();
      Operation *callee = name ? kernels.lookupSymbol(*name) : nullptr;
      if (!callee || isKernel(*callee))
        return call.emitOpError("can call only an internal function");
    }
    return checkTypes(op);
  });
  return failure(walk.wasInterrupted());
}

static LogicalResult checkPorts(func::FuncOp program) {
  if (!program.getBody().hasOneBlock() || program.getNumResults() != 0)
    return program.emitError("a gpugraph program has a body of one block, and returns nothing");
  for (BlockArgument argument : program.getArguments()) {
    gpugraph::PortAttr port = gpugraph::portOf(argument);
    if (!port)
      return program.emitError() << "argument " << argument.getArgNumber() << " needs a "
                                 << gpugraph::kPortAttr;
    RankedTensorType tensor = port.getTensor();
    if (!isSupportedTensor(tensor) || (!tensor.hasStaticShape() && !tensor.getEncoding()))
      return program.emitError() << "port " << port.getName()
                                 << " needs a supported tensor that names its dynamic "
                                 << "axes, such as tensor<?x8xf32, [\"n\"]>, not " << tensor;
  }
  return success();
}

static LogicalResult checkLaunch(gpugraph::LaunchOp op, SymbolTableCollection &symbols) {
  if (op.getArguments().size() > kMaxOperands)
    return op.emitError() << "a kernel may take at most " << kMaxOperands << " arrays and strides";
  StringRef home = op.getThreads() ? kGpuKernels : kHostKernels;
  Operation *kernel = symbols.lookupNearestSymbolFrom(op, op.getKernel());
  if (op.getKernel().getRootReference() != home || !isKernel(*kernel))
    return op.emitOpError() << (op.getThreads() ? "has" : "has no")
                            << " threads, so it needs a kernel of @" << home;
  // The driver refuses a launch that contradicts these.
  for (StringRef bound : {"nvvm.maxntid", "nvvm.reqntid"}) {
    auto shape = kernel->getAttrOfType<DenseI32ArrayAttr>(bound);
    int64_t threads = op.getThreads().value_or(0);
    if (shape && !shape.empty() &&
        (bound == "nvvm.reqntid" ? threads != shape[0] : threads > shape[0]))
      return op.emitOpError() << "has " << threads << " threads, against its kernel's " << bound;
  }
  return success();
}

LogicalResult checkPrograms(ModuleOp module, const Target &target) {
  llvm::StringSet<> names;
  for (Operation &op : *module.getBody()) {
    auto kernels = dyn_cast<ModuleOp>(op);
    if (kernels && (kernels.getName() == kGpuKernels || kernels.getName() == kHostKernels)) {
      if (failed(checkKernels(kernels, target, names)))
        return failure();
    } else if (!isa<func::FuncOp>(op)) {
      return op.emitOpError()
             << "cannot be compiled; beside its programs and graphs, a module holds"
             << " only the modules @" << kGpuKernels << " and @" << kHostKernels;
    }
  }

  SymbolTableCollection symbols;
  auto checkStep = [&](Operation *op) -> WalkResult {
    if (auto launch = dyn_cast<gpugraph::LaunchOp>(op))
      return checkLaunch(launch, symbols);
    if (isa<gpugraph::MatmulOp>(op) && target.kind != Target::Kind::Cuda)
      return op->emitOpError() << "needs cuBLASLt, which the target " << target.name() << " lacks";
    if (isa<gpugraph::CallOp>(op) && !target.hasGpuKernels())
      return op->emitOpError() << "needs a GPU's libraries, which the target " << target.name()
                               << " lacks";
    return WalkResult::advance();
  };
  for (func::FuncOp program : module.getOps<func::FuncOp>())
    if (failed(checkPorts(program)) || program.walk(checkStep).wasInterrupted())
      return failure();
  return success();
}

} // namespace mlir::gnn
