// The kernels of a round are inlined as they are, each into a loop over the threads that its launch
// would have had. They share nothing beyond a warp, so any warp can stand in for any other.
// Each team of threads takes some samples of the batch through all the rounds, and meets no other.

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
  // The first level at which all that has been written to a buffer can be read.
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
  // An emulated thread needs a stack of its own, so there the team is as small as shows each case.
  if (target.kind == Target::Kind::Simt)
    return {.threads = KernelBuilder::kBlockThreads, .blocks = 2};
  // That many threads leave each 128 registers. Larger clusters are not portable.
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
      // Warps are dealt out to the blocks in turn, since the first of a walk have the most to do.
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
  /// Each step starts at the warp after the last one's, so that small steps run side by side.
  /// Returns the number of threads that the launches have.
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

  /// What one step stores, the next loads. So nothing streams, and only what the loop never writes
  /// may come through the read-only cache.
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

  /// A rule or buffer of the host. Those that depend on the round are computed by every thread.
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

  /// These last for the whole launch, so the loop keeps its own, which can take turns.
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
  /// On the host: the samples of a team, and how many teams need temporaries.
  Index hostShare, copies;
  /// In the kernel: this thread's team, its number in that, and the team's size.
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
