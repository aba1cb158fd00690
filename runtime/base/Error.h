#ifndef GNNC_RUNTIME_BASE_ERROR_H
#define GNNC_RUNTIME_BASE_ERROR_H

#include "base/Shared.h"
#include "gnnc/runtime.h"

#include <sstream>
#include <stdexcept>

namespace gnnc::runtime {

/// Thrown inside the runtime, and turned into a status at the C API.
struct GNNC_SHARED Error : std::runtime_error {
  Error(gnnc_status_t status, const std::string &message, int cause = 0)
      : std::runtime_error(message), status(status), cause(cause) {}
  gnnc_status_t status;
  /// The errno of a GNNC_SYSTEM_ERROR.
  int cause;
};

/// Anything that prints. With it the runtime's many messages share their code.
struct Printable {
  template <typename T>
  Printable(const T &part)
      : part(static_cast<const void *>(&part)),
        print([](std::ostream &to, const void *own) { to << *static_cast<const T *>(own); }) {}
  template <size_t length>
  Printable(const char (&text)[length]) : part(text), print(printText) {}

  static void printText(std::ostream &to, const void *text) {
    to << static_cast<const char *>(text);
  }

  const void *part;
  void (*print)(std::ostream &, const void *);
};

[[gnu::noinline]] inline std::string join(std::initializer_list<Printable> parts) {
  std::ostringstream text;
  for (auto [part, print] : parts)
    print(text, part);
  return text.str();
}

[[noreturn, gnu::noinline]] inline void failWith(gnnc_status_t status,
                                                 std::initializer_list<Printable> parts) {
  throw Error(status, join(parts));
}

template <typename... Parts>
std::string concat(const Parts &...parts) {
  return join({parts...});
}

template <typename... Parts>
[[noreturn]] void fail(gnnc_status_t status, const Parts &...parts) {
  failWith(status, {parts...});
}

template <typename... Parts>
void require(bool condition, const Parts &...parts) {
  if (!condition)
    fail(GNNC_INVALID_ARGUMENT, parts...);
}

template <typename T>
T &given(T *pointer, const char *name) {
  require(pointer != nullptr, name, " is null");
  return *pointer;
}

} // namespace gnnc::runtime

#endif
