#ifndef GNNC_RUNTIME_CPU_LARGEPAGES_H
#define GNNC_RUNTIME_CPU_LARGEPAGES_H

#include <cstddef>
#include <cstdint>
#include <sys/mman.h>

namespace gnnc::runtime {

/// For memory that is about to be written. If it is new, faults on small pages would cost more than
/// the writing.
inline void adviseLargePages(void *memory, size_t bytes) {
  constexpr size_t kPage = 4096, kWorthwhile = 4 << 20;
  size_t skipped = -reinterpret_cast<uintptr_t>(memory) % kPage;
  if (bytes >= kWorthwhile)
    madvise(static_cast<char *>(memory) + skipped, bytes - skipped, MADV_HUGEPAGE);
}

} // namespace gnnc::runtime

#endif
