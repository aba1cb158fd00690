// From kernels in the LLVM dialect to PTX and host code.

#ifndef GNNC_LIB_TARGET_CODEGEN_H
#define GNNC_LIB_TARGET_CODEGEN_H

#include "format/Artifact_generated.h"
#include "gnnc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
}

namespace mlir::gnn {

/// A larger array in shared memory is dynamic: the launch gives it its room. A kernel may have one.
constexpr uint64_t kMaxStaticSharedBytes = 48 << 10;

/// The PTX of each module. They are compiled in parallel.
FailureOr<std::vector<std::string>> emitPtx(ArrayRef<ModuleOp> modules, const Target &target);

/// The kernels as CUDA C++. Through NVRTC, that is the way to IR into which nvJitLink can inline
/// other functions: it inlines none into PTX, and libNVVM reads only the IR of a far older LLVM.
FailureOr<std::string> emitCudaSource(ModuleOp kernels);

/// An ELF object, or its assembly. It exports each kernel as `void name(const uint64_t *arguments,
/// int64_t block)`. GPU kernels among `modules` are made to run under the runtime's emulator.
FailureOr<std::string> emitHostCode(ArrayRef<ModuleOp> modules, const Target &target,
                                    bool assembly);

/// Replaces NVVM intrinsics with calls to the emulator, and has it check every memory access.
void prepareForEmulation(llvm::Module &module);

llvm::Expected<std::unique_ptr<gnnc::format::ImageT>> linkImage(StringRef object);

} // namespace mlir::gnn

#endif
