#include "cuda/GraphCache.h"

#include <algorithm>

namespace gnnc::runtime::cuda {

constexpr size_t kMaxGraphs = 32;
/// A graph that this many calls have not used may be given to another. Sooner, a loop of more calls
/// than there are graphs would evict each just before its turn.
constexpr uint64_t kStaleCalls = 256;

/// An instantiation costs about as much as eight updates save. Past the limit calls are launched
/// plainly, each of which pays off 1.
constexpr int kDebtOfInstantiation = 64, kSavingOfUpdate = 8, kMaxDebt = 256;

bool GraphCache::hasMissed(std::string_view key) {
  size_t hash = std::hash<std::string_view>()(key);
  if (std::ranges::find(missed, hash) != missed.end())
    return true;
  missed[misses++ % missed.size()] = hash;
  return false;
}

GraphCache::Entries::iterator GraphCache::entryToFill(bool recurs, Lane lane,
                                                      gnnc_launch_mode_t mode) {
  bool isForced = mode == GNNC_LAUNCH_GRAPH;
  auto claim = [&](bool roams) {
    if (entries.size() == kMaxGraphs && !isForced && calls - entries.back().lastCall < kStaleCalls)
      return entries.end();
    if (entries.size() == kMaxGraphs && entries.back().lane != lane)
      entries.pop_back();
    if (entries.size() < kMaxGraphs)
      entries.emplace_back(lane);
    entries.back().isRoaming = roams;
    return std::prev(entries.end());
  };
  if (auto own = recurs ? claim(/*roams=*/false) : entries.end(); own != entries.end())
    return own;
  // A function that is called once should not pay for instantiation.
  if (!isForced && (calls == 1 || debt > kMaxDebt)) {
    debt = std::max(debt - 1, 0);
    return entries.end();
  }
  auto roaming = std::ranges::find_if(
      entries, [&](const Entry &entry) { return entry.isRoaming && entry.lane == lane; });
  return roaming != entries.end() ? roaming : claim(/*roams=*/true);
}

bool GraphCache::launch(std::string_view key, const Source &source, CUstream stream,
                        gnnc_launch_mode_t mode) {
  std::lock_guard lock(mutex);
  ++calls;
  auto entry = std::ranges::find(entries, key, &Entry::key);
  if (entry == entries.end()) {
    entry = entryToFill(hasMissed(key), {&currentContext(), stream}, mode);
    if (entry == entries.end())
      return false;
    // The entry is put back only once it is whole.
    Entries taken;
    taken.splice(taken.end(), entries, entry);
    std::optional<Schedule> schedule = Schedule::of(source, kMaxGraphNodes);
    if (!schedule)
      return false;
    bool wasUpdated = entry->graph.assign(std::move(*schedule));
    if (entry->isRoaming && mode == GNNC_LAUNCH_AUTO)
      debt = wasUpdated ? std::max(debt - kSavingOfUpdate, 0) : debt + kDebtOfInstantiation;
    entry->key = key;
    entries.splice(entries.begin(), taken);
  }
  entries.splice(entries.begin(), entries, entry);
  entry->lastCall = calls;
  entry->graph.launch(stream);
  return true;
}

} // namespace gnnc::runtime::cuda
