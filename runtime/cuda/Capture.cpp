#include "cuda/Capture.h"

#include "base/Profiling.h"
#include "cuda/Limits.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

namespace gnnc::runtime::cuda {
namespace {

struct SpareStreams {
  std::mutex mutex;
  std::multimap<const Context *, CUstream> byContext;
};

SpareStreams &spareStreams() {
  static auto *streams = new SpareStreams;
  return *streams;
}

/// Every attribute that cuda.h allows on a kernel node.
constexpr std::array kNodeAttributes = {CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
                                        CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                        CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                                        CU_LAUNCH_ATTRIBUTE_PRIORITY,
                                        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
                                        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                        CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
                                        CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
                                        CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                        CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING};

void describeKernelNode(CUgraphNode node, std::vector<uint64_t> &words) {
  CUDA_KERNEL_NODE_PARAMS parameters{};
  check(driver().GraphKernelNodeGetParams(node, &parameters), "describe a captured kernel");
  for (uint32_t blocks : requiredCluster({.device = currentContext().device,
                                          .handle = parameters.kern,
                                          .function = parameters.func}))
    words.push_back(blocks);
  for (CUlaunchAttributeID attribute : kNodeAttributes) {
    // A device that lacks an attribute refuses it for every node alike.
    CUlaunchAttributeValue value{};
    words.push_back(driver().GraphKernelNodeGetAttribute(node, attribute, &value));
    auto bytes = std::bit_cast<std::array<uint64_t, sizeof value / sizeof(uint64_t)>>(value);
    words.insert(words.end(), bytes.begin(), bytes.end());
  }
}

Structure structureOf(CUgraph graph) {
  const Driver &api = driver();
  constexpr const char *kAction = "describe a captured call";
  size_t count = 0;
  check(api.GraphGetNodes(graph, nullptr, &count), kAction);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0)
    check(api.GraphGetNodes(graph, nodes.data(), &count), kAction);

  std::vector<uint64_t> words = {count};
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    check(api.GraphNodeGetType(node, &type), kAction);
    words.push_back(type);
    // The driver itself refuses a copy or fill that it cannot update.
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
      describeKernelNode(node, words);
    else if (type != CU_GRAPH_NODE_TYPE_MEMSET && type != CU_GRAPH_NODE_TYPE_MEMCPY &&
             type != CU_GRAPH_NODE_TYPE_EMPTY)
      return {};
  }

  check(api.GraphGetEdges(graph, nullptr, nullptr, nullptr, &count), kAction);
  std::vector<CUgraphNode> from(count), to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count > 0)
    check(api.GraphGetEdges(graph, from.data(), to.data(), data.data(), &count), kAction);
  for (size_t edge = 0; edge < count; ++edge) {
    for (CUgraphNode end : {from[edge], to[edge]})
      words.push_back(std::ranges::find(nodes, end) - nodes.begin());
    words.push_back(std::bit_cast<uint64_t>(data[edge]));
  }
  return {std::move(words), /*isKnown=*/true};
}

} // namespace

SpareStream::SpareStream() {
  auto &[mutex, byContext] = spareStreams();
  std::lock_guard lock(mutex);
  if (auto found = byContext.extract(&context))
    stream = found.mapped();
  else
    check(driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
}

SpareStream::~SpareStream() {
  auto &[mutex, byContext] = spareStreams();
  std::lock_guard lock(mutex);
  byContext.emplace(&context, stream);
}

CapturedCall::CapturedCall(const task::Library &library) : graph(nullptr, driver().GraphDestroy) {
  const Driver &api = driver();
  SpareStream spare;
  check(api.StreamBeginCapture(spare.stream, CU_STREAM_CAPTURE_MODE_RELAXED), "begin a capture");
  std::exception_ptr failure;
  try {
    call(library, spare.stream);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  CUresult result = api.StreamEndCapture(spare.stream, &captured);
  graph.reset(captured);
  if (failure)
    std::rethrow_exception(failure);
  check(result, "capture a library call");
  count(GNNC_COUNT_CAPTURES);
  structure = structureOf(captured);
}

} // namespace gnnc::runtime::cuda
