// The two halves of a search's inner loop on a GPU: measuring rows, and keeping the best.

#ifndef GNNC_LIB_KERNELS_SEARCH_WARPLIST_H
#define GNNC_LIB_KERNELS_SEARCH_WARPLIST_H

#include "../Builder/Warp.h"
#include "SearchKernel.h"

namespace mlir::gnn {

/// The best keys that a search has met.
class SortedKeys {
public:
  virtual ~SortedKeys() = default;
  /// Shares the positions below `end` among a warp's lanes, and runs `body` on each with its key.
  virtual void forEachHeld(int64_t end, function_ref<void(Index, Word)> body) const = 0;
};

/// Keys in order, in a warp's registers. Each lane has a run of them.
class WarpList : public SortedKeys {
public:
  WarpList(KernelBuilder &k, const Warp &warp, int64_t size);

  /// Takes each lane's key, if it is new and good enough.
  void offer(Word key) const;
  /// The best row that has not been expanded, which it now has; or none.
  Word expandBest() const;
  void forEachHeld(int64_t end, function_ref<void(Index, Word)> body) const override;

private:
  void insert(Word key) const;
  Word positionOf(int64_t held) const { return warp.lane() * run + held; }
  Flag isBelow(int64_t held, int64_t end) const;

  KernelBuilder &k;
  const Warp &warp;
  int64_t size, run;
  WordArray keys;
};

/// Measures rows for one query, each by a few lanes of a warp.
class WarpMeasure {
public:
  /// Words of shared memory that a warp needs for it.
  static constexpr int64_t kScratchWords = 2 * kWarpThreads;

  /// One that `isRare` has one row in flight, so that it takes no registers from the usual work.
  WarpMeasure(SearchKernel &k, const Warp &warp, Block &body, Index query, WordArray scratch,
              bool isRare = false);

  int64_t rowsAtOnce() const { return kWarpThreads / schedule.lanes * schedule.flight; }
  /// The keys of the `row` of the lanes where it is `wanted`, in the first lanes. Others get none.
  Word keysOf(Word row, Flag wanted);
  /// Of those `keys`, this lane's own, if it was the `rank`th to want one.
  Word ownOf(Word keys, Word rank) const {
    return schedule.lanes == 1 ? keys : warp.broadcast(keys, rank);
  }

private:
  SearchKernel &k;
  const Warp &warp;
  LineSchedule schedule;
  PairEmitter emitter;
  WordArray rows, distances;
};

} // namespace mlir::gnn

#endif
