// Takes a file out of its compression and its archives.

#ifndef GNNC_RUNTIME_IO_UNPACK_H
#define GNNC_RUNTIME_IO_UNPACK_H

#include "io/Storage.h"

namespace gnnc::runtime::io {

/// One of them is null.
struct Contents {
  SharedFile file;
  SharedFolder folder;
};

/// A zipped Zarr store becomes a folder, and a .npz file stays as it is. Of any other archive it
/// takes the one file of data.
Contents unpack(SharedFile file);

} // namespace gnnc::runtime::io

#endif
