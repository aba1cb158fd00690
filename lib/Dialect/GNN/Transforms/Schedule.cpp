// The cost model that picks schedules. It sees only shapes, types and access patterns.

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/IR/ScanForm.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

namespace mlir::gnn {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// The widest access of a GPU thread, and how many threads' accesses fill a cache line.
constexpr int64_t kAccessBytes = 16;
constexpr int64_t kLineThreads = 8;
/// Registers that a GPU thread spends on loads in flight, and the most edges that they cover.
constexpr int64_t kLoadRegisters = 40;
constexpr int64_t kMaxUnroll = 8;
/// A walk of a small graph is over too soon to fill that many, and is better off with more threads.
constexpr int64_t kMaxSmallUnroll = 4;
/// A walk with much to compute needs its registers for more threads instead. Five blocks leave each
/// thread 96, which is enough if it keeps at most this many numbers.
constexpr int64_t kBusyBlocks = 5, kBusyRegisters = 64, kSpareToUnroll = 8;
/// One whose scores are gathered, and not computed from rows, may fit the 72 of seven blocks.
constexpr int64_t kLightBlocks = 7, kLightRegisters = 54;
/// A second dot product of another length needs its own addresses, masks and shuffles.
constexpr int64_t kSecondSetRegisters = 20;
/// Each tile fetches again the few numbers that a walk gathers beside a row. Only a graph of this
/// mean degree reads a tile of the table often enough to repay that.
constexpr int64_t kDenseDegree = 32;
/// Most rows have few edges, so a walk of wide rows hides its latency by many threads rather than
/// by unrolling. Each needs a few registers beside its numbers, and with too few, loads go one by
/// one.
constexpr int64_t kShortUnroll = 4, kOwnRegisters = 6, kLeastRegisters = 40;
/// A vector of floats, its sum, and one weight.
constexpr int64_t kWeightedRegisters = 9;
/// What a thread would have if its block were alone on a multiprocessor.
constexpr int64_t kRegistersOfOneBlock = 512;
/// The most columns of a product's result that one warp computes.
constexpr int64_t kProductColumns = 64;

int64_t ceilDiv(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }

/// The size of each of the fewest equal parts, of at most `most`, that cover `total`.
int64_t evenPart(int64_t total, int64_t most) { return ceilDiv(total, ceilDiv(total, most)); }

struct Choice {
  int64_t vector = 1, repeats = 1, lanes = 1, tile = 1, unroll = 1, blocks = 0, tiledFrom = 0;
};

class CostModel {
public:
  explicit CostModel(AggregateOp op) : op(op), analysis(op), space(op.getSpaceShape()) {}

  /// Such a kernel is never generated.
  bool isEmpty() const { return staticElements(ArrayRef(space).drop_front()) == 0; }

  /// What is not 0 in `requested` is taken, as far as the kernel can have it.
  Choice forGpu(Choice requested) {
    Choice choice;
    int64_t bytes = narrowestElement();
    choice.vector = kAccessBytes / bytes;
    int64_t openVectors = vectorsIn(analysis.openAxes(), choice);
    if (analysis.hasProducts())
      shareAmongQuads(choice);
    else if (!analysis.combinedSets().empty())
      shareAmongLanes(choice, requested.lanes);
    else if (isElementwise() && !hasWholeLines() && !requested.repeats && !requested.lanes)
      sharePartialLines(choice);
    else
      shareOpenAxes(choice, requested);
    choice.repeats = std::min(requested.repeats ? requested.repeats : choice.repeats, openVectors);

    int64_t cells =
        pointsIn(analysis.outerAxes(), space) * ceilDiv(openVectors, choice.lanes * choice.repeats);
    int64_t tileCells = ceilDiv(tileThreads(), choice.lanes);
    choice.tile = op.getGraph() && !analysis.hasProducts() && gathersTables()
                      ? evenPart(cells, tileCells)
                      : cells;
    if (!analysis.hasProducts() && (op.getGraph() || op.writesFixedPlace())) {
      int64_t fitting = kLoadRegisters / registersPerEdge(choice);
      int64_t most = walksSmallGraph() ? ceilDiv(kMaxSmallUnroll, choice.repeats) : kMaxUnroll;
      choice.unroll = llvm::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 1, most));
    }
    if (!analysis.hasProducts() && worksForEachLine()) {
      int64_t spare = kBusyRegisters - keptRegisters(choice) -
                      (analysis.combinedSets().size() > 1 ? kSecondSetRegisters : 0);
      choice.unroll = spare >= 2 * registersPerEdge(choice) + kSpareToUnroll ? 2 : 1;
      choice.blocks = spare >= registersPerEdge(choice) ? kBusyBlocks : 0;
      if (gathersRowAndScalars() && hasWholeLines() && !walksSmallGraph() &&
          keptRegisters(choice) + 2 * registersPerEdge(choice) + opsPerEdge() <= kLightRegisters)
        choice.blocks = kLightBlocks;
      if (choice.tile < cells && !requested.tile && !walksSmallGraph() && gathersRowAndScalars())
        choice.tiledFrom = kDenseDegree;
    }
    if (isElementwise())
      favourThreads(choice);
    choice.tile = requested.tile ? requested.tile : choice.tile;
    choice.blocks = requested.blocks ? requested.blocks : choice.blocks;
    if (requested.unroll && !(analysis.hasProducts() && requested.unroll % 2))
      choice.unroll = requested.unroll;
    return choice;
  }

  Choice forCpu(const Target &target, int64_t repeats) {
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
    AxisSet open = analysis.openAxes();
    int64_t width = lineOf(open);
    for (AxisSet axes : analysis.combinedSets())
      width = open ? width : std::max(width, lineOf(axes));
    choice.vector = llvm::bit_floor<uint64_t>(std::min(width, most));
    while (choice.vector > lanes && llvm::alignTo(width, choice.vector) * 7 > width * 8ULL)
      choice.vector /= 2;
    if (open)
      choice.repeats = evenPart(pointsIn(open, space) / width * ceilDiv(width, choice.vector),
                                repeats ? repeats : most / std::max(choice.vector, lanes));
    return choice;
  }

private:
  /// The size of the last of `axes`, along which their vectors lie.
  int64_t lineOf(AxisSet axes) const { return axes ? space[axesIn(axes).back()].size : 1; }

  int64_t vectorsIn(AxisSet axes, const Choice &choice) const {
    return pointsIn(axes, space) / std::gcd(lineOf(axes), choice.vector);
  }

  /// The open axes or the combined set that `axes` meets, if any.
  AxisSet spanOf(AxisSet axes) const {
    const AxisSet *set =
        llvm::find_if(analysis.combinedSets(), [&](AxisSet each) { return each & axes; });
    return set != analysis.combinedSets().end() ? *set
           : axes & analysis.openAxes()         ? analysis.openAxes()
                                                : 0;
  }

  bool isVectorised(AccessAttr at) const {
    AxisSet span = spanOf(axesOf(at.getMap()));
    return span && at.getMap().isFunctionOfDim(axesIn(span).back());
  }

  int64_t batchAxes() const {
    return llvm::count_if(llvm::drop_begin(space), std::mem_fn(&Extent::isDynamic));
  }

  /// A graph that is walked for each step of time, or of a batch of sequences, is likely to fit L2.
  bool walksSmallGraph() {
    return op.getGraph() && (isa<ScanOp>(op->getParentOp()) || batchAxes() > 1);
  }

  /// Slices of one cache line keep the most rows of a gathered table in L2. Where rows are not
  /// whole lines, slices would fetch the lines that they share twice, so there a tile is as wide as
  /// a warp.
  int64_t tileThreads() {
    return gathersTables() && !walksSmallGraph() && hasWholeLines() ? kLineThreads : kWarpThreads;
  }

  /// Whether a row, and each head that a cell must take whole, lies on cache lines.
  bool hasWholeLines() {
    constexpr int64_t kLineBytes = kLineThreads * kAccessBytes;
    AxisSet inner = analysis.openAxes();
    for (AxisSet axes : analysis.combinedSets())
      if (!analysis.openAxes() && pointsIn(axes, space) >= pointsIn(inner, space))
        inner = axes;
    int64_t row = pointsIn(analysis.outerAxes() | inner, space) * narrowestElement();
    int64_t head = worksForEachLine() ? lineOf(inner) * narrowestElement() : row;
    return row % kLineBytes == 0 && (head % kLineBytes == 0 || kLineBytes % head == 0);
  }

  /// Whether a walk gathers wide rows and works on each element alone. A narrow row has so few
  /// threads that hubs are what takes long, and those want many edges in flight instead.
  bool isElementwise() {
    return op.getGraph() && !walksSmallGraph() && gathersTables() && !analysis.hasProducts() &&
           analysis.combinedSets().empty() && !worksForEachLine() &&
           pointsIn(analysis.openAxes(), space) > kWarpThreads;
  }

  void favourThreads(Choice &choice) {
    bool isWide = choice.repeats > kShortUnroll;
    choice.unroll = std::min(choice.unroll, isWide ? kShortUnroll / 2 : kShortUnroll);
    int64_t ops = opsPerEdge();
    // Indices are held twice, since the next ones are read ahead.
    int64_t indices =
        (1 + op.readsEdgeIds()) * elementBytes(op.getGraph().getType().getIndexType()) / 2;
    int64_t needed = kOwnRegisters + ops + 2 * choice.repeats + keptRegisters(choice) +
                     choice.unroll * (registersPerEdge(choice) + indices);
    int64_t least = ops == 0 && !op.readsEdgeIds() ? kLeastRegisters : kBusyRegisters;
    if (!isWide && needed <= kBusyRegisters)
      choice.blocks = kRegistersOfOneBlock / std::max<int64_t>(llvm::alignTo(needed, 8), least);
  }

  /// Half a warp takes a row, unless each of its lanes would hold more than eight numbers.
  void sharePartialLines(Choice &choice) {
    int64_t vectors = vectorsIn(analysis.openAxes(), choice);
    int64_t most = ceilDiv(8, std::gcd(lineOf(analysis.openAxes()), choice.vector));
    choice.repeats = std::min(ceilDiv(vectors, kWarpThreads / 2), most);
    choice.lanes = evenPart(ceilDiv(vectors, choice.repeats), kWarpThreads);
  }

  /// Whether every lane repeats, at each edge, costly work that is the same along a line, such as a
  /// head's softmax weight. Two vectors a lane halve that work.
  bool worksForEachLine() {
    AxisSet lines = llvm::accumulate(analysis.combinedSets(), llvm::bit_floor(analysis.openAxes()),
                                     std::bit_or());
    return op.getGraph() && lines &&
           llvm::any_of(op.getBody()->without_terminator(), [&](Operation &inner) {
             auto accumulate = dyn_cast<AccumulateOp>(inner);
             Value weight = accumulate ? accumulate.getPeak() : inner.getResult(0);
             bool isCostly = accumulate || (isa<math::ExpOp, LogisticOp>(inner) &&
                                            analysis.phase(weight) == Phase::During);
             return weight && isCostly && !(analysis.axes(weight) & lines);
           });
  }

  /// Whether a walk gathers more from the rows of nodes, which a cache can keep, than it streams
  /// through those of edges.
  bool gathersTables() {
    int64_t balance = 0;
    auto weigh = [&](ArrayAttr accesses) {
      for (AccessAttr at : accesses.getAsRange<AccessAttr>())
        if (at.getPlace() != Place::All && at.getPlace() != op.getFixedPlace())
          balance += (at.getPlace() == Place::Edge ? -1 : 1) * pointsIn(axesOf(at.getMap()), space);
    };
    weigh(op.getReads());
    weigh(op.getWrites());
    return balance > 0;
  }

  bool gathersRowAndScalars() {
    std::array<int, 2> counts{};
    for (AccessAttr at : op.getReads().getAsRange<AccessAttr>())
      if (at.getPlace() == placeOf(opposite(op.getEnd().value_or(End::Dst))))
        ++counts[isVectorised(at)];
    return counts[false] > 0 && counts[true] == 1;
  }

  /// Where an odd width forbids wide accesses, several narrow ones share each index load.
  void shareOpenAxes(Choice &choice, Choice requested) {
    int64_t vectors = vectorsIn(analysis.openAxes(), choice);
    int64_t narrowness =
        std::min<int64_t>(choice.vector / std::gcd(lineOf(analysis.openAxes()), choice.vector), 4);
    int64_t wanted = evenPart(vectors, narrowness * kWarpThreads);
    int64_t threads =
        std::max<int64_t>(llvm::PowerOf2Ceil(ceilDiv(wanted, narrowness)), kLineThreads);
    choice.repeats = requested.repeats ? requested.repeats : ceilDiv(wanted, threads);
    // A batch gives a small graph threads to spare, so two vectors share the loads of its indices.
    if (walksSmallGraph() && batchAxes() > 0 && !requested.repeats && choice.repeats == 1 &&
        vectors % (2 * kLineThreads) == 0)
      choice.repeats = 2;
    // So do two that are only scaled by their edge's weight.
    if (isElementwise() && op.readsEdgeIds() && !requested.repeats && choice.repeats == 1 &&
        vectors % (2 * kLineThreads) == 0 &&
        registersPerEdge(choice) + keptRegisters(choice) <= kWeightedRegisters)
      choice.repeats = 2;
    if (worksForEachLine() && !requested.repeats && choice.repeats == 1 &&
        vectorsIn(llvm::bit_floor(analysis.openAxes()), choice) % 2 == 0) {
      choice.repeats = 2;
      choice.lanes =
          evenPart(vectorsIn(llvm::bit_floor(analysis.openAxes()), choice) / 2, tileThreads());
      return;
    }
    choice.lanes = ceilDiv(vectors, choice.repeats);
    if (op.getGraph())
      choice.lanes = evenPart(choice.lanes, requested.lanes ? requested.lanes : tileThreads());
  }

  /// Two vectors a lane halve the shuffles, once the lanes cover a cache line.
  void shareAmongLanes(Choice &choice, int64_t requested) {
    int64_t vectors = 1;
    for (AxisSet axes : analysis.combinedSets())
      vectors = std::max(vectors, vectorsIn(axes, choice));
    int64_t openVectors = vectorsIn(analysis.openAxes(), choice);
    int64_t wanted = vectors <= kLineThreads
                         ? std::max(vectors, std::min(openVectors, kLineThreads))
                         : ceilDiv(vectors, 2);
    if (worksForEachLine() && vectors >= kLineThreads / 2)
      wanted = ceilDiv(vectors, 3);
    // Loads that cells share come from L1, and then the shuffles are what costs.
    if (op.getGraph() && !gathersTables() && pointsIn(analysis.outerAxes(), space) > kWarpThreads)
      wanted = ceilDiv(vectors, 8);
    choice.lanes = std::min<int64_t>(
        kWarpThreads, llvm::PowerOf2Ceil(requested ? std::min(requested, vectors) : wanted));
    choice.repeats = evenPart(ceilDiv(openVectors, choice.lanes), 4);
  }

  /// A narrow slice lets a shallow matrix stay in registers. With a deep one, each slice would load
  /// or compute the rows again, so slices are wide. Storing edges needs many threads, and so the
  /// narrowest.
  void shareAmongQuads(Choice &choice) {
    int64_t depth = 0;
    for (ProductOp product : op.getOps<ProductOp>())
      depth += space[product.getAxis()].size;
    bool storesEdges = llvm::any_of(op.getWrites().getAsRange<AccessAttr>(),
                                    [](AccessAttr at) { return at.getPlace() == Place::Edge; });
    int64_t columns =
        depth > kProductColumns / 2 ? kProductColumns : kProductColumns / (storesEdges ? 4 : 2);
    int64_t vector = std::gcd(lineOf(analysis.openAxes()), choice.vector);
    choice.lanes = kProductLanes;
    choice.unroll = 2;
    // Two shallow matrices, as in a gated message, just fit the registers of four blocks.
    choice.blocks = depth <= kProductColumns / 2 && analysis.combinedSets().size() == 1 ? 4 : 0;
    choice.repeats = evenPart(ceilDiv(vectorsIn(analysis.openAxes(), choice), kProductLanes),
                              ceilDiv(columns, kProductLanes * vector));
  }

  /// Of the floats that are accessed in vectors.
  int64_t narrowestElement() {
    int64_t bytes = analysis.hasProducts() ? 4 : 8;
    auto consider = [&](TypeRange types, ArrayAttr accesses) {
      for (auto [type, at] : llvm::zip_equal(types, accesses.getAsRange<AccessAttr>()))
        if (isVectorised(at) && isa<FloatType>(getElementTypeOrSelf(type)))
          bytes = std::min(bytes, elementBytes(type));
    };
    consider(op.getInputs().getTypes(), op.getReads());
    consider(op.getResultTypes(), op.getWrites());
    return bytes;
  }

  int64_t registersOf(Type element, AxisSet axes, const Choice &choice) const {
    AxisSet span = spanOf(axes);
    if (!(axes & llvm::bit_floor(span)))
      return ceilDiv(elementBytes(element), 4);
    int64_t pieces = span == analysis.openAxes() ? choice.repeats
                                                 : ceilDiv(vectorsIn(span, choice), choice.lanes);
    return ceilDiv(elementBytes(element) * std::gcd(lineOf(span), choice.vector), 4) * pieces;
  }

  int64_t opsPerEdge() {
    return llvm::count_if(op.getBody()->without_terminator(), [&](Operation &inner) {
      return analysis.phase(inner.getResult(0)) == Phase::During;
    });
  }

  int64_t registersPerEdge(const Choice &choice) {
    int64_t registers = 0;
    for (auto [input, read] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments()))
      if (analysis.phase(read) == Phase::During)
        registers += registersOf(input.getType(), analysis.axes(read), choice);
    return std::max<int64_t>(registers, 1);
  }

  /// Those of the accumulators, and of what the node gives every step.
  int64_t keptRegisters(const Choice &choice) {
    SetVector<Value> kept;
    for (Operation &inner : op.getBody()->without_terminator()) {
      if (isa<AccumulateOp>(inner))
        kept.insert(inner.result_begin(), inner.result_end());
      if (analysis.phase(inner.getResult(0)) == Phase::During)
        for (Value operand : inner.getOperands())
          if (analysis.phase(operand) == Phase::Before &&
              !operand.getDefiningOp<arith::ConstantOp>())
            kept.insert(operand);
    }
    int64_t registers = 0;
    for (Value value : kept)
      registers += registersOf(value.getType(), analysis.axes(value), choice);
    return registers;
  }

  AggregateOp op;
  BodyAnalysis analysis;
  Shape space;
};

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
      Choice requested = op.getGraph() ? requestedFor(walks++) : Choice{0, 0, 0, 0, 0};
      if (!op.getSchedule() && failed(schedule(op, *machine, requested)))
        return signalPassFailure();
    }
  }

  Choice requestedFor(size_t walk) const {
    auto pick = [&](ArrayRef<int64_t> values) {
      return values.size() == 1 ? values[0] : walk < values.size() ? values[walk] : 0;
    };
    return {.vector = 0,
            .repeats = std::max<int64_t>(pick(repeats), 0),
            .lanes = std::max<int64_t>(pick(lanes), 0),
            .tile = pick(tile),
            .unroll = pick(unroll),
            .blocks = pick(blocks)};
  }

  static LogicalResult schedule(AggregateOp op, const Target &machine, Choice requested) {
    CostModel model(op);
    Choice c;
    if (!model.isEmpty())
      c = machine.hasGpuKernels() ? model.forGpu(requested)
                                  : model.forCpu(machine, requested.repeats);
    auto attr =
        ScheduleAttr::getChecked([&] { return op.emitOpError(); }, op.getContext(), c.vector,
                                 c.repeats, c.lanes, c.tile, c.unroll, c.blocks, c.tiledFrom);
    op.setScheduleAttr(attr);
    return success(attr != nullptr);
  }
};

} // namespace
} // namespace mlir::gnn
