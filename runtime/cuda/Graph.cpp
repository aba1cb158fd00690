#include "cuda/Graph.h"

#include "base/Error.h"
#include "base/Profiling.h"
#include "cuda/Limits.h"
#include "cuda/Stream.h"
#include "driver/Release.h"

namespace gnnc::runtime::cuda {
namespace {

CUDA_KERNEL_NODE_PARAMS describe(const task::Launch &launch, PackedArguments &arguments) {
  const auto &grid = launch.grid, &block = launch.block;
  return {launch.kernel->function,
          grid[0],
          grid[1],
          grid[2],
          block[0],
          block[1],
          block[2],
          launch.sharedBytes,
          nullptr,
          arguments.extra(),
          launch.kernel->handle,
          currentContext().handle};
}

CUDA_MEMCPY3D describe(const task::Copy &copy) {
  CUDA_MEMCPY3D described{};
  described.srcMemoryType = described.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  described.srcDevice = addressOf(copy.from);
  described.dstDevice = addressOf(copy.to);
  described.WidthInBytes = copy.bytes;
  described.Height = described.Depth = 1;
  return described;
}

CUDA_MEMSET_NODE_PARAMS describe(const task::Fill &fill) {
  return {addressOf(fill.to), 0, fill.value, fill.elementBytes, fill.count, 1};
}

} // namespace

void Graph::clear() noexcept {
  if (exec)
    releaseLater(*context, std::exchange(exec, nullptr));
  if (graph)
    releaseLater(*context, std::exchange(graph, nullptr));
  nodes.clear();
}

Graph::Node Graph::addNode(Task &task, std::span<const CUgraphNode> after) {
  // CUDA takes no node of size 0. A launch gets a grid, to be disabled; the others may have no
  // address yet, so an empty node stands in for them.
  if (auto *launch = std::get_if<task::Launch>(&task); launch && isIdle(task))
    launch->grid = requiredCluster(*launch->kernel.shared);
  else if (isIdle(task))
    task = task::Empty{};

  const Driver &api = driver();
  Node node;
  auto add = [&](auto function, auto... parameters) {
    return function(&node.handle, graph, after.data(), after.size(), parameters...);
  };
  CUresult result = match(
      task,
      [&](const task::Launch &launch) {
        PackedArguments arguments(launch);
        CUDA_KERNEL_NODE_PARAMS described = describe(launch, arguments);
        return add(api.GraphAddKernelNode, &described);
      },
      [&](const task::Library &library) {
        CapturedCall captured(library);
        node.structure = std::move(captured.structure);
        return add(api.GraphAddChildGraphNode, captured.graph.get());
      },
      [&](const task::Copy &copy) {
        CUDA_MEMCPY3D described = describe(copy);
        return add(api.GraphAddMemcpyNode, &described, context->handle);
      },
      [&](const task::Fill &fill) {
        CUDA_MEMSET_NODE_PARAMS described = describe(fill);
        return add(api.GraphAddMemsetNode, &described, context->handle);
      },
      [&](const task::Host &) {
        const auto &kept = std::get<task::Host>(keepWith(graph, task));
        CUDA_HOST_NODE_PARAMS described{callHost, const_cast<task::Host *>(&kept)};
        return add(api.GraphAddHostNode, &described);
      },
      [&](const task::Record &record) {
        keepWith(graph, task);
        return add(api.GraphAddEventRecordNode, record.event->handle());
      },
      [&](const task::Wait &wait) {
        keepWith(graph, task);
        return add(api.GraphAddEventWaitNode, wait.event->handle());
      },
      [&](const auto &) { return add(api.GraphAddEmptyNode); });
  check(result, "add a node to a graph");
  return node;
}

void Graph::instantiate(Schedule next) {
  ProfiledRange range("instantiate");
  clear();
  context = &currentContext();
  releaseQueued();
  check(driver().GraphCreate(&graph, 0), "create a graph");
  std::vector<CUgraphNode> after;
  std::vector<size_t> idle;
  for (size_t position = 0; position < next.tasks.size(); ++position) {
    after.clear();
    for (Sink::Id earlier : next.predecessors[position])
      after.push_back(nodes[earlier].handle);
    Task &task = next.tasks[position];
    if (kindOf(task) == GNNC_NODE_KERNEL && isIdle(task))
      idle.push_back(position);
    nodes.push_back(addNode(task, after));
  }
  held = std::move(next);
  check(driver().GraphInstantiateWithFlags(&exec, graph, 0), "instantiate a graph");
  count(GNNC_COUNT_GRAPHS);
  for (size_t position : idle)
    check(setEnabled(nodes[position], false), "disable a node");
}

CUresult Graph::setEnabled(Node &node, bool enabled) {
  if (std::exchange(node.isEnabled, enabled) == enabled)
    return CUDA_SUCCESS;
  count(GNNC_COUNT_NODE_UPDATES);
  return driver().GraphNodeSetEnabled(exec, node.handle, enabled);
}

CUresult Graph::setParameters(const Node &node, const Task &current, const Task &wanted) {
  const Driver &api = driver();
  return match(
      wanted,
      [&](const task::Launch &launch) {
        // An update keeps the node's cluster size.
        const Kernel &old = *std::get<task::Launch>(current).kernel.shared,
                     &next = *launch.kernel.shared;
        if (old.launchable() != next.launchable() && requiredCluster(old) != requiredCluster(next))
          return CUDA_ERROR_NOT_SUPPORTED;
        PackedArguments arguments(launch);
        CUDA_KERNEL_NODE_PARAMS described = describe(launch, arguments);
        return api.GraphExecKernelNodeSetParams(exec, node.handle, &described);
      },
      [&](const task::Library &library) {
        CapturedCall captured(library);
        if (!node.structure.canBecome(captured.structure))
          return CUDA_ERROR_NOT_SUPPORTED;
        return api.GraphExecChildGraphNodeSetParams(exec, node.handle, captured.graph.get());
      },
      [&](const task::Copy &copy) {
        CUDA_MEMCPY3D described = describe(copy);
        return api.GraphExecMemcpyNodeSetParams(exec, node.handle, &described, context->handle);
      },
      [&](const task::Fill &fill) {
        CUDA_MEMSET_NODE_PARAMS described = describe(fill);
        return api.GraphExecMemsetNodeSetParams(exec, node.handle, &described, context->handle);
      },
      // Queued launches still need the old callback's data and the old event, which only a graph
      // of their own keeps for exactly that long.
      [](const auto &) { return CUDA_ERROR_NOT_SUPPORTED; });
}

bool Graph::updateNode(Node &node, Task &current, const Task &wanted) {
  if (isIdle(wanted) && kindOf(current) == GNNC_NODE_EMPTY)
    return true;
  if (kindOf(current) != kindOf(wanted))
    return false;
  // A disabled node should still order its neighbours, but with driver 580 those of a fill overlap.
  // So only kernels are ever disabled, and an empty node replaces a copy or fill.
  if (isIdle(wanted))
    return kindOf(wanted) == GNNC_NODE_KERNEL && setEnabled(node, false) == CUDA_SUCCESS;
  if (setEnabled(node, true) != CUDA_SUCCESS)
    return false;
  if (current == wanted)
    return true;
  if (setParameters(node, current, wanted) != CUDA_SUCCESS)
    return false;
  current = wanted;
  count(GNNC_COUNT_NODE_UPDATES);
  return true;
}

bool Graph::assign(Schedule next) try {
  RelaxedCapture relaxed;
  bool fits = exec && context == &currentContext() && next.predecessors == held.predecessors;
  for (size_t position = 0; fits && position < nodes.size(); ++position)
    fits = updateNode(nodes[position], held.tasks[position], next.tasks[position]);
  if (!fits)
    instantiate(std::move(next));
  return fits;
} catch (...) {
  clear();
  throw;
}

void Graph::upload() const {
  RelaxedCapture relaxed;
  check(driver().GraphUpload(exec, SpareStream().stream), "upload a graph");
}

void Graph::launch(CUstream stream) const {
  check(driver().GraphLaunch(exec, stream), "launch a graph");
  count(GNNC_COUNT_GRAPH_LAUNCHES);
}

} // namespace gnnc::runtime::cuda
