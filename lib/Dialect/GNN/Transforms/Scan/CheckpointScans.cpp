#include "Scans.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_CHECKPOINTSCANSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Moves `scan` into a scan over its runs.
void wrapInRuns(ScanOp scan, Attribute checkpoints, StringAttr run) {
  Builder b(scan.getLoc(), scan);
  auto runs = ScanOp::create(b, scan.getCarries(), scan.getLength(), scan.getReverse());
  runs.setCheckpointsAttr(checkpoints);
  runs.setRunAttr(run);
  for (Value slice : scan.getSlices())
    runs.addSlice(slice);
  for (Value invariant : scan.getInvariants())
    runs.addInvariant(invariant);

  scan->setOperands(runs.getBody()->getArguments());
  scan.setLengthAttr(run);
  ScanOp steps = scan.withYieldedResults(b);
  steps->moveBefore(runs.getBody(), runs.getBody()->end());
  auto end = Builder::atBlockEnd(scan.getLoc(), runs.getBody());
  YieldOp::create(end, steps.getResults());

  scan->replaceAllUsesWith(runs.withYieldedResults(b));
  scan.erase();
  runs.erase();
}

struct CheckpointScans : impl::CheckpointScansPassBase<CheckpointScans> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<ScanOp> scans = opsOf<ScanOp>(function);
    if (scans.empty())
      return markAllAnalysesPreserved();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();

    DenseSet<StringAttr> names;
    for (Type type : function.getArgumentTypes())
      for (Extent extent : shapeOf(type))
        names.insert(extent.name);
    for (ScanOp scan : scans)
      names.insert(scan.getRunAttr());

    bool hasGradients = awaitsDifferentiation(function);
    for (ScanOp scan : scans) {
      Attribute checkpoints = scan.getRun() ? nullptr : scan.removeCheckpointsAttr();
      Extent length = Extent::of(scan.getLength());
      if (!checkpoints || !hasGradients || Extent::of(checkpoints) == length)
        continue;
      std::string name = length.isDynamic() ? length.name.str() + ".run" : "run";
      while (!names.insert(StringAttr::get(&getContext(), name)).second)
        name += "'";
      wrapInRuns(scan, checkpoints, StringAttr::get(&getContext(), name));
    }
  }
};

} // namespace
} // namespace mlir::gnn
