// The cost model that picks the form of a scan. It is written in size rules, so that it runs at
// each call. It compares single rounds: the form, and so the rounding, does not depend on their
// number.

#include "ScanForms.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Dialect/GNN/IR/ScanForm.h"
#include "gnnc/Kernels/Generators.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gnn {
namespace {

using gpugraph::LoopOp;
using gpugraph::StepOpInterface;

/// Times are in picoseconds, as measured on an H100.
constexpr int64_t kNanosecond = 1000;
/// What a level costs however little it does: in a CUDA graph, in a block, and in a cluster.
constexpr int64_t kLaunchTime = 2000 * kNanosecond, kLibraryTime = 3000 * kNanosecond;
constexpr int64_t kBlockLevelTime = 500 * kNanosecond, kClusterLevelTime = 1050 * kNanosecond;
/// What one multiprocessor takes for each element: to load or store it, for a simple op, for an
/// elementary function, and for a term of a product.
constexpr int64_t kAccessTime = 60, kOpTime = 5, kFunctionTime = 50, kTermTime = 10;
/// How much faster than a generated product the library's is.
constexpr int64_t kLibrarySpeed = 4;
/// Consumers' GPUs have few float64 units, so that such work is better spread over all of them.
constexpr int64_t kDoubleFactor = 8;
/// A count is cut off here, so that no rule overflows.
constexpr int64_t kLargestCount = int64_t{1} << 32;

/// Every step is compiled a second time, and all of them as one function.
constexpr size_t kMaxSteps = 96;

/// 1 or 0.
Index isLess(Index a, Index b) { return min(max(b - a, 0), 1); }

int64_t factorOf(Type type) { return getElementTypeOrSelf(type).isF64() ? kDoubleFactor : 1; }

Index timeOf(AggregateOp op, ProgramBuilder &program) {
  BodyAnalysis analysis(op);
  Shape space = op.getSpaceShape();
  int64_t eachStep = 0, eachItem = 0;
  auto spend = [&](bool isInWalk, int64_t time) { (isInWalk ? eachStep : eachItem) += time; };
  for (ArrayAttr accesses : {op.getReads(), op.getWrites()})
    for (AccessAttr at : accesses.getAsRange<AccessAttr>())
      spend(at.getPlace() != Place::All && at.getPlace() != op.getFixedPlace(), kAccessTime);
  for (Operation &inner : op.getBody()->without_terminator()) {
    Value result = inner.getResult(0);
    bool isFunction = isa<math::MathDialect>(inner.getDialect()) ||
                      isa<LogisticOp, AcrossOp, ProductOp, arith::DivFOp>(inner);
    if (inner.getNumOperands() > 0)
      spend(isa<AccumulateOp>(inner) || analysis.phase(result) == Phase::During,
            (isFunction ? kFunctionTime : kOpTime) * factorOf(result.getType()));
  }

  Index time = min(program.size(space), kLargestCount) * eachStep;
  if (std::optional<End> end = op.getEnd())
    space[0] = shapeOf(op.getGraph())[nodeAxis(*end)];
  Index ofItems = min(program.size(space), kLargestCount) * eachItem;
  return time + ofItems;
}

Index timeOf(gpugraph::MatmulOp op, ProgramBuilder &program) {
  // A warp multiplies a whole tile, however little of it exists.
  constexpr int64_t kTileRows = 4, kTileColumns = 32;
  Matmul product = Matmul::of(program.ops(), op);
  int64_t columns = llvm::divideCeilSigned(product.columns, kTileColumns) * kTileColumns;
  Index outputs = min(ceilDiv(product.rows, kTileRows), kLargestCount) * (kTileRows * columns);
  Index terms =
      min(min(outputs, kLargestCount / 4) * min(product.depth, kLargestCount / 4), kLargestCount);
  // A transposed left factor is read one element at a time, and a right one in half lines.
  int64_t stridedFactor = product.transposeLhs ? 8 : product.transposeRhs ? 2 : 1;
  return terms * (kTermTime * factorOf(product.element) * stridedFactor);
}

/// What one multiprocessor would take for these ops, if it never waited.
template <typename Op>
Index workOf(Block &block, ProgramBuilder &program) {
  Index work = 0;
  for (Op op : llvm::to_vector(block.getOps<Op>()))
    work = work + timeOf(op, program);
  return work;
}

/// Each is a rule that gives 0 or 1.
struct Choice {
  Index isPersistent, isSpread;
};

Choice choose(ScanOp scan, LoopOp op, const Samples &samples, ProgramBuilder &program) {
  // A level that launches no blocks costs nothing, in any form.
  Index ofKernels = 0, ofProducts = 0;
  for (ArrayRef<StepOpInterface> level : levelsOf(op)) {
    if (llvm::any_of(level, [](Operation *step) { return isa<gpugraph::MatmulOp>(step); })) {
      ofProducts = ofProducts + 1;
      continue;
    }
    Index blocks = 0;
    for (Operation *step : level)
      blocks = max(blocks, {program.ops(), cast<gpugraph::LaunchOp>(step).getBlocks()});
    ofKernels = ofKernels + min(blocks, 1);
  }
  // A size may vary in this loop or in one around it, and the form must not.
  auto with = [&](Index taken, Index rule) {
    return program.atMost(samples.with(taken, rule, program));
  };
  const Target &target = program.target();
  ofKernels = with(samples.total, ofKernels);
  Index kernels = workOf<AggregateOp>(*scan.getBody(), program);
  Index products = workOf<gpugraph::MatmulOp>(*op.getBody(), program);
  Index work = kernels + products, levels = ofKernels + ofProducts;
  auto timeOn = [&](int64_t blocks, int64_t levelTime) {
    // A cluster's barriers empty the L1 caches, which costs it a quarter of its speed.
    int64_t speed = blocks - blocks / 4;
    Index ofShare = ceilDiv(with(samples.share(blocks, target), work), speed);
    return ofShare + levels * levelTime;
  };

  Index loop = with(samples.total, kernels + ceilDiv(products, kLibrarySpeed));
  loop = ceilDiv(loop, residentBlocks(target));
  loop = loop + ofKernels * kLaunchTime;
  loop = loop + ofProducts * kLibraryTime;
  Index block = timeOn(1, kBlockLevelTime);
  int64_t clusterBlocks = largestTeam(target).blocks;
  if (clusterBlocks == 1)
    return {isLess(block, loop), 0};
  Index cluster = timeOn(clusterBlocks, kClusterLevelTime);
  return {isLess(min(block, cluster), loop), isLess(cluster, block)};
}

/// Why one kernel cannot do the work of `loop`; or nothing.
std::string findObstacle(ScanOp scan, LoopOp loop) {
  if (!scan.getOps<SearchOp>().empty())
    return "it holds a search";
  if (!scan.getOps<BlockOp>().empty())
    return "it holds a block kernel";
  if (!loop.getOps<gpugraph::EntryOp>().empty())
    return "its graph changes";
  if (!loop.getOps<LoopOp>().empty())
    return "it holds another loop";
  auto steps = llvm::to_vector(loop.getOps<StepOpInterface>());
  for (Operation *step : steps)
    if (!isa<gpugraph::LaunchOp, gpugraph::MatmulOp>(step))
      return isa<gpugraph::CallOp>(step) ? "it calls a library" : "it copies or fills memory";
  if (steps.size() > kMaxSteps)
    return llvm::formatv("it has more than {0} steps", kMaxSteps);
  return steps.empty() ? "it does nothing" : "";
}

} // namespace

LogicalResult addPersistentForm(ScanOp scan, LoopOp loop, const Samples &samples,
                                ProgramBuilder &program) {
  Builder &b = program.ops();
  bool hasClusters = largestTeam(program.target()).blocks > 1;
  std::optional<ScanForm> form = formOf(scan);
  if (!form)
    return scan.emitOpError() << "needs a " << kScanFormAttr << " of " << kScanForms;
  if (form == ScanForm::Cluster && !hasClusters)
    return scan.emitOpError() << "cannot run on a cluster, which needs sm_90, and not "
                              << program.target().name();
  auto keepLoop = [&](const Twine &reason) {
    loop->setAttr("summary", b.getStringAttr("never one kernel, since " + reason));
    return success();
  };
  if (form == ScanForm::Loop)
    return success();
  if (std::string obstacle = findObstacle(scan, loop); !obstacle.empty())
    return keepLoop(obstacle);

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(loop.getBody());
  b.setLoc(scan.getLoc());
  Choice choice = form == ScanForm::Auto ? choose(scan, loop, samples, program)
                                         : Choice{1, form == ScanForm::Cluster};
  // The kernel is launched in clusters even where its teams are single blocks.
  Index canLaunch = 1;
  if (form == ScanForm::Auto && hasClusters && program.target().kind == Target::Kind::Cuda) {
    Index largest(b, gpugraph::ClusterBlocksOp::create(b, b.getI64Type()));
    canLaunch = isLess(largestTeam(program.target()).blocks - 1, largest);
  }
  Index runs = choice.isPersistent * canLaunch;
  hoistInvariantRules(loop);
  if (failed(
          emitPersistentLoop(program, loop, samples, {choice.isPersistent, runs, choice.isSpread})))
    return keepLoop("that would have too many parameters");
  b.setInsertionPoint(loop);
  Index rounds = Index(b, loop.getCount()) * (1 - runs);
  loop.getCountMutable().assign(rounds.value(b));
  return success();
}

} // namespace mlir::gnn
