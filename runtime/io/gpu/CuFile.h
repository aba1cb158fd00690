// GPUDirect Storage, through cuFile, which is opened at run time.

#ifndef GNNC_RUNTIME_IO_GPU_CUFILE_H
#define GNNC_RUNTIME_IO_GPU_CUFILE_H

#include "io/Storage.h"

namespace gnnc::runtime::io::cufile {

/// Whether a read is large enough, and the kernel's module serves the file's kind of storage. That
/// cuFile loads proves nothing, since it copies through the host wherever it must.
bool bypassesHost(const File &file, size_t bytes);

/// The device's context must be current. Returns when the bytes have arrived.
void read(const File &file, uint64_t offset, std::span<char> to);

} // namespace gnnc::runtime::io::cufile

#endif
