// Each draw is a hash of the key and of its own place, and a node's number follows from where it
// was first drawn. So neither depends on the order of threads, or on the device.

#ifndef GNNC_RUNTIME_GRAPH_SAMPLING_ALGORITHMS_H
#define GNNC_RUNTIME_GRAPH_SAMPLING_ALGORITHMS_H

#include "graph/Algorithms.h"
#include "graph/sampling/Steps.h"

namespace gnnc::runtime::graph::sampling {

/// SplitMix64's output function, at the given step of a sequence.
GNNC_ANYWHERE inline Word hashOf(Word sequence, int64_t step) {
  Word bits = sequence + (static_cast<Word>(step) + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// One destination of a hop.
struct Neighbourhood {
  int64_t place, begin = 0, degree = 0, taken = 0;
  Word sequence;

  GNNC_ANYWHERE Neighbourhood(const Hop &hop, int64_t row) {
    const SampledNodes &sampled = hop.destinations;
    place = sampled.before(sampled.hopsTaken) + row;
    sequence = hashOf(hashOf(hop.key, hop.relation), place);
    int64_t node = row < sampled.perHop[sampled.hopsTaken] ? sampled.nodes[place] : kAbsent;
    if (node < 0 || node >= hop.numDst)
      return;
    begin = hop.offsets[node];
    degree = hop.offsets[node + 1] - begin;
    taken = hop.fanOut < 0               ? degree
            : hop.replaces && degree > 0 ? hop.fanOut
                                         : lesser(degree, hop.fanOut);
  }

  GNNC_ANYWHERE int64_t draw(int64_t turn, int64_t limit) const {
    return static_cast<int64_t>(hashOf(sequence, turn) % static_cast<Word>(limit));
  }

  /// Writes `taken` different numbers below `degree`. Every such set is equally likely.
  GNNC_ANYWHERE void choose(int64_t *chosen) const {
    // Floyd's method compares each choice with the earlier ones. Many choices take less time by
    // offering each neighbour its share of what is left.
    constexpr int64_t kComparisonsPerDraw = 16;
    if (taken * taken / 2 > kComparisonsPerDraw * degree) {
      for (int64_t at = 0, count = 0; count < taken; ++at)
        if (draw(at, degree - at) < taken - count)
          chosen[count++] = at;
      return;
    }
    for (int64_t count = 0; count < taken; ++count) {
      int64_t last = degree - taken + count, choice = draw(count, last + 1);
      bool isRepeat = false;
      for (int64_t earlier = 0; earlier < count; ++earlier)
        isRepeat |= chosen[earlier] == choice;
      chosen[count] = isRepeat ? last : choice;
    }
  }
};

template <typename X>
GNNC_ALGORITHM void perform(X &x, SetCount step) {
  x.forEach(1, [=] GNNC_ANYWHERE(int64_t) { *step.count = step.value; });
}

template <typename X>
GNNC_ALGORITHM void perform(X &x, CountEdges step) {
  Hop hop = step.hop;
  x.forEach(hop.mostDestinations + 1,
            [=] GNNC_ANYWHERE(int64_t row) { hop.starts[row] = Neighbourhood(hop, row).taken; });
  x.exclusiveSum(hop.starts, hop.mostDestinations + 1);
  x.forEach(1, [=] GNNC_ANYWHERE(int64_t) { *step.total = hop.starts[hop.mostDestinations]; });
}

template <typename X>
GNNC_ALGORITHM void perform(X &x, DrawEdges step) {
  Hop hop = step.hop;
  // The choices wait in the array of ids, each for the edge that replaces it.
  if (hop.fanOut > 0 && !hop.replaces)
    x.forEach(hop.mostDestinations, [=] GNNC_ANYWHERE(int64_t row) {
      Neighbourhood around(hop, row);
      if (around.taken < around.degree)
        around.choose(step.edgeIds + hop.starts[row]);
    });
  Csc<int64_t> drawn{0, hop.mostDestinations, step.mostEdges, hop.starts, nullptr, nullptr};
  x.forEachPosition(drawn, [=] GNNC_ANYWHERE(int64_t row, int64_t edge) {
    if (row == hop.mostDestinations) {
      step.sources[edge] = kAbsent;
      return;
    }
    Neighbourhood around(hop, row);
    int64_t turn = edge - hop.starts[row];
    int64_t position =
        around.begin + (hop.fanOut > 0 && hop.replaces ? around.draw(turn, around.degree)
                        : around.taken < around.degree ? step.edgeIds[edge]
                                                       : turn);
    step.sources[edge] = hop.neighbours[position];
    step.destinations[edge] = around.place;
    step.edgeIds[edge] = hop.edgeIds ? hop.edgeIds[position] : position;
  });
}

/// A hash table of nodes. A slot holds the first position at which its node is a candidate.
struct FirstPositions {
  static constexpr Word kFree = ~Word{0};
  Word *slots, mask;
  const int64_t *candidates;

  /// Takes the slot if it is free, and returns what it held.
  GNNC_ANYWHERE static Word claim(Word *slot, Word position) {
#ifdef __CUDA_ARCH__
    return atomicCAS(slot, kFree, position);
#else
    Word seen = glanceAt(slot);
    if (seen == kFree)
      __atomic_compare_exchange_n(slot, &seen, position, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return seen;
#endif
  }

  /// Returns the node's slot.
  GNNC_ANYWHERE Word insert(int64_t position) const {
    int64_t node = candidates[position];
    for (Word slot = hashOf(0, node) & mask;; slot = (slot + 1) & mask) {
      Word held = claim(slots + slot, position);
      if (held == kFree || candidates[held] == node) {
        lowerTo(slots + slot, position);
        return slot;
      }
    }
  }
};

template <typename X>
GNNC_ALGORITHM void perform(X &x, NumberNodes step) {
  SampledNodes known = step.known;
  int64_t count = step.mostKnown + step.mostDrawn, *candidates = step.candidates;
  int64_t slots = 1;
  while (slots < 2 * step.mostDistinct)
    slots *= 2;
  FirstPositions table{x.template scratch<Word>(slots), static_cast<Word>(slots - 1), candidates};
  int64_t *firsts = x.template scratch<int64_t>(count);
  int64_t *numbers = x.template scratch<int64_t>(count + 1);

  x.forEach(slots, [=] GNNC_ANYWHERE(int64_t slot) { table.slots[slot] = FirstPositions::kFree; });
  x.forEach(step.mostKnown, [=] GNNC_ANYWHERE(int64_t at) {
    candidates[at] = at < known.before(known.hopsTaken + 1) ? known.nodes[at] : kAbsent;
  });
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t at) {
    firsts[at] = candidates[at] == kAbsent ? kAbsent : static_cast<int64_t>(table.insert(at));
  });
  // A seed that is repeated keeps all its places.
  x.forEach(count + 1, [=] GNNC_ANYWHERE(int64_t at) {
    numbers[at] = 0;
    if (at == count || firsts[at] == kAbsent)
      return;
    firsts[at] = at < step.mostKnown ? at : static_cast<int64_t>(table.slots[firsts[at]]);
    numbers[at] = firsts[at] == at;
  });
  x.exclusiveSum(numbers, count + 1);
  x.forEach(count + 1, [=] GNNC_ANYWHERE(int64_t at) {
    if (at == count) {
      known.perHop[known.hopsTaken + 1] = numbers[count] - numbers[step.mostKnown];
    } else if (firsts[at] != kAbsent) {
      if (firsts[at] == at)
        step.all[numbers[at]] = candidates[at];
      candidates[at] = numbers[firsts[at]];
    }
  });
}

template <typename X>
GNNC_ALGORITHM void perform(X &x, JoinEdges step) {
  x.forEach(step.count, [=] GNNC_ANYWHERE(int64_t edge) {
    step.allSources[edge] = step.sources[edge];
    step.allDestinations[edge] = step.destinations[edge];
    step.allEdgeIds[edge] = step.edgeIds[edge];
  });
}

} // namespace gnnc::runtime::graph::sampling

#endif
