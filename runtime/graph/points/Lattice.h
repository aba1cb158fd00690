// Periodic cells: wrapping a point into one, and which of its images are near a point.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_LATTICE_H
#define GNNC_RUNTIME_GRAPH_POINTS_LATTICE_H

#include "graph/points/Search.h"

#include <cmath>

namespace gnnc::runtime::graph {

struct Vector {
  double x, y, z;

  GNNC_ANYWHERE Vector operator+(Vector v) const { return {x + v.x, y + v.y, z + v.z}; }
  GNNC_ANYWHERE Vector operator*(double by) const { return {x * by, y * by, z * by}; }
  GNNC_ANYWHERE double dot(Vector v) const { return x * v.x + y * v.y + z * v.z; }
  GNNC_ANYWHERE Vector cross(Vector v) const {
    return {y * v.z - z * v.y, z * v.x - x * v.z, x * v.y - y * v.x};
  }
  GNNC_ANYWHERE double length() const { return sqrt(dot(*this)); }
  GNNC_ANYWHERE bool isFinite() const {
    return std::isfinite(x) && std::isfinite(y) && std::isfinite(z);
  }
};

/// A whole number of cells along each axis.
struct alignas(16) Shift {
  int32_t cells[3];
};

/// A box of shifts. Each has a code, and codes are in the lexicographic order of their shifts.
struct Images {
  static constexpr int kBits = 10, kZero = 1 << (kBits - 1);
  /// The reach along one axis, in cells, that a code can hold.
  static constexpr double kLongestReach = kZero - 3;
  /// Beyond this a cell is surely a mistake, and the search would seem to hang.
  static constexpr double kMost = 1 << 22;

  int32_t first[3], last[3];

  GNNC_ANYWHERE static uint32_t codeOf(int32_t a, int32_t b, int32_t c) {
    return ((a + kZero) << kBits | (b + kZero)) << kBits | (c + kZero);
  }
  GNNC_ANYWHERE static int32_t along(int axis, uint32_t code) {
    return static_cast<int32_t>(code >> (2 - axis) * kBits & (2 * kZero - 1)) - kZero;
  }
};

struct Lattice {
  /// In cells. The difference of two wraps must fit an int32.
  static constexpr double kFarthest = 1e9;

  Vector rows[3];
  /// Their dot products with a point are its fractional coordinates, or 0 for an open axis.
  Vector duals[3];
  /// The radius in fractional coordinates, with a margin for rounding. It is 0 for an open axis.
  double reach[3];
  PointFault fault;

  GNNC_ANYWHERE static Lattice of(const PointSearch &search, int64_t cell) {
    constexpr double kLeastVolume = 1e-12, kMargin = 1e-4;
    Lattice lattice{};
    bool isPeriodic[3];
    for (int axis = 0; axis < 3; ++axis) {
      int64_t row = 3 * cell + axis;
      lattice.rows[axis] = {search.cells[3 * row], search.cells[3 * row + 1],
                            search.cells[3 * row + 2]};
      isPeriodic[axis] =
          search.periodicByCell ? search.periodicByCell[row] : search.periodicAxes >> axis & 1;
      if (!lattice.rows[axis].isFinite())
        return {.fault = PointFault::CellNotFinite};
    }

    Vector basis[3];
    completeBasis(lattice.rows, isPeriodic, basis);
    double volume = basis[0].dot(basis[1].cross(basis[2])), images = 1;
    if (!(fabs(volume) > kLeastVolume * basis[0].length() * basis[1].length() * basis[2].length()))
      return {.fault = PointFault::SingularCell};
    for (int axis = 0; axis < 3; ++axis) {
      if (!isPeriodic[axis])
        continue;
      lattice.duals[axis] = basis[(axis + 1) % 3].cross(basis[(axis + 2) % 3]) * (1 / volume);
      lattice.reach[axis] = search.radius * lattice.duals[axis].length() + kMargin;
      images *= 2 * lattice.reach[axis] + 1;
      if (!(lattice.reach[axis] <= Images::kLongestReach && images <= Images::kMost))
        return {.fault = PointFault::ThinCell};
    }
    return lattice;
  }

  /// Opposite shifts give exactly opposite vectors, so every edge has its reverse.
  GNNC_ANYWHERE Vector translation(double a, double b, double c) const {
    return rows[0] * a + rows[1] * b + rows[2] * c;
  }

  /// Moves `point` into the cell, and sets `from` to the image that it was in.
  GNNC_ANYWHERE PointFault wrap(Vector &point, Shift &from) const {
    if (!point.isFinite())
      return PointFault::PointNotFinite;
    for (int axis = 0; axis < 3; ++axis) {
      double cells = floor(duals[axis].dot(point));
      if (!(fabs(cells) <= kFarthest))
        return PointFault::PointTooFar;
      from.cells[axis] = static_cast<int32_t>(cells);
    }
    point = point + translation(-from.cells[0], -from.cells[1], -from.cells[2]);
    return PointFault::None;
  }

  /// The images of the cell that the radius around a wrapped point may touch.
  GNNC_ANYWHERE Images imagesNear(Vector point) const {
    Images images;
    for (int axis = 0; axis < 3; ++axis) {
      double fraction = duals[axis].dot(point);
      images.first[axis] = static_cast<int32_t>(floor(fraction - reach[axis]));
      images.last[axis] = static_cast<int32_t>(floor(fraction + reach[axis]));
    }
    return images;
  }

private:
  /// An open axis may have any row, even zeros. It gets one at right angles to the periodic rows.
  GNNC_ANYWHERE static void completeBasis(const Vector *rows, const bool *isPeriodic,
                                          Vector *basis) {
    bool isSet[3];
    for (int axis = 0; axis < 3; ++axis) {
      basis[axis] = rows[axis];
      isSet[axis] = isPeriodic[axis];
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (isSet[axis])
        continue;
      int next = (axis + 1) % 3, last = (axis + 2) % 3;
      Vector known = basis[isSet[next] ? next : last];
      if (isSet[next] && isSet[last])
        basis[axis] = known.cross(basis[last]);
      else if (isSet[next] || isSet[last])
        basis[axis] =
            known.cross(fabs(known.x) < fabs(known.y) ? Vector{1, 0, 0} : Vector{0, 1, 0});
      else
        basis[axis] = {1, 0, 0};
      isSet[axis] = true;
    }
  }
};

} // namespace gnnc::runtime::graph

#endif
