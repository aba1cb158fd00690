// Keeps exceptions from leaving the C API.

#ifndef GNNC_RUNTIME_BASE_GUARD_H
#define GNNC_RUNTIME_BASE_GUARD_H

#include "base/Error.h"

#include <cerrno>

namespace gnnc::runtime {

inline std::string &lastError() {
  static thread_local std::string message;
  return message;
}

template <typename Work>
gnnc_status_t guarded(Work work) noexcept {
  try {
    work();
    return GNNC_OK;
  } catch (const Error &error) {
    lastError() = error.what();
    errno = error.cause;
    return error.status;
  } catch (const std::bad_alloc &) {
    lastError() = "out of memory";
    return GNNC_OUT_OF_MEMORY;
  } catch (const std::exception &error) {
    lastError() = error.what();
    return GNNC_UNAVAILABLE;
  }
}

} // namespace gnnc::runtime

#endif
