// Generates the kernels of a `gnn.aggregate`.
//
// Every kernel has one form. A thread takes a segment (a node's edges, a chunk of a hub, or some
// rows) and reduces its steps in order. It then either computes the node's results, or stores its
// partial state in a slot. The first kernel reduces edges or rows, and each join reduces the slots
// of the kernel before it. No floats are combined by atomics, so results repeat bit for bit.

#include "EdgeScalars.h"
#include "SegmentFold.h"
#include "WinnerSum.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"
#include "gnnc/Target/Device.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <cmath>
#include <set>

namespace mlir::gnn {

std::string describeSource(Operation *op) {
  llvm::MapVector<StringRef, std::set<unsigned>> lines;
  op->walk([&](Operation *inner) {
    if (auto place = inner->getLoc()->findInstanceOf<FileLineColLoc>())
      lines[llvm::sys::path::filename(place.getFilename())].insert(place.getLine());
  });
  std::string text;
  for (const auto &[file, numbers] : lines)
    text += llvm::formatv("{0} {1}:{2:$[,]}", text.empty() ? ", from" : " and", file,
                          llvm::make_range(numbers.begin(), numbers.end()));
  return text;
}

namespace {

static_assert(kWalkBlockThreads == KernelBuilder::kBlockThreads);

/// On the CPU, a sum over rows is split into at most this many partial sums.
constexpr int64_t kSummingTasks = 4096;
/// A walk that also sums over all edges has at most this many CPU tasks, or enough threads to fill
/// a GPU this many times.
constexpr int64_t kTotallingTasks = 256, kTotallingWaves = 4;
/// On the CPU: how many edges ahead rows are prefetched, and how many items ahead their indices.
constexpr int64_t kPrefetchDistance = 12, kItemsAhead = 4;
/// The fewest elements that are worth a CPU task, if the body has about `kFewOps` ops. Longer
/// bodies get fewer.
constexpr int64_t kElementsPerTask = 16384, kFewOps = 8;
/// A walk's CPU task takes `kItemsPerTask` items, so that prefetching has a long run. It takes
/// fewer if there would otherwise be fewer than `kEnoughTasks` tasks to share among the threads.
constexpr int64_t kItemsPerTask = 128, kEnoughTasks = 64;

using Scope = Accumulator::Scope;

/// One kernel in the sequence: the first reduction, or a join.
struct Stage {
  StringRef kind;
  /// The number of segments, as a host value.
  Index items;
  /// Only for the CPU. A row here is one segment at one position of the batch axes.
  Index rowsPerTask;
  function_ref<Segment(KernelBuilder &, Index item)> segment;
  /// The states to fold, if this is not the first stage, and where to store the new ones.
  ArrayRef<Layout> statesIn = {}, statesOut = {};
  Scope scope = Scope::Node;
};

/// Loads one record of the work list, (node, begin, end, slot), in a single access.
Segment loadWorkItem(KernelBuilder &k, const Layout &items, Index item) {
  Buffer buffer(k, items, k.ops().getMultiDimIdentityMap(2), /*writable=*/false);
  Value fields = buffer.load({{item, 0}, /*width=*/4, /*granule=*/4});
  auto field = [&](int64_t index) { return k.toIndex(k.extract(fields, index)); };
  Segment segment{.node = field(0), .begin = field(1), .end = field(2), .slot = field(3)};
  segment.exists = Index(-1) < segment.node;
  segment.isWhole = segment.slot < 0;
  return segment;
}

/// Prefetches the neighbour indices of a later item, and returns the position of the next item's
/// first edge. Consecutive items need not have consecutive edges, so both come from the work list.
Index lookAhead(KernelBuilder &k, const WalkArrays &graph, Index item) {
  Index last = k.parameter(graph.itemCount) - 1;
  Index later = loadWorkItem(k, graph.items, min(item + kItemsAhead, last)).begin;
  Buffer(k, *graph.neighbours, k.ops().getDimIdentityMap(), /*writable=*/false)
      .prefetch({{later}, kPrefetchDistance});
  return loadWorkItem(k, graph.items, min(item + 1, last)).begin;
}

class AggregateGenerator {
public:
  AggregateGenerator(ProgramBuilder &program, AggregateOp op, const AggregateMemory &memory)
      : program(program), op(op), memory(memory), analysis(op), space(op.getSpaceShape()),
        schedule(op.getScheduleAttr()), onGpu(program.target().hasGpuKernels()),
        mapping(op, analysis, onGpu) {}

  LogicalResult emit() {
    if (staticElements(ArrayRef(space).drop_front()) == 0)
      return success();
    if (!mapping.isValid())
      return op.emitOpError() << "has a schedule that does not suit its space on "
                              << program.target().name();
    if (memory.graph && memory.graph->sources)
      emitWinnerSum(*memory.graph);
    else if (memory.graph)
      emitGraphWalk(*memory.graph);
    else if (op.writesFixedPlace())
      emitSumOverRows();
    else
      emitRowWise();
    return success();
  }

private:
  /// Emits the gradient of a maximum twice: as a walk, and as a scatter for dense graphs. At each
  /// call, size rules give one of the two an empty grid.
  void emitWinnerSum(const WalkArrays &graph) {
    Index isDense = isDenseForWinners(program, op);
    emitGraphWalk(graph, Index(1) - isDense);
    Index nodes = program.size(shapeOf(op.getGraph())[nodeAxis(End::Src)]) * isDense;
    SmallVector<Layout> sums =
        Accumulator::allocateStates(program, op, analysis, Scope::Node, nodes);
    emitWinnerSums(program, op, analysis, memory, isDense, sums[0]);
    auto sumOfNode = [](KernelBuilder &, Index node) {
      return Segment{.node = node, .begin = node, .end = node + 1};
    };
    emitStage({"join", nodes, kItemsPerTask, sumOfNode, sums});
  }

  /// Emits the walk, and the join of the hubs' chunks. `runs` is a host value: 1, or 0 to skip
  /// both.
  void emitGraphWalk(const WalkArrays &graph, Index runs = 1) {
    Shape counts = shapeOf(op.getGraph());
    End end = op.getEnd().value_or(End::Dst);
    SmallVector<Layout> states;
    if (op.writesFixedPlace()) {
      // Each chunk needs a slot. A hub has one chunk more than the items that it adds to the work
      // list.
      Index extraItems = graph.itemCount - program.size(counts[nodeAxis(end)]);
      states = Accumulator::allocateStates(program, op, analysis, Scope::Node,
                                           extraItems + graph.splitCount);
    }
    auto chunk = [&](KernelBuilder &k, Index item) {
      Segment segment = loadWorkItem(k, graph.items, item);
      if (!onGpu && graph.neighbours)
        segment.nextBegin = lookAhead(k, graph, item);
      return segment;
    };
    Stage walk{"walk", graph.itemCount * runs, onGpu ? 0 : itemsPerTask(graph), chunk, {}, states};
    if (hasTotals(op))
      emitWalkWithTotals(walk);
    else
      emitStage(walk);
    if (!op.writesFixedPlace())
      return;
    auto chunksOfNode = [&](KernelBuilder &k, Index item) {
      Segment segment = loadWorkItem(k, graph.splits, item);
      segment.isWhole = true;
      return segment;
    };
    emitStage({"join", graph.splitCount * runs, kItemsPerTask, chunksOfNode, states});
  }

  void emitRowWise() {
    auto row = [](KernelBuilder &, Index item) {
      return Segment{.begin = item, .isOneStep = true};
    };
    emitStage({"map", program.size(space[0]), rowsPerTask(1), row});
  }

  int64_t rowsPerTask(int64_t stepsOfEach) const {
    int64_t elements = staticElements(ArrayRef(space).drop_front());
    int64_t ops = std::ssize(AggregateOp(op).getBody()->getOperations());
    int64_t cost = std::clamp<int64_t>(ops / kFewOps, 1, kFewOps);
    return llvm::divideCeilSigned(kElementsPerTask / cost,
                                  std::max<int64_t>(stepsOfEach, 1) * elements);
  }

  Index itemsPerTask(const WalkArrays &graph) const {
    Index rows = graph.itemCount * mapping.batchSize(program);
    Index weighed = graph.itemCount * rowsPerTask(1), edges = max(program.size(space[0]), 1);
    Index worthwhile = weighed / edges + 1;
    return min(max(rows / kEnoughTasks, worthwhile), kItemsPerTask);
  }

  /// Emits a walk that also sums over all edges, as a weight's gradient does. Each thread takes
  /// many items and carries those totals across them, so that few partial totals are left to join.
  void emitWalkWithTotals(const Stage &walk) {
    int64_t most = onGpu ? kTotallingWaves * residentItems() : kTotallingTasks;
    Index workers = min(walk.items, most);
    SmallVector<Layout> states =
        Accumulator::allocateStates(program, op, analysis, Scope::Totals, workers);
    emitKernel(
        walk.kind, workers, 1, [&](KernelBuilder &k, Index worker, Flag, const Holding &holding) {
          BodyEmitter body(k, op, analysis, memory, holding, 0);
          Accumulator totals(k, op, analysis, body, Scope::Totals);
          Segment share = shareOf(k, worker, workers, walk.items, false);
          auto walkItem = [&](Index item, ArrayRef<Value> before) {
            Segment segment = walk.segment(k, item);
            return k.choose(
                segment.exists, [&] { return emitSegment(k, walk, segment, holding, before); },
                before);
          };
          totals.store(states, worker,
                       k.fold(share.begin, share.end, share.step, totals.initial(), walkItem));
        });
    emitJoins(workers, most, states, Scope::Totals);
  }

  /// Sums over axis 0. A long sum is a tree of three kernels, so that no thread adds many terms.
  void emitSumOverRows() {
    Index count = program.size(space[0]);
    if (!sumsInStages(space)) {
      emitFold("sum", count, {}, std::nullopt, Scope::Node);
      return;
    }
    int64_t most = onGpu ? residentItems() : kSummingTasks;
    Index items = min(ceilDiv(count, onGpu ? kLeastRowsToSum : kShortSum), most);
    emitJoins(items, most, emitFold("sum", count, {}, items, Scope::Node), Scope::Node);
  }

  /// Emits two joins that reduce `count` partial states to the result. `most` bounds `count`.
  void emitJoins(Index count, int64_t most, ArrayRef<Layout> states, Scope scope) {
    Index items = min(ceilDiv(count, kLeastRowsToSum), std::lround(std::sqrt(most)));
    emitFold("join", items, emitFold("join", count, states, items, scope), std::nullopt, scope);
  }

  /// Emits a kernel that reduces `count` rows, or `count` of `states` if those are given. It
  /// returns `items` partial states; without `items` it writes the final result.
  SmallVector<Layout> emitFold(StringRef kind, Index count, ArrayRef<Layout> states,
                               std::optional<Index> items, Scope scope) {
    auto segment = [&](KernelBuilder &k, Index item) {
      return shareOf(k, item, items.value_or(1), count, !items);
    };
    SmallVector<Layout> next;
    if (items)
      next = Accumulator::allocateStates(program, op, analysis, scope, *items);
    int64_t steps = std::min(count.constant().value_or(kShortSum), kShortSum);
    emitStage({kind, items.value_or(1), rowsPerTask(steps), segment, states, next, scope});
    return next;
  }

  /// How many items' threads fill the GPU once. More would only leave more partial sums to join.
  int64_t residentItems() const {
    const Device &device = Device::of(program.target());
    int64_t threads =
        schedule.getBlocks() ? schedule.getBlocks() * kWalkBlockThreads : device.residentThreads;
    return std::max<int64_t>(device.multiprocessors * threads / mapping.threadsPerItem(), 1);
  }

  /// The segment that `item` takes when `hostCount` steps are shared among `hostItems` items. On a
  /// GPU the segments interleave, so that loads coalesce. On the CPU each is contiguous.
  Segment shareOf(KernelBuilder &k, Index item, Index hostItems, Index hostCount, bool isLast) {
    Segment segment{.begin = item, .end = k.parameter(hostCount), .isWhole = isLast, .slot = item};
    if (onGpu) {
      segment.step = k.parameter(hostItems);
      return segment;
    }
    Index length = k.parameter(ceilDiv(hostCount, max(hostItems, 1)));
    segment.begin = min(item * length, segment.end);
    segment.end = min(segment.begin + length, segment.end);
    return segment;
  }

  void emitStage(const Stage &stage) {
    emitKernel(stage.kind, stage.items, stage.rowsPerTask,
               [&](KernelBuilder &k, Index item, Flag exists, const Holding &holding) {
                 Segment segment = stage.segment(k, item);
                 segment.exists = segment.exists & exists;
                 Flag runs = stage.kind == "walk" && analysis.hasProducts()
                                 ? keepWarpTogether(k, segment)
                                 : segment.exists;
                 k.when(runs, [&] { emitSegment(k, stage, segment, holding); });
               });
  }

  void
  emitKernel(StringRef kind, Index items, Index rowsOfTask,
             function_ref<void(KernelBuilder &, Index item, Flag exists, const Holding &)> body) {
    KernelBuilder k(program, kind, onGpu);
    auto emitThread = [&](Index item, Flag exists, const Holding &holding) {
      body(k, item, exists, holding);
    };
    Index blocks = onGpu ? mapping.emitGpu(k, items, isTiled(), liesBatchFirst(), emitThread)
                         : mapping.emitCpu(k, items, liesBatchFirst(), rowsOfTask, emitThread);
    if (kind != "join")
      k.fitBlocks(schedule.getBlocks());
    k.launch(blocks, kind == "join" ? "combines partial results in order" : summary());
  }

  /// A host value: 1 if the gathered table's rows are read at least `tiled_from` times on average,
  /// so that tiling pays, and otherwise 0.
  Index isTiled() {
    if (!op.getGraph() || schedule.getTiledFrom() == 0)
      return 1;
    Shape counts = shapeOf(op.getGraph());
    Index rows = program.size(counts[nodeAxis(opposite(op.getEnd().value_or(End::Dst)))]);
    Index enough = max(rows * schedule.getTiledFrom(), 1);
    return min(program.size(space[0]) / enough, 1);
  }

  /// Whether adjacent threads should differ in their batch position rather than in their item. That
  /// holds without a graph, unless the first access with both axes has the batch axis outermost.
  bool liesBatchFirst() {
    for (ArrayAttr accesses : {op.getWrites(), op.getReads()}) {
      for (AccessAttr at : accesses.getAsRange<AccessAttr>()) {
        auto positionOf = [&](unsigned axis) {
          return at.getMap().getResultPosition(getAffineDimExpr(axis, op.getContext()));
        };
        if (positionOf(0) && positionOf(1))
          return !op.getGraph() && positionOf(0) < positionOf(1);
      }
    }
    return !op.getGraph();
  }

  /// `mma` needs all 32 threads of a warp, so they must all run the loop equally often. A thread
  /// without a segment gets an empty one of node 0, and every thread takes as many steps as the
  /// warp's longest segment. Returns whether any thread of the warp has a segment.
  Flag keepWarpTogether(KernelBuilder &k, Segment &segment) {
    Type indexType = op.getGraph().getType().getIndexType();
    Index length = select(segment.exists, segment.end - segment.begin, -1, k.ops());
    segment.node = max(segment.node, 0);
    segment.end = segment.begin + length;
    segment.warpSteps =
        k.toIndex(k.combineLanes(Reducer::Max, k.fromIndex(length, indexType), kWarpThreads));
    return Index(-1) < *segment.warpSteps;
  }

  /// Emits the loop over one segment, and then stores the node's results or the partial state.
  /// `totals` are running sums over all edges; returns their values after the segment.
  Values emitSegment(KernelBuilder &k, const Stage &stage, const Segment &segment,
                     const Holding &holding, ArrayRef<Value> totals = {}) {
    BodyEmitter body(k, op, analysis, memory, holding, segment.node);
    Accumulator own(k, op, analysis, body, stage.scope);
    Accumulator accumulator(k, op, analysis, body, totals.empty() ? stage.scope : Scope::Both);
    auto states = [&](ArrayRef<Step> steps) {
      return llvm::map_to_vector(steps, [&](const Step &step) {
        return k.choose(step.valid,
                        [&] { return accumulator.load(stage.statesIn, step.position); });
      });
    };
    std::optional<EdgeScalars> staged =
        stage.kind == "walk" ? EdgeScalars::of(k, op, analysis, memory) : std::nullopt;
    SmallVector<Edge> edges;
    auto messages = [&](ArrayRef<Step> steps) {
      edges = visit(k, body, segment, steps, staged);
      return llvm::map_to_vector(edges,
                                 [&](const Edge &edge) { return accumulator.message(edge); });
    };
    auto storeEdges = [&] { body.store(edges); };
    SegmentFold fold{k,           segment,
                     accumulator, onGpu ? joinUnroll(accumulator.stateElements()) : 1,
                     states,      storeEdges};
    if (stage.kind != "join") {
      fold.unroll = schedule.getUnroll();
      // With few edges in flight, a GPU would idle while it waits first for indices and then for
      // rows. So the indices are loaded one iteration ahead.
      fold.readsAhead =
          onGpu && op.getGraph() && fold.unroll <= kMaxUnrollToReadAhead && !analysis.hasProducts();
      body.prepareWalk();
      fold.messagesOf = messages;
      if (const std::optional<WalkArrays> &graph = memory.graph; graph && !staged)
        for (const std::optional<Layout> &array : {graph->neighbours, graph->edgeIds})
          if (array)
            fold.indexArrays.push_back(*array);
    }
    Values state = own.initial();
    state.append(totals.begin(), totals.end());
    state = staged ? foldInBatches(fold, *staged, state) : fold.emit(state);
    Values totalsAfter(ArrayRef(state).take_back(totals.size()));
    if (!op.writesFixedPlace() && stage.scope == Scope::Node)
      return totalsAfter;
    auto finish = [&] {
      own.finish(state, equal(segment.begin, segment.end));
      stage.scope == Scope::Totals ? body.finishTotals() : body.finish();
    };
    auto store = [&] { own.store(stage.statesOut, segment.slot, state); };
    k.when(segment.warpSteps ? segment.exists : Flag(),
           [&] { k.when(segment.isWhole, finish, store); });
    return totalsAfter;
  }

  /// Reduces a segment `lanes` edges at a time. For each such run, every lane first stages one
  /// edge's scalars in shared memory.
  Values foldInBatches(const SegmentFold &whole, EdgeScalars &staged, ArrayRef<Value> initial) {
    KernelBuilder &k = whole.k;
    const Segment &segment = whole.segment;
    const WalkArrays &graph = *memory.graph;
    int64_t lanes = schedule.getLanes();
    auto foldBatch = [&](Index first, ArrayRef<Value> state) {
      Segment batch = segment;
      batch.begin = first;
      batch.end = min(first + lanes, segment.end);
      Index position = first + k.threadId() % lanes;
      position = min(position, batch.end - 1);
      auto entryOf = [&](const std::optional<Layout> &array) {
        return array ? k.toIndex(loadElement(k, *array, position)) : position;
      };
      Index id = entryOf(graph.edgeIds);
      staged.stage(first, id, entryOf(graph.neighbours));
      return SegmentFold{
          k, batch, whole.accumulator, whole.unroll, whole.messagesOf, whole.afterBatch}
          .emit(state);
    };
    return k.fold(segment.begin, segment.end, lanes, initial, foldBatch);
  }

  /// Evaluates the body for the steps of one unrolled iteration. All their loads are issued before
  /// the first is used.
  SmallVector<Edge> visit(KernelBuilder &k, BodyEmitter &body, const Segment &segment,
                          ArrayRef<Step> steps, const std::optional<EdgeScalars> &staged) {
    const std::optional<WalkArrays> &graph = memory.graph;
    SmallVector<Edge> edges;
    for (const Step &step : steps) {
      Edge &edge = edges.emplace_back(staged ? staged->load(step.position) : Edge());
      edge.valid = step.valid;
      if (staged)
        continue;
      edge.id = graph && graph->edgeIds ? k.toIndex(step.indices.back()) : step.position;
      if (!graph || !graph->neighbours)
        continue;
      edge.neighbour = k.toIndex(step.indices.front());
      if (!onGpu) {
        Index last = k.parameter(program.size(space[0])) - 1;
        Index ahead = step.position + kPrefetchDistance;
        ahead =
            select(ahead < segment.end, ahead, ahead - segment.end + segment.nextBegin, k.ops());
        body.prefetch(k.toIndex(loadElement(k, *graph->neighbours, min(ahead, last))));
      }
    }
    for (Edge &edge : edges)
      body.load(edge);
    body.compute(edges);
    return edges;
  }

  std::string summary() {
    SetVector<StringRef> work;
    for (Operation &inner : op.getBody()->without_terminator()) {
      if (auto accumulate = dyn_cast<AccumulateOp>(inner))
        work.insert(accumulate.getPeak() ? "online softmax"
                                         : stringifyReducer(accumulate.getReducer()));
      else if (isa<ProductOp>(inner))
        work.insert("tensor-core product");
      else if (inner.getNumOperands() > 0)
        work.insert(inner.getName().stripDialect());
    }
    std::optional<End> end = op.getEnd();
    return llvm::formatv(
        "{0} over [{1}]: {2} (vector {3}, repeats {4}, lanes {5}, tile {6}, unroll {7}){8}",
        end ? "walk by " + stringifyEnd(*end).str() : "rows",
        llvm::join(llvm::map_range(space, std::mem_fn(&Extent::str)), ", "),
        work.empty() ? "copy" : llvm::join(work, ", "), schedule.getVector(), schedule.getRepeats(),
        schedule.getLanes(), schedule.getTile(), schedule.getUnroll(), describeSource(op));
  }

  ProgramBuilder &program;
  AggregateOp op;
  const AggregateMemory &memory;
  BodyAnalysis analysis;
  Shape space;
  ScheduleAttr schedule;
  bool onGpu;
  ThreadMapping mapping;
};

} // namespace

LogicalResult emitAggregate(ProgramBuilder &program, AggregateOp op,
                            const AggregateMemory &memory) {
  if (!op.getSchedule())
    return op.emitOpError("has no schedule; run --gnn-schedule first");
  // Name the kernel after the line of the last reduction in the source, since earlier ones usually
  // feed it.
  unsigned last = 0;
  for (AccumulateOp accumulate : op.getOps<AccumulateOp>()) {
    auto place = accumulate.getLoc()->findInstanceOf<FileLineColLoc>();
    if (place && place.getLine() > last) {
      last = place.getLine();
      program.ops().setLoc(place);
    }
  }
  return AggregateGenerator(program, op, memory).emit();
}

} // namespace mlir::gnn
