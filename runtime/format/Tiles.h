// What the loader and the generated kernels that place its tiles agree on.

#ifndef GNNC_RUNTIME_FORMAT_TILES_H
#define GNNC_RUNTIME_FORMAT_TILES_H

#include "format/Elements.h"

namespace gnnc::format {

/// Which elements of a decoded tile are wanted, and where they go.
struct Box {
  /// `from` and `to` are strides, in elements.
  struct Axis {
    int64_t size, from, to;
  };

  /// A `Stored`, and whether its bytes are in the other order.
  int64_t type, isSwapped;
  /// What the decoder must report.
  int64_t decodedBytes;
  /// The first element: in bytes from the start of the staged memory, and in elements from that of
  /// the destination.
  int64_t from, to;
  int64_t elements, rank;
  /// The axis that varies fastest comes first.
  std::array<Axis, 8> axes;
};

/// The artifact beside the runtime. Its function `place_<type>` has the sizes `tiles`, `parts`
/// (blocks for each tile), `staged` and `span`, and the ports
///
///     boxes i64[tiles, words of a Box], statuses i32[tiles], sizes i64[tiles], staged u8[staged]
///       -> destination <type>[span], misfits i32[tiles]
///
/// It skips each tile whose status is not 0 or whose size is not its box's, and sets `misfits` to 1
/// for each that holds a number which the type cannot.
constexpr const char *kTileKernels = "tiles.gnnc";

} // namespace gnnc::format

#endif
