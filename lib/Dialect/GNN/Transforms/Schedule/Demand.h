// Counts the instructions, registers and memory traffic of a GPU kernel under one schedule.
// `TimeModel` turns the counts into a time.

#ifndef GNNC_LIB_SCHEDULE_DEMAND_H
#define GNNC_LIB_SCHEDULE_DEMAND_H

#include "KernelSpace.h"

namespace mlir::gnn::schedule {

/// The work of one thread, which depends on the schedule's lanes and repeats. A *step* is one edge
/// (or one row, without a graph), and an *item* is the run of steps that one thread reduces.
struct ThreadWork {
  struct Part {
    /// Instructions, by kind.
    double arithmetic = 0, shuffles = 0, accesses = 0;
    /// The tensors that are read or written, each of which needs an address.
    double tensors = 0;
    /// The registers that the loads fill, and how many loaded elements are then widened to 32 bits.
    double loadedRegisters = 0, widenedElements = 0;
  };
  // The work in each step, and the work that is done once for each item.
  Part step, item;
  /// Registers that are live through the whole loop: values that are computed before it and read in
  /// each step, and the accumulators.
  double keptRegisters = 0, stateRegisters = 0;
  /// The indices that a step loads, and their total size. There are at most two: the neighbour and
  /// the edge id.
  double indices = 0, indexBytes = 0;
};

/// The memory traffic of all the threads that share one row. Unlike `ThreadWork`, it also depends
/// on the schedule's tile.
struct RowTraffic {
  struct Part {
    /// Lookups in L1: one for each cache line that each warp instruction touches.
    double l1Lines = 0;
    /// The traffic to L2, and to memory if every access missed L2. `runs` counts the separate
    /// contiguous ranges that are accessed.
    double l2Lines = 0, l2Bytes = 0, memoryBytes = 0, runs = 0;
  };
  /// The traffic of each step. Neighbours' rows are gathered, and other edges read them again.
  /// Edges' rows are streamed, and used once.
  Part gathered, streamed;
  /// The traffic that occurs once for each item, such as storing a node's result.
  Part item;
  /// The bytes of L2 that one neighbour's rows occupy during one tile.
  double cachedBytes = 0;
  /// How many tiles the row is cut into.
  double tiles = 0;
  /// How many warps hold threads of this row.
  double warps = 0;
};

ThreadWork countWork(const KernelSpace &kernel, const Choice &choice);
RowTraffic countTraffic(const KernelSpace &kernel, const Choice &choice);

} // namespace mlir::gnn::schedule

#endif
