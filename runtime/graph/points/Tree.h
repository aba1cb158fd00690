// The index for the nearest neighbours, and for whatever else does not suit a grid.
//
// Points are sorted by member, and then along a Z-order curve. Each run of `Team::kFan` points is a
// node of level 1, each run of as many nodes is a node of the next level, and a node stores only
// the box around its points. So the tree needs no pointers, and is balanced for any points.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_TREE_H
#define GNNC_RUNTIME_GRAPH_POINTS_TREE_H

#include "graph/points/Space.h"

#include <type_traits>

namespace gnnc::runtime::graph {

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
      bool isEmpty = std::isnan(box.low[0]);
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

/// Points in the order of their members. A search in many dimensions uses only their numbers.
template <typename F>
struct SortedPoints {
  int64_t count;
  Integers batch;
  Point<F> *points;
  /// The member of each position, or null without a batch.
  Range *ranges;

  template <typename X>
  SortedPoints(X &x, const PointSearch &search)
      : count(search.count), batch(search.batch), points(x.template scratch<Point<F>>(count)),
        ranges(batch ? x.template scratch<Range>(count) : nullptr) {}

  GNNC_ANYWHERE Range rangeAt(int64_t position) const {
    return ranges ? ranges[position] : Range{0, static_cast<uint32_t>(count)};
  }

  struct FindRange {
    SortedPoints sorted;

    GNNC_ANYWHERE void operator()(int64_t position) const {
      sorted.ranges[position] = {farthest(position, -1), farthest(position, 1) + 1};
    }
    /// Doubles its stride while it stays in the member, so that a small member takes few steps.
    GNNC_ANYWHERE uint32_t farthest(int64_t at, int64_t direction) const {
      int64_t member = sorted.batch[sorted.points[at].id], stride = 1;
      auto isInMember = [&](int64_t other) {
        return other >= 0 && other < sorted.count &&
               sorted.batch[sorted.points[other].id] == member;
      };
      for (; isInMember(at + direction * stride); stride *= 2)
        at += direction * stride;
      while (stride /= 2)
        at += isInMember(at + direction * stride) ? direction * stride : 0;
      return at;
    }
  };

  template <typename X>
  void build(X &x, bool sorts) const {
    if (sorts)
      x.sortWith(points, count, ZOrder<F>{batch});
    if (batch)
      x.forEach(count, FindRange{*this});
  }
};

template <typename F, typename Team>
struct Tree {
  static constexpr bool kPrunes = true;
  static constexpr int kBits = Team::kFanBits, kFan = 1 << kBits, kLevels = 30 / kBits + 1;
  static constexpr int kEach = kFan / Team::kLanes;
  static_assert(kEach == 1 || Team::kLanes == 1);

  SortedPoints<F> sorted;
  Box<F> *boxes;
  /// Where each level from 1 up begins among the boxes. The highest has at most `kFan` nodes.
  uint32_t starts[kLevels] = {};
  int height = 0;

  template <typename X>
  Tree(X &x, const PointSearch &search) : sorted(x, search) {
    int64_t total = 0;
    do {
      starts[++height] = total;
      total += nodesAt(height);
    } while (nodesAt(height) > kFan);
    boxes = x.template scratch<Box<F>>(total);
  }

  GNNC_ANYWHERE static int64_t countersToClear() { return 0; }
  GNNC_ANYWHERE static void clear(int64_t /*counter*/) {}
  GNNC_ANYWHERE bool add(Point<F> point, int64_t /*member*/) const {
    sorted.points[point.id] = point;
    return true;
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
    sorted.build(x, /*sorts=*/true);
    if (!boxes) // while the workspace is measured
      return;
    x.forEach(nodesAt(1), Enclose<Point<F>>{sorted.points, sorted.count, boxes});
    for (int level = 2; level <= height; ++level)
      x.forEach(nodesAt(level), Enclose<Box<F>>{boxes + starts[level - 1], nodesAt(level - 1),
                                                boxes + starts[level]});
  }

  GNNC_ANYWHERE Point<F> pointAt(int64_t position) const { return sorted.points[position]; }

  /// Depth first, from the lowest level at which the member has at most `kFan` nodes.
  template <typename Probe, typename State, typename Offer>
  GNNC_IN_TEAM void walk(const Team &team, uint32_t own, const Probe &probe, const Keys<F> &keys,
                         const State &state, Offer offer) const {
    Range range = sorted.rangeAt(own);
    auto measure = [&](int level, uint32_t first) {
      Siblings nodes;
      nodes.first = first;
      uint32_t least = range.begin >> kBits * level, greatest = (range.end - 1) >> kBits * level;
      for (int slot = 0; slot < kEach; ++slot) {
        uint32_t node = first + slot + team.lane;
        nodes.bounds[slot] = kNothing;
        if (node >= least && node <= greatest)
          nodes.bounds[slot] = bound(probe, keys, boxes[starts[level] + node]);
        // Many boxes may hold the query, but its own is sure to have points near it.
        if (node == own >> kBits * level)
          nodes.bounds[slot] = 0;
      }
      return nodes;
    };

    int top = sorted.ranges ? 1 : height;
    while (((range.end - 1) >> kBits * top) - (range.begin >> kBits * top) >= kFan)
      ++top;
    Siblings above[kLevels], nodes = measure(top, range.begin >> kBits * top);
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
        nodes = measure(level, firstChild);
        continue;
      }
      for (int slot = 0; slot < kEach; ++slot) {
        uint32_t position = firstChild + slot + team.lane;
        bool isInMember = position >= range.begin && position < range.end;
        offer(isInMember ? probe.key(keys, sorted.points[position]) : kNothing);
      }
    }
  }

private:
  /// A lane's share of up to `kFan` nodes of one level, with the bounds of those not yet visited.
  struct Siblings {
    Word bounds[kEach];
    uint32_t first;
  };

  int64_t nodesAt(int level) const { return ((sorted.count - 1) >> kBits * level) + 1; }

  /// No point in the box has a lower key, since this is rounded as their distances are.
  template <typename Probe>
  GNNC_IN_TEAM static Word bound(const Probe &probe, const Keys<F> &keys, Box<F> box) {
    F gaps[3];
    for (int axis = 0; axis < 3; ++axis) {
      F before = probe.along(axis, box.low[axis]), after = probe.along(axis, box.high[axis]);
      F behind = after < 0 ? after : 0, outside = before > behind ? before : behind;
      // A flat box keeps a NaN, which prunes it if it is empty or at the query's own infinity.
      gaps[axis] = box.low[axis] < box.high[axis] ? outside : before;
    }
    return keys.of(Probe::squared(gaps[0], gaps[1], gaps[2]), box.leastId);
  }

  /// Removes a node that may hold a wanted key, and returns its place or else -1. A list that
  /// selects takes the nearest, since that lowers its limit soonest.
  template <typename State>
  GNNC_IN_TEAM static int takeNext(const Team &team, Siblings &nodes, const State &state) {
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
};

} // namespace gnnc::runtime::graph

#endif
