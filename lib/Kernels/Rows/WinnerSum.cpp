// Computes the gradient of a maximum by scattering to its winners, instead of visiting every edge.
//
// Each element of a destination adds its term to the source of the edge that won it. Atomic float
// additions would round differently with the order of the threads, so the terms are added in 64-bit
// fixed point. A first kernel finds the largest term of each sum, its *peak*, which sets the sum's
// scale. A second adds the terms, and a third converts the sums to float32.

#include "WinnerSum.h"

#include "../Builder/Real.h"
#include "../Builder/Word.h"
#include "SegmentFold.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

std::optional<WinnerSum> WinnerSum::of(AggregateOp op) {
  auto sums = op.getOps<AccumulateOp>();
  auto isOfSource = [](AccessAttr at) { return at.getPlace() == Place::Src; };
  // Scans are excluded: the scatter clears its buffers with fills, which a persistent kernel lacks.
  if (op.getEnd() != End::Src || op.getGraph().getType().getLookup() ||
      !isa<func::FuncOp>(op->getParentOp()) || !llvm::hasSingleElement(sums) ||
      !op.getOps<ProductOp>().empty() || !op.getOps<AcrossOp>().empty() ||
      !llvm::all_of(op.getWrites().getAsRange<AccessAttr>(), isOfSource) ||
      llvm::any_of(llvm::drop_begin(op.getSpaceShape()), std::mem_fn(&Extent::isDynamic)))
    return std::nullopt;
  AccumulateOp sum = *sums.begin();
  auto choice = sum.getValue().getDefiningOp<arith::SelectOp>();
  auto test = choice ? choice.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (sum.getReducer() != Reducer::Sum || sum.getPeak() || !sum.getValue().getType().isF32() ||
      !test || test.getPredicate() != arith::CmpIPredicate::eq ||
      !matchPattern(choice.getFalseValue(), m_AnyZeroFloat()))
    return std::nullopt;

  auto inputAt = [&](Value element, Place place) -> std::optional<unsigned> {
    auto argument = dyn_cast<BlockArgument>(element);
    if (!argument || op.getRead(argument.getArgNumber()).getPlace() != place)
      return std::nullopt;
    return argument.getArgNumber();
  };
  std::optional winners = inputAt(test.getLhs(), Place::Dst),
                ids = inputAt(test.getRhs(), Place::Edge),
                terms = inputAt(choice.getTrueValue(), Place::Dst);
  if (!winners || !ids || !terms || !op.getInputs()[*ids].getDefiningOp<IotaOp>() ||
      op.getRead(*ids).getMap().getResult(0) != getAffineDimExpr(0, op.getContext()))
    return std::nullopt;
  return WinnerSum{*winners, *terms};
}

Index isDenseForWinners(ProgramBuilder &program, AggregateOp op) {
  // Costs, in edges of a walk: of the atomics for one destination, and of clearing and converting
  // the sums of one source.
  constexpr int64_t kEdgesPerDestination = 64, kEdgesPerSource = 16;
  Shape counts = shapeOf(op.getGraph());
  Index destinations = program.size(counts[nodeAxis(End::Dst)]);
  Index ofDestinations = destinations * kEdgesPerDestination;
  Index enough =
      max(ofDestinations + program.size(counts[nodeAxis(End::Src)]) * kEdgesPerSource, 1);
  Index isDense = min(program.size(counts[kEdgeAxis]) / enough, 1);
  // A sum has at most one term for each destination, and could overflow from 2^31 terms on.
  return isDense * (Index(1) - min(destinations / (int64_t{1} << 31), 1));
}

namespace {

using real::CmpFPredicate;
using real::Real;

/// The largest term of a sum becomes an integer with this many bits after its leading one. That is
/// seven more than a float32 has.
constexpr int64_t kFractionBits = 30;
constexpr int64_t kInfinityBits = 0x7f800000;
/// A sum whose peak is infinite holds two counts instead: of positive infinities in its low bits,
/// and of negative ones from this bit on.
constexpr int64_t kNegativeCountBit = 32;

class WinnerScatter {
public:
  WinnerScatter(ProgramBuilder &program, AggregateOp op, const BodyAnalysis &analysis,
                const AggregateMemory &memory, Index isDense, const Layout &result)
      : program(program), op(op), memory(memory), inputs(WinnerSum::of(op).value_or(WinnerSum())),
        axes(analysis.axes((*op.getOps<AccumulateOp>().begin()).getResult())),
        counts(shapeOf(op.getGraph())), width(pointsIn(axes, op.getSpaceShape())),
        sumCount(program.size(counts[nodeAxis(End::Src)]) * isDense * width),
        termCount(program.size(counts[nodeAxis(End::Dst)]) * isDense * width), peaks(result.buffer),
        totals(program.allocate(sumCount * 8)) {}

  void emit() {
    Builder &b = program.ops();
    gpugraph::FillOp::create(b, peaks, sumCount.value(b), b.getI32IntegerAttr(0));
    gpugraph::FillOp::create(b, totals, (sumCount * 2).value(b), b.getI32IntegerAttr(0));
    forEachTerm("peaks", "finds the largest term that each winner is sent",
                [&](KernelBuilder &k, Index at, Real term) {
                  update(k, peaks, at, LLVM::AtomicBinOp::umax, term.abs().bits().value);
                });
    forEachTerm("scatter", "adds the winners' terms as integers",
                [&](KernelBuilder &k, Index at, Real term) {
                  Word peak(k.ops(), flat(k, peaks, 32, false).load({{at}}));
                  update(k, totals, at, LLVM::AtomicBinOp::add, asInteger(term, peak).value());
                });
    forEach("convert", "rounds each of those sums once", sumCount, [&](KernelBuilder &k, Index at) {
      Buffer peakThenSum = flat(k, peaks, 32, true);
      Word peak(k.ops(), peakThenSum.load({{at}}));
      Word total(k.ops(), flat(k, totals, 64, false).load({{at}}));
      peakThenSum.store(asFloat(k, total, peak).bits().value, {{at}});
    });
  }

private:
  static Buffer flat(KernelBuilder &k, Value buffer, unsigned bits, bool writable) {
    Layout layout{buffer, k.ops().getIntegerType(bits), {1}, 0, bits / 8};
    return {k, layout, k.ops().getDimIdentityMap(), writable};
  }

  static void update(KernelBuilder &k, Value buffer, Index at, LLVM::AtomicBinOp how, Value word) {
    Value address = flat(k, buffer, word.getType().getIntOrFloatBitWidth(), true).addressOf({{at}});
    LLVM::AtomicRMWOp::create(k.ops(), how, address, word, LLVM::AtomicOrdering::monotonic,
                              k.host().target().kind == Target::Kind::Cuda ? "device" : "");
  }

  /// The float64 that scales a sum's terms to integers, or with `sign` -1 back again.
  static Real scaleOf(KernelBuilder &k, Word peak, int64_t sign) {
    Word exponent = peak.to(64) >> 23;
    Word biased = exponent * -sign + (1023 + sign * (127 + kFractionBits));
    return {&k, arith::BitcastOp::create(k.ops(), k.ops().getF64Type(), (biased << 52).value())};
  }

  static Word asInteger(Real term, Word peak) {
    KernelBuilder &k = *term.k;
    Builder &b = k.ops();
    Flag isFinite = peak < kInfinityBits;
    Real scaled = term.but((!isFinite).value(b), 0.0).inDouble();
    scaled = (scaled * scaleOf(k, peak, 1)).rounded();
    Word whole(b, scaled.cast<arith::FPToSIOp>(b.getI64Type()).value);
    Flag isPositive(b, term.is(CmpFPredicate::OEQ, real::kInfinity));
    Flag isNegative(b, term.is(CmpFPredicate::OEQ, -real::kInfinity));
    return whole.unless(isPositive, 1).unless(isNegative, int64_t{1} << kNegativeCountBit);
  }

  static Real asFloat(KernelBuilder &k, Word total, Word peak) {
    Builder &b = k.ops();
    Real wide = Real{&k, total.value()}.cast<arith::SIToFPOp>(b.getF64Type());
    Real sum = (wide * scaleOf(k, peak, -1)).cast<arith::TruncFOp>(b.getF32Type());
    Flag hasInfinity = peak.is(kInfinityBits), hasNaN = !(peak < kInfinityBits + 1);
    Flag hasPositive = hasInfinity & total.to(kNegativeCountBit).isNot(0);
    Flag hasNegative = hasInfinity & (total >> kNegativeCountBit).isNot(0);
    sum = sum.but(hasPositive.value(b), real::kInfinity);
    sum = sum.but(hasNegative.value(b), -real::kInfinity);
    return sum.but((hasNaN | (hasPositive & hasNegative)).value(b), std::nan(""));
  }

  void forEach(StringRef kind, StringRef summary, Index count,
               function_ref<void(KernelBuilder &, Index)> body) {
    KernelBuilder k(program, kind, /*onGpu=*/true);
    Index first = k.blockId() * KernelBuilder::kBlockThreads;
    Index at = first + k.threadId();
    k.when(at < k.parameter(count), [&] { body(k, at); });
    k.launch(ceilDiv(count, KernelBuilder::kBlockThreads),
             "on a dense graph, " + summary + describeSource(op));
  }

  /// Emits a kernel that visits each nonzero term, with the position of the sum that it belongs to.
  void forEachTerm(StringRef kind, StringRef summary,
                   function_ref<void(KernelBuilder &, Index, Real)> visit) {
    forEach(kind, summary, termCount, [&](KernelBuilder &k, Index at) {
      Index node = at / width, column = at % width;
      Index edge = k.toIndex(read(k, inputs.winners, node, column));
      Real term{&k, read(k, inputs.terms, node, column)};
      Flag matters(k.ops(), term.is(CmpFPredicate::UNE, 0.0));
      whenEndsAt(k, matters, edge, node, [&] {
        Index source = k.toIndex(loadElement(k, *memory.graph->sources, edge));
        visit(k, source * width + column, term);
      });
    });
  }

  Value read(KernelBuilder &k, unsigned input, Index node, Index column) {
    Shape space = op.getSpaceShape();
    AffineMap map = op.getRead(input).getMap();
    Run run{SmallVector<Index>(map.getNumDims(), 0)};
    run.point[0] = node;
    for (size_t axis = space.size(); --axis > 0;)
      if (axes & (1U << axis)) {
        run.point[axis] = column % space[axis].size;
        column = column / space[axis].size;
      }
    return Buffer(k, memory.inputs[input], map, /*writable=*/false).load(run);
  }

  /// Runs `then` if `condition` holds and `edge` is an edge into `node`. The check is needed
  /// because the pattern also matches programs that compare edge ids with arbitrary integers.
  void whenEndsAt(KernelBuilder &k, Flag condition, Index edge, Index node,
                  function_ref<void()> then) {
    auto entry = [&](Index at) { return k.toIndex(loadElement(k, *memory.graph->ends, at)); };
    if (!op.getGraph().getType().getMapped()) {
      Flag hasBegun = !(edge < entry(node)), hasNotEnded = edge < entry(node + 1);
      return k.when(condition & hasBegun & hasNotEnded, then);
    }
    Flag isCounted = edge < k.parameter(program.size(counts[kEdgeAxis]));
    Flag exists = isCounted & (Index(-1) < edge);
    k.when(condition & exists, [&] { k.when(equal(entry(edge), node), then); });
  }

  ProgramBuilder &program;
  AggregateOp op;
  const AggregateMemory &memory;
  WinnerSum inputs;
  /// The axes along which the sum varies. `width` is their number of points.
  AxisSet axes;
  Shape counts;
  int64_t width;
  Index sumCount, termCount;
  /// `peaks` holds the bits of each sum's largest magnitude, and in the end the float32 sum itself.
  /// `totals` holds the fixed-point sums.
  Value peaks, totals;
};

} // namespace

void emitWinnerSums(ProgramBuilder &program, AggregateOp op, const BodyAnalysis &analysis,
                    const AggregateMemory &memory, Index isDense, const Layout &sums) {
  WinnerScatter(program, op, analysis, memory, isDense, sums).emit();
}

} // namespace mlir::gnn
