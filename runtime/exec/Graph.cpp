#include "exec/Graph.h"

#include "base/Error.h"
#include "graph/Derive.h"

#include <algorithm>

namespace gnnc::runtime::run {

static void deriveInto(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                       const std::vector<Array> &outputs) {
  int device = outputs[0].device();
  std::vector<gnnc_tensor_t> views;
  views.reserve(outputs.size());
  for (const Array &output : outputs)
    views.push_back(output.tensor());
  Array workspace = Array::ofBytes(device, derivationWorkspace(derivation, graph, views, device));
  derive(derivation, graph, views, {device, nullptr, workspace.tensor().data, workspace.bytes()});
  synchronize(device);
}

static void reportFault(const std::vector<int64_t> &status, const gnnc_graph_t &graph) {
  int64_t fault = status[0], at = status[1], value = status[2];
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

/// Chunks as long as the Python package's, since their length decides the order of sums.
static int64_t splitCapacity(int64_t edges, int device) {
  return edges / 2048 + (device == GNNC_DEVICE_CPU ? 0 : std::min<int64_t>(edges / 64, 11000)) + 2;
}

static bool isRamp(const Array &array) {
  int64_t next = 0;
  return std::ranges::all_of(array.readIndices(), [&](int64_t index) { return index == next++; });
}

Graph::Graph(int64_t sources, std::vector<Array> csc, std::vector<Change> changes)
    : sources(sources), csc(std::move(csc)), changes(std::move(changes)) {}

GraphRef Graph::fromHost(int device, const gnnc_graph_t &graph) {
  require(graph.index_type == GNNC_INT32 || graph.index_type == GNNC_INT64,
          "a graph's index type must be int32 or int64");
  int64_t largest = graph.index_type == GNNC_INT32 ? INT32_MAX - 1 : int64_t{1} << 40;
  for (int64_t count : {graph.num_src, graph.num_dst, graph.num_edges})
    require(count >= 0 && count <= largest, "with this index type a graph can count from 0 to ",
            largest, ", but this one needs ", count);

  bool isMapped = !graph.offsets || graph.edge_ids;
  std::vector<Array> csc;
  for (int64_t length : {graph.num_dst + 1, graph.num_edges, isMapped ? graph.num_edges : 0})
    csc.push_back({GNNC_DEVICE_CPU, graph.index_type, {length}});
  csc.push_back({GNNC_DEVICE_CPU, GNNC_INT64, {3}});
  deriveInto(graph.offsets ? GNNC_DERIVE_CHECKED_COPY : GNNC_DERIVE_FROM_EDGES, graph, csc);
  reportFault(csc.back().readIndices(), graph);
  csc.resize(isMapped ? 3 : 2);
  for (Array &array : csc)
    array = array.on(device);
  return std::make_shared<Graph>(graph.num_src, std::move(csc));
}

GraphRef Graph::lookup(const Array &ids, int64_t rows) {
  Array offsets = Array::ofIndices(ids.device(), ids.tensor().dtype, {0, ids.shape()[0]});
  return std::make_shared<Graph>(rows, std::vector{offsets, ids});
}

std::array<int64_t, 3> Graph::counts() const {
  return {sources, csc[0].shape()[0] - 1, csc[1].shape()[0]};
}

template <typename Value, typename Make>
Value Graph::cached(std::map<std::string, Value> &cache, const std::string &key, Make make) const {
  std::lock_guard lock(deriving);
  auto found = cache.find(key);
  return found != cache.end() ? found->second : cache.emplace(key, make()).first->second;
}

bool Graph::isInCscOrder() const {
  return csc.size() == 2 || cached(facts, "order", [&] { return isRamp(csc[2]); });
}

bool Graph::isPooling() const {
  return cached(facts, "pooling",
                [&] { return counts()[2] == sources && isRamp(part(GNNC_PART_SOURCES)); });
}

Array Graph::indices(const std::vector<int64_t> &shape) const {
  return {device(), indexType(), shape};
}

std::vector<Array> Graph::newCsc(int64_t rows, int64_t edges) const {
  return {indices({rows + 1}), indices({edges}), indices({edges})};
}

std::vector<Array> Graph::derive(gnnc_derivation_t derivation, std::vector<Array> outputs) const {
  deriveInto(derivation,
             {indexType(), sources, counts()[1], counts()[2], csc[0].tensor().data,
              csc[1].tensor().data, csc.size() == 3 ? csc[2].tensor().data : nullptr},
             outputs);
  return outputs;
}

Array Graph::part(gnnc_part_t part) const {
  int64_t rows = counts()[1], edges = counts()[2], splits = splitCapacity(edges, device());
  auto derived = [&](gnnc_derivation_t derivation,
                     const std::vector<std::vector<int64_t>> &shapes) {
    return cached(arrays, std::to_string(derivation), [&] {
      std::vector<Array> outputs;
      outputs.reserve(shapes.size());
      for (const std::vector<int64_t> &shape : shapes)
        outputs.push_back(indices(shape));
      return derive(derivation, outputs);
    });
  };
  switch (part) {
  case GNNC_PART_OFFSETS:
  case GNNC_PART_NEIGHBOURS:
    return csc[part - GNNC_PART_OFFSETS];
  case GNNC_PART_EDGE_IDS:
    return csc.size() == 3 ? csc[2] : derived(GNNC_DERIVE_RAMP, {{edges}})[0];
  case GNNC_PART_DEGREES:
    return derived(GNNC_DERIVE_DEGREES, {{rows}})[0];
  case GNNC_PART_ITEMS:
  case GNNC_PART_SPLITS:
    return derived(GNNC_DERIVE_WORK_LIST,
                   {{rows + splits, 4}, {splits, 4}})[part - GNNC_PART_ITEMS];
  case GNNC_PART_SOURCES:
  case GNNC_PART_DESTINATIONS:
    return derived(GNNC_DERIVE_EDGE_LIST, {{2, edges}})[0].slice((part - GNNC_PART_SOURCES) * edges,
                                                                 edges);
  default:
    fail(GNNC_INVALID_ARTIFACT, "a graph has no part ", part);
  }
}

GraphRef Graph::reverse() const {
  return cached(graphs, "reverse", [&] {
    auto reversed = std::make_shared<Graph>(
        counts()[1], derive(GNNC_DERIVE_REVERSE, newCsc(sources, counts()[2])), changes);
    // Reversing again must restore the order within rows. A twin does that without a cycle.
    reversed->graphs["reverse"] = std::make_shared<Graph>(sources, csc, changes);
    return reversed;
  });
}

GraphRef Graph::withoutLoops() const {
  return cached(graphs, "without loops", [&] {
    int64_t before = counts()[2];
    std::vector<Array> made = newCsc(counts()[1], before);
    made.insert(made.end(), {indices({before}), Array(device(), GNNC_INT64, {1})});
    int64_t after = derive(GNNC_DERIVE_REMOVE_LOOPS, made).back().readIndices()[0];
    std::vector<Change> history = changes;
    history.push_back({before, after, made[3].slice(0, after)});
    made = {made[0], made[1].slice(0, after), made[2].slice(0, after)};
    made.resize(csc.size());
    return std::make_shared<Graph>(sources, made, history);
  });
}

GraphRef Graph::withLoops() const {
  return cached(graphs, "with loops", [&] {
    int64_t rows = counts()[1], before = counts()[2], after = before + std::min(sources, rows);
    std::vector<Change> history = changes;
    history.push_back({before, after});
    return std::make_shared<Graph>(sources, derive(GNNC_DERIVE_ADD_LOOPS, newCsc(rows, after)),
                                   history);
  });
}

GraphRef Graph::renumbered() const {
  return cached(graphs, "renumbered",
                [&] { return std::make_shared<Graph>(sources, std::vector{csc[0], csc[1]}); });
}

const Graph::Change &Graph::change(int64_t age, bool addedLoops) const {
  if (age < 0 || age >= std::ssize(changes) || changes.rbegin()[age].kept.has_value() == addedLoops)
    fail(GNNC_INVALID_ARTIFACT, "the artifact refers to a change of edges that did not happen");
  return changes.rbegin()[age];
}

GraphRef Graph::keptEdges(int64_t age) const {
  return cached(graphs, concat("kept ", age), [&] {
    const Change &removal = change(age, /*addedLoops=*/false);
    return lookup(*removal.kept, removal.edgesBefore);
  });
}

GraphRef Graph::loopRows(int64_t age, bool forEachDestination) const {
  return cached(graphs, concat("loops ", age, " ", forEachDestination), [&] {
    const Change &addition = change(age, /*addedLoops=*/true);
    int64_t loops = addition.edgesAfter - addition.edgesBefore;
    // Older edges are spread over the rows, so that none is a hub.
    std::vector<int64_t> rows(addition.edgesAfter);
    for (int64_t edge = 0; edge < addition.edgesAfter; ++edge)
      rows[edge] = ((edge - addition.edgesBefore) % loops + loops) % loops;
    return lookup(Array::ofIndices(device(), indexType(), rows),
                  forEachDestination ? counts()[1] : loops);
  });
}

} // namespace gnnc::runtime::run
