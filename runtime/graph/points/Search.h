// A search for the neighbours of each of some points, as the rest of the runtime sees it.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_SEARCH_H
#define GNNC_RUNTIME_GRAPH_POINTS_SEARCH_H

#include "graph/Executor.h"

namespace gnnc::runtime::graph {

/// Which points are neighbours. A point's are listed by distance if there is a `most`, and
/// otherwise by number.
struct PointSearch {
  static constexpr int64_t kAll = INT64_MAX;

  int64_t count = 0, width = 0;
  Reals points;   // [count, width]
  Integers batch; // [count]: only points of the same member are joined
  /// Neighbours are nearer than this. If it is negative, any distance but NaN will do.
  double radius = -1;
  int64_t most = kAll;
  bool hasLoops = false;

  /// [numCells, 3, 3]: one for each member, or one for all. They need a radius, and no `most`.
  Reals cells;
  int64_t numCells = 0;
  bool isCellShared = false;
  /// Bit `a` is set if axis `a` is periodic, unless `periodicByCell`, [numCells, 3], says that.
  unsigned periodicAxes = 0;
  const bool *periodicByCell = nullptr;
};

/// `_search/euclidean.py` has their messages.
enum class PointFault : uint8_t {
  None,
  // At the position of a point.
  NegativeMember,
  MemberWithoutCell,
  // At the position of a cell.
  CellNotFinite,
  SingularCell,
  ThinCell,
  // At the position of a point.
  PointNotFinite,
  PointTooFar,
  /// No fault of the caller's: the search has to be repeated without `isHopeful`.
  HopeFailed
};

/// The edges are first counted, which waits for the device, and then listed, with the same
/// workspace.
struct PointRequest {
  enum class Stage : uint8_t { Measure, Count, List };

  PointSearch search;
  Stage stage = Stage::Measure;
  /// Takes the quicker way that suits most points: a grid in space, and in many dimensions no sort
  /// of the batch and no measuring to count the nearest.
  bool isHopeful = true;
  void *stream = nullptr, *workspace = nullptr;
  /// Set by measuring.
  size_t workspaceBytes = 0;
  /// Set by counting.
  int64_t numEdges = 0, faultPosition = 0;
  PointFault fault = PointFault::None;
  /// Filled by listing: [count + 1], [numEdges], and with cells [numEdges, 3].
  int64_t *offsets = nullptr, *sources = nullptr;
  int32_t *shifts = nullptr;
};

/// Performs the request's stage, for at least one point.
void searchPoints(PointRequest &request, int device);

} // namespace gnnc::runtime::graph

/// An export of libgnnc_graph_cuda. Returns null, or why CUDA failed.
extern "C" GNNC_API const char *
gnnc_search_points_on_gpu(gnnc::runtime::graph::PointRequest *request);

#endif
