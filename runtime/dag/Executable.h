#ifndef GNNC_RUNTIME_DAG_EXECUTABLE_H
#define GNNC_RUNTIME_DAG_EXECUTABLE_H

#include "cuda/Graph.h"
#include "dag/Dag.h"

#include <mutex>

namespace gnnc::runtime {

/// A snapshot of a DAG, ready to launch. Changes reach its CUDA graph at the next launch.
class Executable {
public:
  explicit Executable(const Dag &dag);

  int device() const { return snapshot.dag().device(); }
  void launch(CUstream stream);
  void set(gnnc_node_t id, Node node);
  void update(const Dag &dag);
  void setEnabled(gnnc_node_t id, bool enabled);
  bool isEnabled(gnnc_node_t id) const;

private:
  Source source() const;
  void requireSwitchable(gnnc_node_t id) const;
  /// Brings the CUDA graph up to date, unless plain launches are to be used.
  bool prepareGraph();

  mutable std::mutex mutex;
  Snapshot snapshot;
  std::set<gnnc_node_t> disabled;

  cuda::Graph graph;
  bool usesGraph = false;
  /// The mode that `usesGraph` and `graph` are for, unless something has changed since.
  std::optional<gnnc_launch_mode_t> preparedFor;
  /// Orders launches on different streams, which CUDA does only while a graph stays the same.
  std::unique_ptr<Event> finished;
};

} // namespace gnnc::runtime

#endif
