#ifndef GNNC_RUNTIME_BASE_SHARED_H
#define GNNC_RUNTIME_BASE_SHARED_H

/// Exports a declaration to libgnnc_io, so that both libraries have the same threads, driver and
/// contexts. It is no part of the C API.
#define GNNC_SHARED __attribute__((visibility("default")))

#endif
