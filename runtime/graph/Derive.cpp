// Checks a derivation's arguments, and hands it to the device's executor.

#include "graph/Derive.h"

#include "base/Error.h"
#include "base/Tensor.h"
#include "driver/Context.h"
#include "graph/CpuExecutor.h"
#include "graph/GpuLibrary.h"
#include "graph/Outputs.h"

#include <vector>

namespace gnnc::runtime {
namespace {

/// Keeps every product of a count and an element's size within 64 bits.
constexpr int64_t kLargestCount = int64_t{1} << 40;
constexpr int64_t kLargestCapacity = int64_t{1} << 30;
constexpr int64_t kWidestTable = 1024;

void checkLimits(gnnc_derivation_t derivation, const gnnc_graph_t &g, int64_t chosenLength) {
  if (derivation == GNNC_DERIVE_WORK_LIST)
    require(chosenLength >= 0 && chosenLength < kLargestCapacity, "a work list cannot have ",
            chosenLength, " splits");
  if (derivation == GNNC_DERIVE_BY_DETOURS || derivation == GNNC_DERIVE_WITH_REVERSE)
    require(g.num_edges <= kWidestTable && g.num_dst <= g.num_src, "a table has at most ",
            kWidestTable, " neighbours in a row, and no more destinations than sources");
  if (derivation == GNNC_DERIVE_WITH_REVERSE)
    require(g.index_type == GNNC_INT64 || g.num_src * g.num_edges <= INT32_MAX,
            "a table of int32 may have at most 2^31 - 1 entries");
}

void checkCount(gnnc_dtype_t indexType, int64_t count) {
  int64_t largest = indexType == GNNC_INT32 ? INT32_MAX : kLargestCount;
  require(count >= 0 && count <= largest, "a graph with ",
          indexType == GNNC_INT32 ? "int32" : "int64", " indices can count from 0 to ", largest,
          ", but this one needs ", count);
}

graph::Derivation withShapesChecked(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                    std::span<const gnnc_tensor_t> outputs) {
  checkCounts(graph);
  int64_t chosenLength = outputs.back().shape[0];
  checkLimits(derivation, graph, chosenLength);
  std::vector expected =
      graph::outputsOf<int64_t>(derivation, {graph.num_src, graph.num_dst, graph.num_edges},
                                graph.edge_ids != nullptr, chosenLength);
  require(!expected.empty(), "unknown derivation ", derivation);
  require(outputs.size() == expected.size(), "this derivation has ", expected.size(),
          " outputs, not ", outputs.size());
  graph::Derivation checked{derivation, graph, {}, chosenLength};
  for (size_t index = 0; index < outputs.size(); ++index) {
    checked.outputs[index] = outputs[index].data;
    checkCount(graph.index_type, expected[index].shape[0]);
    checkTypeAndShape("an output", outputs[index], expected[index].typeFor(graph.index_type),
                      expected[index].shape);
  }
  return checked;
}

} // namespace

size_t runDerivation(const graph::Derivation &derivation, const graph::Request &request,
                     int device) {
  if (device == GNNC_DEVICE_CPU) {
    try {
      return graph::run<graph::CpuExecutor>(derivation, request);
    } catch (const std::length_error &) {
      return SIZE_MAX;
    }
  }

  cuda::DeviceScope scope(device, static_cast<CUstream>(request.stream));
  // The library loads its kernels when they are first used.
  cuda::RelaxedCapture relaxed;
  static const auto onGpu = onGpuNamed<decltype(gnnc_derive_on_gpu)>("gnnc_derive_on_gpu");
  size_t bytes = 0;
  if (const char *problem = onGpu(&derivation, &request, &bytes))
    fail(GNNC_DEVICE_ERROR, "CUDA cannot prepare the graph: ", problem);
  return bytes;
}

void checkCounts(const gnnc_graph_t &graph) {
  require(graph.index_type == GNNC_INT32 || graph.index_type == GNNC_INT64,
          "a graph's index type must be int32 or int64");
  for (int64_t count : {graph.num_src, graph.num_dst, graph.num_edges})
    checkCount(graph.index_type, count);
}

std::vector<gnnc_tensor_t> derivedOutputs(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                          int device) {
  checkCounts(graph);
  graph::Counts<int64_t> counts{graph.num_src, graph.num_dst, graph.num_edges};
  int64_t length = graph::usualLength(derivation, counts, device != GNNC_DEVICE_CPU);
  std::vector<gnnc_tensor_t> outputs;
  for (const auto &output : outputsOf(derivation, counts, graph.edge_ids != nullptr, length))
    outputs.push_back(contiguous(nullptr, output.typeFor(graph.index_type), output.shape));
  require(!outputs.empty(), "unknown derivation ", derivation);
  return outputs;
}

void reportFault(gnnc_derivation_t derivation, const gnnc_graph_t &graph, const int64_t *status) {
  int64_t fault = status[0], at = status[1], value = status[2];
  require(fault == GNNC_FAULT_NONE || derivation != GNNC_DERIVE_LOOKUP, "index ", value,
          ", at position ", at, ", is out of bounds for an axis of size ", graph.num_src);
  require(fault != GNNC_FAULT_UNSORTED, "the edges are not in the order of their destinations");
  require(fault != GNNC_FAULT_FIRST_OFFSET, "offsets[0] is ", value, ", but must be 0");
  require(fault != GNNC_FAULT_DECREASING_OFFSET, "offsets[", at, "] is ", value,
          ", less than the entry before it");
  require(fault != GNNC_FAULT_LAST_OFFSET, "offsets[", at, "] is ", value,
          ", but must be the number of edges, ", graph.num_edges);
  require(fault != GNNC_FAULT_SOURCE_RANGE, "the source at position ", at, " is ", value,
          ", but there are ", graph.num_src, " source nodes");
  require(fault != GNNC_FAULT_DESTINATION_RANGE, "the destination at position ", at, " is ", value,
          ", but there are ", graph.num_dst, " destination nodes");
  require(fault == GNNC_FAULT_NONE, "edge_ids[", at, "] is ", value,
          ", but the ids must be a permutation of the edges");
}

size_t derivationWorkspace(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                           std::span<const gnnc_tensor_t> outputs, int device) {
  return runDerivation(withShapesChecked(derivation, graph, outputs), {.onlyMeasure = true},
                       device);
}

graph::Derivation checkedDerivation(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                    std::span<const gnnc_tensor_t> outputs) {
  graph::Derivation checked = withShapesChecked(derivation, graph, outputs);
  auto checkInput = [&](const void *array, bool isNeeded, const char *name) {
    require(array || !isNeeded, "the graph's ", name, " is null");
    require(reinterpret_cast<uintptr_t>(array) % elementBytes(graph.index_type) == 0,
            "the graph's ", name, " is misaligned");
  };
  bool readsList =
      derivation == GNNC_DERIVE_FROM_EDGES || derivation == GNNC_DERIVE_FROM_SORTED_EDGES;
  bool readsCsc = !readsList && derivation < GNNC_DERIVE_RAMP;
  bool isOfTable = derivation == GNNC_DERIVE_BY_DETOURS || derivation == GNNC_DERIVE_WITH_REVERSE;
  bool readsTable = (isOfTable && graph.num_src > 0) || derivation == GNNC_DERIVE_LOOKUP;
  checkInput(graph.offsets, readsCsc, "offsets");
  checkInput(graph.neighbours, (readsCsc || readsTable) && graph.num_edges > 0, "neighbours");
  checkInput(graph.edge_ids, false, "edge_ids");
  checkInput(graph.edge_list, readsList && graph.num_edges > 0, "edge_list");
  for (const gnnc_tensor_t &output : outputs)
    require(hasLayout(output, 16, 0),
            "outputs must be contiguous, not null, and aligned to 16 bytes");
  if (readsList)
    checked.list = {graph.edge_list,
                    static_cast<const char *>(graph.edge_list) +
                        graph.num_edges * elementBytes(graph.index_type),
                    graph.index_type == GNNC_INT64};
  return checked;
}

void derive(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
            std::span<const gnnc_tensor_t> outputs, const gnnc_context_t &context) {
  graph::Derivation checked = checkedDerivation(derivation, graph, outputs);
  checkWorkspace(context, context.workspace_bytes);
  // Measuring takes as long as launching, so it is done again only to report a shortfall.
  if (runDerivation(checked, {context.stream, context.workspace, context.workspace_bytes},
                    context.device) == SIZE_MAX)
    checkWorkspace(context, derivationWorkspace(derivation, graph, outputs, context.device));
}

} // namespace gnnc::runtime
