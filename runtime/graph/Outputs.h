// The shapes of what each derivation makes. They are written for any type of size that has `+`, `/`
// and `smaller`, since a framework that traces has symbols for sizes.

#ifndef GNNC_RUNTIME_GRAPH_OUTPUTS_H
#define GNNC_RUNTIME_GRAPH_OUTPUTS_H

#include "gnnc/runtime.h"

#include <vector>

namespace gnnc::runtime::graph {

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

template <typename Size>
struct Counts {
  Size src, dst, edges;
};

template <typename Size>
struct Output {
  std::vector<Size> shape;
  /// A status or a count, which is int64 for any index type.
  bool isWords = false;

  gnnc_dtype_t typeFor(gnnc_dtype_t indexType) const { return isWords ? GNNC_INT64 : indexType; }
};

/// The length that gnnc gives an output whose length a caller of the C API may choose. For a work
/// list it is the number of splits, which decides how rows are cut, and so the order of sums.
template <typename Size>
Size usualLength(gnnc_derivation_t derivation, const Counts<Size> &counts, bool onGpu) {
  if (derivation != GNNC_DERIVE_WORK_LIST)
    return counts.dst;
  // A GPU wants chunks of 64 edges until there are enough to fill it, and then longer ones, up to
  // 2,048. The 2 keeps the size from being 0 or 1, which torch.compile would specialise on.
  Size splits = counts.edges / Size(2048) + Size(2);
  return onGpu ? splits + smaller(counts.edges / Size(64), Size(11000)) : splits;
}

/// Empty for an unknown derivation.
template <typename Size>
std::vector<Output<Size>> outputsOf(gnnc_derivation_t derivation, const Counts<Size> &counts,
                                    bool hasIds, const Size &chosenLength) {
  const auto &[src, dst, edges] = counts;
  auto list = [](Size length) { return Output<Size>{{length}}; };
  auto table = [](Size rows, Size columns) { return Output<Size>{{rows, columns}}; };
  auto words = [](int64_t count) { return Output<Size>{{Size(count)}, true}; };
  auto offsets = [&](Size rows) { return list(rows + Size(1)); };
  switch (derivation) {
  case GNNC_DERIVE_CHECKED_COPY:
    return {offsets(dst), list(edges), list(hasIds ? edges : Size(0)), words(3)};
  case GNNC_DERIVE_FROM_EDGES:
  case GNNC_DERIVE_FROM_SORTED_EDGES:
    return {offsets(dst), list(edges), list(edges), words(3)};
  case GNNC_DERIVE_REVERSE:
    return {offsets(src), list(edges), list(edges)};
  case GNNC_DERIVE_EDGE_LIST:
    return {table(Size(2), edges)};
  case GNNC_DERIVE_DEGREES:
    return {list(dst)};
  case GNNC_DERIVE_WORK_LIST:
    return {table(dst + chosenLength, Size(4)), table(chosenLength, Size(4))};
  case GNNC_DERIVE_ADD_LOOPS: {
    Size longer = edges + smaller(src, dst);
    return {offsets(dst), list(longer), list(longer)};
  }
  case GNNC_DERIVE_REMOVE_LOOPS:
    return {offsets(dst), list(edges), list(edges), list(edges), words(1)};
  case GNNC_DERIVE_RAMP:
    return {list(chosenLength)};
  case GNNC_DERIVE_BY_DETOURS:
    return {table(dst, edges)};
  case GNNC_DERIVE_WITH_REVERSE:
    return {table(src, edges)};
  case GNNC_DERIVE_LOOKUP:
    return {list(Size(2)), list(edges), words(3)};
  case GNNC_DERIVE_CYCLIC_LOOKUP:
    return {list(Size(2)), list(edges)};
  }
  return {};
}

} // namespace gnnc::runtime::graph

#endif
