// The directory of a ZIP archive. Members are read in place and in parallel, which libzip does not
// allow, and Debian 12's MiniZip misreads ZIP64.

#ifndef GNNC_RUNTIME_IO_ARRAYS_ZIP_H
#define GNNC_RUNTIME_IO_ARRAYS_ZIP_H

#include "io/Codecs.h"

namespace gnnc::runtime::io {

struct ZipMember {
  std::string name;
  /// Of its local header.
  uint64_t headerOffset = 0;
  uint64_t storedBytes = 0, bytes = 0;
  uint32_t crc = 0;
  /// Nothing if it is encrypted, or compressed by something other than deflate.
  std::optional<Codec> codec;
};

std::vector<ZipMember> readZipDirectory(const File &file);

/// Where its stored bytes start. They are checked to lie within the file.
uint64_t findZipData(const File &file, const ZipMember &member);

} // namespace gnnc::runtime::io

#endif
