// Finds the rows that a thread of a block kernel accesses in each tensor, and loads their indices
// ahead.

#ifndef GNNC_LIB_KERNELS_BLOCK_TILEROWS_H
#define GNNC_LIB_KERNELS_BLOCK_TILEROWS_H

#include "Fragments.h"
#include "Shares.h"

namespace mlir::gnn {

/// A thread's two rows, in the current tile and in the next. A row past the end of the share is not
/// *real*, and aliases the share's last row.
///
/// An index is loaded one tile before the loads whose addresses depend on it. To save registers,
/// even lanes hold the indices of the upper row, and odd lanes those of the lower.
class TileRows {
public:
  /// `order` maps a position to its row, if tiles do not take rows in stored order. Each of
  /// `gathers` maps a row to the row of a table that it gathers.
  TileRows(const TileThread &thread, const Share &share, std::optional<Layout> order,
           ArrayRef<Layout> gathers);

  /// Begins the tile at `position`, in the loop over tiles.
  void enter(Index position);
  /// Ends the current tile. `carried` then has the indices that the loop passes to the next.
  void leave();
  SmallVector<Value *> carried();

  Flag isReal(int64_t half, bool isOfNextTile = false) const;
  /// The thread's row or, if the buffer `indices` is given, the row of the table that it gathers.
  Index rowOf(int64_t half, bool isOfNextTile, Value indices = {});

private:
  /// The elements of an index array that have been loaded, for the current tile and the following
  /// ones.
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
  /// The stream of `order` comes first, if there is one.
  SmallVector<Stream> streams;
  bool isReordered;
  /// For each loaded index, the values for both rows, once even and odd lanes have exchanged them.
  DenseMap<Value, std::array<Index, 2>> exchanged;
};

} // namespace mlir::gnn

#endif
