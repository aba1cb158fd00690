// Gives each `gnn.aggregate` a schedule. The choice sees only shapes, types and access patterns.

#include "KernelSpace.h"

#include "gnnc/Dialect/GNN/IR/ScanForm.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

using namespace schedule;

struct Schedule : impl::SchedulePassBase<Schedule> {
  using Base::Base;

  void runOnOperation() override {
    std::optional<Target> machine = Target::parse(target, getOperation().getLoc());
    if (!machine)
      return signalPassFailure();
    if (!parseScanForm(scans)) {
      getOperation().emitError() << "bad schedule: scans must be " << kScanForms << ", not '"
                                 << scans << "'";
      return signalPassFailure();
    }
    for (ScanOp scan : opsOf<ScanOp>(getOperation()))
      if (parseScanForm(scans) != ScanForm::Auto && !scan->hasAttr(kScanFormAttr))
        scan->setAttr(kScanFormAttr, StringAttr::get(&getContext(), scans));
    size_t walks = 0;
    for (AggregateOp op : opsOf<AggregateOp>(getOperation())) {
      Request request = op.getGraph() ? requestFor(walks++) : Request{};
      if (!op.getSchedule() && failed(choose(op, *machine, request)))
        return signalPassFailure();
    }
  }

  Request requestFor(size_t walk) const {
    auto pick = [&](ArrayRef<int64_t> values) {
      return values.size() == 1 ? values[0] : walk < values.size() ? values[walk] : 0;
    };
    return {.repeats = std::max<int64_t>(pick(repeats), 0),
            .lanes = std::max<int64_t>(pick(lanes), 0),
            .tile = pick(tile),
            .unroll = pick(unroll),
            .blocks = pick(blocks)};
  }

  static LogicalResult choose(AggregateOp op, const Target &machine, const Request &request) {
    KernelSpace kernel(op);
    Choice c;
    if (!kernel.isEmpty())
      c = machine.hasGpuKernels() ? chooseForGpu(kernel, Device::of(machine), request)
                                  : chooseForCpu(kernel, machine, request);
    auto attr =
        ScheduleAttr::getChecked([&] { return op.emitOpError(); }, op.getContext(), c.vector,
                                 c.repeats, c.lanes, c.tile, c.unroll, c.blocks, c.tiledFrom);
    op.setScheduleAttr(attr);
    return success(attr != nullptr);
  }
};

} // namespace
} // namespace mlir::gnn
