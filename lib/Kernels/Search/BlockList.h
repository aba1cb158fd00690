// The list of a walk that a whole block shares.

#ifndef GNNC_LIB_KERNELS_SEARCH_BLOCKLIST_H
#define GNNC_LIB_KERNELS_SEARCH_BLOCKLIST_H

#include "WarpList.h"

namespace mlir::gnn {

/// Keys in order, in shared memory. New keys all find their places at once, by counting those below
/// them, so a round of many candidates takes little longer than one of few.
class BlockList : public SortedKeys {
public:
  BlockList(KernelBuilder &k, const Warp &warp, int64_t size, int64_t warps);

  /// All of a block's threads must come here first, and then to each `offer`.
  void clear(Index ownThread);
  /// Takes each thread's key, if it is new and good enough, and runs `onEntry` if it may be. Then
  /// expands up to `quota` of the best open rows, which are the parents until the next such call.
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
  /// The list, followed by the keys that are offered; and both in order, with a gap for each
  /// repeat.
  WordArray keys, merged;
  WordArray offeredByWarp, parents;
};

} // namespace mlir::gnn

#endif
