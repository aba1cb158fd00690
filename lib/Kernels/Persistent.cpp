// Generates the persistent kernel of a loop.
//
// Each kernel of a round is inlined unchanged, inside a loop over the threads that its launch would
// have had. Those kernels communicate only within a warp, so any warp can do the work of any other.
// Each team takes some samples of the batch through all rounds, and never waits for another team.

#include "gnnc/Kernels/Persistent.h"

#include "gnnc/Kernels/Generators.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {

using gpugraph::LaunchOp;
using gpugraph::LoopOp;
using gpugraph::rootOf;
using gpugraph::StepOpInterface;

Levels levelsOf(LoopOp loop) {
  Levels levels;
  // For each buffer, the first level at which all writes to it so far are complete.
  DenseMap<Value, size_t> ready;
  for (StepOpInterface step : loop.getOps<StepOpInterface>()) {
    size_t level = 0;
    for (Value buffer : step.getReadBuffers())
      level = std::max(level, ready.lookup(rootOf(buffer)));
    for (Value buffer : step.getWrittenBuffers()) {
      size_t &first = ready[rootOf(buffer)];
      first = std::max(first, level + 1);
    }
    levels.resize(std::max(levels.size(), level + 1));
    levels[level].push_back(step);
  }
  return levels;
}

Team largestTeam(const Target &target) {
  // Each emulated thread needs its own stack, so use the smallest team that still tests clusters.
  if (target.kind == Target::Kind::Simt)
    return {.threads = KernelBuilder::kBlockThreads, .blocks = 2};
  // 512 threads leave 128 registers for each. Clusters of more than eight blocks are not portable.
  return {.threads = 512, .blocks = target.sm >= 90 ? 8 : 1};
}

int64_t residentBlocks(const Target &target) {
  if (target.kind == Target::Kind::Simt)
    return 4;
  // Of an H100's 132 multiprocessors, not all lie in whole clusters.
  return target.sm >= 90 ? 120 : 108;
}

Index Samples::with(Index taken, Index rule, ProgramBuilder &program) const {
  return count ? program.substitute(rule, {{count, taken.value(program.ops())}}) : rule;
}

Index Samples::share(Index blocks, const Target &target) const {
  return count ? max(ceilDiv(total * blocks, residentBlocks(target)), 1) : 1;
}

void hoistInvariantRules(LoopOp loop) {
  auto isOutside = [&](Value value) { return value.getParentBlock() != loop.getBody(); };
  for (Operation &op : llvm::make_early_inc_range(*loop.getBody()))
    if (isPure(&op) && llvm::all_of(op.getOperands(), isOutside))
      op.moveBefore(loop);
}

namespace {

class PersistentLoop {
public:
  PersistentLoop(ProgramBuilder &program, LoopOp loop, const Samples &samples)
      : program(program), loop(loop), samples(samples), team(largestTeam(program.target())),
        k(program, "rounds", /*onGpu=*/true), b(k.ops()) {
    for (StepOpInterface step : loop.getOps<StepOpInterface>())
      for (Value buffer : step.getWrittenBuffers())
        writtenRoots.insert(rootOf(buffer));
  }

  LogicalResult emit(PersistentUse use) {
    k.formTeam(team);
    k.fitBlocks(1);
    Index hostBlocks = use.isSpread * (team.blocks - 1) + 1;
    hostShare = samples.share(hostBlocks, program.target());
    Index mostTeams = min(samples.total, ceilDiv(residentBlocks(program.target()), hostBlocks));
    copies = mostTeams * use.mayRun;

    Index blocks = k.parameter(hostBlocks), blockId = k.blockId();
    teamId = blockId / blocks;
    Index block = blockId % blocks, share = k.parameter(hostShare), first = teamId * share;
    Index left = k.parameter(samples.total) - first;
    if (samples.count) {
      values[samples.first] = first.value(b);
      values[samples.count] = min(share, left).value(b);
    }
    Levels levels = levelsOf(loop);
    k.when(Index(0) < left, [&] {
      // Number the warps round-robin across the team's thread blocks. A work list has its longest
      // items first, and this spreads them out.
      Index warp = k.threadId() / kWarpThreads * blocks + block;
      Index lane = k.threadId() % kWarpThreads;
      self = warp * kWarpThreads + lane;
      threads = blocks * team.threads;
      Flag acrossBlocks = Index(1) < blocks;
      k.forEach(0, {b, inKernel(loop.getCount())}, [&](Index round) {
        values[loop.getRound()] = round.value(b);
        for (ArrayRef<StepOpInterface> level : levels)
          k.when(Index(0) < emitLevel(level), [&] { k.barrier(acrossBlocks); });
      });
    });
    if (!k.fitsParameters())
      return failure();
    Index rounds(program.ops(), loop.getCount());
    Index clusters = ceilDiv(ceilDiv(samples.total, hostShare) * hostBlocks, team.blocks);
    Index launched = min(rounds, use.runs) * team.blocks;
    k.launch(launched * clusters,
             llvm::formatv("all rounds of the loop below, in its place where one {0}{1} is faster; "
                           "at most {2} barriers in each",
                           team.blocks > 1 ? "block or cluster" : "block",
                           samples.count ? " for each few samples" : "", levels.size()));
    return success();
  }

private:
  /// Emits the launches of one level. Each starts at the warp after the previous launch's last, so
  /// that small launches run side by side. Returns their total number of threads.
  Index emitLevel(ArrayRef<StepOpInterface> level) {
    Index total = 0;
    for (StepOpInterface step : level) {
      // The team's size is a power of two.
      Index behind = self - total;
      Index first = behind & (threads - 1);
      auto product = dyn_cast<gpugraph::MatmulOp>(*step);
      total =
          total + (product ? emitProduct(product, first) : emitStep(cast<LaunchOp>(*step), first));
    }
    return total;
  }

  Index emitProduct(gpugraph::MatmulOp product, Index first) {
    LaunchOp launch;
    {
      OpBuilder::InsertionGuard guard(program.ops());
      program.ops().setInsertionPoint(product);
      emitGpuMatmul(program, Matmul::of(program.ops(), product));
      launch = cast<LaunchOp>(product->getPrevNode());
    }
    hoistInvariantRules(loop);
    Index count = emitStep(launch, first);
    program.kernelOf(launch)->erase();
    launch.erase();
    return count;
  }

  Index emitStep(LaunchOp launch, Index first) {
    Block &body = program.kernelOf(launch)->getRegion(0).front();
    IRMapping inlined;
    for (auto [parameter, argument] : llvm::zip_equal(body.getArguments(), launch.getArguments()))
      inlined.map(parameter, inKernel(argument));
    Index count = Index(b, inKernel(launch.getBlocks())) * KernelBuilder::kBlockThreads;
    k.fold(first, count, threads, {}, [&](Index thread, ArrayRef<Value>) {
      Value blockId = k.fromIndex(thread / KernelBuilder::kBlockThreads, b.getI32Type());
      Value threadId = k.fromIndex(thread % KernelBuilder::kBlockThreads, b.getI32Type());
      SmallVector<Operation *> copies = llvm::map_to_vector(
          body.without_terminator(), [&](Operation &op) { return b.clone(op, inlined); });
      for (Operation *copy : copies)
        copy->walk([&](Operation *op) { adapt(op, blockId, threadId); });
      return Values();
    });
    return count;
  }

  /// Adapts an inlined op: replaces its block and thread ids, and resets its cache hints. The next
  /// level loads what this one stores, so no access is non-temporal, and only buffers that the loop
  /// never writes may use the read-only cache.
  void adapt(Operation *op, Value blockId, Value threadId) {
    if (auto store = dyn_cast<LLVM::StoreOp>(op)) {
      store.setNontemporal(false);
    } else if (auto load = dyn_cast<LLVM::LoadOp>(op)) {
      Value address = load.getAddr();
      while (auto offset = address.getDefiningOp<LLVM::GEPOp>())
        address = offset.getBase();
      load.setNontemporal(false);
      load.setInvariant(unwritten.contains(address));
    } else if (isa<NVVM::BlockIdXOp, NVVM::ThreadIdXOp>(op)) {
      op->getResult(0).replaceAllUsesWith(isa<NVVM::BlockIdXOp>(op) ? blockId : threadId);
      op->erase();
    }
  }

  /// The kernel's value for a size rule or buffer of the host. Values from outside the loop become
  /// parameters. Those inside may depend on the round, so every thread computes them.
  Value inKernel(Value host) {
    if (Value known = values.lookup(host))
      return known;
    Operation *op = host.getDefiningOp();
    if (matchPattern(host, m_Constant()))
      return b.clone(*op)->getResult(0);
    if (host.getParentBlock() != loop.getBody())
      return parameter(host, host);
    Value value;
    if (auto alloc = dyn_cast<gpugraph::AllocOp>(op)) {
      value = temporaryOfTeam(alloc);
    } else if (auto view = dyn_cast<gpugraph::ViewOp>(op)) {
      Value source = inKernel(view.getSource());
      value = advance(source, inKernel(view.getOffset()));
    } else {
      IRMapping operands;
      for (Value operand : op->getOperands())
        operands.map(operand, inKernel(operand));
      value = b.clone(*op, operands)->getResult(0);
    }
    return values[host] = value;
  }

  Value advance(Value pointer, Value bytes) {
    return LLVM::GEPOp::create(b, pointer.getType(), b.getI8Type(), pointer, bytes);
  }

  /// Allocates a copy of the temporary `alloc` for each team. The copies live for the whole launch,
  /// so they are separate from the ordinary loop's temporaries, which can share memory with each
  /// other.
  Value temporaryOfTeam(gpugraph::AllocOp alloc) {
    Index bytes = samples.with(hostShare, {program.ops(), alloc.getBytes()}, program);
    Index pitch = ceilDiv(bytes, gpugraph::kArenaAlignment) * gpugraph::kArenaAlignment;
    Value all = parameter(program.allocate(pitch * copies), alloc);
    return samples.count ? advance(all, (teamId * k.parameter(pitch)).value(b)) : all;
  }

  Value parameter(Value passed, Value original) {
    if (!isa<gpugraph::BufferType>(passed.getType()))
      return k.scalarParameter(passed);
    if (writtenRoots.contains(rootOf(original)))
      return k.writablePointer(passed);
    Value pointer = k.readOnlyPointer(passed);
    unwritten.insert(pointer);
    return pointer;
  }

  ProgramBuilder &program;
  LoopOp loop;
  const Samples &samples;
  Team team;
  KernelBuilder k;
  Builder &b;
  DenseSet<Value> writtenRoots, unwritten;
  DenseMap<Value, Value> values;
  /// Host values: the samples for each team, and the number of teams that need temporaries.
  Index hostShare, copies;
  /// Kernel values: this thread's team, its number within the team, and the team's size in threads.
  Index teamId, self, threads;
};

} // namespace

LogicalResult emitPersistentLoop(ProgramBuilder &program, LoopOp loop, const Samples &samples,
                                 PersistentUse use) {
  OpBuilder::InsertionGuard guard(program.ops());
  program.ops().setInsertionPoint(loop);
  return PersistentLoop(program, loop, samples).emit(use);
}

} // namespace mlir::gnn
