// GPUDirect Storage, through cuFile, which is opened at run time.

#ifndef GNNC_RUNTIME_IO_GPU_CUFILE_H
#define GNNC_RUNTIME_IO_GPU_CUFILE_H

#include "io/Storage.h"

namespace gnnc::runtime::io::cufile {

/// Whether a read is large enough, and the kernel's module serves the file's kind of storage. That
/// cuFile loads proves nothing, since it copies through the host wherever it must.
bool bypassesHost(const File &file, size_t bytes);

/// A file that cuFile knows. Like `bypassesHost`, it needs the device's context to be current.
class Handle {
public:
  explicit Handle(const File &file);

  /// Returns when the bytes have arrived. Several threads may call it.
  void read(uint64_t offset, std::span<char> to) const;

private:
  std::string name;
  std::shared_ptr<void> descriptor, attached;
};

} // namespace gnnc::runtime::io::cufile

#endif
