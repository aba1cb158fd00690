// The index for a search within a radius: cubes as wide as the radius, in a hash table.
//
// Without a cap its work is linear in the points and edges, since the points of a crowded cube are
// mostly each other's neighbours.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_GRID_H
#define GNNC_RUNTIME_GRAPH_POINTS_GRID_H

#include "graph/points/Space.h"

#include <algorithm>
#include <bit>

namespace gnnc::runtime::graph {

/// Returns the count before.
GNNC_ANYWHERE inline uint32_t increment(uint32_t *count) {
#ifdef __CUDA_ARCH__
  return atomicAdd(count, 1);
#else
  return __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
#endif
}

template <typename F>
struct Grid {
  static constexpr bool kPrunes = false;
  /// In cubes. Up to here the rounding of a coordinate is far below the cubes' margin.
  static constexpr double kFarthest = 1 << 30, kMargin = 1e-4;
  /// Blocks of 4 x 4 x 4 cubes are hashed, so no two of the 27 around a point share a bucket.
  static constexpr int kBlockBits = 6;

  struct alignas(8) Place {
    uint32_t bucket, rank;
  };

  int64_t count;
  Integers batch;
  double cubesPerUnit;
  /// A power of two. One more bucket holds the points that have no neighbours.
  uint32_t buckets;
  /// With a cap, fuller buckets would have the search measure far more points than it keeps.
  int64_t fullest;
  /// The size of each bucket, and then where it starts.
  uint32_t *starts;
  Place *places;
  Point<F> *given, *points;

  /// Beyond these, the square of a distance near the radius may leave the range of a float32.
  static bool suits(const PointSearch &search) {
    return search.radius > 1e-15 && search.radius < 1e15;
  }

  template <typename X>
  Grid(X &x, const PointSearch &search)
      : count(search.count), batch(search.batch), cubesPerUnit((1 - kMargin) / search.radius),
        buckets(std::bit_ceil<uint32_t>(std::clamp<int64_t>(count, 4 << kBlockBits, 1 << 30))),
        fullest(64 + 2 * std::min(search.most, count)),
        starts(x.template scratch<uint32_t>(countersToClear())),
        places(x.template scratch<Place>(count)), given(x.template scratch<Point<F>>(count)),
        points(x.template scratch<Point<F>>(count)) {}

  GNNC_ANYWHERE int64_t countersToClear() const { return int64_t{buckets} + 1; }
  GNNC_ANYWHERE void clear(int64_t counter) const { starts[counter] = 0; }

  /// Returns whether the grid suits the point. Points land in a bucket in any order, which the
  /// sorted lists do not show.
  GNNC_ANYWHERE bool add(Point<F> point, int64_t member) const {
    Vector at = point.vector() * cubesPerUnit;
    bool isInside = isWithin(at, kFarthest);
    uint32_t bucket = isInside ? bucketOf(member, floor(at.x), floor(at.y), floor(at.z)) : buckets;
    uint32_t rank = increment(&starts[bucket]);
    given[point.id] = point;
    places[point.id] = {bucket, rank};
    return isInside ? rank < fullest : !point.vector().isFinite();
  }

  struct Scatter {
    Grid grid;

    GNNC_ANYWHERE void operator()(int64_t id) const {
      Place place = grid.places[id];
      grid.points[grid.starts[place.bucket] + place.rank] = grid.given[id];
    }
  };

  template <typename X>
  void build(X &x) const {
    x.exclusiveSum(starts, countersToClear());
    x.forEach(count, Scatter{*this});
  }

  GNNC_ANYWHERE Point<F> pointAt(int64_t position) const { return points[position]; }

  template <typename Team, typename Probe, typename State, typename Offer>
  GNNC_IN_TEAM void walk(const Team &team, int64_t /*position*/, const Probe &probe,
                         const Keys<F> &keys, const State &state, Offer offer) const {
    Centre centre;
    if (!locate(probe, centre))
      return;
    static_assert(Team::kLanes >= kCubesAround, "each lane takes one cube");
    int x = stepTo(team.lane, 0), y = stepTo(team.lane, 1), z = stepTo(team.lane, 2);
    Range range{};
    if (team.lane < kCubesAround && state.limit != 0 && centre.reaches(x, y, z))
      range = rangeOf(bucketAt(centre, x, y, z));
    team.forEachIn(range, [&](uint32_t position, bool exists) {
      offer(exists ? keyAt(position, probe, keys, centre) : kNothing);
    });
  }

protected:
  static constexpr int kCubesAround = 27;

  /// The point that a search is around: its cube, and where it lies inside that, from 0 to 1.
  struct Centre {
    int64_t member;
    int32_t cube[3];
    float inside[3];

    /// Whether the radius reaches into the cube that is these steps away.
    GNNC_IN_TEAM bool reaches(int x, int y, int z) const {
      return squaredGap(0, x) + squaredGap(1, y) + squaredGap(2, z) <= 1;
    }
    GNNC_IN_TEAM float squaredGap(int axis, int step) const {
      float way = inside[axis] - (step > 0 ? 1.0F : 0.0F);
      return step == 0 ? 0 : way * way;
    }
  };

  /// Along `axis`, from a cube to the one with this number among those around it: -1, 0 or 1.
  GNNC_ANYWHERE static constexpr int stepTo(int cube, int axis) {
    return cube / (axis == 0 ? 1 : axis == 1 ? 3 : 9) % 3 - 1;
  }

  /// Returns false for a probe that is beyond all cubes.
  template <typename Probe>
  GNNC_IN_TEAM bool locate(const Probe &probe, Centre &centre) const {
    Vector back{-probe.translation[0], -probe.translation[1], -probe.translation[2]};
    Vector at = (probe.query.vector() + back) * cubesPerUnit;
    if (!isWithin(at, kFarthest + 2))
      return false;
    Vector corner{floor(at.x), floor(at.y), floor(at.z)};
    centre = {batch ? batch[probe.query.id] : 0,
              {int32_t(corner.x), int32_t(corner.y), int32_t(corner.z)},
              {float(at.x - corner.x), float(at.y - corner.y), float(at.z - corner.z)}};
    return true;
  }

  GNNC_IN_TEAM uint32_t bucketAt(const Centre &centre, int x, int y, int z) const {
    return bucketOf(centre.member, centre.cube[0] + x, centre.cube[1] + y, centre.cube[2] + z);
  }
  GNNC_IN_TEAM Range rangeOf(uint32_t bucket) const { return {starts[bucket], starts[bucket + 1]}; }

  template <typename Probe>
  GNNC_IN_TEAM Word keyAt(uint32_t position, const Probe &probe, const Keys<F> &keys,
                          const Centre &centre) const {
    Point<F> point = points[position];
    Word key = probe.key(keys, point);
    return batch && key != kNothing && batch[point.id] != centre.member ? kNothing : key;
  }

private:
  GNNC_ANYWHERE static bool isWithin(Vector at, double limit) {
    return fabs(at.x) < limit && fabs(at.y) < limit && fabs(at.z) < limit;
  }

  GNNC_ANYWHERE uint32_t bucketOf(int64_t member, int32_t cubeX, int32_t cubeY,
                                  int32_t cubeZ) const {
    // Members tend to lie alike, so each is moved by a few cubes, to use all places of a block.
    uint32_t hash = static_cast<uint32_t>(member ^ member >> 32) * 0x9e3779b1;
    uint32_t x = cubeX + (hash >> 30), y = cubeY + (hash >> 28), z = cubeZ + (hash >> 26);
    hash += (x >> 2) * 0x85ebca6b + (y >> 2) * 0xc2b2ae35 + (z >> 2) * 0x27d4eb2f;
    hash = (hash ^ hash >> 15) * 0x2c1b3c6d;
    hash ^= hash >> 16;
    return (hash << kBlockBits | (z & 3) << 4 | (y & 3) << 2 | (x & 3)) & (buckets - 1);
  }
};

} // namespace gnnc::runtime::graph

#endif
