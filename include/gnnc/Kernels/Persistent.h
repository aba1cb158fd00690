// The persistent kernel: one GPU kernel that runs all the rounds of a `gpugraph.loop`.

#ifndef GNNC_KERNELS_PERSISTENT_H
#define GNNC_KERNELS_PERSISTENT_H

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// The launches and matmuls of one round, grouped into levels. Each reads only what earlier levels
/// wrote, so barriers are needed only between levels.
using Levels = SmallVector<SmallVector<gpugraph::StepOpInterface>>;

/// Only read-after-write dependences are tracked. So a round must write each byte at most once, and
/// never after reading it.
Levels levelsOf(gpugraph::LoopOp loop);

/// The largest team that the persistent kernel uses on `target`.
Team largestTeam(const Target &target);
/// How many thread blocks of that team's size the GPU runs at once.
int64_t residentBlocks(const Target &target);

/// The range of a batch's independent samples that a loop's body works on. While the loop is built,
/// `first` and `count` are arguments of its body. They are null if the loop has no batch.
struct Samples {
  Index total = 1;
  Value first, count;

  /// The size rule `rule`, with `count` replaced by `taken`.
  Index with(Index taken, Index rule, ProgramBuilder &program) const;
  /// How many samples each team takes, if a team has `blocks` thread blocks.
  Index share(Index blocks, const Target &target) const;
};

/// Moves loop-invariant size rules and views out of `loop`.
void hoistInvariantRules(gpugraph::LoopOp loop);

/// Size rules that decide how a call uses the persistent kernel. Each gives 0 or 1.
struct PersistentUse {
  /// `mayRun` reserves the kernel's temporaries, and must not depend on the device. `runs` launches
  /// the kernel.
  Index mayRun, runs;
  /// Whether the kernel's teams are clusters rather than single thread blocks.
  Index isSpread;
};

/// Emits a persistent kernel that computes the same as `loop`, and launches it ahead of the loop.
/// The loop must hold only matmuls and launches of generated GPU kernels, and `hoistInvariantRules`
/// must have run on it.
///
/// Fails, and launches nothing, if it would have more parameters than a kernel can.
LogicalResult emitPersistentLoop(ProgramBuilder &program, gpugraph::LoopOp loop,
                                 const Samples &samples, PersistentUse use);

} // namespace mlir::gnn

#endif
