#include "Division.h"
#include "Totals.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_PARTITIONPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

Type withShape(Type type, ArrayRef<Extent> shape) {
  auto graph = dyn_cast<CscGraphType>(type);
  if (!graph)
    return tensorOf(shape, getElementTypeOrSelf(type));
  MLIRContext *context = type.getContext();
  auto counts = llvm::map_to_vector(shape, [&](Extent count) { return count.attribute(context); });
  return CscGraphType::get(context, graph.getIndexType(), graph.getMapped(), graph.getLookup(),
                           ArrayAttr::get(context, counts));
}

class Partitioner {
public:
  Partitioner(func::FuncOp program, const Division &division)
      : program(program), division(division), b(program.getLoc(), program.getContext()) {}

  LogicalResult run() {
    Block &body = program.front();
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body.without_terminator()))) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      Operation *before = op->getPrevNode(), *after = op->getNextNode();
      Attribute blocks = op->getAttr(kBlocksAttr);
      if (failed(rewrite(op)))
        return failure();
      // What stands for an op lies in the same checkpointed blocks.
      for (Operation *made = after->getPrevNode(); blocks && made != before;
           made = made->getPrevNode())
        made->setAttr(kBlocksAttr, blocks);
    }
    giveLocalTypes();
    return success();
  }

private:
  /// A rank's own nodes, and then its boundary.
  Extent widenedSizeOf(Value part) {
    return Extent::named(b.getStringAttr("part" + Twine(division.origins.lookup(part)) + ".wide"));
  }

  LogicalResult rewrite(Operation *op) {
    if (division.isNumbering(op))
      return passNumbers(cast<IotaOp>(op));
    if (division.reachesAcross(op)) {
      reachAcross(op, *GraphUse::of(op));
    } else if (division.isPartial(op)) {
      Extent ranks = Extent::named(b.getStringAttr("part.ranks"));
      op->getResult(0).replaceAllUsesWith(buildTotalOverRanks(b, op, ranks));
      op->erase();
    }
    return success();
  }

  LogicalResult passNumbers(IotaOp op) {
    Extent count = shapeOf(op)[0];
    for (Value part : division.farEnds.keys()) {
      if (!llvm::is_contained(shapeOf(part), count))
        continue;
      Value &ids = numbers[op.getType()];
      if (!ids) {
        NamedAttrList marks;
        unsigned position = program.getNumArguments();
        marks.set(kNameAttr, b.getStringAttr("ids" + Twine(position)));
        marks.set(kIdsOfAttr, b.getI64IntegerAttr(cast<BlockArgument>(part).getArgNumber()));
        if (!division.nodeSizes.contains(count.name))
          marks.set(kOfEdgesAttr, b.getUnitAttr());
        if (failed(program.insertArgument(position, op.getType(),
                                          marks.getDictionary(b.getContext()), op.getLoc())))
          return failure();
        ids = program.getArgument(position);
      }
      op.replaceAllUsesWith(ids);
      op.erase();
      return success();
    }
    return emitError(op.getLoc(),
                     "this needs the edges of a graph that the partition was derived "
                     "from; pass that one, and derive the other inside the jit function");
  }

  void reachAcross(Operation *op, GraphUse use) {
    uint64_t origin = division.origins.lookup(use.graph);
    auto widened = [&](Value nodes) {
      return withExtent(nodes.getType(), use.axis, widenedSizeOf(use.graph));
    };
    if (auto gather = dyn_cast<GatherOp>(op)) {
      Value own = gather.getInput(), &wide = extended[{own, origin}];
      if (!wide)
        wide = ExchangeOp::create(b, widened(own), ExchangeKind::Extend, own, use.axis, origin);
      gather.getInputMutable().assign(wide);
      return;
    }
    Value partial = op->getResult(0);
    b.setInsertionPointAfter(op);
    auto fold =
        ExchangeOp::create(b, partial.getType(), ExchangeKind::Fold, partial, use.axis, origin);
    partial.replaceAllUsesExcept(fold, fold);
    partial.setType(widened(partial));
  }

  /// A square graph's two counts may have had two names, but its part carries only one.
  void giveLocalTypes() {
    StringAttr own = division.nodeSizes.front();
    auto retype = [&](Value value) {
      Shape shape = shapeOf(value);
      for (Extent &extent : shape)
        if (division.nodeSizes.contains(extent.name))
          extent.name = own;
      if (division.farEnds.contains(value))
        shape[nodeAxis(division.farEnds.lookup(value))] = widenedSizeOf(value);
      value.setType(withShape(value.getType(), shape));
    };
    program.walk([&](Block *block) {
      auto hasShape = [](Value value) { return isa<TensorType, CscGraphType>(value.getType()); };
      llvm::for_each(llvm::make_filter_range(block->getArguments(), hasShape), retype);
      for (Operation &op : *block)
        llvm::for_each(llvm::make_filter_range(op.getResults(), hasShape), retype);
    });
    Block &body = program.front();
    program.setType(
        b.getFunctionType(body.getArgumentTypes(), body.getTerminator()->getOperandTypes()));
  }

  func::FuncOp program;
  const Division &division;
  Builder b;
  DenseMap<std::pair<Value, uint64_t>, Value> extended;
  DenseMap<Type, Value> numbers;
};

struct Partition : impl::PartitionPassBase<Partition> {
  void runOnOperation() override {
    func::FuncOp program = getOperation();
    if (failed(verifyNamedProgram(program)))
      return signalPassFailure();
    FailureOr<Division> division = Division::of(program);
    if (failed(division))
      return signalPassFailure();
    if (division->farEnds.empty())
      return;
    if (!opsOf<AggregateOp>(program).empty() || !opsOf<BlockOp>(program).empty()) {
      program.emitError("cannot be partitioned; partition before fusing");
      return signalPassFailure();
    }
    eraseDeadOps(program.front());
    if (failed(division->verify(program)) ||
        (!program->hasAttr(kRunsFirstAttr) && failed(Partitioner(program, *division).run())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
