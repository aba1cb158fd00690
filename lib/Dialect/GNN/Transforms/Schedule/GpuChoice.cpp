// Chooses a GPU kernel's schedule.
//
// 1. `Sharings` lists the ways to deal a row's elements to threads.
// 2. For each way, `countWork` and `countTraffic` count instructions, registers and bytes.
// 3. Each way is tried with every tile, number of edges in flight, and limit on registers.
// 4. `TimeModel` estimates each of those on a sparse and on a dense graph, and the fastest wins.

#include "TimeModel.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"

#include <cmath>

namespace mlir::gnn::schedule {
namespace {

/// The most elements of one value that a thread is offered, along open and along combined axes.
constexpr int64_t kMostOpenElements = 16, kMostCombinedElements = 32, kMostRepeats = 8;
/// The lanes whose widest accesses fill a cache line.
constexpr int64_t kLineLanes = Device::kLineBytes / Device::kAccessBytes;
/// A graph is dense from this mean degree, and its time counts for half of a sparse one's.
constexpr int64_t kDenseFromDegree = 32;
constexpr double kWeightOfDense = 0.5;
/// A longer loop hides its own loads, and would only take longer to assemble.
constexpr int64_t kMostLoopInstructions = 1024;
/// The most columns of a product's result that one warp computes.
constexpr int64_t kProductColumns = 64;

using Options = SmallVector<int64_t>;

/// A request that is out of range counts as 1 here, and the attribute's verifier then refuses it.
Options requestedOr(int64_t requested, Options options) {
  return requested ? Options{std::max<int64_t>(requested, 1)} : std::move(options);
}

/// The ways to deal a row to threads, as lanes and repeats. The simplest come first.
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

  /// Without a graph no index load is shared, so repeats only make up for narrow vectors.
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

  /// Lanes that combine by shuffles are a power of two, within one warp.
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

/// Only a walk gathers from a table, which a tile could keep in cache.
Options tilesOf(const KernelSpace &kernel, int64_t portions) {
  Options tiles;
  for (int64_t most : {1, 2, 4, 8})
    if (kernel.op.getGraph() && most < portions &&
        !llvm::is_contained(tiles, evenPart(portions, most)))
      tiles.push_back(evenPart(portions, most));
  tiles.push_back(portions);
  return tiles;
}

/// Registers come in granules, so the counts between these would gain little or nothing.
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
  // A kernel without a loop has one step in flight, and too few registers to limit.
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
          // One kernel serves every graph, but a size rule may give it whole rows on a sparse one.
          double onSparse = model.cycles(choice, work, tiled, sparse);
          double untiled = tile < portions && !request.tile
                               ? model.cycles(choice, work, wholeRows, sparse)
                               : onSparse;
          choice.tiledFrom = untiled < onSparse ? kDenseFromDegree : 0;
          double cost = std::log(std::min(onSparse, untiled)) +
                        kWeightOfDense * std::log(model.cycles(choice, work, tiled, dense));
          // A tie goes to the earlier, however another machine's library rounds.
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

/// Tensor cores fix the lanes and the steps in flight. A narrow slice lets a shallow matrix stay in
/// registers. With a deep one, each slice would load or compute the rows again, so slices are wide.
/// Storing edges needs many threads, and so the narrowest.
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
  // Two shallow matrices, as in a gated message, just fit the registers of four blocks.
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
