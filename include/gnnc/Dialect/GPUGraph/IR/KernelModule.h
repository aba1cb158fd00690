// What the ops in a module of kernels are.

#ifndef GNNC_DIALECT_GPUGRAPH_IR_KERNELMODULE_H
#define GNNC_DIALECT_GPUGRAPH_IR_KERNELMODULE_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gpugraph {

constexpr unsigned kSharedAddressSpace = 3;

/// Whether `op` is a kernel of its module, rather than a helper or a global.
inline bool isKernel(Operation &op) {
  auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
  return function && function.getLinkage() == LLVM::Linkage::External && !function.isExternal();
}

/// Whether `op` is an array of a fixed size in the shared memory of a block.
inline bool isSharedArray(Operation &op) {
  auto global = dyn_cast<LLVM::GlobalOp>(op);
  return global && global.getAddrSpace() == kSharedAddressSpace &&
         global.getLinkage() == LLVM::Linkage::Internal && !global.getInitializerBlock();
}

} // namespace mlir::gpugraph

#endif
