#ifndef GNNC_TARGET_ARTIFACT_H
#define GNNC_TARGET_ARTIFACT_H

#include "gnnc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gnn {

/// Serialises a module that the whole pipeline has lowered for `target`.
FailureOr<std::string> writeArtifact(ModuleOp module, const Target &target, StringRef key);

/// The PTX and host assembly of the same module's kernels.
FailureOr<std::string> writeAssembly(ModuleOp module, const Target &target);

/// Lets a context translate kernels to LLVM IR.
void registerKernelTranslations(DialectRegistry &registry);

} // namespace mlir::gnn

#endif
