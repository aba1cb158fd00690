// The stages of a search for neighbours, written once for the CPU and the GPU.
//
// Beyond graph/Executor.h, an executor `x` provides:
// - `X::Team`: see Lists.h.
// - `X::GridOf<F>`: `Grid<F>`, or a class that derives from it.
// - `x.sortWith(items, count, isLess)`: in place.
// - `x.forEachInTeam(count, f)`: `f(team, i, room, roomSize)`, where `room` is fast memory for
// keys.
// - `x.compareInTiles(task)`: drives a `TileSearch`.
// - `x.read(values, count, into)`: waits for the device.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_STAGES_H
#define GNNC_RUNTIME_GRAPH_POINTS_STAGES_H

#include "graph/points/Grid.h"
#include "graph/points/Tiles.h"

#include <array>
#include <limits>

namespace gnnc::runtime::graph {

/// After the points' counts of edges come their total, and the first fault.
struct Tally {
  static constexpr int kPositionBits = 56;
  int64_t *counts;
  Word *fault;

  GNNC_ANYWHERE void report(PointFault kind, int64_t position) const {
    if (kind != PointFault::None)
      lowerTo(fault, static_cast<Word>(kind) << kPositionBits | position);
  }
};

template <typename Index>
struct Begin {
  PointSearch search;
  Index index;
  Lattice *lattices;
  Tally tally;

  GNNC_ANYWHERE void operator()(int64_t at) const {
    if (at < index.countersToClear())
      index.clear(at);
    if (at < search.numCells)
      lattices[at] = Lattice::of(search, at);
    if (at == 0) {
      tally.counts[search.count] = 0;
      *tally.fault = kNothing;
    }
  }
};

/// Checks each point, wraps it into its cell, and adds it to the index.
template <typename F, typename Index>
struct Gather {
  PointSearch search;
  Index index;
  const Lattice *lattices;
  Shift *wraps;
  Tally tally;

  GNNC_ANYWHERE void operator()(int64_t id) const {
    int64_t member = search.batch ? search.batch[id] : 0, width = search.width;
    if (member < 0)
      tally.report(PointFault::NegativeMember, id);
    auto coordinate = [&](int axis) {
      return axis < width && width <= 3 ? search.points[id * width + axis] : 0;
    };
    Vector at{coordinate(0), coordinate(1), coordinate(2)};
    if (search.cells && member >= 0)
      wrap(id, search.isCellShared ? 0 : member, at);
    if (std::isnan(at.x) || std::isnan(at.y) || std::isnan(at.z))
      at = {NAN, NAN, NAN};
    // Adding 0 turns -0 into 0, which the sort would tell apart.
    if (!index.add({{F(at.x + 0), F(at.y + 0), F(at.z + 0)}, static_cast<int32_t>(id)}, member))
      tally.report(PointFault::HopeFailed, 0);
  }

private:
  GNNC_ANYWHERE void wrap(int64_t id, int64_t cell, Vector &at) const {
    if (cell >= search.numCells)
      tally.report(PointFault::MemberWithoutCell, id);
    else if (lattices[cell].fault != PointFault::None)
      tally.report(lattices[cell].fault, cell);
    else
      tally.report(lattices[cell].wrap(at, wraps[id]), id);
  }
};

template <typename F>
Keys<F> keysFor(const PointSearch &search) {
  bool hasRadius = search.radius >= 0;
  auto limit = static_cast<F>(search.radius * search.radius);
  F reach = !hasRadius  ? std::numeric_limits<F>::infinity()
            : limit > 0 ? std::nextafter(limit, F{0})
                        : F{-1};
  return {reach, search.most != PointSearch::kAll, search.hasLoops, hasRadius};
}

/// What both stages find at the same places in the workspace, beside the index.
template <typename X>
struct Workspace {
  X &x;
  PointRequest &request;
  const PointSearch &search = request.search;
  int64_t *counts = x.template scratch<int64_t>(search.count + 2);
  Tally tally{counts, counts ? reinterpret_cast<Word *>(counts + search.count + 1) : nullptr};
  Lattice *lattices = x.template scratch<Lattice>(search.numCells);
  Shift *wraps = x.template scratch<Shift>(search.cells ? search.count : 0);

  /// The index holds points of type `F`, and `run(pass)` searches for every one.
  template <typename F, typename Index, typename Run>
  void performStage(const Index &index, Run run) {
    if (request.stage == PointRequest::Stage::List)
      return run(Listing{counts, search.most, request.offsets,
                         reinterpret_cast<Word *>(request.sources), request.shifts, wraps});
    x.forEach(std::max({search.numCells, index.countersToClear(), int64_t{1}}),
              Begin<Index>{search, index, lattices, tally});
    x.forEach(search.count, Gather<F, Index>{search, index, lattices, wraps, tally});
    index.build(x);
    if (request.stage == PointRequest::Stage::Count)
      run(Counting{counts, search.most, tally.fault});
    x.exclusiveSum(counts, search.count + 1);
    if (request.stage == PointRequest::Stage::Measure)
      request.workspaceBytes = x.usedBytes();
    else
      readTally();
  }

  void readTally() {
    std::array<int64_t, 2> words{};
    x.read(counts + search.count, words.size(), words.data());
    Word fault = static_cast<Word>(words[1]) == kNothing ? 0 : words[1];
    request.numEdges = words[0];
    request.fault = static_cast<PointFault>(fault >> Tally::kPositionBits);
    request.faultPosition = static_cast<int64_t>(fault & ((Word{1} << Tally::kPositionBits) - 1));
  }
};

template <typename F, bool kIsPeriodic, typename X>
void searchInSpace(X &x, PointRequest &request) {
  const PointSearch &search = request.search;
  Workspace<X> work{x, request};
  auto searchIn = [&]<typename Index>(const Index &index) {
    work.template performStage<F>(index, [&]<typename Pass>(Pass pass) {
      x.forEachInTeam(search.count, SpaceSearch<F, kIsPeriodic, Index, Pass>{
                                        index, keysFor<F>(search), pass, work.lattices,
                                        search.isCellShared ? Integers{} : search.batch});
    });
  };
  if (request.isHopeful && Grid<F>::suits(search))
    searchIn(typename X::template GridOf<F>(x, search));
  else
    searchIn(Tree<F, typename X::Team>(x, search));
}

template <typename F, typename X>
void searchInTiles(X &x, PointRequest &request) {
  const PointSearch &search = request.search;
  Workspace<X> work{x, request};
  Members members(x, request);
  work.template performStage<float>(members, [&]<typename Pass>(Pass pass) {
    if constexpr (std::is_same_v<Pass, Counting>) {
      if (members.knowsCounts())
        return x.forEach(search.count, CountNearest{members.sorted, pass, search.hasLoops});
    }
    x.compareInTiles(TileSearch<F, Pass>{static_cast<const F *>(search.points.data), search.width,
                                         members.sorted, keysFor<F>(search), pass});
  });
}

template <typename X>
void performStage(PointRequest &request) {
  X x(Request{.stream = request.stream,
              .workspace = request.workspace,
              .workspaceBytes = request.workspaceBytes,
              .onlyMeasure = request.stage == PointRequest::Stage::Measure});
  const PointSearch &search = request.search;
  bool isWide = search.points.isWide;
  // In float32, wrapping a point would move it by far more than its own rounding.
  if (search.cells)
    searchInSpace<double, true>(x, request);
  else if (search.width <= 3)
    isWide ? searchInSpace<double, false>(x, request) : searchInSpace<float, false>(x, request);
  else
    isWide ? searchInTiles<double>(x, request) : searchInTiles<float>(x, request);
}

} // namespace gnnc::runtime::graph

#endif
