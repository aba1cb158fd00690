// The kernels that the runtime's file loader uses. They are generated when gnnc is built.

#ifndef GNNC_KERNELS_PLACETILES_H
#define GNNC_KERNELS_PLACETILES_H

#include <string>

namespace mlir::gnn {

/// Returns, as MLIR text, the gpugraph programs that move a file's decoded tiles into an array on a
/// GPU. runtime/format/Tiles.h describes them.
std::string printTileKernels();

} // namespace mlir::gnn

#endif
