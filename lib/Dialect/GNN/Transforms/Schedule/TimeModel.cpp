// The time model of GPU kernels: estimates a lower bound from each resource, and combines them.
//
// The constants describe the GPU, ptxas and the generated loop, and no particular layer. They were
// fitted together to the times and register counts of some 500 kernels under 20,000 schedules, on
// an H100 and an H200.

#include "TimeModel.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"

#include <cmath>

namespace mlir::gnn::schedule {
namespace {

// The sizes of the nominal graphs, large and small. Real degrees are skewed, so `kSparseDegree` is
// nearer a median than a mean. The longest chunk is overstated, since loads wait longer on a busy
// GPU.
constexpr double kRows = 200000, kSparseDegree = 3.8, kDenseDegree = 310, kLongestChunk = 290;
constexpr double kSmallRows = 11000, kSmallBatchedRows = 26000, kSmallDegree = 2.8,
                 kSmallLongestChunk = 14;

// Times, in cycles. A load waits for L2, and on a miss for memory too.
constexpr double kL2Latency = 200, kMemoryLatency = 400, kCyclesBetweenInstructions = 3.5;
constexpr double kL2CyclesPerLine = 0.43, kLaunchCycles = 2000;
/// The dependent loads of an item outside its loop: its record in the work list, then its first
/// indices, then its node's own rows.
constexpr double kLoadsInTurnPerItem = 3.4;
/// Loading indices in the same iteration as their rows lengthens the iteration's wait by this
/// fraction. It is small because most indices hit L1.
constexpr double kWaitForIndices = 0.19;

/// Starting a contiguous run costs memory as much time as transferring this many bytes.
constexpr double kBytesPerRun = 6.3;
constexpr double kWorkItemBytes = 16;
/// A gathered table gets this share of L2. Some rows are read far more often than others, so the
/// hit rate is the fraction of the table that fits, raised to `kHitExponent`.
constexpr double kTableShareOfL2 = 0.64, kHitExponent = 0.5;
/// On a dense graph, L2 thrashes once the table is this many times its share of L2: even the rare
/// rows are read often enough to evict the popular ones.
constexpr double kThrashingTables = 2.6;

// Instructions for addresses, bounds checks and loop control, in addition to the body's own.
constexpr double kPerAccess = 2.5, kPerTensor = 2, kPerIndex = 7.7, kPerItem = 27;
/// An item's last unrolled iteration is predicated. On average this share of its `unroll - 1` steps
/// lies past the item's end, and is issued for nothing.
constexpr double kIdleShareOfBatch = 0.5;
/// Spill instructions grow with the square of the registers needed beyond the limit: ptxas saves
/// the first few by reordering, and then spills more and more.
constexpr double kSpillsPerExcessSquared = 0.11;
/// A small relative penalty for each further repeat. Among schedules of nearly equal time it
/// favours more threads, which is safer if the input turns out to be small.
constexpr double kCostOfRepeat = 0.0038;

Workload nominalWorkload(const KernelSpace &kernel, double degree) {
  AggregateOp op = kernel.op;
  // A graph that is walked at each time step, or for a batch of sequences, is likely to fit in L2.
  bool isInScan = isa<ScanOp>(op->getParentOp());
  bool isSmall = isInScan || (op.getGraph() && kernel.batchAxes() > 1);
  double rows = !isSmall ? kRows : kernel.batchAxes() ? kSmallBatchedRows : kSmallRows;

  Workload load{.steps = rows, .items = rows, .isCached = isInScan};
  if (op.getGraph()) {
    load.readsOfRow = isSmall ? kSmallDegree : degree;
    load.steps = rows * load.readsOfRow;
    load.longestItem = isSmall ? kSmallLongestChunk : kLongestChunk;
    load.tableRows = isSmall ? 0 : rows;
  } else if (!kernel.shape[0].isDynamic()) {
    double batch = kernel.batchAxes() ? rows : 1;
    load.steps = batch * std::max<int64_t>(kernel.shape[0].size, 1);
    load.items = op.writesFixedPlace() ? batch : load.steps;
  }
  return load;
}

/// Combines the times that separate resources need, as their Euclidean norm. This is a smooth
/// maximum: similar times slow each other, and a time far below the largest hardly matters.
double overlapped(std::initializer_list<double> limits) {
  double squares = 0;
  for (double limit : limits)
    squares += limit * limit;
  return std::sqrt(squares);
}

double instructionsOf(const ThreadWork::Part &part) {
  return part.arithmetic + part.shuffles + kPerAccess * part.accesses + kPerTensor * part.tensors;
}

double memoryBytesOf(const RowTraffic::Part &part) {
  return part.memoryBytes + kBytesPerRun * part.runs;
}

double l2CyclesOf(const RowTraffic::Part &part) {
  return part.l2Bytes / Device::kL2BytesPerCycle + kL2CyclesPerLine * part.l2Lines;
}

} // namespace

Workload sparseWorkload(const KernelSpace &kernel) {
  return nominalWorkload(kernel, kSparseDegree);
}
Workload denseWorkload(const KernelSpace &kernel) { return nominalWorkload(kernel, kDenseDegree); }

TimeModel::TimeModel(const KernelSpace &kernel, const Device &device)
    : kernel(kernel), device(device), walksGraph(kernel.op.getGraph() != nullptr),
      folds(walksGraph || kernel.op.writesFixedPlace()),
      isStagedSum(folds && !walksGraph && sumsInStages(kernel.shape)) {}

/// Estimates the registers that ptxas gives a thread when there is no limit: the larger of the
/// loop's need, and the need of the code after the loop.
double TimeModel::registers(const ThreadWork &work, int64_t unroll) const {
  const ThreadWork::Part &step = work.step, &item = work.item;
  double own = folds ? 23 : 13;
  double held = work.keptRegisters + 1.1 * work.stateRegisters;
  double addresses = 0.85 * step.tensors + 3.1 * step.accesses;
  double temporaries = 0.06 * step.arithmetic, indices = 0.15 * work.indexBytes * unroll;
  // If the body shuffles, the widened elements of all steps in flight are live at the same time.
  temporaries += step.shuffles > 0 ? 0.29 * step.widenedElements * unroll : 0;
  // Each further step in flight needs registers for its loaded values, for addresses that do not
  // come from a loaded index, and for values that wait for a shuffle.
  double addressesEach = (walksGraph ? 0 : 1.3) + (kernel.batchAxes() ? 0.45 : 0);
  double further = step.loadedRegisters + addressesEach * step.tensors +
                   (step.shuffles > 0 ? 0.029 * step.arithmetic : 0);
  return std::max(own + held + addresses + temporaries + indices + (unroll - 1) * further,
                  16 + 0.8 * (item.loadedRegisters + work.stateRegisters) + 1.5 * item.tensors);
}

double TimeModel::cycles(const Choice &choice, const ThreadWork &work, const RowTraffic &traffic,
                         Workload load) const {
  // 1. Registers decide how many threads run at once, and a limit on them may cause spills.
  constexpr int64_t kRegistersOfOneBlock = Device::kRegisters / kWalkBlockThreads;
  double needed = registers(work, choice.unroll);
  int64_t limit =
      std::min<int64_t>(llvm::alignDown(kRegistersOfOneBlock / std::max<int64_t>(choice.blocks, 1),
                                        Device::kRegisterGranule),
                        Device::kThreadRegisters);
  double excess = std::max(needed - limit, 0.0), spills = kSpillsPerExcessSquared * excess * excess;
  double blocks =
      choice.blocks ? choice.blocks : kRegistersOfOneBlock / std::min<double>(needed, limit);
  double multiprocessors = device.multiprocessors;
  double resident =
      multiprocessors * std::min<double>(blocks * kWalkBlockThreads, device.residentThreads);

  // 2. Count the threads, and the steps that each thread issues.
  double unroll = choice.unroll, rowThreads = kernel.portions(choice) * choice.lanes;
  if (isStagedSum)
    load.items = std::min(resident / rowThreads, load.steps / kLeastRowsToSum);
  double threads = load.items * rowThreads, warps = threads / kWarpThreads;
  double length = load.steps / load.items;
  double issued = length + (walksGraph ? kIdleShareOfBatch * (unroll - 1) : 0);

  // 3. Memory bandwidth. All traffic misses L2, except gathered rows that are still there from an
  // earlier read, and inputs that the previous kernel left there.
  double room = kTableShareOfL2 * device.l2Megabytes * 1e6;
  double tileBytes = traffic.cachedBytes * load.tableRows;
  double hits = tileBytes > room ? std::pow(room / tileBytes, kHitExponent) : 1;
  if (load.readsOfRow >= kDenseDegree && tileBytes > kThrashingTables * room)
    hits *= kThrashingTables * room / tileBytes;
  double misses = load.isCached ? 0 : 1,
         gatherMisses = misses * (1 - hits + hits / load.readsOfRow);
  double stepBytes = gatherMisses * memoryBytesOf(traffic.gathered) +
                     misses * (memoryBytesOf(traffic.streamed) + work.indexBytes * traffic.tiles);
  double itemBytes =
      misses * (memoryBytesOf(traffic.item) + (walksGraph ? kWorkItemBytes * traffic.tiles : 0));
  double memory = (load.steps * stepBytes + load.items * itemBytes) /
                  (device.memoryGigabytesPerSecond / device.gigahertz);

  // 4. L2 bandwidth. L2 serves every row, and a cache line of each index array in each unrolled
  // iteration.
  double indexLines = work.indices * traffic.warps;
  double l2 = load.steps * (l2CyclesOf(traffic.gathered) + l2CyclesOf(traffic.streamed) +
                            kL2CyclesPerLine * indexLines / unroll) +
              load.items * l2CyclesOf(traffic.item);

  // 5. L1 throughput. In each cycle, L1 looks up one cache line or does one shuffle.
  double l1 = load.steps * (traffic.gathered.l1Lines + traffic.streamed.l1Lines + indexLines) +
              load.items * (traffic.item.l1Lines + (walksGraph ? traffic.warps : 0)) +
              warps * (issued * (work.step.shuffles + spills / unroll) + work.item.shuffles);

  // 6. Instruction issue.
  double perStep = instructionsOf(work.step) + kPerIndex * work.indices + spills / unroll;
  double perItem = instructionsOf(work.item) + kPerItem + work.stateRegisters;
  double issue = warps * (issued * perStep + perItem) / Device::kWarpInstructionsPerCycle;

  // 7. Latency. A thread waits for its loads once in each unrolled iteration, and only resident
  // threads overlap their waits. `tail` is the time of the longest item.
  double stepMisses = traffic.streamed.memoryBytes > 0 ? misses : gatherMisses;
  bool waitsForIndices = work.indices > 0 && choice.unroll > kMaxUnrollToReadAhead;
  double batchCycles =
      (kL2Latency + kMemoryLatency * stepMisses) * (waitsForIndices ? 1 + kWaitForIndices : 1) +
      kCyclesBetweenInstructions * unroll * perStep;
  double itemCycles = (folds ? kLoadsInTurnPerItem * (kL2Latency + kMemoryLatency * misses) : 0) +
                      kCyclesBetweenInstructions * perItem;
  auto threadCycles = [&](double steps) { return itemCycles + batchCycles * steps / unroll; };
  double latency = (isStagedSum ? 1 : threads / resident) * threadCycles(issued);
  double tail = isStagedSum ? 0 : threadCycles(std::max(load.longestItem, length));

  // 8. A staged sum is followed by two joins. A thread of each adds about sqrt(items) partial sums.
  double joins = 0;
  if (isStagedSum) {
    double inFlight = joinUnroll(work.stateRegisters);
    joins =
        2 * std::sqrt(load.items) / inFlight *
        (kL2Latency + kMemoryLatency + kCyclesBetweenInstructions * work.stateRegisters * inFlight);
  }

  double first = overlapped(
      {memory, l2 / multiprocessors, l1 / multiprocessors, issue / multiprocessors, latency, tail});
  return (kLaunchCycles + first + joins) * (1 + kCostOfRepeat * (choice.repeats - 1));
}

} // namespace mlir::gnn::schedule
