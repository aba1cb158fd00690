// Estimates how long a GPU kernel takes, from what it demands and from the device's limits.

#ifndef GNNC_LIB_SCHEDULE_TIMEMODEL_H
#define GNNC_LIB_SCHEDULE_TIMEMODEL_H

#include "Demand.h"

namespace mlir::gnn::schedule {

/// The sizes that an estimate assumes, since the true sizes are known only at the call.
struct Workload {
  /// The number of edges (or rows), and the number of items that they are grouped into.
  double steps = 0, items = 0;
  /// The steps in the longest item, such as a chunk of a hub. The kernel cannot end before it.
  double longestItem = 0;
  /// The rows of the gathered table, which compete for L2, and how often each row is read.
  double tableRows = 0, readsOfRow = 1;
  /// Whether the kernel before left all the inputs in L2.
  bool isCached = false;
};

/// Nominal graphs with few and with many edges a node. The two workloads are equal if the kernel
/// has no graph, or if its graph is assumed to be small.
Workload sparseWorkload(const KernelSpace &kernel);
Workload denseWorkload(const KernelSpace &kernel);

class TimeModel {
public:
  TimeModel(const KernelSpace &kernel, const Device &device);

  /// The kernel's estimated time. `work` and `traffic` must have been counted for `choice`.
  double cycles(const Choice &choice, const ThreadWork &work, const RowTraffic &traffic,
                Workload load) const;

private:
  double registers(const ThreadWork &work, int64_t unroll) const;

  const KernelSpace &kernel;
  const Device &device;
  /// `folds`: each thread reduces in a loop. `isStagedSum`: the kernel is a long sum over rows,
  /// whose partial sums go to joins.
  bool walksGraph, folds, isStagedSum;
};

} // namespace mlir::gnn::schedule

#endif
