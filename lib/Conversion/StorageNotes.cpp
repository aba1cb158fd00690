#include "StorageNotes.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Kernels/Generators.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {

static std::string reasonToStore(Value tensor) {
  SetVector<Operation *> users(tensor.user_begin(), tensor.user_end());
  for (size_t next = 0; next < users.size(); ++next)
    if (isa<ReshapeOp>(users[next]))
      users.insert(users[next]->user_begin(), users[next]->user_end());

  Operation *op = tensor.getDefiningOp();
  if (auto reason = op->getAttrOfType<StringAttr>(kStoredAttr))
    return reason.str();
  if (isa<LinearOp>(op))
    return "it comes from a matrix product that is not fused; only small ones are, on a GPU, in 16 "
           "bits or with TF32 allowed";
  if (llvm::any_of(users, llvm::IsaPred<OuterSumOp>))
    return "a weight's gradient is a matrix product over the edges";
  if (llvm::any_of(users, llvm::IsaPred<LinearOp>))
    return "it goes into a matrix product that is not fused";
  if (llvm::any_of(users, llvm::IsaPred<func::ReturnOp>))
    return "it is a result, or is kept for backward";
  if (llvm::any_of(users, llvm::IsaPred<GatherOp, ResizeOp>))
    return "it is read in another order";
  if (isa<ConcatOp>(op))
    return "it is a concatenation that is used whole";
  return "the kernel that reads it has no room, or no axes, to compute it";
}

ArrayAttr describeStoredEdges(func::FuncOp function) {
  SmallVector<Attribute> notes;
  for (Operation &op : function.front()) {
    for (Value result : op.getResults()) {
      Operation *user = result.hasOneUse() ? *result.user_begin() : nullptr;
      if (isa_and_nonnull<ReshapeOp>(user) && user->hasOneUse())
        user = *user->user_begin();
      if (!isa<AggregateOp, LinearOp, ConcatOp>(op) || !isOnEdges(result) || isa_and_nonnull<ConcatOp>(user))
        continue;
      std::string shape = llvm::join(llvm::map_range(shapeOf(result), std::mem_fn(&Extent::str)), ", ");
      notes.push_back(StringAttr::get(function.getContext(), llvm::formatv("{0}[{1}]{2}: {3}",
          getElementTypeOrSelf(result), shape, describeSource(&op), reasonToStore(result))));
    }
  }
  return ArrayAttr::get(function.getContext(), notes);
}

} // namespace mlir::gnn
