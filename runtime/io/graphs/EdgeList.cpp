#include "io/graphs/EdgeList.h"

#include "cpu/Threads.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace gnnc::runtime::io {
namespace {

/// The standard hash of a number is the number, so that ids in equal steps could all collide.
struct IdHash {
  size_t operator()(int64_t id) const { return XXH3_64bits(&id, sizeof id); }
  size_t operator()(std::string_view id) const { return XXH3_64bits(id.data(), id.size()); }
};

/// Returns the ids in order. `idAt` gives each edge's source and then its destination.
template <typename Id, typename IdAt>
std::vector<Id> numberIds(EdgeList &edges, IdAt idAt) {
  auto endAt = [&](size_t at) -> int64_t & {
    return (at % 2 ? edges.destinations : edges.sources)[at / 2];
  };
  std::unordered_map<Id, int64_t, IdHash> firstSeen;
  for (size_t at = 0; at < 2 * edges.size(); ++at)
    endAt(at) = firstSeen.try_emplace(idAt(at), std::ssize(firstSeen)).first->second;

  std::vector<std::pair<Id, int64_t>> sorted(firstSeen.begin(), firstSeen.end());
  std::ranges::sort(sorted);
  std::vector<Id> ids;
  std::vector<int64_t> ranks(sorted.size());
  for (auto [id, seen] : sorted) {
    ranks[seen] = std::ssize(ids);
    ids.push_back(id);
  }
  for (size_t at = 0; at < 2 * edges.size(); ++at)
    endAt(at) = ranks[endAt(at)];
  edges.numSources = edges.numDestinations = std::ssize(ids);
  return ids;
}

/// Returns one more than the highest id. `limit` is negative if there is none.
template <typename Id>
int64_t checkIds(const Buffer<Id> &ids, int64_t limit, const char *end, std::string_view name) {
  Id lowest = 0, highest = -1;
  for (Id id : ids) {
    lowest = std::min(lowest, id);
    highest = std::max(highest, id);
  }
  auto describe = [&](int64_t id) {
    return concat("edge ", std::ranges::find(ids, id) - ids.begin(), " has the ", end, " ", id);
  };
  if (limit >= 0 && (lowest < 0 || highest >= limit))
    refuse(name, describe(lowest < 0 ? lowest : highest), ", but there are ", limit, " nodes");
  if (lowest < 0 || highest >= kMostNodes)
    refuse(name, describe(lowest < 0 ? lowest : highest), "; ask for relabel to number the ids");
  return int64_t{highest} + 1;
}

/// Against the counts, if there are any. Returns one more than the highest id.
int64_t checkEnds(const EdgeList &edges, std::string_view name) {
  std::array<int64_t, 2> counts{};
  parallelForChecked(2, [&](int64_t end) {
    auto check = [&](const auto &ids) {
      return checkIds(ids, end ? edges.numDestinations : edges.numSources,
                      end ? "destination" : "source", name);
    };
    counts[end] =
        std::max(check(end ? edges.destinations : edges.sources), check(edges.narrowEnds[end]));
  });
  return std::max(counts[0], counts[1]);
}

} // namespace

void EdgeList::mirror(size_t edge, double sign) {
  sources.push_back(destinations[edge]);
  destinations.push_back(sources[edge]);
  if (isWeighted)
    weights.push_back(sign * weights[edge]);
}

void mirrorAll(EdgeList &edges, double sign) {
  for (size_t edge = 0, count = edges.size(); edge < count; ++edge)
    if (edges.sources[edge] != edges.destinations[edge])
      edges.mirror(edge, sign);
}

void addMissingReverses(EdgeList &edges) {
  struct Entry {
    int64_t lower, upper;
    size_t edge;
    auto operator<=>(const Entry &) const = default;
  };
  std::vector<Entry> entries;
  entries.reserve(edges.size());
  for (size_t edge = 0; edge < edges.size(); ++edge)
    if (auto [lower, upper] = std::minmax(edges.sources[edge], edges.destinations[edge]);
        lower != upper)
      entries.push_back({lower, upper, edge});
  std::ranges::sort(entries);

  std::vector<bool> lacksReverse(edges.size());
  auto direction = [&](const Entry &entry) {
    return edges.sources[entry.edge] == entry.lower ? 1 : -1;
  };
  for (size_t begin = 0, end = 0; begin < entries.size(); begin = end) {
    int64_t surplus = 0;
    for (; end < entries.size() && entries[end].lower == entries[begin].lower &&
           entries[end].upper == entries[begin].upper;
         ++end)
      surplus += direction(entries[end]);
    for (size_t at = end; surplus != 0;)
      if (const Entry &entry = entries[--at]; direction(entry) * surplus > 0) {
        lacksReverse[entry.edge] = true;
        surplus -= direction(entry);
      }
  }
  for (size_t edge = 0; edge < lacksReverse.size(); ++edge)
    if (lacksReverse[edge])
      edges.mirror(edge);
}

Buffer<int64_t> expandOffsets(const Buffer<int64_t> &offsets, int64_t rows, int64_t entries,
                              std::string_view name) {
  expect(std::ssize(offsets) - 1 == rows && rows >= 0, name, "it has ", offsets.size(),
         " offsets for ", rows, " rows");
  expect(offsets.front() == 0 && offsets.back() == entries, name, "its offsets run from ",
         offsets.front(), " to ", offsets.back(), ", not from 0 to ", entries);
  auto drop = std::ranges::is_sorted_until(offsets);
  expect(drop == offsets.end(), name, "its offsets decrease at position ", drop - offsets.begin());
  Buffer<int64_t> rowOf(entries);
  for (int64_t row = 0; row < rows; ++row)
    std::fill(rowOf.begin() + offsets[row], rowOf.begin() + offsets[row + 1], row);
  return rowOf;
}

void relabel(EdgeList &edges, std::span<const std::string_view> ends) {
  edges.sources.resize(ends.size() / 2);
  edges.destinations.resize(ends.size() / 2);
  edges.nodeNames.emplace();
  for (std::string_view id :
       numberIds<std::string_view>(edges, [&](size_t at) { return ends[at]; }))
    edges.nodeNames->append(id).push_back('\0');
}

void complete(EdgeList &edges, const gnnc_graph_file_options_t &options, std::string_view name) {
  if (edges.numSources >= 0)
    checkEnds(edges, name);
  if (options.has_counts) {
    edges.numSources = options.num_src;
    edges.numDestinations = options.num_dst;
  }
  require(edges.numSources == edges.numDestinations || !(options.relabel || options.undirected),
          name, " has ", edges.numSources, " sources and ", edges.numDestinations,
          " destinations, so it can be neither relabelled nor undirected");

  if (options.relabel && !edges.nodeNames) {
    std::vector ids = numberIds<int64_t>(
        edges, [&](size_t at) { return (at % 2 ? edges.destinations : edges.sources)[at / 2]; });
    edges.nodeIds.emplace(ids.begin(), ids.end());
  } else if (edges.numSources < 0 || options.has_counts) {
    int64_t nodes = checkEnds(edges, name);
    if (!options.has_counts)
      edges.numSources = edges.numDestinations = nodes;
  }

  // Each node costs memory, whether or not an edge names it.
  int64_t nodes = std::max(edges.numSources, edges.numDestinations);
  expect(options.has_counts || nodes <= (1 << 24) + 64 * std::ssize(edges), name, "it would have ",
         nodes, " nodes for only ", edges.size(),
         " edges; ask for relabel to keep only the ids that occur, or give the number of nodes");
  if (options.undirected)
    addMissingReverses(edges);
}

} // namespace gnnc::runtime::io
