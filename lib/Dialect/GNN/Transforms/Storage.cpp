#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/Search.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

bool isView(Operation *op) {
  return isa_and_nonnull<BroadcastOp, SliceOp, ReshapeOp, StopGradientOp, VariableOp,
                         CheckpointInputOp>(op);
}

Value graphOfEdges(Value tensor) {
  auto graphs = llvm::make_filter_range(tensor.getParentBlock()->getArguments(), [](Value value) {
    auto type = dyn_cast<CscGraphType>(value.getType());
    return type && !type.getLookup() && !type.isSnapshots();
  });
  Shape shape = shapeOf(tensor);
  for (Value graph : graphs) {
    Extent edges = shapeOf(graph)[kEdgeAxis];
    auto countsNodes = [&](Value other) {
      Shape counts = shapeOf(other);
      return counts[kSrcAxis] == edges || counts[kDstAxis] == edges;
    };
    if (edges.isDynamic() && llvm::is_contained(shape, edges) && llvm::none_of(graphs, countsNodes))
      return graph;
  }
  return {};
}

static bool isCheap(Operation &op) {
  return isa<arith::ConstantOp, arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
             arith::MaximumFOp, arith::MinimumFOp, arith::CmpFOp, arith::SelectOp, arith::TruncFOp>(
      op);
}

static bool isCheapToRepeat(Value value, int64_t budget) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<LinearOp, BlockOp>(op))
    return true;
  if (isView(op))
    return isCheapToRepeat(op->getOperand(0), budget);
  auto map = dyn_cast<MapOp>(op);
  if (!map || op->hasAttr(kStoredAttr) ||
      !llvm::all_of(map.getBody()->without_terminator(), isCheap))
    return false;
  auto tables = llvm::filter_to_vector(map.getInputs(), [](Value input) {
    return !cast<ShapedType>(input.getType()).hasStaticShape();
  });
  budget -= std::ssize(map.getBody()->getOperations()) - 1;
  return budget >= 0 && tables.size() == 1 && tables[0].getType() == map.getType() &&
         isCheapToRepeat(tables[0], budget);
}

bool isCheapToRepeat(MapOp op) { return isCheapToRepeat(op, /*budget=*/4); }

GatherOp findHeavyGather(CollapseOp op) {
  constexpr int64_t kHeavyElements = 1024;
  Shape shape = shapeOf(op.getInput());
  if (llvm::any_of(op.getAxes(), [&](int64_t axis) { return shape[axis].isDynamic(); }))
    return {};
  SetVector<Operation *> cone;
  cone.insert(op);
  for (size_t next = 0; next < cone.size(); ++next) {
    for (Value operand : cone[next]->getOperands()) {
      if (staticElements(shapeOf(operand)) < kHeavyElements)
        continue;
      auto gather = operand.getDefiningOp<GatherOp>();
      if (gather && gather.getGraph().getType().getLookup() && gather.getEnd() == End::Src)
        return gather;
      if (isView(operand.getDefiningOp()) || operand.getDefiningOp<MapOp>())
        cone.insert(operand.getDefiningOp());
    }
  }
  return {};
}

static bool feedsMemory(Value value, bool isCheapTable) {
  return llvm::any_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<ReshapeOp, StopGradientOp, VariableOp, CheckpointInputOp>(user))
      return feedsMemory(user->getResult(0), isCheapTable);
    if (isa<LinearOp>(user))
      return !user->hasAttr(kFusedAttr) || use.getOperandNumber() == 1;
    return isa<func::ReturnOp, YieldOp, ScanOp, SearchOp, OuterSumOp, ResizeOp, RegroupOp, BlockOp,
               AggregateOp, CheckpointOp>(user) ||
           isCudnnCall(user) || (isa<GatherOp>(user) && !isCheapTable);
  });
}

bool feedsMemory(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  return feedsMemory(value, map && isCheapToRepeat(map));
}

bool isWorthSaving(Value value) {
  Operation *op = value.getDefiningOp();
  if (op->hasAttr(kStoredAttr) ||
      isa<ReduceOp, OuterSumOp, EdgeSoftmaxOp, ScanOp, SearchOp, CheckpointOp>(op) ||
      isCudnnCall(op))
    return true;
  if (isa<LinearOp>(op) && !op->hasAttr(kFusedAttr))
    return true;
  if (isa<CollapseOp, ConcatOp>(op) && !isOnEdges(value))
    return true;
  return isa<MapOp, CollapseOp, ConcatOp, LinearOp>(op) && feedsMemory(value);
}

static bool isCheaperToRecompute(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || op->hasAttr(kStoredAttr) || !(isView(op) || isa<MapOp, GatherOp>(op)))
    return false;
  return isOnEdges(value) &&
         (isa<GatherOp>(op) || llvm::all_of(op->getOperands(), [&](Value input) {
            return !isOnEdges(input) || isCheaperToRecompute(input, depth - 1);
          }));
}

bool isCheaperToRecompute(Value value) { return isCheaperToRecompute(value, /*depth=*/6); }

bool takesPrefixInPlace(OpOperand &use) {
  auto resize = use.get().getDefiningOp<ResizeOp>();
  return resize && resize.getShortens() && resize.getAxis() == 0 &&
         isa<func::FuncOp>(resize->getParentOp()) &&
         isa<LinearOp, OuterSumOp, BlockOp>(use.getOwner());
}

bool needsContiguity(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<ResizeOp>(user))
    return llvm::any_of(user->getUses(), takesPrefixInPlace);
  auto scan = dyn_cast<ScanOp>(user);
  if (!scan)
    return isa<LinearOp, OuterSumOp, ReshapeOp, RegroupOp, SearchOp>(user) || isCudnnCall(user);
  BlockArgument argument = scan.getBody()->getArgument(use.getOperandNumber());
  return scan.isCarry(argument) || llvm::any_of(argument.getUses(), needsContiguity);
}

/// Kernels read rows in vectors, and expect each element of a tensor to lie in memory of its own.
static bool keepsRows(BroadcastOp op) {
  Shape from = shapeOf(op.getInput()), to = shapeOf(op.getResult());
  auto isLong = std::not_fn(&Extent::isOne);
  return !from.empty() && op.getAxes().back() == std::ssize(to) - 1 &&
         llvm::count_if(from, isLong) == llvm::count_if(to, isLong);
}

bool isReadByScansInPlace(Operation *op) {
  auto broadcast = dyn_cast<BroadcastOp>(op);
  return (isa<SliceOp>(op) || (broadcast && keepsRows(broadcast))) &&
         llvm::all_of(op->getUses(), [](OpOperand &use) {
           return isa<ScanOp>(use.getOwner()) && !needsContiguity(use);
         });
}

} // namespace mlir::gnn
