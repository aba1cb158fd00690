#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::gpugraph;

#include "gnnc/Dialect/GPUGraph/IR/GPUGraphDialect.cpp.inc"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphTypes.cpp.inc"
#define GET_OP_CLASSES
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphOps.cpp.inc"

void GPUGraphDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphOps.cpp.inc"
      >();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(*this, getKernel());
  if (!kernel)
    return emitOpError() << getKernel() << " is not a kernel";
  size_t passed = getReads().size() + getWrites().size() + getScalars().size();
  if (kernel.getNumArguments() != passed + (getThreads() ? 0 : 1))
    return emitOpError() << "passes " << passed << " arguments to " << getKernel() << ", which has "
                         << kernel.getNumArguments() << " parameters";
  return success();
}
