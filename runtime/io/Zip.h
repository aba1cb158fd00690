// ZIP archives. Members are read in place and in parallel, which neither libarchive nor libzip
// allows, and Debian 12's MiniZip misreads ZIP64.

#ifndef GNNC_RUNTIME_IO_ZIP_H
#define GNNC_RUNTIME_IO_ZIP_H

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

inline bool isZip(std::string_view head) {
  return head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06");
}

/// A member that gnnc can read.
struct ZipData {
  ZipData(const File &file, const ZipMember &member, std::string name);

  /// Checks its CRC-32. Gives the inflated bytes, or else the archive itself.
  SharedFile contents(const SharedFile &file) const;

  /// For a message.
  std::string name;
  /// Of its stored bytes.
  uint64_t offset, storedBytes, bytes;
  uint32_t crc;
  bool isDeflated;
};

/// A member is checked, and inflated, when it is first read. Of two with one name the last counts.
SharedFolder zipFolder(SharedFile file, std::span<const ZipMember> members);

} // namespace gnnc::runtime::io

#endif
