// Estimates how long a GPU kernel takes, from what it demands and from the device's limits.

#ifndef GNNC_LIB_SCHEDULE_TIMEMODEL_H
#define GNNC_LIB_SCHEDULE_TIMEMODEL_H

#include "Demand.h"

namespace mlir::gnn::schedule {

/// The sizes that a kernel is estimated for, since the true ones are known only when it is called.
struct Workload {
  /// The edges or rows, and the runs of them that one thread folds.
  double steps = 0, items = 0;
  /// The steps of the item that ends last, such as a chunk of a hub.
  double longestItem = 0;
  /// The rows that compete for L2, and how often each is gathered.
  double tableRows = 0, readsOfRow = 1;
  /// Whether the kernel before left all the inputs in L2.
  bool isCached = false;
};

/// Graphs of few and of many edges a node. They are the same for a kernel that has no graph, or
/// that walks a small one.
Workload sparseWorkload(const KernelSpace &kernel);
Workload denseWorkload(const KernelSpace &kernel);

class TimeModel {
public:
  TimeModel(const KernelSpace &kernel, const Device &device);

  /// `work` and `traffic` are those of `choice`.
  double cycles(const Choice &choice, const ThreadWork &work, const RowTraffic &traffic,
                Workload load) const;

private:
  double registers(const ThreadWork &work, int64_t unroll) const;

  const KernelSpace &kernel;
  const Device &device;
  bool walksGraph, folds, isStagedSum;
};

} // namespace mlir::gnn::schedule

#endif
