#include "exec/Derivations.h"

#include "base/Error.h"
#include "base/Tensor.h"
#include "graph/Derive.h"
#include "graph/Teams.h"

#include <array>

namespace gnnc::runtime::run {

bool Derivations::isForTeam(gnnc_derivation_t derivation, const gnnc_graph_t &graph) const {
  return host.device != GNNC_DEVICE_CPU && graph::suitsTeam(derivation, graph);
}

std::vector<Array> Derivations::add(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                    const OfList *list) {
  std::vector<Array> outputs;
  std::vector<gnnc_tensor_t> views = derivedOutputs(derivation, graph, host.device);
  for (gnnc_tensor_t &view : views) {
    bool isStatus = list && &view == &views.back();
    outputs.push_back(isStatus ? list->status : host.allocate(view.dtype, shapeOf(view)));
    view = outputs.back().tensor();
  }
  graph::Derivation checked = checkedDerivation(derivation, graph, views);
  if (list)
    checked.list = list->rows;
  // A graph and its reverse are of one size, so what runs now reads nothing that waits for a team.
  if (isForTeam(derivation, graph))
    forTeams.push_back(checked);
  else
    host.performInWorkspace([&](const graph::Request &room) {
      size_t bytes = runDerivation(checked, room, host.device);
      require(bytes != SIZE_MAX, "a derivation needs more workspace than it measured");
      return bytes;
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

SortedLists sortLists(Host &host, std::span<const ListOfEdges> lists, bool areTrusted) {
  // A status has three words, and is aligned to 16 bytes.
  constexpr int64_t kRowWords = 4;
  SortedLists sorted{{}, host.allocate(GNNC_INT64, std::array{std::ssize(lists), kRowWords})};
  Derivations derivations(host);
  auto begin = [&](gnnc_derivation_t derivation, int64_t at) {
    Derivations::OfList list{lists[at].rows, sorted.statuses.row(at).prefix(3)};
    std::vector<Array> csc = derivations.add(derivation, lists[at].graph, &list);
    csc.pop_back();
    return csc;
  };
  // A team sorts only if its check finds that it must. For the others the host decides.
  for (int64_t at = 0; at < std::ssize(lists); ++at) {
    bool maySort = !areTrusted && derivations.isForTeam(GNNC_DERIVE_FROM_EDGES, lists[at].graph);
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
