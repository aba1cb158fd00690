// Chooses a GPU kernel's schedule.
//
// 1. `Sharings` lists the ways to divide a row's elements among threads.
// 2. For each way, `countWork` and `countTraffic` count instructions, registers and bytes.
// 3. Each way is combined with every tile, unroll factor and register limit.
// 4. `TimeModel` estimates each combination on a sparse and on a dense graph. The lowest weighted
//    geometric mean of the two times wins.
//
// Kernels with tensor-core matmuls skip this search; see `chooseForProducts`.

#include "TimeModel.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"

#include <cmath>

namespace mlir::gnn::schedule {
namespace {

/// Bounds on the search: the most elements of one value that a thread may hold, along the open axes
/// and along a combined set, and the most vectors along the open axes.
constexpr int64_t kMostOpenElements = 16, kMostCombinedElements = 32, kMostRepeats = 8;
/// This many lanes, with one 16-byte access each, cover a cache line.
constexpr int64_t kLineLanes = Device::kLineBytes / Device::kAccessBytes;
/// A graph counts as dense from this mean degree on.
constexpr int64_t kDenseFromDegree = 32;
/// The dense graph's weight in the geometric mean of the times. The sparse graph's is 1.
constexpr double kWeightOfDense = 0.5;
/// The limit on the arithmetic of an unrolled loop body. A longer body already hides the latency of
/// its loads, so unrolling further would only slow ptxas down.
constexpr int64_t kMostLoopInstructions = 1024;
/// The most columns of a tensor-core matmul's result that one warp computes.
constexpr int64_t kProductColumns = 64;

using Options = SmallVector<int64_t>;

/// The requested value alone, or all `options` if there is no request. A negative request counts as
/// 1 here; the schedule attribute's verifier refuses it later.
Options requestedOr(int64_t requested, Options options) {
  return requested ? Options{std::max<int64_t>(requested, 1)} : std::move(options);
}

/// The candidate ways to divide a row among threads, as pairs of lanes and repeats. They are sorted
/// by fewest repeats and then most lanes, which is the order of preference in a tie.
class Sharings {
public:
  Sharings(const KernelSpace &kernel, const Request &request) : kernel(kernel), request(request) {
    if (kernel.analysis.combinedSets().empty())
      addForOpenAxes();
    else
      addForCombinedSets();
    llvm::sort(all, [](const Choice &a, const Choice &b) {
      return std::pair(a.repeats, b.lanes) < std::pair(b.repeats, a.lanes);
    });
  }

  SmallVector<Choice> all;

private:
  void add(int64_t lanes, int64_t repeats) {
    auto isSame = [&](const Choice &each) {
      return each.lanes == lanes && each.repeats == repeats;
    };
    if (llvm::none_of(all, isSame))
      all.push_back({.vector = kernel.vector, .repeats = repeats, .lanes = lanes});
  }

  /// For kernels that reduce across no static axis. In a walk, a thread's repeats share its loads
  /// of indices. Without a graph there are no indices, so repeats only make up for vectors that are
  /// narrower than 16 bytes.
  void addForOpenAxes() {
    bool walks = kernel.op.getGraph() != nullptr;
    int64_t vectors = kernel.openVectors();
    int64_t fitting =
        (walks ? kMostOpenElements : kernel.vector) / kernel.widthOf(kernel.analysis.openAxes());
    Options counts =
        llvm::to_vector(llvm::seq_inclusive<int64_t>(1, std::min(fitting, kMostRepeats)));
    for (int64_t wanted : requestedOr(request.repeats, counts)) {
      int64_t repeats = std::min(wanted, vectors);
      for (int64_t most :
           requestedOr(request.lanes, walks ? Options{4, 8, 16, 32} : Options{vectors})) {
        int64_t lanes = evenPart(divideUp(vectors, repeats), most);
        int64_t unused = llvm::alignTo(vectors, lanes * repeats) - vectors;
        if (unused < lanes || repeats == 1 || request.repeats)
          add(lanes, repeats);
      }
    }
  }

  /// For kernels that reduce across static axes. Their lanes exchange values by shuffles, so the
  /// number of lanes is a power of two, and at most a warp.
  void addForCombinedSets() {
    int64_t vectors = 1, width = 1, open = kernel.openVectors();
    for (AxisSet axes : kernel.analysis.combinedSets()) {
      vectors = std::max(vectors, kernel.vectorsIn(axes));
      width = std::max(width, kernel.widthOf(axes));
    }
    int64_t useful = request.lanes ? std::min(request.lanes, vectors)
                                   : std::max(vectors, std::min(open, kLineLanes));
    int64_t most = std::min<int64_t>(llvm::PowerOf2Ceil(useful), kWarpThreads), lanes = most;
    do {
      for (int64_t repeats : requestedOr(request.repeats, {1, 2, 4}))
        add(lanes,
            request.repeats ? std::min(repeats, open) : evenPart(divideUp(open, lanes), repeats));
      lanes /= 2;
    } while (!request.lanes && lanes > 0 &&
             divideUp(vectors, lanes) * width <= kMostCombinedElements);
  }

  const KernelSpace &kernel;
  const Request &request;
};

/// The candidate tile sizes, in portions; the last is the whole row. Tiling keeps some columns of a
/// gathered table in L2, so a kernel without a graph gains nothing from it.
Options tilesOf(const KernelSpace &kernel, int64_t portions) {
  Options tiles;
  for (int64_t most : {1, 2, 4, 8})
    if (kernel.op.getGraph() && most < portions &&
        !llvm::is_contained(tiles, evenPart(portions, most)))
      tiles.push_back(evenPart(portions, most));
  tiles.push_back(portions);
  return tiles;
}

/// The candidate numbers of thread blocks on a multiprocessor, each of which sets a register limit.
/// Registers are allocated in multiples of 8, so the numbers that are left out would gain little.
Options blockCountsOf(const Device &device) {
  Options counts;
  for (int64_t blocks : {2, 3, 4, 5, 6, 7, 8, 10, 12, 16})
    if (blocks * kWalkBlockThreads <= device.residentThreads)
      counts.push_back(blocks);
  return counts;
}

Choice chooseFastest(const KernelSpace &kernel, const Device &device, const Request &request) {
  TimeModel model(kernel, device);
  Workload sparse = sparseWorkload(kernel), dense = denseWorkload(kernel);
  // A kernel without a loop has nothing to unroll, and uses too few registers to need a limit.
  bool loops = kernel.op.getGraph() || kernel.op.writesFixedPlace();
  Options unrolls = requestedOr(request.unroll, loops ? Options{1, 2, 4, 8} : Options{1});
  Options blockCounts = requestedOr(request.blocks, loops ? blockCountsOf(device) : Options{0});

  Choice best;
  std::optional<double> least;
  for (Choice choice : Sharings(kernel, request).all) {
    ThreadWork work = countWork(kernel, choice);
    int64_t portions = choice.tile = kernel.portions(choice);
    RowTraffic wholeRows = countTraffic(kernel, choice);
    for (int64_t tile : requestedOr(request.tile, tilesOf(kernel, portions))) {
      choice.tile = tile;
      RowTraffic tiled = tile < portions ? countTraffic(kernel, choice) : wholeRows;
      for (int64_t unroll : unrolls) {
        for (int64_t blocks : blockCounts) {
          if (unroll > 1 && !request.unroll &&
              unroll * work.step.arithmetic > kMostLoopInstructions)
            continue;
          choice.unroll = unroll;
          choice.blocks = blocks;
          // One kernel serves every graph, but a size rule can turn tiling off at launch. So a
          // sparse graph is charged the faster of the tiled and the untiled time.
          double onSparse = model.cycles(choice, work, tiled, sparse);
          double untiled = tile < portions && !request.tile
                               ? model.cycles(choice, work, wholeRows, sparse)
                               : onSparse;
          choice.tiledFrom = untiled < onSparse ? kDenseFromDegree : 0;
          double cost = std::log(std::min(onSparse, untiled)) +
                        kWeightOfDense * std::log(model.cycles(choice, work, tiled, dense));
          // Near ties go to the earlier candidate, so that the choice does not depend on how this
          // machine's math library rounds.
          if (!least || cost < *least - 1e-9) {
            least = cost;
            best = choice;
          }
        }
      }
    }
  }
  return best;
}

/// The schedule of a kernel with tensor-core matmuls. The `mma` instruction fixes four lanes and
/// two edges in flight, so only the number of result columns in a slice is left to choose.
///
/// If the matmuls' total depth is at most 32, a narrow slice lets the weights stay in registers. A
/// kernel that also stores results for each edge needs many threads, so its slices are narrower
/// still. Deeper matmuls get wide slices, since each slice loads or computes the input rows again.
Choice chooseForProducts(const KernelSpace &kernel, const Request &request) {
  AggregateOp op = kernel.op;
  int64_t depth = 0;
  for (ProductOp product : op.getOps<ProductOp>())
    depth += kernel.shape[product.getAxis()].size;
  bool isShallow = depth <= kProductColumns / 2;
  bool storesEdges = llvm::any_of(op.getWrites().getAsRange<AccessAttr>(),
                                  [](AccessAttr at) { return at.getPlace() == Place::Edge; });
  int64_t columns = isShallow ? kProductColumns / (storesEdges ? 4 : 2) : kProductColumns;
  int64_t repeats =
      evenPart(divideUp(kernel.openVectors(), kProductLanes),
               divideUp(columns, kProductLanes * kernel.widthOf(kernel.analysis.openAxes())));

  Choice choice{.vector = kernel.vector, .lanes = kProductLanes, .unroll = 2};
  choice.repeats = std::min(request.repeats ? request.repeats : repeats, kernel.openVectors());
  choice.tile = kernel.portions(choice);
  // Limit the registers so that four thread blocks share a multiprocessor. Two shallow weight
  // matrices, as in a gated message, just fit that limit.
  choice.blocks = isShallow && kernel.analysis.combinedSets().size() == 1 ? 4 : 0;
  return choice;
}

} // namespace

Choice chooseForGpu(const KernelSpace &kernel, const Device &device, const Request &request) {
  bool hasProducts = kernel.analysis.hasProducts();
  Choice choice =
      hasProducts ? chooseForProducts(kernel, request) : chooseFastest(kernel, device, request);
  choice.tile = request.tile ? request.tile : choice.tile;
  choice.blocks = request.blocks ? request.blocks : choice.blocks;
  if (request.unroll && !(hasProducts && request.unroll % 2))
    choice.unroll = request.unroll;
  return choice;
}

} // namespace mlir::gnn::schedule
