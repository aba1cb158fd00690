// Shares a delimited text among threads, each of which reads its own part into its cache.

#ifndef GNNC_RUNTIME_IO_TEXT_PASSAGES_H
#define GNNC_RUNTIME_IO_TEXT_PASSAGES_H

#include "io/Storage.h"

namespace gnnc::runtime::io {

/// Whole records.
struct Passage {
  uint64_t offset = 0, bytes = 0;
  size_t linesBefore = 0, lines = 0;

  /// Ends in '\n'.
  Buffer<char> read(const File &file) const;
};

/// From `offset` to the end.
std::vector<Passage> cutIntoPassages(const File &file, uint64_t offset);

} // namespace gnnc::runtime::io

#endif
