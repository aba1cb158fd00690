// Modules in which gnnc's programs stand beside other code.

#ifndef GNNC_CONVERSION_UPSTREAM_H
#define GNNC_CONVERSION_UPSTREAM_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::gnn {

/// Registers the upstream dialects that programs may mix with, and those that they lower to.
void registerUpstreamDialects(DialectRegistry &registry);

/// Whether any function of `module` is gnnc's to compile.
bool hasPrograms(ModuleOp module);

/// Takes all that is not gnnc's to compile out of `module`, and returns it. A program's signature
/// is about to change, so this host code calls a declaration with `gnn.entry` in its place. Null
/// after a diagnostic.
OwningOpRef<ModuleOp> takeHostCode(ModuleOp module);

/// Puts it back, after the programs.
void returnHostCode(OwningOpRef<ModuleOp> host, ModuleOp module);

} // namespace mlir::gnn

#endif
