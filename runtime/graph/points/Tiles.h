// The search in many dimensions, where no index helps: it compares all pairs of each member.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_TILES_H
#define GNNC_RUNTIME_GRAPH_POINTS_TILES_H

#include "graph/points/Tree.h"

namespace gnnc::runtime::graph {

/// In the place of an index, it only puts each member's points together.
struct Members {
  SortedPoints<float> sorted;
  PointSearch search;
  bool isHopeful;

  template <typename X>
  Members(X &x, const PointRequest &request)
      : sorted(x, request.search), search(request.search), isHopeful(request.isHopeful) {}

  /// Finite points have no distance that is NaN, so then each has all the nearest that it can.
  GNNC_ANYWHERE bool knowsCounts() const { return isHopeful && search.radius < 0; }

  GNNC_ANYWHERE static int64_t countersToClear() { return 0; }
  GNNC_ANYWHERE static void clear(int64_t /*counter*/) {}
  GNNC_ANYWHERE bool add(Point<float> point, int64_t member) const {
    sorted.points[point.id] = point;
    bool isFinite = true;
    for (int64_t axis = 0; axis < (knowsCounts() ? search.width : 0); ++axis)
      isFinite &= fabs(search.points[point.id * search.width + axis]) < HUGE_VAL;
    bool isInOrder = !search.batch || point.id == 0 || search.batch[point.id - 1] <= member;
    return !isHopeful || (isFinite && isInOrder);
  }

  template <typename X>
  void build(X &x) const {
    sorted.build(x, /*sorts=*/search.batch && !isHopeful);
  }
};

struct CountNearest {
  SortedPoints<float> sorted;
  Counting pass;
  bool hasLoops;

  GNNC_ANYWHERE void operator()(int64_t position) const {
    Range range = sorted.rangeAt(position);
    pass.counts[sorted.points[position].id] =
        lesser(range.end - range.begin - !hasLoops, pass.most);
  }
};

/// A pass, for which the executor computes the squared distances from a tile of queries to each
/// tile of their members' points, until no query's `limit` is above 0.
template <typename F, typename Pass>
struct TileSearch {
  using Real = F;
  static constexpr bool kNeedsRoom = Pass::kNeedsRoom;

  const F *rows;
  int64_t width;
  SortedPoints<float> sorted;
  Keys<F> keys;
  Pass pass;

  struct Query {
    typename Pass::State state;
    Range range;
    int32_t id;
  };

  GNNC_ANYWHERE int32_t idAt(int64_t position) const { return sorted.points[position].id; }

  template <typename Team>
  GNNC_IN_TEAM Query begin(const Team &team, int64_t position, Word *room, int roomSize) const {
    int32_t id = idAt(position);
    Query query{pass.begin(team, id, room, roomSize, /*prunes=*/false), sorted.rangeAt(position),
                id};
    if (keys.hasLoops) {
      F zero = 0;
      for (int64_t at = team.lane; at < width; at += Team::kLanes)
        zero += rows[id * width + at] * 0;
      Word loop = keys.ofLeadingLoop(id, team.ballot(zero != 0) == 0);
      pass.offer(team, query.state, team.lane == 0 ? loop : kNothing);
    }
    return query;
  }
  template <typename Team>
  GNNC_IN_TEAM void offer(const Team &team, Query &query, uint32_t position, int32_t id,
                          F squared) const {
    bool isInMember = position >= query.range.begin && position < query.range.end;
    pass.offer(team, query.state, isInMember ? keys.between(query.id, squared, id) : kNothing);
  }
  template <typename Team>
  GNNC_IN_TEAM void end(const Team &team, const Query &query) const {
    pass.end(team, query.state, query.id);
  }
};

} // namespace gnnc::runtime::graph

#endif
