#include "exec/Graph.h"

#include "base/Error.h"
#include "base/Tensor.h"
#include "exec/Derivations.h"
#include "graph/Derive.h"

#include <algorithm>
#include <ranges>

namespace gnnc::runtime::run {

using format::Origin;

Graph::Graph(std::shared_ptr<Host> host, Contents own, bool isTransient)
    : Topology(std::move(host), own.csc[0].tensor().dtype,
               {own.sources, own.csc[0].shape()[0] - 1, own.csc[1].shape()[0]}, isTransient),
      contents(std::move(own)) {}

GraphRef Graph::fromHost(int device, const gnnc_graph_t &graph) {
  gnnc_derivation_t derivation = graph.offsets ? GNNC_DERIVE_CHECKED_COPY : GNNC_DERIVE_FROM_EDGES;
  std::vector<Array> csc = Host::ofRuntime(GNNC_DEVICE_CPU)->derive(derivation, graph);
  reportFault(derivation, graph, csc.back().readIndices().data());
  csc.resize(!graph.offsets || graph.edge_ids ? 3 : 2);
  for (Array &array : csc)
    array = array.on(device);
  return std::make_shared<Graph>(Host::ofRuntime(device), Contents{graph.num_src, std::move(csc)});
}

GraphRef Graph::fromEdges(const std::shared_ptr<Host> &host, const Array &edges, int64_t sources,
                          int64_t destinations) {
  const gnnc_tensor_t &list = edges.tensor();
  require(list.rank == 2 && list.shape[0] == 2 && hasLayout(list, 1, 0),
          "a list of edges must be contiguous, with the shape [2, E]");
  gnnc_graph_t graph{list.dtype, sources, destinations, list.shape[1]};
  graph.edge_list = list.data;
  std::vector<Array> csc = host->derive(GNNC_DERIVE_FROM_EDGES, graph);
  reportFault(GNNC_DERIVE_FROM_EDGES, graph, host->read(csc.back()).data());
  csc.pop_back();
  return std::make_shared<Graph>(host, Contents{sources, std::move(csc)});
}

/// Offsets, neighbours and a status.
static std::vector<Array> deriveLookup(Host &host, const Array &ids, int64_t rows) {
  const gnnc_tensor_t &given = ids.tensor();
  require(hasLayout(given, 1, 0), "indices must be contiguous");
  int64_t count = 1;
  for (int64_t size : ids.shape())
    count *= size;
  return host.derive(GNNC_DERIVE_LOOKUP, {given.dtype, rows, 1, count, nullptr, given.data});
}

GraphRef Graph::lookup(const std::shared_ptr<Host> &host, const Array &ids, int64_t rows) {
  std::vector<Array> made = deriveLookup(*host, ids, rows);
  reportFault(GNNC_DERIVE_LOOKUP, {.num_src = rows}, host->read(made[2]).data());
  return std::make_shared<Graph>(host, Contents{rows, {made[0], made[1]}});
}

GraphRef Graph::pair(const std::shared_ptr<Host> &host, Topology &from, Topology &to) {
  require(from.indexType == to.indexType && from.counts[2] == to.counts[2],
          "the two ends of a graph's edges must be equally many indices of one type");
  Array sources = from.part(GNNC_PART_NEIGHBOURS), destinations = to.part(GNNC_PART_NEIGHBOURS);
  ListOfEdges list{
      {from.indexType, from.counts[0], to.counts[0], from.counts[2]},
      {sources.tensor().data, destinations.tensor().data, from.indexType == GNNC_INT64}};
  list.graph.edge_list = sources.tensor().data;
  SortedLists sorted = sortLists(*host, std::span(&list, 1), /*areTrusted=*/false);
  return std::make_shared<Graph>(host, Contents{from.counts[0], std::move(sorted.graphs[0])});
}

gnnc_graph_t Graph::inputOf(gnnc_derivation_t derivation) const {
  if (derivation == GNNC_DERIVE_RAMP)
    return {indexType, 0, counts[2], counts[2]};
  const std::vector<Array> &csc = contents.csc;
  return {indexType,
          counts[0],
          counts[1],
          counts[2],
          csc[0].tensor().data,
          csc[1].tensor().data,
          isMapped() ? csc[2].tensor().data : nullptr};
}

std::vector<Array> Graph::derive(gnnc_derivation_t derivation) const {
  return host->derive(derivation, inputOf(derivation));
}

std::optional<Graph::Recipe> Graph::recipeOf(gnnc_part_t part) const {
  switch (part) {
  case GNNC_PART_OFFSETS:
  case GNNC_PART_NEIGHBOURS:
    return std::nullopt;
  case GNNC_PART_EDGE_IDS:
    return isMapped() ? std::nullopt : std::optional(Recipe{GNNC_DERIVE_RAMP, part});
  case GNNC_PART_DEGREES:
    return Recipe{GNNC_DERIVE_DEGREES, part};
  case GNNC_PART_ITEMS:
  case GNNC_PART_SPLITS:
    return Recipe{GNNC_DERIVE_WORK_LIST, GNNC_PART_ITEMS};
  case GNNC_PART_SOURCES:
  case GNNC_PART_DESTINATIONS:
    if (part == GNNC_PART_SOURCES && !isMapped())
      return std::nullopt;
    return Recipe{GNNC_DERIVE_EDGE_LIST, GNNC_PART_SOURCES};
  default:
    fail(GNNC_INVALID_ARTIFACT, "a graph has no part ", part);
  }
}

Array Graph::part(gnnc_part_t part) {
  std::optional<Recipe> recipe = recipeOf(part);
  if (!recipe)
    return contents.csc[part == GNNC_PART_OFFSETS ? 0 : part == GNNC_PART_EDGE_IDS ? 2 : 1];
  auto make = [&] {
    std::vector<Array> made = derive(recipe->derivation);
    if (recipe->first == GNNC_PART_ITEMS && !contents.groups.empty() && !host->isCapturing())
      made[0] = host->orderByGroup(made[0], contents.groups[1], counts[2]);
    return made;
  };
  // Both ends of the edges are rows of one array.
  if (recipe->first == GNNC_PART_SOURCES)
    return keptArray(recipe->first, 0, make).row(part - recipe->first);
  return keptArray(recipe->first, part - recipe->first, make);
}

void Graph::prepare(std::span<const Need> needs) {
  std::optional<Derivations> derivations;
  // Nothing is kept before it has been launched, since another thread could then read it.
  std::vector<std::pair<Graph *, Kept>> made;
  auto provide = [&](Graph &graph, gnnc_part_t part, Lineage lineage,
                     gnnc_derivation_t derivation) -> GraphRef {
    if (std::shared_ptr<const Kept> found = graph.use(part, lineage))
      return found->graph;
    for (const auto &[owner, kept] : std::views::reverse(made))
      if (owner == &graph && kept.part == part)
        return kept.graph;
    if (!graph.contents.groups.empty() || graph.host->isCapturing() != graph.isTransient ||
        (derivations && &derivations->host != graph.host.get()))
      return nullptr;
    if (!derivations)
      derivations.emplace(*graph.host);
    Kept &kept = made.emplace_back(&graph, graph.madeNow(part, lineage)).second;
    kept.arrays = derivations->add(derivation, graph.inputOf(derivation));
    return derivation == GNNC_DERIVE_REVERSE ? kept.graph = graph.reversed(kept.arrays) : nullptr;
  };
  // Reverses that are kept already, since `made` may point to them.
  std::vector<GraphRef> held;
  for (auto [graph, part, isReversed] : needs) {
    if (isReversed) {
      held.push_back(provide(*graph, GNNC_PART_DATA, {Origin::Reverse}, GNNC_DERIVE_REVERSE));
      graph = static_cast<Graph *>(held.back().get());
    }
    if (std::optional<Recipe> recipe = graph ? graph->recipeOf(part) : std::nullopt)
      provide(*graph, recipe->first, {}, recipe->derivation);
  }
  if (derivations)
    derivations->finish();
  for (auto &[owner, kept] : made)
    owner->add(kept);
}

void Graph::trimOwnWorkList() {
  Array items = part(GNNC_PART_ITEMS), splits = part(GNNC_PART_SPLITS);
  if (splits.shape()[0] == 0 || host->read(splits.row(0))[0] >= 0)
    return;
  Kept trimmed = madeNow(GNNC_PART_ITEMS);
  trimmed.arrays = {items.prefix(counts[1]), splits.prefix(0)};
  replace(std::move(trimmed));
}

void Graph::trimWorkLists() {
  if (isTrimmed || isTransient || host->isCapturing())
    return;
  trimOwnWorkList();
  static_cast<Graph &>(*derived({Origin::Reverse})).trimOwnWorkList();
  isTrimmed = true;
}

std::shared_ptr<Graph> Graph::child(Contents own) const {
  auto graph = std::make_shared<Graph>(host, std::move(own), host->isCapturing());
  graph->doubts = doubts;
  return graph;
}

std::shared_ptr<Graph> Graph::copy() {
  std::shared_ptr<Graph> same = child(contents);
  same->copyFrom(*this, [](const GraphRef &graph) { return static_cast<Graph &>(*graph).copy(); });
  return same;
}

void Graph::adopt(gnnc_part_t part, std::vector<Array> arrays) {
  replace({part, {}, std::move(arrays)});
}

void Graph::adopt(Lineage lineage, std::shared_ptr<Graph> graph) {
  replace({GNNC_PART_DATA, lineage, {}, std::move(graph)});
}

std::shared_ptr<Graph> Graph::reversed(std::vector<Array> csc) {
  std::shared_ptr<Graph> other = child({counts[1],
                                        std::move(csc),
                                        contents.changes,
                                        {contents.groups.rbegin(), contents.groups.rend()}});
  // Reversing again must restore the order within rows. A second graph does that without a cycle.
  other->adopt({Origin::Reverse}, child(contents));
  return other;
}

std::shared_ptr<Graph> Graph::withoutLoops() {
  require(!host->isCapturing(), "removing self loops waits for their count, which cannot be "
                                "captured; call remove_self_loops() on the graph beforehand");
  std::vector<Array> made = derive(GNNC_DERIVE_REMOVE_LOOPS);
  int64_t after = host->read(made[4])[0];
  Contents own = contents;
  own.changes.push_back({counts[2], made[3].prefix(after)});
  own.csc = {made[0], made[1].prefix(after), made[2].prefix(after)};
  own.csc.resize(contents.csc.size());
  return child(std::move(own));
}

std::shared_ptr<Graph> Graph::lookupOfChange(Lineage lineage) {
  auto [origin, age] = lineage;
  auto changes = contents.changes.rbegin();
  if (age < 0 || age >= std::ssize(contents.changes) ||
      changes[age].kept.has_value() != (origin == Origin::KeptEdges))
    fail(GNNC_INVALID_ARTIFACT, "the artifact refers to a change of edges that did not happen");
  int64_t before = changes[age].edgesBefore;
  if (const std::optional<Array> &kept = changes[age].kept) {
    std::vector<Array> made = deriveLookup(*host, *kept, before);
    return child({before, {made[0], made[1]}});
  }
  // Older edges are spread over the rows, so that none is a hub.
  int64_t after = age > 0 ? changes[age - 1].edgesBefore : counts[2], loops = after - before;
  return child({origin == Origin::LoopDestinations ? counts[1] : loops,
                host->derive(GNNC_DERIVE_CYCLIC_LOOKUP, {indexType, before, loops, after})});
}

void Graph::makeGraph(Kept &made) {
  std::shared_ptr<Graph> graph;
  Origin origin = made.lineage.origin;
  if (origin == Origin::Reverse) {
    graph = reversed(derive(GNNC_DERIVE_REVERSE));
  } else if (origin == Origin::RemoveLoops) {
    graph = withoutLoops();
  } else if (origin == Origin::AddLoops) {
    Contents own = contents;
    own.csc = derive(GNNC_DERIVE_ADD_LOOPS);
    own.changes.push_back({counts[2]});
    graph = child(std::move(own));
  } else if (origin == Lineage::kRenumbered) {
    graph = child({counts[0], {contents.csc[0], contents.csc[1]}});
  } else {
    graph = lookupOfChange(made.lineage);
  }
  made.arrays = graph->contents.csc;
  made.graph = std::move(graph);
}

} // namespace gnnc::runtime::run
