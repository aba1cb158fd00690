#include "io/Place.h"

#include <Eigen/Core>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace gnnc::runtime::io {
namespace {

/// Elements go through one of the widest types, a block at a time, so that each type needs one loop
/// to read it and one to write it.
constexpr int64_t kBlock = 512;

template <typename T>
constexpr bool kIsFloat = !std::is_integral_v<T>;

template <typename Visit>
auto withType(Stored type, Visit visit) {
  switch (type) {
    // clang-format off
  case Stored::F16: return visit(Eigen::half());
  case Stored::BF16: return visit(Eigen::bfloat16());
  case Stored::F32: return visit(float()); // NOLINT(bugprone-branch-clone): the types differ
  case Stored::F64: return visit(double());
  case Stored::I8: return visit(int8_t());
  case Stored::I16: return visit(int16_t());
  case Stored::I32: return visit(int32_t());
  case Stored::I64: return visit(int64_t());
  case Stored::U16: return visit(uint16_t());
  case Stored::U32: return visit(uint32_t());
  case Stored::U64: return visit(uint64_t());
  default: return visit(uint8_t());
    // clang-format on
  }
}

template <typename T>
T loadElement(const char *from, bool isSwapped) {
  std::array<char, sizeof(T)> bytes;
  std::memcpy(bytes.data(), from, sizeof(T));
  if (isSwapped)
    std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <typename Wide>
bool widen(const Box &box, const char *from, int64_t count, Wide *wide) {
  bool isBool = Stored(box.type) == Stored::Bool, isSwapped = box.isSwapped;
  return withType(Stored(box.type), [&]<typename T>(T) {
    bool fits = true;
    if constexpr (kIsFloat<Wide> || !kIsFloat<T>)
      for (int64_t at = 0, step = box.axes[0].from * sizeof(T); at < count; ++at) {
        T value = loadElement<T>(from + at * step, isSwapped);
        if constexpr (!kIsFloat<Wide>)
          fits &= std::in_range<Wide>(value);
        if constexpr (std::is_same_v<T, uint8_t>)
          value = isBool ? value != 0 : value;
        wide[at] = static_cast<Wide>(value); // NOLINT(bugprone-signed-char-misuse): a number.
      }
    return fits;
  });
}

/// The commonest conversion, in a loop that vectorises.
bool narrowIndices(const char *from, int64_t count, int32_t *to) {
  uint64_t lostBits = 0;
  for (int64_t at = 0; at < count; ++at) {
    auto index = loadElement<uint64_t>(from + 8 * at, /*isSwapped=*/false);
    lostBits |= (index + 0x8000'0000) >> 32;
    to[at] = static_cast<int32_t>(index);
  }
  return lostBits == 0;
}

template <typename T>
bool convertRun(const Box &box, const char *from, T *to) {
  const auto [size, fromStride, toStride] = box.axes[0];
  if constexpr (std::is_same_v<T, int32_t>)
    if (Stored(box.type) == Stored::I64 && !box.isSwapped && fromStride == 1 && toStride == 1)
      return narrowIndices(from, size, to);
  int64_t fromStep = fromStride * format::describe(box.type).bytes;
  std::array<std::conditional_t<kIsFloat<T>, double, int64_t>, kBlock> wide;
  bool fits = true;
  for (int64_t start = 0; start < size; start += kBlock) {
    int64_t count = std::min(kBlock, size - start);
    fits &= widen(box, from + start * fromStep, count, wide.data());
    for (int64_t at = 0; at < count; ++at) {
      T &element = to[(start + at) * toStride];
      if constexpr (!kIsFloat<T>) {
        fits &= std::in_range<T>(wide[at]);
        element = static_cast<T>(wide[at]);
      } else {
        // As in torch, 16-bit floats are rounded from float32.
        using Single = std::conditional_t<sizeof(T) == 8, double, float>;
        element = T(static_cast<Single>(wide[at]));
        fits &= std::isinf(static_cast<Single>(element)) == std::isinf(wide[at]);
      }
    }
  }
  return fits;
}

template <typename Bits>
bool copyRun(const Box &box, const char *from, Bits *to) {
  const auto [size, fromStride, toStride] = box.axes[0];
  if (fromStride == 1 && toStride == 1 && !box.isSwapped)
    std::memcpy(to, from, size * sizeof(Bits));
  else
    for (int64_t at = 0; at < size; ++at)
      to[at * toStride] = loadElement<Bits>(from + at * fromStride * sizeof(Bits), box.isSwapped);
  return true;
}

template <typename T>
bool forEachRun(const Box &box, int64_t axis, const char *from, T *to,
                bool (*run)(const Box &, const char *, T *)) {
  if (axis == 0)
    return run(box, from, to);
  const auto [size, fromStride, toStride] = box.axes[axis];
  int64_t fromStep = fromStride * format::describe(box.type).bytes;
  bool fits = true;
  for (int64_t at = 0; at < size; ++at)
    fits &= forEachRun(box, axis - 1, from + at * fromStep, to + at * toStride, run);
  return fits;
}

/// A stored truth may be any byte but 0.
bool keepsBits(const Box &box, gnnc_dtype_t type) { return box.type == type && type != GNNC_BOOL; }

} // namespace

void setAxes(Box &box, const Region &region, const int64_t *fromStrides, const int64_t *toStrides) {
  box.elements = 1;
  box.rank = 0;
  box.axes.fill({1, 1, 1});
  for (int axis = region.rank - 1; axis >= 0; --axis) {
    Box::Axis next{region.end[axis] - region.begin[axis], fromStrides[axis], toStrides[axis]};
    box.elements *= next.size;
    if (next.size == 1)
      continue;
    Box::Axis *last = box.rank ? &box.axes[box.rank - 1] : nullptr;
    if (last && next.from == last->from * last->size && next.to == last->to * last->size)
      last->size *= next.size;
    else
      box.axes[box.rank++] = next;
  }
  box.rank = std::max<int64_t>(box.rank, 1);
}

bool isPlainCopy(const Box &box, gnnc_dtype_t type) {
  return keepsBits(box, type) && !box.isSwapped && box.rank == 1 && box.axes[0].from == 1 &&
         box.axes[0].to == 1;
}

bool place(const Box &box, const char *staged, void *destination, gnnc_dtype_t type) {
  auto placeBy = [&]<typename T>(bool (*run)(const Box &, const char *, T *)) {
    return forEachRun(box, box.rank - 1, staged + box.from, static_cast<T *>(destination) + box.to,
                      run);
  };
  if (keepsBits(box, type)) {
    int64_t bytes = format::describe(type).bytes;
    return bytes == 8   ? placeBy(copyRun<uint64_t>)
           : bytes == 4 ? placeBy(copyRun<uint32_t>)
           : bytes == 2 ? placeBy(copyRun<uint16_t>)
                        : placeBy(copyRun<uint8_t>);
  }
  return withType(Stored(type), [&]<typename T>(T) { return placeBy(convertRun<T>); });
}

} // namespace gnnc::runtime::io
