// The stages of a search for neighbours, written once for the CPU and the GPU.
//
// Beyond graph/Executor.h, an executor `x` provides:
// - `X::Team`: see Lists.h.
// - `x.sortWith(items, count, isLess)`: in place.
// - `x.forEachInTeam(count, f)`: `f(team, i, room, roomSize)`, where `room` is fast memory for
// keys.
// - `x.compareInTiles(task)`: drives a `TileSearch`.
// - `x.read(values, count, into)`: waits for the device.

#ifndef GNNC_RUNTIME_GRAPH_POINTS_STAGES_H
#define GNNC_RUNTIME_GRAPH_POINTS_STAGES_H

#include "graph/points/Tree.h"

#include <array>
#include <limits>

namespace gnnc::runtime::graph {

/// A pass in many dimensions, where no tree helps. The executor computes the squared distances from
/// a tile of queries to each tile of their members' points, until no query's `limit` is above 0.
template <typename F, typename Pass>
struct TileSearch {
  using Real = F;
  static constexpr bool kNeedsRoom = Pass::kNeedsRoom;

  const F *rows;
  int64_t width;
  SortedPoints<float> sorted;
  Keys<F> keys;
  Pass pass;

  struct Query {
    typename Pass::State state;
    Range range;
    int32_t id;
  };

  GNNC_ANYWHERE int32_t idAt(int64_t position) const { return sorted.points[position].id; }

  template <typename Team>
  GNNC_IN_TEAM Query begin(const Team &team, int64_t position, Word *room, int roomSize) const {
    int32_t id = idAt(position);
    Query query{pass.begin(id, room, roomSize), sorted.rangeAt(position), id};
    if (keys.hasLoops) {
      F zero = 0;
      for (int64_t at = team.lane; at < width; at += Team::kLanes)
        zero += rows[id * width + at] * 0;
      Word loop = keys.ofLeadingLoop(id, team.ballot(zero != 0) == 0);
      pass.offer(team, query.state, team.lane == 0 ? loop : kNothing);
    }
    return query;
  }
  template <typename Team>
  GNNC_IN_TEAM void offer(const Team &team, Query &query, uint32_t position, int32_t id,
                          F squared) const {
    bool isInMember = position >= query.range.begin && position < query.range.end;
    pass.offer(team, query.state, isInMember ? keys.between(query.id, squared, id) : kNothing);
  }
  template <typename Team>
  GNNC_IN_TEAM void end(const Team &team, const Query &query) const {
    pass.end(team, query.state, query.id);
  }
};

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

/// Checks each point, wraps it into its cell, and copies it for the sort.
template <typename F>
struct Gather {
  PointSearch search;
  bool expectsSortedMembers;
  const Lattice *lattices;
  Point<F> *points;
  Shift *wraps;
  Tally tally;

  GNNC_ANYWHERE void operator()(int64_t id) const {
    int64_t member = search.batch ? search.batch[id] : 0, width = search.width;
    if (member < 0)
      tally.report(PointFault::NegativeMember, id);
    if (expectsSortedMembers && id > 0 && member < search.batch[id - 1])
      tally.report(PointFault::UnsortedMembers, 0);
    auto coordinate = [&](int axis) {
      return axis < width && width <= 3 ? search.points[id * width + axis] : 0;
    };
    Vector at{coordinate(0), coordinate(1), coordinate(2)};
    if (search.cells && member >= 0)
      wrap(id, search.isCellShared ? 0 : member, at);
    if (at.x != at.x || at.y != at.y || at.z != at.z)
      at = {NAN, NAN, NAN};
    // Adding 0 turns -0 into 0, which the sort would tell apart.
    points[id] = {{F(at.x + 0), F(at.y + 0), F(at.z + 0)}, static_cast<int32_t>(id)};
    // Without these two, nothing is reported, and no launch has cleared the fault.
    if (id == 0 && !search.batch && !search.cells)
      *tally.fault = kNothing;
    if (id == 0)
      tally.counts[search.count] = 0;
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
struct FindRange {
  SortedPoints<F> sorted;
  Integers batch;

  GNNC_ANYWHERE void operator()(int64_t position) const {
    int64_t member = batch[sorted.points[position].id];
    // Doubles its stride while it stays in the member, so that small members take few steps.
    auto farthest = [&](int64_t direction) {
      auto isInMember = [&](int64_t at) {
        return at >= 0 && at < sorted.count && batch[sorted.points[at].id] == member;
      };
      int64_t at = position, stride = 1;
      for (; isInMember(at + direction * stride); stride *= 2)
        at += direction * stride;
      while (stride /= 2)
        at += isInMember(at + direction * stride) ? direction * stride : 0;
      return static_cast<uint32_t>(at);
    };
    sorted.ranges[position] = {farthest(-1), farthest(1) + 1};
  }
};

struct Begin {
  PointSearch search;
  Lattice *lattices;
  Tally tally;

  GNNC_ANYWHERE void operator()(int64_t cell) const {
    if (cell == search.numCells)
      *tally.fault = kNothing;
    else
      lattices[cell] = Lattice::of(search, cell);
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

/// What both stages find at the same places in the workspace. `F` is the type of the sorted points.
template <typename F, typename X>
struct Workspace {
  X &x;
  PointRequest &request;
  const PointSearch &search = request.search;
  int64_t *counts = x.template scratch<int64_t>(search.count + 2);
  Tally tally{counts, counts ? reinterpret_cast<Word *>(counts + search.count + 1) : nullptr};
  Lattice *lattices = x.template scratch<Lattice>(search.numCells);
  Shift *wraps = x.template scratch<Shift>(search.cells ? search.count : 0);
  SortedPoints<F> sorted{search.count, x.template scratch<Point<F>>(search.count),
                         search.batch ? x.template scratch<Range>(search.count) : nullptr};

  /// `prepare()` follows the sort, and `run(pass)` searches for every point.
  template <typename Prepare, typename Run>
  void performStage(bool sorts, Prepare prepare, Run run) {
    if (request.stage == PointRequest::Stage::List)
      return run(Listing{counts, search.most, request.offsets,
                         reinterpret_cast<Word *>(request.sources), request.shifts, wraps});
    if (search.batch || search.cells)
      x.forEach(search.numCells + 1, Begin{search, lattices, tally});
    x.forEach(search.count,
              Gather<F>{search, search.batch && !sorts, lattices, sorted.points, wraps, tally});
    if (sorts)
      x.sortWith(sorted.points, search.count, ZOrder<F>{search.batch});
    if (search.batch)
      x.forEach(search.count, FindRange<F>{sorted, search.batch});
    if (request.stage == PointRequest::Stage::Count) {
      prepare();
      run(Counting{counts, search.most, tally.fault});
    }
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
void searchInTree(X &x, PointRequest &request) {
  using Team = typename X::Team;
  const PointSearch &search = request.search;
  Workspace<F, X> work{x, request};
  Tree<F, Team::kFanBits> tree(x, work.sorted);
  work.performStage(
      /*sorts=*/true, [&] { tree.build(x); },
      [&]<typename Pass>(Pass pass) {
        x.forEachInTeam(search.count, TreeSearch<F, kIsPeriodic, Team, Pass>{
                                          tree, keysFor<F>(search), pass, work.lattices,
                                          search.isCellShared ? Integers{} : search.batch});
      });
}

template <typename F, typename X>
void searchInTiles(X &x, PointRequest &request) {
  const PointSearch &search = request.search;
  Workspace<float, X> work{x, request};
  work.performStage(
      request.sortsMembers, [] {},
      [&]<typename Pass>(Pass pass) {
        x.compareInTiles(TileSearch<F, Pass>{static_cast<const F *>(search.points.data),
                                             search.width, work.sorted, keysFor<F>(search), pass});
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
    searchInTree<double, true>(x, request);
  else if (search.width <= 3)
    isWide ? searchInTree<double, false>(x, request) : searchInTree<float, false>(x, request);
  else
    isWide ? searchInTiles<double>(x, request) : searchInTiles<float>(x, request);
}

} // namespace gnnc::runtime::graph

#endif
