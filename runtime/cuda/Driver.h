// The CUDA driver, opened at run time.

#ifndef GNNC_RUNTIME_CUDA_DRIVER_H
#define GNNC_RUNTIME_CUDA_DRIVER_H

#include "core/Library.h"

#include <cudaTypedefs.h>

namespace gnnc::runtime::cuda {

/// Each function is resolved at the version of its typedef, since signatures change between
/// versions.
#define GNNC_DRIVER_FUNCTIONS(X)                                                                   \
  X(Init, 2000)                                                                                    \
  X(DriverGetVersion, 2020)                                                                        \
  X(GetErrorString, 6000)                                                                          \
  X(DeviceGet, 2000)                                                                               \
  X(DeviceGetAttribute, 2000)                                                                      \
  X(DevicePrimaryCtxRetain, 7000)                                                                  \
  X(CtxGetCurrent, 4000)                                                                           \
  X(CtxPushCurrent, 4000)                                                                          \
  X(CtxPopCurrent, 4000)                                                                           \
  X(ThreadExchangeStreamCaptureMode, 10010)                                                        \
  X(LibraryLoadData, 12000)                                                                        \
  X(LibraryGetKernel, 12000)                                                                       \
  X(KernelGetFunction, 12000)                                                                      \
  X(LaunchKernel, 4000)                                                                            \
  X(MemsetD8Async, 3020)

struct Driver {
#define GNNC_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  GNNC_DRIVER_FUNCTIONS(GNNC_DECLARE)
#undef GNNC_DECLARE
};

/// Initialises the driver on first use. Throws if there is none, or in a child forked after that.
const Driver &driver();

void check(CUresult result, const char *action);

/// Opens one of the libraries of CUDA 13, named without its suffix.
Library openNvidiaLibrary(const std::string &name);

int capabilityOf(int device);

/// Makes a device's primary context current, and restores the thread's own afterwards.
class DeviceScope {
public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;
  ~DeviceScope();

  int ordinal() const { return device; }

private:
  const Driver &api = driver();
  int device;
  bool pushed = false;
};

/// Lets this thread load code and allocate while any thread is capturing a stream.
class RelaxedCapture {
public:
  RelaxedCapture() { api.ThreadExchangeStreamCaptureMode(&mode); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { api.ThreadExchangeStreamCaptureMode(&mode); }

private:
  const Driver &api = driver();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace gnnc::runtime::cuda

#endif
