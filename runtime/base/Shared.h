#ifndef GNNC_RUNTIME_BASE_SHARED_H
#define GNNC_RUNTIME_BASE_SHARED_H

/// Exports a declaration to libgnnc_io and to the Python module, so that all have the same threads,
/// driver, contexts and interpreter. It is no part of the C API.
#define GNNC_SHARED __attribute__((visibility("default")))

#endif
