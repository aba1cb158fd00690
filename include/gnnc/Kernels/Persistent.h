// One GPU kernel that runs all the rounds of a loop.

#ifndef GNNC_KERNELS_PERSISTENT_H
#define GNNC_KERNELS_PERSISTENT_H

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// The steps of a round, by level. A step reads only what earlier levels wrote.
using Levels = SmallVector<SmallVector<gpugraph::StepOpInterface>>;

/// A round must write each byte at most once, and never one that it has read.
Levels levelsOf(gpugraph::LoopOp loop);

/// The most threads of `target` that can meet at a barrier.
Team largestTeam(const Target &target);
/// How many such blocks run at once.
int64_t residentBlocks(const Target &target);

/// The samples that a loop's steps work on, out of a batch in which they are independent. While the
/// loop is built, `first` and `count` are arguments of its body. A loop without a batch has none.
struct Samples {
  Index total = 1;
  Value first, count;

  /// `rule`, if the steps take that many samples.
  Index with(Index taken, Index rule, ProgramBuilder &program) const;
  /// How many each team takes, if a team has that many blocks.
  Index share(Index blocks, const Target &target) const;
};

/// Moves the rules and views that are the same in every round out of `loop`.
void hoistInvariantRules(gpugraph::LoopOp loop);

/// Rules that give 0 or 1.
struct PersistentUse {
  /// Whether the kernel gets its memory, which cannot depend on the device, and whether it runs.
  Index mayRun, runs;
  /// Whether its teams are clusters rather than single blocks.
  Index isSpread;
};

/// Launches, ahead of `loop`, a kernel that does the same. The loop holds only products and
/// launches of generated GPU kernels, and its invariant rules have been hoisted.
///
/// Fails, and launches nothing, if it would have more parameters than a kernel can.
LogicalResult emitPersistentLoop(ProgramBuilder &program, gpugraph::LoopOp loop,
                                 const Samples &samples, PersistentUse use);

} // namespace mlir::gnn

#endif
