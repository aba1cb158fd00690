// Carries out a load, on several threads.

#ifndef GNNC_RUNTIME_IO_LOAD_H
#define GNNC_RUNTIME_IO_LOAD_H

#include "io/Plan.h"

namespace gnnc::runtime::io {

class Device;

/// One thread's way from files to the destination.
class Lane {
public:
  /// Waits for whatever is still in flight.
  virtual ~Lane() = default;

  /// It may return before the batch is complete, and report its fault at a later call.
  virtual void submit(const Batch &batch) = 0;
  virtual void finish() {}
};

/// As gnnc_array_file_read. `device` is null for the host.
gnnc_read_report_t load(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                        Device *device, const gnnc_read_options_t &options);

/// All of an array, on the host.
template <typename T>
Buffer<T> loadAll(const Source &source, gnnc_dtype_t dtype);

/// Throws if the caller cancels.
void tellProgress(gnnc_progress_fn progress, void *userData, double share);

} // namespace gnnc::runtime::io

#endif
