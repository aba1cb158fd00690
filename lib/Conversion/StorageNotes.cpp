#include "StorageNotes.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Kernels/Generators.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {

constexpr const char *kUnfusedProduct =
    "a matrix product needs it; one is fused only on a GPU, if its weight suits tensor cores";

static SetVector<Operation *> usersOf(Value tensor) {
  SetVector<Operation *> users(tensor.user_begin(), tensor.user_end());
  for (size_t next = 0; next < users.size(); ++next)
    if (isa<ReshapeOp, RegroupOp>(users[next]))
      users.insert(users[next]->user_begin(), users[next]->user_end());
  return users;
}

static std::string reasonToStore(Value tensor) {
  SetVector<Operation *> users = usersOf(tensor);
  Operation *op = tensor.getDefiningOp();
  if (auto reason = op->getAttrOfType<StringAttr>(kStoredAttr))
    return reason.str();
  if (isCudnnCall(op) || llvm::any_of(users, isCudnnCall))
    return "cuDNN needs it in memory";
  if (isa<LinearOp>(op))
    return kUnfusedProduct;
  if (llvm::any_of(users, llvm::IsaPred<OuterSumOp>))
    return "a weight's gradient is a matrix product over the edges";
  if (llvm::any_of(users, llvm::IsaPred<LinearOp>))
    return kUnfusedProduct;
  if (llvm::any_of(users, llvm::IsaPred<func::ReturnOp, YieldOp>))
    return "it is a result, or is kept for backward";
  if (isa<BlockOp>(op) || llvm::any_of(users, llvm::IsaPred<BlockOp>))
    return "it passes between a block kernel and another kernel";
  if (llvm::any_of(users, llvm::IsaPred<ScanOp>))
    return "a scan reads it";
  if (llvm::any_of(users, llvm::IsaPred<GatherOp, ResizeOp>))
    return "it is read in another order";
  if (isa<ConcatOp>(op))
    return "it is a concatenation that is used whole";
  return "computing it in the kernels that read it would cost more than storing it";
}

static void describeStoredEdges(Block &block, SmallVectorImpl<Attribute> &notes) {
  for (Operation &op : block) {
    for (Value result : op.getResults()) {
      if (!(isa<AggregateOp, BlockOp, LinearOp, ConcatOp>(op) || isCudnnCall(&op)) ||
          !isOnEdges(result) || llvm::any_of(usersOf(result), llvm::IsaPred<ConcatOp>))
        continue;
      std::string shape =
          llvm::join(llvm::map_range(shapeOf(result), std::mem_fn(&Extent::str)), ", ");
      notes.push_back(StringAttr::get(
          op.getContext(), llvm::formatv("{0}[{1}]{2}: {3}", getElementTypeOrSelf(result), shape,
                                         describeSource(&op), reasonToStore(result))));
    }
  }
}

ArrayAttr describeStoredEdges(func::FuncOp function) {
  SmallVector<Attribute> notes;
  for (Block *block : blocksOf(function))
    describeStoredEdges(*block, notes);
  return ArrayAttr::get(function.getContext(), notes);
}

} // namespace mlir::gnn
