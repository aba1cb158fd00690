#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h"

#include "gnnc/Dialect/GPUGraph/IR/KernelModule.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"

#include <map>

namespace mlir::gpugraph {

#define GEN_PASS_DEF_SHAREKERNELSPASS
#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h.inc"

namespace {

/// All of a kernel but its name and those of its shared arrays. Types and attributes are unique in
/// a context, so their addresses stand for them.
class Spelling {
public:
  Spelling(LLVM::LLVMFuncOp kernel, const SymbolTable &symbols) {
    add(kernel.getLoc());
    kernel->walk<WalkOrder::PreOrder>([&](Operation *op) {
      NamedAttrList attributes(op->getAttrDictionary());
      attributes.erase(SymbolTable::getSymbolAttrName());
      auto address = dyn_cast<LLVM::AddressOfOp>(op);
      if (auto array = address ? symbols.lookup<LLVM::GlobalOp>(address.getGlobalName()) : nullptr;
          array && isSharedArray(*array)) {
        attributes.clear();
        arrays.insert(array);
        number(array.getOperation());
        add(array.getType());
      }
      add(op->getName());
      add(attributes.getDictionary(op->getContext()));
      number(op->getBlock() == kernel->getBlock() ? nullptr : op->getBlock());
      for (Block *successor : op->getSuccessors())
        number(successor);
      addValues(op->getOperands());
      addValues(op->getResults());
      for (Region &region : op->getRegions()) {
        for (Block &block : region) {
          number(&block);
          addValues(block.getArguments());
        }
        words.push_back(0);
      }
    });
  }

  std::vector<uintptr_t> words;
  SetVector<Operation *> arrays;

private:
  void add(auto unique) {
    words.push_back(reinterpret_cast<uintptr_t>(unique.getAsOpaquePointer()));
  }
  void number(const void *thing) {
    words.push_back(numbers.try_emplace(thing, numbers.size() + 1).first->second);
  }
  void addValues(ValueRange values) {
    words.push_back(values.size());
    for (Value value : values) {
      number(value.getAsOpaquePointer());
      add(value.getType());
    }
  }

  DenseMap<const void *, uintptr_t> numbers;
};

struct ShareKernels : impl::ShareKernelsPassBase<ShareKernels> {
  void runOnOperation() override {
    DenseMap<Attribute, SymbolRefAttr> replacements;
    for (ModuleOp kernels : getOperation().getOps<ModuleOp>()) {
      auto reference = [&](LLVM::LLVMFuncOp kernel) {
        return SymbolRefAttr::get(kernels.getSymNameAttr(), FlatSymbolRefAttr::get(kernel));
      };
      SymbolTable symbols(kernels);
      std::map<std::vector<uintptr_t>, LLVM::LLVMFuncOp> originals;
      SetVector<Operation *> unused, used;
      for (LLVM::LLVMFuncOp kernel : kernels.getOps<LLVM::LLVMFuncOp>()) {
        Spelling spelling(kernel, symbols);
        auto original = isKernel(*kernel)
                            ? originals.try_emplace(spelling.words, kernel).first->second
                            : kernel;
        (original == kernel ? used : unused).insert_range(spelling.arrays);
        if (original != kernel) {
          replacements[reference(kernel)] = reference(original);
          unused.insert(kernel);
        }
      }
      for (Operation *op : unused)
        if (!used.contains(op))
          op->erase();
    }
    getOperation().walk([&](LaunchOp launch) {
      if (SymbolRefAttr original = replacements.lookup(launch.getKernel()))
        launch.setKernelAttr(original);
    });
  }
};

} // namespace
} // namespace mlir::gpugraph
