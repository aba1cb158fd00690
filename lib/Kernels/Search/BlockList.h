// The list of best rows for a search in which a whole thread block works on one query.

#ifndef GNNC_LIB_KERNELS_SEARCH_BLOCKLIST_H
#define GNNC_LIB_KERNELS_SEARCH_BLOCKLIST_H

#include "WarpList.h"

namespace mlir::gnn {

/// Sorted keys in shared memory. All new keys find their places in parallel, each by counting the
/// keys below it, so a round of many candidates takes little longer than one of few.
class BlockList : public SortedKeys {
public:
  BlockList(KernelBuilder &k, const Warp &warp, int64_t size, int64_t warps);

  /// Empties the list. All threads of the block must call this first, and all must reach each
  /// `offer`.
  void clear(Index ownThread);
  /// Inserts each thread's key, if it is not in the list and beats the list's last. `onEntry` runs
  /// for each key that beats the last, even a duplicate. Then marks up to `quota` of the best open
  /// rows as expanded; they are the parents until the next call.
  void offer(Word key, Word quota, function_ref<void()> onEntry) const;
  Word parentCount() const { return parents[kWarpThreads]; }
  Word parent(Word number) const { return parents[number.index()]; }

  void forEachHeld(int64_t end, function_ref<void(Index, Word)> body) const override;

private:
  Word append(Word key, Flag isWanted) const;
  Word placeInList(Word key) const;
  void scatter(Word offered) const;
  void compact(Word offered, Word quota) const;

  KernelBuilder &k;
  const Warp &warp;
  int64_t size, warps;
  Word thread;
  /// `keys` has the list, followed by the offered keys. `merged` has both in sorted order, with a
  /// gap for each duplicate.
  WordArray keys, merged;
  WordArray offeredByWarp, parents;
};

} // namespace mlir::gnn

#endif
