// What becomes of the candidates that a search meets: they are counted, or listed in order.
//
// A *team* searches for one point: a warp on a GPU, and one thread on a CPU. Its `Team::kLanes`
// lanes each hold a candidate, and run the rest alike. It provides:
// - `team.ballot(b)`: a bit for each lane whose `b` is true. `Team::count` and `Team::first` give
//   how many bits are set, and the lowest.
// - `team.least(key)`: over all lanes.
// - `team.forEachIn(range, f)`, on a GPU: `f(position, exists)`. The lanes share out their ranges.
// - `team.sort(keys, count)`.
// - `team.cut(keys, count)`: of two keys for each lane, moves the least `count` to the front, in
//   any order, and returns the greatest of those.
// - `team.keepLeast(keys, count, key, lanes)`: merges the `key` of some lanes into the sorted
//   `keys`, and drops the greatest.
// All lanes see what the last three write, and they see what any lane wrote before.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_LISTS_H
#define GNNC_RUNTIME_GRAPH_POINTS_LISTS_H

#include "graph/Algorithms.h"
#include "graph/points/Lattice.h"

#include <cstring>

#ifdef __CUDACC__
#define GNNC_IN_TEAM __device__ __forceinline__
#else
#define GNNC_IN_TEAM [[gnu::always_inline]] inline
#endif

namespace gnnc::runtime::graph {

template <typename To, typename From>
GNNC_ANYWHERE To bitsOf(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/// The order of a point's neighbours is that of their keys. A ranked key is the squared distance,
/// as a float32, and then the number. Otherwise it is the number and then the periodic image.
template <typename F>
struct Keys {
  /// The greatest squared distance of a neighbour.
  F reach;
  bool isRanked, hasLoops, hasRadius;

  GNNC_ANYWHERE Word of(F squared, int32_t id) const {
    auto number = static_cast<uint32_t>(id);
    uint32_t rank = bitsOf<uint32_t>(static_cast<float>(squared)) + 1;
    Word key = Word{isRanked ? rank : number} << 32 | number;
    return squared <= reach ? key : kNothing;
  }
  /// Of the point `id` as a neighbour of `query`.
  GNNC_ANYWHERE Word between(int32_t query, F squared, int32_t id) const {
    return id != query || (hasLoops && !isRanked) ? of(squared, id) : kNothing;
  }
  GNNC_ANYWHERE Word ofImage(int32_t query, F squared, int32_t id, uint32_t image) const {
    bool isItself = id == query && image == Images::codeOf(0, 0, 0);
    return squared <= reach && !isItself ? Word{static_cast<uint32_t>(id)} << 32 | image : kNothing;
  }
  /// A loop leads a ranked list, even among duplicates, and even for a point that is NaN.
  GNNC_ANYWHERE Word ofLeadingLoop(int32_t query, bool isFinite) const {
    bool isThere = hasLoops && isRanked && (!hasRadius || (isFinite && reach >= 0));
    return isThere ? static_cast<Word>(query) : kNothing;
  }
};

/// The first pass. A search offers keys to the `State` of its point, and skips whatever cannot be
/// below that state's `limit`.
struct Counting {
  static constexpr bool kNeedsRoom = false;
  int64_t *counts;
  int64_t most;
  const Word *fault;

  struct State {
    Word limit;
    int64_t count;

    GNNC_ANYWHERE bool selects() const { return false; }
  };

  template <typename Team>
  GNNC_IN_TEAM State begin(const Team & /*team*/, int32_t /*query*/, Word * /*room*/,
                           int /*roomSize*/, bool /*prunes*/) const {
    return {*fault == kNothing ? kNothing : 0, 0};
  }
  template <typename Team>
  GNNC_IN_TEAM void offer(const Team &team, State &state, Word key) const {
    state.count += Team::count(team.ballot(key < state.limit));
    if (state.count >= most)
      state.limit = 0;
  }
  template <typename Team>
  GNNC_IN_TEAM void end(const Team &team, const State &state, int32_t query) const {
    if (team.lane == 0)
      counts[query] = lesser(state.count, most);
  }
};

/// The second pass, which knows the length of each list. A list that does not fit the team's own
/// room is kept where its sources will be.
struct Listing {
  static constexpr bool kNeedsRoom = true;
  const int64_t *starts;
  int64_t most;
  int64_t *offsets;
  Word *sources;
  int32_t *shifts;
  const Shift *wraps;

  struct State {
    Word limit;
    Word *keys;
    /// The keys are sorted once they reach the capacity. But if that is more than the length, they
    /// are only cut to the length and fill up again, until the end.
    int32_t length, capacity, filled;
    /// Whether there may be more candidates than the list holds.
    bool isCapped;

    GNNC_ANYWHERE bool selects() const { return isCapped; }
  };

  /// A search that `prunes` by the limit needs it current. Any other gains by cutting seldom.
  template <typename Team>
  GNNC_IN_TEAM State begin(const Team & /*team*/, int32_t query, Word *room, int roomSize,
                           bool prunes) const {
    auto length = static_cast<int32_t>(starts[query + 1] - starts[query]);
    bool isCapped = length == most;
    bool defers = isCapped && !prunes && length <= Team::kLanes && 2 * Team::kLanes <= roomSize;
    return {.limit = length > 0 ? kNothing : 0,
            .keys = length <= roomSize ? room : sources + starts[query],
            .length = length,
            .capacity = defers ? 2 * Team::kLanes : length,
            .filled = 0,
            .isCapped = isCapped};
  }

  template <typename Team>
  GNNC_IN_TEAM void offer(const Team &team, State &state, Word key) const {
    for (unsigned lanes; (lanes = team.ballot(key < state.limit)) != 0;) {
      if (state.filled == state.capacity) {
        team.keepLeast(state.keys, state.length, key, lanes);
        state.limit = state.keys[state.length - 1];
        return;
      }
      int32_t at = state.filled + Team::count(lanes & ((1U << team.lane) - 1));
      if (key < state.limit && at < state.capacity) {
        state.keys[at] = key;
        key = kNothing;
      }
      state.filled += Team::count(lanes);
      if (state.filled < state.capacity)
        return;
      state.filled = state.length;
      if (state.capacity > state.length) {
        state.limit = team.cut(state.keys, state.length);
      } else {
        team.sort(state.keys, state.length);
        state.limit = state.isCapped ? state.keys[state.length - 1] : 0;
      }
    }
  }

  template <typename Team>
  GNNC_IN_TEAM void end(const Team &team, const State &state, int32_t query) const {
    if (state.capacity > state.length)
      team.sort(state.keys, state.filled);
    int64_t start = starts[query];
    if (team.lane == 0) {
      offsets[query + 1] = start + state.length;
      if (query == 0)
        offsets[0] = 0;
    }
    team.sync();
    for (int32_t at = team.lane; at < state.length; at += Team::kLanes) {
      // A list stays short only if another thread edits the points between the passes.
      Word key = at < state.filled ? state.keys[at] : 0;
      auto high = static_cast<uint32_t>(key >> 32), low = static_cast<uint32_t>(key);
      sources[start + at] = most == PointSearch::kAll ? high : low;
      if (!shifts)
        continue;
      Shift to = wraps[query], from = wraps[high];
      for (int axis = 0; axis < 3; ++axis)
        shifts[3 * (start + at) + axis] =
            Images::along(axis, low) + to.cells[axis] - from.cells[axis];
    }
  }
};

} // namespace gnnc::runtime::graph

#endif
