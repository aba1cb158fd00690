// Which rows of each tensor a thread has in a tile.

#ifndef GNNC_LIB_KERNELS_BLOCK_TILEROWS_H
#define GNNC_LIB_KERNELS_BLOCK_TILEROWS_H

#include "Fragments.h"
#include "Shares.h"

namespace mlir::gnn {

/// A thread's two rows, in the tile that it works on and in the next. A row past a share's end
/// repeats the last one, and is not real.
///
/// Each load that gives an index is issued a tile before the loads that it steers. To save
/// registers, even lanes hold the indices of the upper row, and odd lanes those of the lower.
class TileRows {
public:
  /// `order` gives the row at each position, if those differ. Each of `gathers` gives a row's
  /// index.
  TileRows(const TileThread &thread, const Share &share, std::optional<Layout> order,
           ArrayRef<Layout> gathers);

  /// Goes to the tile at `position`, in the loop over tiles.
  void enter(Index position);
  /// Ends that tile, so that `carried` is the next one's.
  void leave();
  SmallVector<Value *> carried();

  Flag isReal(int64_t half, bool isOfNextTile = false) const;
  /// The row itself, or its entry in the array of `indices`.
  Index rowOf(int64_t half, bool isOfNextTile, Value indices = {});

private:
  /// An array's entries for the present tile and the following ones.
  struct Stream {
    Layout array;
    Values entries;
  };

  Index positionOf(Index half, int64_t tilesAhead) const;
  Index clamped(Index given) const { return min(given, share.end - 1); }
  void loadNext(Stream &stream);

  const TileThread &thread;
  Share share;
  Index position;
  /// The order comes first, if there is one.
  SmallVector<Stream> streams;
  bool isReordered;
  /// Both rows' entries, once the lanes have exchanged them.
  DenseMap<Value, std::array<Index, 2>> exchanged;
};

} // namespace mlir::gnn

#endif
