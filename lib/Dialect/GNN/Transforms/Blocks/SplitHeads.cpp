// Without block kernels, a matmul with a matrix for each head is fastest as one matmul a head.

#include "GroupedProducts.h"

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_SPLITHEADSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Each head is copied out of the rows, and copied back. With more than `kFewHeads`, these strided
/// passes over memory pay only for large matrices. `kMostHeads` bounds the size of the program.
constexpr int64_t kFewHeads = 8, kMostHeads = 64, kLargeMatrix = 32 * 32;

/// The matrix that is entry `head` along `axis` of a tensor with three axes.
Value buildHead(Builder &b, Value tensor, uint64_t axis, int64_t head) {
  Shape shape = shapeOf(tensor);
  shape.erase(shape.begin() + axis);
  return buildReshape(b, buildSlice(b, tensor, axis, head, 1), shape);
}

/// `op` is a grouped `gnn.linear` or `gnn.outer_sum`.
void splitHeads(Operation *op) {
  Builder b(op->getLoc(), op);
  auto linear = dyn_cast<LinearOp>(op);
  Value result = op->getResult(0);
  Shape shape = shapeOf(result);
  SmallVector<Value> parts;
  for (int64_t head : llvm::seq(shapeOf(op->getOperand(0))[1].size)) {
    Value rows = buildHead(b, op->getOperand(0), 1, head);
    Value other = buildHead(b, op->getOperand(1), linear ? 0 : 1, head);
    Type matrix = tensorOf(ArrayRef(shape).drop_front(), getElementTypeOrSelf(result));
    parts.push_back(linear ? buildLinear(b, rows, other, linear.getTransposed())
                           : OuterSumOp::create(b, matrix, rows, other));
  }
  result.replaceAllUsesWith(buildReshape(b, buildConcat(b, parts, linear ? 1 : 0), shape));
  op->erase();
}

bool isWorthSplitting(Operation *op) {
  if (!isa<LinearOp, OuterSumOp>(op) || isPinned(op))
    return false;
  Shape matrices = shapeOf(isa<LinearOp>(op) ? op->getOperand(1) : op->getResult(0));
  return matrices.size() == 3 &&
         matrices[0].size <=
             (matrices[1].size * matrices[2].size >= kLargeMatrix ? kMostHeads : kFewHeads);
}

struct SplitHeads : impl::SplitHeadsPassBase<SplitHeads> {
  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (Block *body : blocksOf(getOperation())) {
      findGroupedProducts(*body, /*byType=*/false);
      for (Operation &op : llvm::make_early_inc_range(*body))
        if (isWorthSplitting(&op))
          splitHeads(&op);
      expandGroupedProducts(*body);
      eraseDeadOps(*body);
    }
  }
};

} // namespace
} // namespace mlir::gnn
