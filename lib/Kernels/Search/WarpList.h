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

/// Sorted keys in a warp's registers. Each lane holds `run` consecutive positions.
class WarpList : public SortedKeys {
public:
  WarpList(KernelBuilder &k, const Warp &warp, int64_t size);

  /// Inserts each lane's key, if it is not in the list and beats the list's last.
  void offer(Word key) const;
  /// Marks the best open row as expanded and returns it, or returns `key::kNone`.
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
  /// The 32-bit words of shared memory that each warp needs as `scratch`.
  static constexpr int64_t kScratchWords = 2 * kWarpThreads;

  /// `isRare` is for code that seldom runs. It keeps only one row in flight, so that it does not
  /// raise the kernel's need for registers.
  WarpMeasure(SearchKernel &k, const Warp &warp, Block &body, Index query, WordArray scratch,
              bool isRare = false);

  int64_t rowsAtOnce() const { return kWarpThreads / schedule.lanes * schedule.flight; }
  /// Measures each lane's `row` where it is `wanted`. Every key is returned in one lane, and the
  /// other lanes get `key::kNone`. If several lanes share a row, the keys are packed into the first
  /// lanes.
  Word keysOf(Word row, Flag wanted);
  /// Picks from the result of `keysOf` the key of this lane's own row. `rank` is the lane's
  /// position among those that wanted a key.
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
