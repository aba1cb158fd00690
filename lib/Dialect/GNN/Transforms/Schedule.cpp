// The cost model that picks schedules. It sees only shapes, types and access patterns.

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Target/Target.h"

#include <numeric>

namespace mlir::gnn {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// The widest access of a GPU thread, and how many threads' accesses fill a cache line.
constexpr int64_t kAccessBytes = 16;
constexpr int64_t kLineThreads = 8;
constexpr int64_t kWarpThreads = 32;
/// Registers that a GPU thread spends on loads in flight, and the most edges that they cover.
constexpr int64_t kLoadRegisters = 40;
constexpr int64_t kMaxUnroll = 8;

int64_t ceilDiv(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }

/// The size of each of the fewest equal parts, of at most `most`, that cover `total`.
int64_t evenPart(int64_t total, int64_t most) { return ceilDiv(total, ceilDiv(total, most)); }

struct Choice {
  int64_t vector = 1, repeats = 1, lanes = 1, tile = 1, unroll = 1;
};

class CostModel {
public:
  explicit CostModel(AggregateOp op) : op(op), analysis(op), space(op.getSpaceShape()) {
    ArrayRef<Extent> axes = ArrayRef(space).drop_front();
    elements = staticElements(axes);
    width = axes.empty() || axes.back().isDynamic() ? 1 : axes.back().size;
    summed = staticElements(axes.take_back(analysis.summedAxes()));
  }

  /// Such a kernel is never generated.
  bool isEmpty() const { return elements == 0; }

  Choice forGpu(int64_t requestedRepeats) {
    Choice choice;
    int64_t bytes = narrowestElement();
    choice.vector = std::gcd(width, kAccessBytes / bytes);
    int64_t threads = 0;
    if (analysis.summedAxes()) {
      // Two vectors a lane halve the shuffles, once the lanes cover a cache line.
      int64_t vectors = summed / choice.vector;
      int64_t wanted = vectors <= kLineThreads
                           ? vectors
                           : ceilDiv(vectors, requestedRepeats ? requestedRepeats : 2);
      choice.lanes = std::min<int64_t>(kWarpThreads, llvm::PowerOf2Ceil(wanted));
      choice.repeats = ceilDiv(vectors, choice.lanes);
      threads = elements / summed;
    } else {
      // Where an odd width forbids wide accesses, several narrow ones share each index load.
      int64_t vectors = elements / choice.vector;
      int64_t narrowness = std::min<int64_t>(kAccessBytes / (choice.vector * bytes), 4);
      int64_t wanted = evenPart(vectors, narrowness * kWarpThreads);
      threads = std::max<int64_t>(llvm::PowerOf2Ceil(ceilDiv(wanted, narrowness)), kLineThreads);
      choice.repeats = requestedRepeats ? requestedRepeats : ceilDiv(wanted, threads);
      threads = ceilDiv(vectors, choice.repeats);
    }

    // Slices of one cache line keep the most rows of a gathered table in L2. Where rows are not
    // whole lines, slices would fetch the lines that they share twice, so there a tile is as wide
    // as a warp.
    bool wholeLines = elements * bytes % (kLineThreads * kAccessBytes) == 0;
    int64_t most = ceilDiv(wholeLines ? kLineThreads : kWarpThreads, choice.lanes);
    choice.tile = op.getGraph() ? evenPart(threads, most) : threads;
    if (op.getGraph() || op.writesFixedPlace()) {
      int64_t fitting = kLoadRegisters / registersPerEdge(choice);
      choice.unroll = llvm::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 1, kMaxUnroll));
    }
    return choice;
  }

  Choice forCpu(const Target &target) {
    // Accumulators stay in registers for a whole walk; other values need only a few at a time.
    int64_t accumulators = 0, bytes = 4;
    for (AccumulateOp accumulate : op.getOps<AccumulateOp>()) {
      accumulators += accumulate.getReducer() == Reducer::Sum ? 1 : 2 * accumulate->getNumResults();
      bytes = std::max(bytes, elementBytes(accumulate.getValue().getType()));
    }
    int64_t registers =
        accumulators ? std::max<int64_t>(target.hostVectorRegisters() / accumulators, 2) : 4;
    int64_t lanes = target.hostVectorBytes() / bytes,
            most = std::min<int64_t>(registers * lanes, 256);

    // LLVM keeps only vectors of a power of two in registers across a loop. The last of a line
    // overlaps the one before, so take the widest that repeats little.
    Choice choice;
    choice.vector = llvm::bit_floor<uint64_t>(std::min(width, most));
    while (choice.vector > lanes && llvm::alignTo(width, choice.vector) * 7 > width * 8ULL)
      choice.vector /= 2;
    int64_t perLine = ceilDiv(width, choice.vector);
    choice.repeats = analysis.summedAxes() ? summed / width * perLine
                                           : evenPart(elements / width * perLine,
                                                      most / std::max(choice.vector, lanes));
    return choice;
  }

private:
  bool hasLastAxis(AccessAttr at) const {
    return space.size() > 1 && at.getMap().isFunctionOfDim(space.size() - 1);
  }

  /// Of the floats that are accessed in vectors.
  int64_t narrowestElement() {
    int64_t bytes = 8;
    auto consider = [&](TypeRange types, ArrayAttr accesses) {
      for (auto [type, at] : llvm::zip_equal(types, accesses.getAsRange<AccessAttr>()))
        if (hasLastAxis(at) && isa<FloatType>(getElementTypeOrSelf(type)))
          bytes = std::min(bytes, elementBytes(type));
    };
    consider(op.getInputs().getTypes(), op.getReads());
    consider(op.getResultTypes(), op.getWrites());
    return bytes;
  }

  int64_t registersPerEdge(const Choice &choice) {
    int64_t registers = 0;
    for (auto [index, type] : llvm::enumerate(op.getInputs().getTypes())) {
      if (analysis.phase(op.getBody()->getArgument(index)) != Phase::During)
        continue;
      bool vectors = hasLastAxis(op.getRead(index));
      registers += ceilDiv(elementBytes(type) * (vectors ? choice.vector : 1), 4) *
                   (vectors ? choice.repeats : 1);
    }
    return std::max<int64_t>(registers, 1);
  }

  AggregateOp op;
  BodyAnalysis analysis;
  Shape space;
  /// Static sizes: of the last axis, of all axes but the walked one, and of the summed ones.
  int64_t width, elements, summed;
};

struct Schedule : impl::SchedulePassBase<Schedule> {
  using Base::Base;

  void runOnOperation() override {
    std::optional<Target> machine = Target::parse(target, getOperation().getLoc());
    if (!machine)
      return signalPassFailure();
    for (AggregateOp op : getOperation().getOps<AggregateOp>())
      if (!op.getSchedule() && failed(schedule(op, *machine)))
        return signalPassFailure();
  }

  LogicalResult schedule(AggregateOp op, const Target &machine) {
    CostModel model(op);
    bool overridden = op.getGraph() && machine.hasGpuKernels();
    Choice c;
    if (!model.isEmpty())
      c = machine.hasGpuKernels() ? model.forGpu(overridden ? std::max<int64_t>(repeats, 0) : 0)
                                  : model.forCpu(machine);
    if (overridden && tile)
      c.tile = tile;
    if (overridden && unroll)
      c.unroll = unroll;
    auto attr = ScheduleAttr::getChecked([&] { return op.emitOpError(); }, &getContext(), c.vector,
                                         c.repeats, c.lanes, c.tile, c.unroll);
    op.setScheduleAttr(attr);
    return success(attr != nullptr);
  }
};

} // namespace
} // namespace mlir::gnn
