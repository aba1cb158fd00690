#include "Demand.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gnn::schedule {
namespace {

/// The instructions of a division or an elementary function.
constexpr int64_t kFunctionInstructions = 8;
/// Those of a sine or cosine, which no instruction of a GPU gives exactly enough.
constexpr int64_t kSineInstructions = 60;

/// What a thread holds of a value, as `ThreadMapping` deals it out.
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
  // If each slice lies along the last axis, a value that is constant along it is held once.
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

/// Whether a walk finds its edges' rows through an array, instead of taking them in order.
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

/// How many blocks of `granule` bytes a run touches on average, if it is a part of a row.
double granulesTouched(int64_t runBytes, int64_t rowBytes, int64_t granule) {
  int64_t alignment = std::gcd(std::gcd(runBytes, rowBytes), granule);
  return static_cast<double>(runBytes + granule - alignment) / granule;
}

/// The distinct bytes of one row of `access` that so many adjacent portions hold.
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
      // All but a plain sum compare and select, or rescale. A softmax's total takes the
      // exponential.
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
    // Narrow elements are converted one by one.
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

    // One instruction takes one piece in each of a warp's portions, and those may share lines.
    Share share = shareOf(kernel, choice, access.axes);
    int64_t pieceBytes = std::min(choice.lanes * share.width * access.bytes, bytesOf(1));
    part.l1Lines += traffic.warps * share.pieces *
                    std::min(linesIn(bytesOf(warpPortions)), warpPortions * linesIn(pieceBytes));
    if (access.place == Place::All)
      continue;

    // Each tile reads again what it shares with another, but only one writes it.
    int64_t run = bytesOf(tile);
    double runs = access.isRead ? traffic.tiles : static_cast<double>(rowBytes) / run;
    // Whole rows that are taken in order make one long run, and waste nothing.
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
