// Emits a program's sizes and temporaries, and names its kernels.

#include "gnnc/Kernels/ProgramBuilder.h"

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

namespace mlir::gnn {

ProgramBuilder::ProgramBuilder(ModuleOp module, Block &body, StringRef name, const Target &target)
    : body(body), module(module), builder(module.getLoc(), module.getContext()), machine(target) {
  builder.setInsertionPointToEnd(&body);
  // The name is the user's text, and has to be an identifier in PTX.
  prefix = "gnn_";
  for (char character : name.take_front(64))
    prefix += llvm::isAlnum(character) ? character : '_';
}

Index ProgramBuilder::size(Extent extent) {
  if (!extent.isDynamic())
    return extent.size;
  Value &known = sizes[extent.name];
  if (!known) {
    // Define the size at the top of the program: its first use may be in a loop, and a later one
    // after the loop.
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(&body, llvm::find_if_not(body, llvm::IsaPred<gpugraph::SizeOp>));
    known = gpugraph::SizeOp::create(builder, builder.getI64Type(), extent.name);
  }
  return {builder, known};
}

Index ProgramBuilder::size(ArrayRef<Extent> shape) {
  Index product = staticElements(shape);
  for (Extent extent : shape)
    if (extent.isDynamic())
      product = product * size(extent);
  return product;
}

void ProgramBuilder::vary(StringAttr name, Index value, Index most) {
  Value varying = sizes[name] = value.value(builder);
  bounds[varying] = most.value(builder);
}

Value ProgramBuilder::rebind(StringAttr name, Value value) {
  size(Extent::named(name));
  return std::exchange(sizes[name], value);
}

Index ProgramBuilder::substitute(Index rule, const DenseMap<Value, Value> &replacements) {
  if (rule.constant() || replacements.empty())
    return rule;
  DenseMap<Value, Value> known;
  auto rewrite = [&](auto &self, Value value) -> Value {
    if (Value done = known.lookup(value))
      return done;
    if (Value replacement = replacements.lookup(value))
      return self(self, replacement);
    Operation *op = value.getDefiningOp();
    if (!op)
      return value;
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value each) { return self(self, each); });
    if (!llvm::equal(operands, op->getOperands())) {
      op = builder.clone(*op);
      op->setOperands(operands);
    }
    return known[value] = op->getResult(0);
  };
  return {builder, rewrite(rewrite, rule.value(builder))};
}

Operation *ProgramBuilder::kernelOf(Operation *launch) {
  return SymbolTable::lookupSymbolIn(module, cast<gpugraph::LaunchOp>(launch).getKernel());
}

Value ProgramBuilder::allocate(Index bytes) {
  return gpugraph::AllocOp::create(builder, builder.getType<gpugraph::BufferType>(),
                                   atMost(bytes).value(builder));
}

ModuleOp ProgramBuilder::kernelModule(bool onGpu) {
  StringRef name = onGpu ? gpugraph::kGpuKernels : gpugraph::kHostKernels;
  if (auto existing = module.lookupSymbol<ModuleOp>(name))
    return existing;
  auto end = OpBuilder::atBlockEnd(module.getBody());
  return ModuleOp::create(end, module.getLoc(), name);
}

std::string ProgramBuilder::uniqueKernelName(StringRef kind) {
  // Two programs' names may differ only in characters that the prefix has lost.
  auto isTaken = [&](StringRef name) {
    return llvm::any_of(module.getOps<ModuleOp>(),
                        [&](ModuleOp nested) { return nested.lookupSymbol(name) != nullptr; });
  };
  auto place = builder.getLoc()->findInstanceOf<FileLineColLoc>();
  std::string name, line = place ? "_L" + std::to_string(place.getLine()) : "";
  while (name.empty() || isTaken(name))
    name = prefix + line + "_" + std::to_string(kernels++) + "_" + kind.str();
  return name;
}

} // namespace mlir::gnn
