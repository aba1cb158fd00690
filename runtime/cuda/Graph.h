#ifndef GNNC_RUNTIME_CUDA_GRAPH_H
#define GNNC_RUNTIME_CUDA_GRAPH_H

#include "cuda/Capture.h"
#include "task/Sink.h"

namespace gnnc::runtime::cuda {

/// Loops are unrolled, so a long one is launched from the host instead.
constexpr size_t kMaxGraphNodes = size_t{1} << 15;

/// A CUDA graph and its executable. One thread at a time may use it, within a DeviceScope.
class Graph {
public:
  Graph() = default;
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;
  ~Graph() { clear(); }

  /// Changes only the nodes that differ. Where that is not known to be safe, or in another context,
  /// it instantiates anew and returns false. After a failure it must be assigned again before a
  /// launch.
  bool assign(Schedule next);
  /// Readies the device, so that the first launch is as quick as the others.
  void upload() const;
  void launch(CUstream stream) const;

private:
  struct Node {
    CUgraphNode handle = nullptr;
    bool isEnabled = true;
    /// Of a library's call.
    Structure structure;
  };

  void clear() noexcept;
  void instantiate(Schedule next);
  Node addNode(Task &task, std::span<const CUgraphNode> after);
  bool updateNode(Node &node, Task &current, const Task &wanted);
  CUresult setParameters(const Node &node, const Task &current, const Task &wanted);
  CUresult setEnabled(Node &node, bool enabled);

  Context *context = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  /// What the nodes hold, which for a disabled one is not what was asked.
  Schedule held;
  std::vector<Node> nodes;
};

} // namespace gnnc::runtime::cuda

#endif
