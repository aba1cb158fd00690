// Counts a kernel's work from the ops of its body, and its traffic from its access maps.

#include "Demand.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gnn::schedule {
namespace {

/// The instructions that a division or an elementary function takes.
constexpr int64_t kFunctionInstructions = 8;
/// A sine or cosine takes more, since the GPU's own instructions for them are not accurate enough.
constexpr int64_t kSineInstructions = 60;

/// One thread's share of a value: `pieces` vectors of `width` elements. This mirrors
/// `ThreadMapping`.
struct Share {
  int64_t pieces = 1, width = 1;

  int64_t elements() const { return pieces * width; }
};

Share shareOf(const KernelSpace &kernel, const Choice &choice, AxisSet axes) {
  AxisSet span = kernel.spanOf(axes), last = llvm::bit_floor(span);
  if (!span)
    return {};
  int64_t width = axes & last ? kernel.widthOf(span) : 1;
  if (span != kernel.analysis.openAxes())
    return {divideUp(kernel.vectorsIn(span), choice.lanes), width};
  // If no slice crosses the end of the last axis, all of a thread's repeats have the same element
  // of a value that is constant along that axis.
  bool isHeldOnce = !(axes & last) && kernel.vectorsIn(last) % (choice.lanes * choice.repeats) == 0;
  return {isHeldOnce ? 1 : choice.repeats, width};
}

struct Access {
  Place place;
  AxisSet axes;
  int64_t bytes;
  bool isRead, isInStep;
};

SmallVector<Access> accessesOf(AggregateOp op) {
  SmallVector<Access> accesses;
  auto add = [&](TypeRange types, ArrayAttr places, bool isRead) {
    for (auto [type, at] : llvm::zip_equal(types, places.getAsRange<AccessAttr>()))
      accesses.push_back({at.getPlace(), axesOf(at.getMap()), elementBytes(type), isRead,
                          at.getPlace() != Place::All && at.getPlace() != op.getFixedPlace()});
  };
  add(op.getInputs().getTypes(), op.getReads(), true);
  add(op.getResultTypes(), op.getWrites(), false);
  return accesses;
}

/// Whether a walk loads each edge's id from an array, because the edges' rows are not stored in the
/// order in which the walk visits them.
bool looksUpEdges(AggregateOp op) {
  if (!op.getGraph() || !op.readsEdgeIds())
    return false;
  CscGraphType graph = op.getGraph().getType();
  return op.getEnd() == End::Src || graph.getMapped() || graph.getLookup();
}

int64_t instructionsPerElement(Operation &op) {
  if (isa<arith::ConstantOp>(op))
    return 0;
  if (isa<math::SinOp, math::CosOp>(op))
    return kSineInstructions;
  bool isSimple = isa<arith::ArithDialect>(op.getDialect()) || isa<math::AbsFOp>(op);
  return isSimple && !isa<arith::DivFOp>(op) ? 1 : kFunctionInstructions;
}

/// The mean number of aligned `granule`-byte units, such as cache lines, that `runBytes` contiguous
/// bytes touch, when rows of `rowBytes` are cut into such runs.
double granulesTouched(int64_t runBytes, int64_t rowBytes, int64_t granule) {
  int64_t alignment = std::gcd(std::gcd(runBytes, rowBytes), granule);
  return static_cast<double>(runBytes + granule - alignment) / granule;
}

/// The distinct bytes of one row of `access` that `portions` adjacent portions cover.
int64_t bytesOfPortions(const KernelSpace &kernel, const Choice &choice, const Access &access,
                        int64_t portions) {
  AxisSet open = kernel.analysis.openAxes(), outer = kernel.analysis.outerAxes();
  int64_t slices = kernel.slices(choice);
  int64_t points = portions >= slices
                       ? divideUp(portions * kernel.points(open), slices)
                       : portions * choice.lanes * choice.repeats * kernel.widthOf(open);
  int64_t bytes = access.bytes;
  for (AxisSet set : kernel.analysis.combinedSets())
    bytes *= kernel.points(access.axes & set);
  // Portions are numbered along the open axes first, and along the last axis fastest.
  for (AxisSet axes : {open, outer}) {
    for (; axes; axes -= llvm::bit_floor(axes)) {
      if (access.axes & llvm::bit_floor(axes))
        bytes *= std::min(points, kernel.lastSizeOf(axes));
      points = divideUp(points, kernel.lastSizeOf(axes));
    }
  }
  return bytes;
}

} // namespace

ThreadWork countWork(const KernelSpace &kernel, const Choice &choice) {
  AggregateOp op = kernel.op;
  const BodyAnalysis &analysis = kernel.analysis;
  auto elementsOf = [&](AxisSet axes) { return shareOf(kernel, choice, axes).elements(); };
  auto registersOf = [&](Value value) {
    return elementsOf(analysis.axes(value)) * divideUp(elementBytes(value.getType()), 4);
  };

  ThreadWork work;
  SetVector<Value> kept;
  for (Operation &inner : op.getBody()->without_terminator()) {
    Value result = inner.getResult(0);
    int64_t elements = elementsOf(analysis.axes(result));
    bool isInStep = isa<AccumulateOp>(inner) || analysis.phase(result) == Phase::During;
    ThreadWork::Part &part = isInStep ? work.step : work.item;
    if (auto across = dyn_cast<AcrossOp>(inner)) {
      part.arithmetic += elementsOf(analysis.axes(across.getValue()) | axesOf(across.getAxes()));
      part.shuffles += llvm::Log2_64(choice.lanes);
    } else if (auto accumulate = dyn_cast<AccumulateOp>(inner)) {
      // A plain sum takes one instruction for each element. Other reductions take two for each
      // result, to compare and select or to rescale. A softmax's exponential is charged to its
      // denominator, which is the sum with one element.
      bool isPlain = accumulate.getReducer() == Reducer::Sum && !accumulate.getPeak();
      part.arithmetic += elements * (isPlain ? 1 : 2 * inner.getNumResults());
      part.arithmetic += accumulate.getPeak() && elements == 1 ? kFunctionInstructions : 0;
      work.stateRegisters += registersOf(result) * inner.getNumResults();
    } else {
      part.arithmetic += elements * instructionsPerElement(inner);
    }
    for (Value operand : inner.getOperands())
      if (isInStep && analysis.phase(operand) == Phase::Before &&
          !operand.getDefiningOp<arith::ConstantOp>() && kept.insert(operand))
        work.keptRegisters += registersOf(operand);
  }

  for (const Access &access : accessesOf(op)) {
    ThreadWork::Part &part = access.isInStep ? work.step : work.item;
    Share share = shareOf(kernel, choice, access.axes);
    part.tensors += 1;
    part.accesses += share.pieces;
    // Elements of fewer than 32 bits take one instruction each to convert.
    int64_t converted = access.bytes < 4 ? share.elements() : 0;
    part.arithmetic += converted;
    if (access.isRead) {
      part.loadedRegisters += share.pieces * divideUp(share.width * access.bytes, 4);
      part.widenedElements += converted;
    }
  }
  if (op.getGraph()) {
    work.indices = op.readsNeighbours() + looksUpEdges(op);
    work.indexBytes = work.indices * elementBytes(op.getGraph().getType().getIndexType());
  }
  return work;
}

RowTraffic countTraffic(const KernelSpace &kernel, const Choice &choice) {
  int64_t portions = kernel.portions(choice), tile = std::min(choice.tile, portions);
  int64_t warpPortions = std::clamp<int64_t>(kWarpThreads / choice.lanes, 1, tile);
  RowTraffic traffic;
  traffic.tiles = divideUp(portions, tile);
  traffic.warps = static_cast<double>(portions) / warpPortions;
  AxisSet statics = kernel.analysis.openAxes() | kernel.analysis.outerAxes();
  for (AxisSet set : kernel.analysis.combinedSets())
    statics |= set;
  bool edgesAreInOrder = !looksUpEdges(kernel.op);

  for (const Access &access : accessesOf(kernel.op)) {
    bool isStreamed = access.place == Place::Edge || access.place == Place::Row;
    RowTraffic::Part &part = !access.isInStep ? traffic.item
                             : isStreamed     ? traffic.streamed
                                              : traffic.gathered;
    int64_t rowBytes = access.bytes * kernel.points(access.axes & statics);
    auto bytesOf = [&](int64_t count) { return bytesOfPortions(kernel, choice, access, count); };
    auto linesIn = [&](int64_t run) { return granulesTouched(run, rowBytes, Device::kLineBytes); };

    // A warp instruction accesses one piece of each of the warp's portions. Adjacent portions may
    // share cache lines, so take the smaller of the two counts.
    Share share = shareOf(kernel, choice, access.axes);
    int64_t pieceBytes = std::min(choice.lanes * share.width * access.bytes, bytesOf(1));
    part.l1Lines += traffic.warps * share.pieces *
                    std::min(linesIn(bytesOf(warpPortions)), warpPortions * linesIn(pieceBytes));
    if (access.place == Place::All)
      continue;

    // Data that several tiles share is read by each of them, but written by only one.
    int64_t run = bytesOf(tile);
    double runs = access.isRead ? traffic.tiles : static_cast<double>(rowBytes) / run;
    // Whole rows that are accessed in order form one long run, so no cache line is partly used.
    bool isContiguous = isStreamed && edgesAreInOrder && run == rowBytes;
    auto bytesMoved = [&](int64_t granule) {
      return runs * (isContiguous ? run : granule * granulesTouched(run, rowBytes, granule));
    };
    part.l2Lines += bytesMoved(Device::kLineBytes) / Device::kLineBytes;
    part.l2Bytes += bytesMoved(Device::kSectorBytes);
    part.memoryBytes += bytesMoved(Device::kBurstBytes);
    part.runs += isContiguous ? 0 : runs;
    if (&part == &traffic.gathered)
      traffic.cachedBytes += std::min<double>(rowBytes, Device::kLineBytes * linesIn(run));
  }
  return traffic;
}

} // namespace mlir::gnn::schedule
