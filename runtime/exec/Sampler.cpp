#include "exec/Sampler.h"

#include "base/Error.h"
#include "graph/sampling/Steps.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace gnnc::runtime::run {
namespace {

/// Beyond this many edges, waiting to learn their number costs less than room for them all.
constexpr int64_t kMostEdgesUncounted = 1 << 22;
constexpr int64_t kMostEdgesOfHop = INT32_MAX;

class Sampler final : public Sampling {
public:
  Sampler(Host &host, SamplingProblem given)
      : host(host), problem(std::move(given)), drawn(problem.relations.size()),
        tally(allocate(edgeCountAt(problem.relations.size(), 0))) {
    for (const auto &type : problem.types) {
      queue(graph::SetCount{data(tally) + nodeCountAt(nodes.size(), 0), type.numSeeds});
      nodes.push_back({{}, type.seeds, type.numSeeds, type.numSeeds});
    }
    for (hop = 0; hop < problem.hops; ++hop)
      takeHop();
    launch();
  }

  const Array &counts() const override { return tally; }

  Sample collect(const std::vector<int64_t> &known) override {
    require(std::ssize(known) == tally.shape()[0], "these are another sample's counts");
    Sample sample;
    for (size_t type = 0; type < nodes.size(); ++type) {
      auto first = known.begin() + nodeCountAt(type, 0);
      sample.nodes.push_back({nodes[type].owner, {first, first + problem.hops + 1}});
    }
    for (size_t number = 0; number < drawn.size(); ++number) {
      auto first = known.begin() + edgeCountAt(number, 0);
      int64_t total = std::reduce(first, first + problem.hops), done = 0;
      Sample::Edges &all = sample.edges.emplace_back(
          Sample::Edges{host.allocate(GNNC_INT64, std::array{int64_t{2}, total}),
                        allocate(total),
                        {first, first + problem.hops}});
      for (const EdgeList &edges : drawn[number]) {
        int64_t count = *first++;
        if (count > 0)
          queue(graph::JoinEdges{count, edges.sources, data(edges.destinations), data(edges.ids),
                                 data(all.ends) + done, data(all.ends) + total + done,
                                 data(all.ids) + done});
        done += count;
      }
    }
    launch();
    return sample;
  }

private:
  struct NodeList {
    Array owner;
    const int64_t *ids;
    /// Bounds of all, and of those that the last hop added.
    int64_t most, mostNew;
  };
  /// One hop's edges of one relation. Their sources are a part of `candidates`.
  struct EdgeList {
    int64_t most = 0;
    Array starts, candidates, destinations, ids;
    int64_t *sources = nullptr;
  };

  Array allocate(int64_t count) {
    return inUse.emplace_back(host.allocate(GNNC_INT64, std::array{count}));
  }
  static int64_t *data(const Array &array) { return static_cast<int64_t *>(array.tensor().data); }

  int64_t nodeCountAt(size_t type, int64_t at) const {
    return static_cast<int64_t>(type) * (problem.hops + 1) + at;
  }
  int64_t edgeCountAt(size_t relation, int64_t at) const {
    return nodeCountAt(problem.types.size(), 0) + static_cast<int64_t>(relation) * problem.hops +
           at;
  }

  void queue(graph::SamplingStep step) { queued.push_back(step); }
  void launch() {
    host.performInWorkspace(
        [&](const graph::Request &room) { return performSampling(queued, room, host.device); });
    queued.clear();
    inUse.clear();
  }

  graph::SampledNodes sampled(size_t type) const {
    return {nodes[type].ids, data(tally) + nodeCountAt(type, 0), hop};
  }

  graph::Hop hopAlong(size_t number) const {
    const SamplingProblem::Relation &relation = problem.relations[number];
    return {relation.offsets,
            relation.neighbours,
            relation.edgeIds,
            problem.types[relation.dst].count,
            sampled(relation.dst),
            nodes[relation.dst].mostNew,
            relation.fanOuts[hop],
            problem.replaces,
            problem.key,
            static_cast<int64_t>(number),
            data(drawn[number].back().starts)};
  }

  void takeHop() {
    bool needsCounts = host.device == GNNC_DEVICE_CPU;
    for (size_t number = 0; number < drawn.size(); ++number) {
      const SamplingProblem::Relation &relation = problem.relations[number];
      int64_t destinations = nodes[relation.dst].mostNew;
      EdgeList &edges = drawn[number].emplace_back();
      edges.starts = allocate(destinations + 1);
      edges.most = destinations * relation.fanOuts[hop];
      needsCounts |= edges.most < 0 || edges.most > kMostEdgesUncounted;
      queue(graph::CountEdges{hopAlong(number), data(tally) + edgeCountAt(number, hop)});
    }
    if (needsCounts) {
      launch();
      tightenBounds(host.read(tally));
    }
    // Every relation starts from the nodes as they were before this hop.
    std::vector<NodeList> next;
    next.reserve(nodes.size());
    for (size_t type = 0; type < nodes.size(); ++type)
      next.push_back(drawSources(type));
    for (const NodeList &old : std::exchange(nodes, std::move(next)))
      inUse.push_back(old.owner);
  }

  void tightenBounds(const std::vector<int64_t> &known) {
    for (size_t type = 0; type < nodes.size(); ++type) {
      auto first = known.begin() + nodeCountAt(type, 0);
      nodes[type].most = std::reduce(first, first + hop + 1);
    }
    for (size_t number = 0; number < drawn.size(); ++number) {
      int64_t edges = drawn[number].back().most = known[edgeCountAt(number, hop)];
      require(edges <= kMostEdgesOfHop, "hop ", hop + 1, " would sample ", edges,
              " edges of one relation, but may have at most ", kMostEdgesOfHop);
    }
  }

  NodeList drawSources(size_t type) {
    int64_t mostKnown = nodes[type].most, mostDrawn = 0;
    for (size_t number = 0; number < drawn.size(); ++number)
      mostDrawn += problem.relations[number].src == type ? drawn[number].back().most : 0;
    Array candidates = allocate(mostKnown + mostDrawn);
    int64_t *free = data(candidates) + mostKnown;
    for (size_t number = 0; number < drawn.size(); ++number) {
      EdgeList &edges = drawn[number].back();
      if (problem.relations[number].src != type || edges.most == 0)
        continue;
      edges.candidates = candidates;
      edges.sources = std::exchange(free, free + edges.most);
      edges.destinations = allocate(edges.most);
      edges.ids = allocate(edges.most);
      queue(graph::DrawEdges{hopAlong(number), edges.most, edges.sources, data(edges.destinations),
                             data(edges.ids)});
    }
    const SamplingProblem::NodeType &whole = problem.types[type];
    int64_t most = std::min(mostKnown + mostDrawn, whole.numSeeds + whole.count);
    Array all = allocate(most);
    queue(
        graph::NumberNodes{sampled(type), mostKnown, most, data(candidates), mostDrawn, data(all)});
    return {all, data(all), most, std::min(mostDrawn, whole.count)};
  }

  Host &host;
  const SamplingProblem problem;
  /// Steps that wait to be launched together, and arrays that must last until then.
  std::vector<graph::SamplingStep> queued;
  std::vector<Array> inUse;
  std::vector<NodeList> nodes;
  /// For each relation, and each hop so far.
  std::vector<std::vector<EdgeList>> drawn;
  /// On the device: the nodes of each type at each hop, and then the edges of each relation.
  Array tally;
  int64_t hop = 0;
};

} // namespace

std::unique_ptr<Sampling> Sampling::begin(Host &host, SamplingProblem problem) {
  require(!host.isCapturing(), "neighbours cannot be sampled while a CUDA graph is captured, since "
                               "counting them waits for the device");
  require(problem.hops > 0, "a sample needs at least one hop");
  return std::make_unique<Sampler>(host, std::move(problem));
}

} // namespace gnnc::runtime::run
