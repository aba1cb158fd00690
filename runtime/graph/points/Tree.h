// The search in up to three dimensions.
//
// Points are sorted by member, and then along a Z-order curve. Each run of `Team::kFan` points is a
// node of level 1, each run of as many nodes is a node of the next level, and a node stores only
// the box around its points. So the tree needs no pointers, and is balanced for any points.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_TREE_H
#define GNNC_RUNTIME_GRAPH_POINTS_TREE_H

#include "graph/points/Lists.h"

#include <type_traits>

// NOLINTBEGIN(modernize-avoid-c-arrays): a GPU cannot index std::array.
namespace gnnc::runtime::graph {

template <typename F>
struct alignas(16) Point {
  F at[3];
  int32_t id;
};

/// The positions of one member's points, once they are sorted.
struct alignas(8) Range {
  uint32_t begin, end;
};

/// By member, by Z-order and by number. It compares the coordinates' own bits, as if they were in
/// fixed point. Codes on a grid would give one code to all of a clump that is far from an outlier.
template <typename F>
struct ZOrder {
  using Bits = std::conditional_t<sizeof(F) == 4, uint32_t, Word>;
  static constexpr int kWidth = 8 * sizeof(F), kMantissa = sizeof(F) == 4 ? 23 : 52;
  Integers batch;

  /// The place of the highest bit in which two numbers differ, or 0 if they are equal.
  GNNC_ANYWHERE static int highestDifference(Bits a, Bits b) {
    Bits different = a ^ b;
    if (different == 0)
      return 0;
    if (different >> (kWidth - 1))
      return INT32_MAX;
    int exponent = static_cast<int>((a > b ? a : b) << 1 >> (kMantissa + 1));
    int bit = different >> kMantissa ? kMantissa : highestBit(different);
    return (exponent > 0 ? exponent : 1) + bit;
  }

  GNNC_ANYWHERE bool operator()(const Point<F> &a, const Point<F> &b) const {
    if (batch) {
      int64_t first = batch[a.id], second = batch[b.id];
      if (first != second)
        return first < second;
    }
    int highest = 0;
    bool isLess = a.id < b.id;
    for (int axis = 0; axis < 3; ++axis) {
      auto first = bitsOf<Bits>(a.at[axis]), second = bitsOf<Bits>(b.at[axis]);
      int place = highestDifference(first, second);
      isLess = place > highest ? first < second : isLess;
      highest = place > highest ? place : highest;
    }
    return isLess;
  }

private:
  GNNC_ANYWHERE static int highestBit(Word bits) {
#ifdef __CUDA_ARCH__
    return sizeof(F) == 4 ? 31 - __clz(static_cast<int>(bits)) : 63 - __clzll(bits);
#else
    return 63 - __builtin_clzll(bits);
#endif
  }
};

/// Around the points of a node that are not NaN. If there are none, it is NaN itself.
template <typename F>
struct alignas(16) Box {
  F low[3], high[3];
  /// With this a box bounds whole keys, so that a search skips most of a heap of duplicates.
  int32_t leastId;

  GNNC_ANYWHERE static Box of(const Box &box) { return box; }
  GNNC_ANYWHERE static Box of(const Point<F> &p) {
    return {{p.at[0], p.at[1], p.at[2]}, {p.at[0], p.at[1], p.at[2]}, p.id};
  }
  template <typename Child>
  GNNC_ANYWHERE static Box around(const Child *children, int64_t count) {
    Box box = of(children[0]);
    for (int64_t at = 1; at < count; ++at) {
      Box child = of(children[at]);
      bool isEmpty = box.low[0] != box.low[0];
      for (int axis = 0; axis < 3; ++axis) {
        box.low[axis] =
            isEmpty || child.low[axis] < box.low[axis] ? child.low[axis] : box.low[axis];
        box.high[axis] =
            isEmpty || child.high[axis] > box.high[axis] ? child.high[axis] : box.high[axis];
      }
      box.leastId = child.leastId < box.leastId ? child.leastId : box.leastId;
    }
    return box;
  }
};

/// Points in the order of the search, which a search in many dimensions uses too.
template <typename F>
struct SortedPoints {
  int64_t count;
  Point<F> *points;
  /// For each position, or null without a batch.
  Range *ranges;

  GNNC_ANYWHERE Range rangeAt(int64_t position) const {
    return ranges ? ranges[position] : Range{0, static_cast<uint32_t>(count)};
  }
};

template <typename F, int kFanBits>
struct Tree {
  static constexpr int kFan = 1 << kFanBits, kLevels = 30 / kFanBits + 1;
  SortedPoints<F> sorted;
  Box<F> *boxes;
  /// Where each level from 1 up begins among the boxes. The top one has at most `kFan` nodes.
  uint32_t starts[kLevels];
  int top;

  int64_t nodesAt(int level) const { return ((sorted.count - 1) >> kFanBits * level) + 1; }

  template <typename X>
  Tree(X &x, SortedPoints<F> sorted) : sorted(sorted), starts{}, top(0) {
    int64_t total = 0;
    do {
      starts[++top] = total;
      total += nodesAt(top);
    } while (nodesAt(top) > kFan);
    boxes = x.template scratch<Box<F>>(total);
  }

  template <typename Child>
  struct Enclose {
    const Child *children;
    int64_t count;
    Box<F> *parents;

    GNNC_ANYWHERE void operator()(int64_t node) const {
      parents[node] = Box<F>::around(children + node * kFan, lesser(kFan, count - node * kFan));
    }
  };

  template <typename X>
  void build(X &x) const {
    x.forEach(nodesAt(1), Enclose<Point<F>>{sorted.points, sorted.count, boxes});
    for (int level = 2; level <= top; ++level)
      x.forEach(nodesAt(level), Enclose<Box<F>>{boxes + starts[level - 1], nodesAt(level - 1),
                                                boxes + starts[level]});
  }
};

/// Squared distances from a point. That to a box is rounded as those to its points are, so it never
/// exceeds them.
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
  GNNC_ANYWHERE F gap(int axis, const Box<F> &box) const {
    F before = along(axis, box.low[axis]), after = along(axis, box.high[axis]);
    F outside = before > 0 ? before : after < 0 ? after : 0;
    // A flat box keeps a NaN, which prunes it if it is empty or at the query's own infinity.
    return box.low[axis] < box.high[axis] ? outside : before;
  }

  GNNC_ANYWHERE Word bound(const Keys<F> &keys, const Box<F> &box) const {
    return keys.of(squared(gap(0, box), gap(1, box), gap(2, box)), box.leastId);
  }
  GNNC_ANYWHERE Word key(const Keys<F> &keys, const Point<F> &p) const {
    F distance = squared(along(0, p.at[0]), along(1, p.at[1]), along(2, p.at[2]));
    if constexpr (!kIsPeriodic)
      return keys.between(query.id, distance, p.id);
    bool isItself = p.id == query.id && image == Images::codeOf(0, 0, 0);
    return isItself ? kNothing : keys.of(distance, p.id, image);
  }
};

/// A pass for the point at each position.
template <typename F, bool kIsPeriodic, typename Team, typename Pass>
struct TreeSearch {
  static constexpr bool kNeedsRoom = Pass::kNeedsRoom;
  static constexpr int kBits = Team::kFanBits, kFan = 1 << kBits, kEach = kFan / Team::kLanes;
  static_assert(kEach == 1 || Team::kLanes == 1);

  Tree<F, kBits> tree;
  Keys<F> keys;
  Pass pass;
  const Lattice *lattices;
  /// Absent if all points share a lattice.
  Integers latticeOf;

  GNNC_IN_TEAM void operator()(const Team &team, int64_t position, Word *room, int roomSize) const {
    Probe<F, kIsPeriodic> probe{tree.sorted.points[position]};
    const Point<F> &query = probe.query;
    Range range = tree.sorted.rangeAt(position);
    typename Pass::State state = pass.begin(query.id, room, roomSize);
    Vector at{query.at[0], query.at[1], query.at[2]};
    if constexpr (kIsPeriodic) {
      if (state.limit != 0) {
        const Lattice &lattice = lattices[latticeOf ? latticeOf[query.id] : 0];
        Images images = lattice.imagesNear(at);
        for (int32_t a = images.first[0]; a <= images.last[0]; ++a)
          for (int32_t b = images.first[1]; b <= images.last[1]; ++b)
            for (int32_t c = images.first[2]; c <= images.last[2]; ++c) {
              Vector by = lattice.translation(a, b, c);
              walk(team, {query, {by.x, by.y, by.z}, Images::codeOf(a, b, c)}, range, state);
            }
      }
    } else {
      if (keys.hasLoops)
        pass.offer(team, state,
                   team.lane == 0 ? keys.ofLeadingLoop(query.id, at.isFinite()) : kNothing);
      if (query.at[0] == query.at[0])
        walk(team, probe, range, state);
    }
    pass.end(team, state, query.id);
  }

private:
  /// A lane's share of up to `kFan` nodes of one level, with the bounds of those not yet visited.
  struct Siblings {
    Word bounds[kEach];
    uint32_t first;
  };

  GNNC_IN_TEAM Siblings measure(const Team &team, const Probe<F, kIsPeriodic> &probe, Range range,
                                int level, uint32_t first) const {
    Siblings nodes;
    nodes.first = first;
    uint32_t least = range.begin >> kBits * level, greatest = (range.end - 1) >> kBits * level;
    const Box<F> *boxes = tree.boxes + tree.starts[level];
    for (int slot = 0; slot < kEach; ++slot) {
      uint32_t node = first + slot + team.lane;
      nodes.bounds[slot] = kNothing;
      if (node >= least && node <= greatest)
        nodes.bounds[slot] = probe.bound(keys, Box<F>(boxes[node]));
    }
    return nodes;
  }

  /// Removes a node that may hold a wanted key, and returns its place or else -1. A list that
  /// selects takes the nearest, since that lowers its limit soonest.
  GNNC_IN_TEAM static int takeNext(const Team &team, Siblings &nodes,
                                   const typename Pass::State &state) {
    int slot = 0;
    Word best = nodes.bounds[0];
    for (int other = 1; other < kEach; ++other) {
      slot = nodes.bounds[other] < best ? other : slot;
      best = nodes.bounds[other] < best ? nodes.bounds[other] : best;
    }
    bool isNext = !state.selects() || best == team.least(best);
    unsigned lanes = team.ballot(isNext && best < state.limit);
    if (lanes == 0)
      return -1;
    int lane = Team::first(lanes);
    if (team.lane == lane)
      nodes.bounds[slot] = kNothing;
    return slot + lane;
  }

  /// Depth first, from the lowest level at which the member has at most `kFan` nodes.
  GNNC_IN_TEAM void walk(const Team &team, const Probe<F, kIsPeriodic> &probe, Range range,
                         typename Pass::State &state) const {
    int top = tree.sorted.ranges ? 1 : tree.top;
    while (((range.end - 1) >> kBits * top) - (range.begin >> kBits * top) >= kFan)
      ++top;
    Siblings above[Tree<F, kBits>::kLevels];
    Siblings nodes = measure(team, probe, range, top, range.begin >> kBits * top);
    for (int level = top; state.limit != 0;) {
      int place = takeNext(team, nodes, state);
      if (place < 0) {
        if (level == top)
          return;
        nodes = above[++level];
        continue;
      }
      uint32_t firstChild = (nodes.first + place) << kBits;
      if (level > 1) {
        above[level--] = nodes;
        nodes = measure(team, probe, range, level, firstChild);
        continue;
      }
      for (int slot = 0; slot < kEach; ++slot) {
        uint32_t position = firstChild + slot + team.lane;
        Word key = kNothing;
        if (position >= range.begin && position < range.end)
          key = probe.key(keys, Point<F>(tree.sorted.points[position]));
        pass.offer(team, state, key);
      }
    }
  }
};

} // namespace gnnc::runtime::graph
// NOLINTEND(modernize-avoid-c-arrays)

#endif
