// Only the shared runtime has this file. Tests that link the objects of io call them directly.

#include "base/Library.h"
#include "io/Interface.h"

namespace gnnc::runtime::io {

const Interface &library() {
  static const Interface *opened = [] {
    decltype(&gnnc_private_io) interface = nullptr;
    Library("libgnnc_io.so", "it reads and writes files, and belongs beside libgnnc_runtime.so")
        .bind(interface, "gnnc_private_io");
    return interface();
  }();
  return *opened;
}

} // namespace gnnc::runtime::io
