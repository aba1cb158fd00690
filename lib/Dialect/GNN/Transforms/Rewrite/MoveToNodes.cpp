#include "../Builders.h"
#include "../Linearity.h"
#include "../Unroll/Unrolling.h"
#include "Homes.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_MOVETONODESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

static bool hasPoles(Operation &op) {
  return isa<arith::DivFOp, math::SqrtOp, math::PowFOp, math::LogOp, math::Log1pOp, math::Log2Op,
             math::Log10Op, math::ExpOp, math::ExpM1Op, math::AcosOp, arith::RemFOp, ExternOp>(op);
}

static bool isCostly(Operation &op) {
  return hasPoles(op) || isa<math::SinOp, math::CosOp, math::Atan2Op, math::TanhOp, math::ErfOp,
                             LogisticOp, SoftplusOp>(op);
}

/// Whether `value` is an argument with known contents, perhaps scaled or viewed.
static bool isTable(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (op->getNumOperands() != 1 || !(isView(op) || isa<MapOp, CheckpointInputOp>(op)))
      return false;
    value = op->getOperand(0);
  }
  return contentsOf(value) != nullptr;
}

/// Such a product is a few multiply-adds in a walk, which would otherwise gather a longer row.
static bool widensByTable(Operation *op) {
  auto linear = dyn_cast<LinearOp>(op);
  return linear && widthOf(linear) >= widthOf(linear.getInput()) && isTable(linear.getWeight());
}

static uint64_t edgeAxisOf(Value value, Home home) {
  Shape shape = shapeOf(value);
  return llvm::find(shape, home.edges()) - shape.begin();
}

std::optional<Home> Homes::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  std::optional<Home> home = value.getDefiningOp() ? infer(value.getDefiningOp()) : std::nullopt;
  if (home && llvm::count(shapeOf(value), home->edges()) != 1)
    home.reset();
  return known[value] = home;
}

std::optional<Home> Homes::infer(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op)) {
    Home home{gather.getGraph(), gather.getEnd()};
    bool hasFewerNodes = !gather.getGraph().getType().getLookup() && home.edges().isDynamic() &&
                         home.nodes().isDynamic() && home.nodes() != home.edges();
    return hasFewerNodes ? std::optional(home) : std::nullopt;
  }
  auto map = dyn_cast<MapOp>(op);
  if (isPinned(op) || isa<VariableOp, CheckpointInputOp>(op) || widensByTable(op) ||
      !(isView(op) || isa<MapOp, LinearOp, ConcatOp, CollapseOp>(op)) ||
      (map && !withPoles && llvm::any_of(*map.getBody(), hasPoles)))
    return std::nullopt;

  std::optional<Home> home;
  for (Value operand : op->getOperands())
    home = home ? home : of(operand);
  bool agree = home && llvm::all_of(op->getOperands(), [&](Value operand) {
                 return of(operand) == home || !llvm::is_contained(shapeOf(operand), home->edges());
               });
  return agree ? home : std::nullopt;
}

Value Homes::onNodes(Builder &b, Value value, Home home, DenseMap<Value, Value> &moved) {
  if (of(value) != home)
    return value;
  if (auto gather = value.getDefiningOp<GatherOp>())
    return gather.getInput();
  if (Value known = moved.lookup(value))
    return known;
  Operation *op = value.getDefiningOp();
  // A node without edges has a cotangent of 0, which must not meet a NaN in that node's values.
  auto map = dyn_cast<MapOp>(op);
  bool needsMask = map && scalesCotangent(map) && takesGradient(map);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    Value nodes = onNodes(b, operand, home, moved);
    if (!needsMask || nodes == operand || !isFloat(nodes))
      return nodes;
    uint64_t axis = edgeAxisOf(operand, home);
    return buildWhereCounted(b, nodes, buildDegreesLike(b, home.end, home.graph, axis, nodes));
  });
  Shape shape = shapeOf(value);
  llvm::replace(shape, home.edges(), home.nodes());
  Operation *copy = rebuild(b, op, operands, shape);
  copy->removeAttr(kFusedAttr);
  if (auto linear = dyn_cast<LinearOp>(copy))
    Blanks::inResult(linear).markIfTrained(linear);
  return moved[value] = copy->getResult(0);
}

Value Homes::gatherFromNodes(Builder &b, Value value) {
  std::optional<Home> home = of(value);
  if (!home)
    return value;
  DenseMap<Value, Value> moved;
  Value nodes = onNodes(b, value, *home, moved);
  return buildGather(b, home->end, home->graph, nodes, edgeAxisOf(value, *home));
}

namespace {

class Mover {
public:
  explicit Mover(bool withPoles) : homes(withPoles) {}

  /// Goes from the last op to the first, so that the largest subtree that pays is the one to move.
  void run(Block &body) {
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(llvm::reverse(body.without_terminator())))) {
      // What is dead lets go of its operands, but keeps its address, by which homes are known.
      if (op->use_empty()) {
        op->dropAllReferences();
        continue;
      }
      std::optional<Home> home = homes.of(op->getResult(0));
      if (!home || isa<GatherOp>(op) || !pays(op->getResult(0), *home))
        continue;
      Builder b(op->getLoc(), op);
      op->getResult(0).replaceAllUsesWith(homes.gatherFromNodes(b, op->getResult(0)));
      op->dropAllReferences();
    }
    eraseDeadOps(body);
  }

private:
  /// The result of a product counts as something gathered already, since it never stays on edges.
  bool pays(Value root, Home home) {
    int64_t gathered = 0;
    bool costly = false;
    SetVector<Value> cone;
    cone.insert(root);
    for (size_t next = 0; next < cone.size(); ++next) {
      Operation *op = cone[next].getDefiningOp();
      if (homes.of(cone[next]) != home)
        continue;
      auto map = dyn_cast<MapOp>(op);
      costly |= isa<LinearOp>(op) || (map && llvm::any_of(*map.getBody(), isCostly));
      if (isa<GatherOp, LinearOp>(op))
        gathered += staticElements(shapeOf(cone[next]));
      else
        cone.insert(op->operand_begin(), op->operand_end());
    }
    int64_t width = staticElements(shapeOf(root));
    return width < gathered || (costly && width == gathered);
  }

  Homes homes;
};

struct MoveToNodes : impl::MoveToNodesPassBase<MoveToNodes> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    bool withPoles = !awaitsDifferentiation(function);
    Homes homes(withPoles);
    for (Block *block : blocksOf(function))
      splitProducts(*block, homes, {.fastFloat64 = fastFloat64, .tensorCores = tensorCores});
    RewritePatternSet patterns(&getContext());
    populateConcatSinking(patterns);
    if (failed(rewriteUntilStable(function, std::move(patterns))))
      return signalPassFailure();
    for (Block *block : blocksOf(function))
      Mover(withPoles).run(*block);
  }
};

} // namespace
} // namespace mlir::gnn
