// Calls of functions that users write in CUDA C++.

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/KernelBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

namespace mlir::gnn {

static StringRef nameInCuda(Type element) {
  if (isa<FloatType>(element))
    return element.isF32() ? "float" : element.isF64() ? "double" : "unsigned short";
  if (element.isInteger(8))
    return element.isSignedInteger() ? "signed char" : "unsigned char";
  return element.isInteger(1) ? "bool" : element.isInteger(32) ? "int" : "long long";
}

/// The parameter list and body of a C-linkage wrapper that calls the user's function, so that C++
/// checks and converts the arguments. The caller prepends the result type and the name.
static std::string wrapperOf(ExternOp op) {
  SmallVector<std::string> parameters, arguments;
  for (auto [at, type] : llvm::enumerate(op.getOperandTypes())) {
    bool isArray = isa<TensorType>(type);
    StringRef element = nameInCuda(getElementTypeOrSelf(type));
    parameters.push_back(llvm::formatv("{0} gnn_{1}", isArray ? "char *" : element, at));
    arguments.push_back(llvm::formatv("({0}{1})gnn_{2}", element, isArray ? " *" : "", at));
  }
  return llvm::formatv("({0}) {{ return {1}({2}); }", llvm::join(parameters, ", "), op.getCallee(),
                       llvm::join(arguments, ", "));
}

Value KernelBuilder::callExtern(ExternOp op, ValueRange operands) {
  std::string wrapper = wrapperOf(op);
  StringRef result = nameInCuda(op.getType());
  std::string symbol = llvm::formatv("gnn_extern_{0:x-}",
                                     llvm::xxh3_64bits((op.getSource() + result + wrapper).str()));
  ModuleOp kernels = program.kernelModule(gpu);
  auto callee = kernels.lookupSymbol<LLVM::LLVMFuncOp>(symbol);
  if (!callee) {
    auto inModule = OpBuilder::atBlockBegin(kernels.getBody());
    auto type = LLVM::LLVMFunctionType::get(op.getType(), llvm::to_vector(operands.getTypes()));
    callee = LLVM::LLVMFuncOp::create(inModule, op.getLoc(), symbol, type);
    callee->setAttr(gpugraph::kSourceAttr, op.getSourceAttr());
    callee->setAttr(
        gpugraph::kDefinitionAttr,
        builder.getStringAttr(R"(extern "C" __device__ )" + result + " " + symbol + wrapper));
  }
  return LLVM::CallOp::create(builder, callee, operands).getResult();
}

} // namespace mlir::gnn
