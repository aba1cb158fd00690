#ifndef GNNC_KERNELS_PLACETILES_H
#define GNNC_KERNELS_PLACETILES_H

#include <string>

namespace mlir::gnn {

/// The gpugraph programs that finish a load on a GPU, as text. runtime/format/Tiles.h describes
/// them.
std::string printTileKernels();

} // namespace mlir::gnn

#endif
