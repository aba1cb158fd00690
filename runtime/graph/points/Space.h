// The search in up to three dimensions, around either index of the points: Grid.h or Tree.h.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_SPACE_H
#define GNNC_RUNTIME_GRAPH_POINTS_SPACE_H

#include "graph/points/Lists.h"

namespace gnnc::runtime::graph {

template <typename F>
struct alignas(16) Point {
  F at[3];
  int32_t id;

  GNNC_ANYWHERE Vector vector() const { return {at[0], at[1], at[2]}; }
};

/// Positions among the points, once those are in an index's order.
struct alignas(8) Range {
  uint32_t begin, end;
};

/// Measures from a point to one image of the others.
template <typename F, bool kIsPeriodic>
struct Probe {
  Point<F> query;
  /// What is added to the other points, to make their image.
  F translation[3];
  uint32_t image;

  GNNC_ANYWHERE F along(int axis, F coordinate) const {
    F difference = coordinate - query.at[axis];
    return kIsPeriodic ? difference + translation[axis] : difference;
  }
  GNNC_ANYWHERE static F squared(F x, F y, F z) { return x * x + y * y + z * z; }

  GNNC_ANYWHERE Word key(const Keys<F> &keys, Point<F> p) const {
    F distance = squared(along(0, p.at[0]), along(1, p.at[1]), along(2, p.at[2]));
    if constexpr (kIsPeriodic)
      return keys.ofImage(query.id, distance, p.id, image);
    else
      return keys.between(query.id, distance, p.id);
  }
};

/// A pass for the point at each position. `index.walk(team, position, probe, keys, state, offer)`
/// calls `offer(key)` for at least all keys below the state's limit.
template <typename F, bool kIsPeriodic, typename Index, typename Pass>
struct SpaceSearch {
  static constexpr bool kNeedsRoom = Pass::kNeedsRoom;

  Index index;
  Keys<F> keys;
  Pass pass;
  const Lattice *lattices;
  /// Absent if all points share a lattice.
  Integers latticeOf;

  template <typename Team>
  GNNC_IN_TEAM void operator()(const Team &team, int64_t position, Word *room, int roomSize) const {
    using OwnProbe = Probe<F, kIsPeriodic>;
    Point<F> query = index.pointAt(position);
    typename Pass::State state = pass.begin(team, query.id, room, roomSize, Index::kPrunes);
    auto offer = [&](Word key) { pass.offer(team, state, key); };
    if constexpr (kIsPeriodic) {
      if (state.limit != 0) {
        const Lattice &lattice = lattices[latticeOf ? latticeOf[query.id] : 0];
        Images images = lattice.imagesNear(query.vector());
        for (int32_t a = images.first[0]; a <= images.last[0]; ++a)
          for (int32_t b = images.first[1]; b <= images.last[1]; ++b)
            for (int32_t c = images.first[2]; c <= images.last[2]; ++c) {
              Vector by = lattice.translation(a, b, c);
              OwnProbe probe{query, {by.x, by.y, by.z}, Images::codeOf(a, b, c)};
              index.walk(team, position, probe, keys, state, offer);
            }
      }
    } else {
      if (keys.hasLoops)
        offer(team.lane == 0 ? keys.ofLeadingLoop(query.id, query.vector().isFinite()) : kNothing);
      if (state.limit != 0 && !std::isnan(query.at[0]))
        index.walk(team, position, OwnProbe{query}, keys, state, offer);
    }
    pass.end(team, state, query.id);
  }
};

} // namespace gnnc::runtime::graph

#endif
