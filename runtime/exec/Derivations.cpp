#include "exec/Derivations.h"

#include "base/Tensor.h"
#include "graph/Derive.h"
#include "graph/Teams.h"

#include <array>

namespace gnnc::runtime::run {

bool Derivations::isForTeam(gnnc_derivation_t derivation, const gnnc_graph_t &graph) const {
  return host.device != GNNC_DEVICE_CPU && graph::suitsTeam(derivation, graph);
}

std::vector<Array> Derivations::add(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                    const Array *status) {
  std::vector<Array> outputs;
  std::vector<gnnc_tensor_t> views = derivedOutputs(derivation, graph, host.device);
  for (gnnc_tensor_t &view : views) {
    bool isGiven = status && &view == &views.back();
    outputs.push_back(isGiven ? *status : host.allocate(view.dtype, shapeOf(view)));
    view = outputs.back().tensor();
  }
  if (isForTeam(derivation, graph)) {
    forTeams.push_back(checkedDerivation(derivation, graph, views));
    return outputs;
  }
  // A graph and its reverse are of one size, so this reads nothing that waits for a team.
  host.performInWorkspace([&](const graph::Request &room) {
    if (room.onlyMeasure)
      return derivationWorkspace(derivation, graph, views, host.device);
    derive(derivation, graph, views,
           {host.device, room.stream, room.workspace, room.workspaceBytes});
    return room.workspaceBytes;
  });
  return outputs;
}

void Derivations::finish() {
  if (!forTeams.empty())
    host.performInWorkspace([&](const graph::Request &room) {
      return graph::runInTeams({.derivations = forTeams}, room, host.device);
    });
  forTeams.clear();
}

SortedLists sortLists(Host &host, std::span<const gnnc_graph_t> lists, bool areTrusted) {
  // A status has three words, and is aligned to 16 bytes.
  constexpr int64_t kRowWords = 4;
  SortedLists sorted{{}, host.allocate(GNNC_INT64, std::array{std::ssize(lists), kRowWords})};
  Derivations derivations(host);
  auto begin = [&](gnnc_derivation_t derivation, int64_t at) {
    Array status = sorted.statuses.row(at).prefix(3);
    std::vector<Array> csc = derivations.add(derivation, lists[at], &status);
    csc.pop_back();
    return csc;
  };
  // A team sorts only if its check finds that it must. For the others the host decides.
  for (int64_t at = 0; at < std::ssize(lists); ++at) {
    bool maySort = !areTrusted && derivations.isForTeam(GNNC_DERIVE_FROM_EDGES, lists[at]);
    sorted.graphs.push_back(
        begin(maySort ? GNNC_DERIVE_FROM_EDGES : GNNC_DERIVE_FROM_SORTED_EDGES, at));
  }
  derivations.finish();
  if (areTrusted)
    return sorted;
  sorted.known = host.read(sorted.statuses);
  for (int64_t at = 0; at < std::ssize(lists); ++at)
    if (int64_t &fault = sorted.known[at * kRowWords]; fault == GNNC_FAULT_UNSORTED) {
      sorted.graphs[at].clear(); // so that the sort can have their memory
      sorted.graphs[at] = begin(GNNC_DERIVE_FROM_EDGES, at);
      fault = GNNC_FAULT_NONE;
    }
  return sorted;
}

} // namespace gnnc::runtime::run
