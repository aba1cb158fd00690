// What a GPU kernel asks of the device under one schedule, counted from its body and its accesses.

#ifndef GNNC_LIB_SCHEDULE_DEMAND_H
#define GNNC_LIB_SCHEDULE_DEMAND_H

#include "KernelSpace.h"

namespace mlir::gnn::schedule {

/// One thread's work, which depends on lanes and repeats. A *step* is one edge or row, and an
/// *item* is the run of steps that a thread folds.
struct ThreadWork {
  struct Part {
    /// Instructions, by kind.
    double arithmetic = 0, shuffles = 0, accesses = 0;
    /// The tensors that are read or written, each of which needs an address.
    double tensors = 0;
    /// What the loads fill, and the elements among them that are then widened to 32 bits.
    double loadedRegisters = 0, widenedElements = 0;
  };
  Part step, item;
  /// Registers that are held for a whole walk: what the item gives each step, and what it folds.
  double keptRegisters = 0, stateRegisters = 0;
  /// Each step reads up to two indices: its neighbour's, and its edge's.
  double indices = 0, indexBytes = 0;
};

/// What all the threads of one row move, which depends on the tile too.
struct RowTraffic {
  struct Part {
    /// What L1 looks up: one for each line that each instruction touches.
    double l1Lines = 0;
    /// What L2 serves, and what memory serves if L2 misses. A *run* is contiguous.
    double l2Lines = 0, l2Bytes = 0, memoryBytes = 0, runs = 0;
  };
  /// In each step, the rows of neighbours, which come again, and those of edges, which do not.
  Part gathered, streamed;
  Part item;
  /// The room in L2 that one tile of a neighbour's rows takes.
  double cachedBytes = 0;
  double tiles = 0;
  /// The warps that have some of the row's threads.
  double warps = 0;
};

ThreadWork countWork(const KernelSpace &kernel, const Choice &choice);
RowTraffic countTraffic(const KernelSpace &kernel, const Choice &choice);

} // namespace mlir::gnn::schedule

#endif
