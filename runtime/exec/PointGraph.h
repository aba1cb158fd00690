#ifndef GNNC_RUNTIME_EXEC_POINTGRAPH_H
#define GNNC_RUNTIME_EXEC_POINTGRAPH_H

#include "exec/Host.h"
#include "graph/points/Search.h"

namespace gnnc::runtime::run {

struct PointGraph {
  /// Offsets and sources, and with cells the shifts. There are none after a fault.
  std::vector<Array> arrays;
  graph::PointFault fault = graph::PointFault::None;
  int64_t faultPosition = 0;
};

/// Joins each of at least one point to its neighbours. It waits for the device, to count them.
GNNC_SHARED PointGraph joinPoints(Host &host, const graph::PointSearch &search);

} // namespace gnnc::runtime::run

#endif
