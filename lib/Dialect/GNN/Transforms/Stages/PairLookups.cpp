// Two lookups of one length are the ends of a graph's edges. Along that graph a gather and a
// scatter fuse into one walk, and products move from the edges to the nodes.

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_PAIRLOOKUPSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// The argument of the scan's body that stands for `graph`.
Value takeInto(ScanOp scan, Value graph) {
  for (BlockArgument argument : scan.getInvariantArguments())
    if (scan.getOuter(argument) == graph)
      return argument;
  return scan.addInvariant(graph);
}

/// Makes the ops that index with `lookup` go along `graph` instead, at `end`.
void moveToEnd(Value lookup, Value graph, End end) {
  // Taking the graph into a scan may move that scan's operands.
  auto users = llvm::to_vector(SetVector<Operation *>(llvm::from_range, lookup.getUsers()));
  for (Operation *user : users)
    TypeSwitch<Operation *>(user)
        .Case<GatherOp, ReduceOp, EdgeSoftmaxOp, DegreeOp>([&](auto op) {
          if (op.getEnd() != End::Src)
            return;
          op.getGraphMutable().assign(graph);
          op.setEnd(end);
        })
        .Case([&](ScanOp scan) {
          Value inner = takeInto(scan, graph);
          for (BlockArgument argument : scan.getInvariantArguments())
            if (scan.getOuter(argument) == lookup)
              moveToEnd(argument, inner, end);
        });
}

LogicalResult pairLookups(func::FuncOp program, BlockArgument graph, Attribute mark) {
  auto type = dyn_cast<CscGraphType>(graph.getType());
  auto positions = dyn_cast<DenseI64ArrayAttr>(mark);
  auto isEnd = [&](int64_t position, int64_t nodeAxis) {
    if (position < 0 || position >= graph.getArgNumber())
      return false;
    auto lookup = dyn_cast<CscGraphType>(program.getArgument(position).getType());
    return lookup && lookup.getLookup() && lookup.getIndexType() == type.getIndexType() &&
           shapeOf(lookup)[kSrcAxis] == shapeOf(type)[nodeAxis] &&
           shapeOf(lookup)[kEdgeAxis] == shapeOf(type)[kEdgeAxis];
  };
  if (!type || !type.getMapped() || type.isSnapshots() || !positions || positions.size() != 2 ||
      !isEnd(positions[0], kSrcAxis) || !isEnd(positions[1], kDstAxis))
    return program.emitError() << kPairsAttr << " = " << mark << " must be on a mapped graph, and "
                               << "name two earlier lookups that have its index type and its "
                               << "edges: one into its sources, and one into its destinations";
  moveToEnd(program.getArgument(positions[0]), graph, End::Src);
  moveToEnd(program.getArgument(positions[1]), graph, End::Dst);
  return success();
}

struct PairLookups : impl::PairLookupsPassBase<PairLookups> {
  void runOnOperation() override {
    func::FuncOp program = getOperation();
    for (BlockArgument argument : program.getArguments())
      if (Attribute mark = program.getArgAttr(argument.getArgNumber(), kPairsAttr);
          mark &&
          (failed(verifyNamedProgram(program)) || failed(pairLookups(program, argument, mark))))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
