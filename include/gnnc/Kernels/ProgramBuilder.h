// Builds the host side of a gpugraph program, to which `KernelBuilder` adds kernels.

#ifndef GNNC_KERNELS_PROGRAMBUILDER_H
#define GNNC_KERNELS_PROGRAMBUILDER_H

#include "gnnc/Dialect/GNN/IR/Shapes.h"
#include "gnnc/Kernels/Index.h"
#include "gnnc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gnn {

/// Emits the host side of a program: size rules, temporaries and launches.
class ProgramBuilder {
public:
  /// Kernels go into modules nested in `module`. Each is named after `name` and the source line of
  /// the current location of `ops()`.
  ProgramBuilder(ModuleOp module, Block &body, StringRef name, const Target &target);

  Builder &ops() { return builder; }
  const Target &target() const { return machine; }

  Index size(Extent extent);
  /// The product of the sizes.
  Index size(ArrayRef<Extent> shape);
  /// Binds the size `name` to a value that changes between a loop's rounds, and never exceeds
  /// `most`.
  void vary(StringAttr name, Index value, Index most);
  /// Binds the size `name` to `value`. Returns the old value, for the caller to restore.
  Value rebind(StringAttr name, Value value);
  /// Allocates a temporary. `bytes` is evaluated with each varying size at its upper bound, so it
  /// must not decrease as a size grows.
  Value allocate(Index bytes);
  /// The size rule `rule`, with each varying size at its upper bound.
  Index atMost(Index rule) { return substitute(rule, bounds); }
  /// The size rule `rule`, with each key of `replacements` replaced by its value, recursively.
  Index substitute(Index rule, const DenseMap<Value, Value> &replacements);

  /// The function that a `gpugraph.launch` runs.
  Operation *kernelOf(Operation *launch);

private:
  friend class KernelBuilder;
  std::string uniqueKernelName(StringRef kind);
  ModuleOp kernelModule(bool onGpu);

  Block &body;
  ModuleOp module;
  Builder builder;
  std::string prefix;
  Target machine;
  DenseMap<StringAttr, Value> sizes;
  DenseMap<Value, Value> bounds;
  unsigned kernels = 0;
};

} // namespace mlir::gnn

#endif
