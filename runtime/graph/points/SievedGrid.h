// The CPU's grid. One thread searches for a point, so vector instructions first sieve out the
// candidates that are clearly too far, and only the rest are measured exactly.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_SIEVEDGRID_H
#define GNNC_RUNTIME_GRAPH_POINTS_SIEVEDGRID_H

#include "graph/points/Grid.h"

#include <array>
#include <emmintrin.h>
#include <span>

namespace gnnc::runtime::graph {

/// For each byte, the numbers of its set bits, in order.
inline constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte)
    for (unsigned rest = byte, at = 0; rest != 0; rest &= rest - 1)
      table[byte][at++] = std::countr_zero(rest);
  return table;
}();

template <typename F>
struct SievedGrid : Grid<F> {
  using Base = Grid<F>;
  static constexpr uint32_t kLanes = 16;

  /// For each axis, where each point lies inside its cube, from 0 to 1. A float32 holds that well
  /// within the cubes' margin, however large the coordinates are.
  std::array<float *, 3> insides;

  template <typename X>
  SievedGrid(X &x, const PointSearch &search) : Base(x, search) {
    for (float *&axis : insides)
      axis = x.template scratch<float>(search.count + kLanes);
  }

  template <typename X>
  void build(X &x) const {
    Base::build(x);
    x.forEach(this->count + kLanes, [this](int64_t position) {
      for (int axis = 0; axis < 3; ++axis) {
        double at = position < this->count ? this->points[position].at[axis] : 0;
        at *= this->cubesPerUnit;
        insides[axis][position] = static_cast<float>(at - floor(at));
      }
    });
  }

  template <typename Team, typename Probe, typename State, typename Offer>
  GNNC_IN_TEAM void walk(const Team & /*team*/, int64_t /*position*/, const Probe &probe,
                         const Keys<F> &keys, const State &state, Offer offer) const {
    typename Base::Centre centre;
    if (!this->locate(probe, centre))
      return;

    // The branches of these steps would be unpredictable, so each step fills a list instead.
    std::array<uint32_t, kPadded> buckets, isNear;
    Origins origins;
    for (int cube = 0; cube < kPadded; ++cube) {
      buckets[cube] = this->bucketAt(centre, kSteps[0][cube], kSteps[1][cube], kSteps[2][cube]);
      isNear[cube] = centre.reaches(kSteps[0][cube], kSteps[1][cube], kSteps[2][cube]);
      for (int axis = 0; axis < 3; ++axis)
        origins[axis][cube] = static_cast<float>(kSteps[axis][cube]) - centre.inside[axis];
    }
    std::array<int, kPadded> cubes;
    int filled = 0;
    for (int cube = 0; cube < Base::kCubesAround; ++cube) {
      Range range = this->rangeOf(buckets[cube]);
      cubes[filled] = cube;
      filled += isNear[cube] & (range.begin < range.end);
    }

    constexpr size_t kBatch = 256;
    std::array<uint32_t, kBatch + kLanes> passed;
    uint32_t *end = passed.data();
    auto measurePassed = [&]() __attribute__((always_inline)) {
      for (uint32_t *position = passed.data(); position < end && state.limit != 0; ++position)
        offer(this->keyAt(*position, probe, keys, centre));
      end = passed.data();
    };
    for (int cube : std::span(cubes).first(filled))
      for (Range rest = this->rangeOf(buckets[cube]); rest.begin < rest.end; rest.begin += kLanes) {
        end = appendSet(end, rest.begin, sieve(origins, cube, rest));
        if (end > &passed[kBatch])
          measurePassed();
      }
    measurePassed();
  }

private:
  /// The cubes around a point, rounded up to whole vectors.
  static constexpr int kPadded = 32;
  /// For each axis, the way from a point to the lowest corner of each cube around it.
  using Origins = std::array<std::array<float, kPadded>, 3>;

  /// For each axis, the step from a cube to each of those around it.
  static constexpr auto kSteps = [] {
    std::array<std::array<int, kPadded>, 3> steps{};
    for (int axis = 0; axis < 3; ++axis)
      for (int cube = 0; cube < Base::kCubesAround; ++cube)
        steps[axis][cube] = Base::stepTo(cube, axis);
    return steps;
  }();

  /// A bit for each of the first points of `range` that may be within the radius.
  GNNC_IN_TEAM uint32_t sieve(const Origins &origins, int cube, Range range) const {
    using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
    using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
    Floats squared{}, way;
    for (int axis = 0; axis < 3; ++axis) {
      std::memcpy(&way, insides[axis] + range.begin, sizeof way);
      way += origins[axis][cube];
      squared += way * way;
    }
    auto isNear = std::bit_cast<__m128i>(__builtin_convertvector(squared <= 1.0F, Bytes));
    return _mm_movemask_epi8(isNear) & ((1U << std::min(range.end - range.begin, kLanes)) - 1);
  }

  /// Appends `first + i` for each set bit `i` of `lanes`. It may write to `kLanes` places.
  GNNC_IN_TEAM static uint32_t *appendSet(uint32_t *end, uint32_t first, uint32_t lanes) {
    using Bytes [[gnu::vector_size(8)]] = uint8_t;
    using Positions [[gnu::vector_size(8 * sizeof(uint32_t))]] = uint32_t;
    for (uint32_t lane = 0; lane < kLanes; lane += 8) {
      auto byte = static_cast<uint8_t>(lanes >> lane);
      Bytes numbers;
      std::memcpy(&numbers, &kSetBits[byte], sizeof numbers);
      Positions positions = __builtin_convertvector(numbers, Positions) + (first + lane);
      std::memcpy(end, &positions, sizeof positions);
      end += std::popcount(byte);
    }
    return end;
  }
};

} // namespace gnnc::runtime::graph

#endif
