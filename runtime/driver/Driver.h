// The CUDA driver, opened at run time.

#ifndef GNNC_RUNTIME_DRIVER_DRIVER_H
#define GNNC_RUNTIME_DRIVER_DRIVER_H

#include "base/Library.h"
#include "base/Shared.h"

#include <cudaTypedefs.h>

namespace gnnc::runtime::cuda {

/// Each function is resolved at the version of its typedef, since signatures change between
/// versions.
#define GNNC_DRIVER_FUNCTIONS(X)                                                                   \
  X(Init, 2000)                                                                                    \
  X(GetErrorString, 6000)                                                                          \
  X(DeviceGet, 2000)                                                                               \
  X(DeviceGetAttribute, 2000)                                                                      \
  X(DevicePrimaryCtxRetain, 7000)                                                                  \
  X(CtxGetId, 12000)                                                                               \
  X(CtxGetDevice, 13000)                                                                           \
  X(CtxGetDevResource, 12040)                                                                      \
  X(CtxFromGreenCtx, 12040)                                                                        \
  X(GreenCtxGetId, 12090)                                                                          \
  X(CtxGetCurrent, 4000)                                                                           \
  X(CtxPushCurrent, 4000)                                                                          \
  X(CtxPopCurrent, 4000)                                                                           \
  X(ThreadExchangeStreamCaptureMode, 10010)                                                        \
  X(LibraryLoadData, 12000)                                                                        \
  X(LibraryGetKernel, 12000)                                                                       \
  X(KernelGetFunction, 12000)                                                                      \
  X(KernelGetAttribute, 12000)                                                                     \
  X(KernelSetAttribute, 12000)                                                                     \
  X(KernelGetParamInfo, 12040)                                                                     \
  X(LibraryGetGlobal, 12000)                                                                       \
  X(FuncGetAttribute, 2020)                                                                        \
  X(FuncSetAttribute, 9000)                                                                        \
  X(FuncGetName, 12030)                                                                            \
  X(FuncGetParamInfo, 12040)                                                                       \
  X(FuncLoad, 12040)                                                                               \
  X(PointerGetAttributes, 7000)                                                                    \
  X(LaunchKernel, 4000)                                                                            \
  X(LaunchHostFunc, 10000)                                                                         \
  X(MemAlloc, 3020)                                                                                \
  X(MemFree, 3020)                                                                                 \
  X(MemHostAlloc, 2020)                                                                            \
  X(MemFreeHost, 2000)                                                                             \
  X(MemPoolCreate, 11020)                                                                          \
  X(MemPoolSetAttribute, 11020)                                                                    \
  X(MemAllocFromPoolAsync, 11020)                                                                  \
  X(MemFreeAsync, 11020)                                                                           \
  X(MemcpyAsync, 4000)                                                                             \
  X(MemsetD8Async, 3020)                                                                           \
  X(MemsetD16Async, 3020)                                                                          \
  X(MemsetD32Async, 3020)                                                                          \
  X(EventCreate, 2000)                                                                             \
  X(EventDestroy, 4000)                                                                            \
  X(EventRecordWithFlags, 11010)                                                                   \
  X(EventQuery, 2000)                                                                              \
  X(EventSynchronize, 2000)                                                                        \
  X(EventElapsedTime, 12080)                                                                       \
  X(StreamCreate, 2000)                                                                            \
  X(StreamGetCtx, 12050)                                                                           \
  X(StreamSynchronize, 2000)                                                                       \
  X(StreamWaitEvent, 3020)                                                                         \
  X(StreamIsCapturing, 10000)                                                                      \
  X(StreamBeginCapture, 10010)                                                                     \
  X(StreamEndCapture, 10000)                                                                       \
  X(StreamGetCaptureInfo, 12030)                                                                   \
  X(StreamUpdateCaptureDependencies, 12030)                                                        \
  X(UserObjectCreate, 11030)                                                                       \
  X(GraphRetainUserObject, 11030)                                                                  \
  X(GraphCreate, 10000)                                                                            \
  X(GraphDestroy, 10000)                                                                           \
  X(GraphGetNodes, 10000)                                                                          \
  X(GraphGetEdges, 12030)                                                                          \
  X(GraphNodeGetType, 10000)                                                                       \
  X(GraphKernelNodeGetParams, 12000)                                                               \
  X(GraphKernelNodeGetAttribute, 11000)                                                            \
  X(GraphAddEmptyNode, 10000)                                                                      \
  X(GraphAddKernelNode, 12000)                                                                     \
  X(GraphAddChildGraphNode, 10000)                                                                 \
  X(GraphAddMemcpyNode, 10000)                                                                     \
  X(GraphAddMemsetNode, 10000)                                                                     \
  X(GraphAddHostNode, 10000)                                                                       \
  X(GraphAddEventRecordNode, 11010)                                                                \
  X(GraphAddEventWaitNode, 11010)                                                                  \
  X(GraphInstantiateWithFlags, 11040)                                                              \
  X(GraphUpload, 11010)                                                                            \
  X(GraphLaunch, 10000)                                                                            \
  X(GraphNodeSetEnabled, 11060)                                                                    \
  X(GraphExecKernelNodeSetParams, 12000)                                                           \
  X(GraphExecChildGraphNodeSetParams, 11010)                                                       \
  X(GraphExecMemcpyNodeSetParams, 10020)                                                           \
  X(GraphExecMemsetNodeSetParams, 10020)                                                           \
  X(GraphExecDestroy, 10000)

struct Driver {
#define GNNC_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  GNNC_DRIVER_FUNCTIONS(GNNC_DECLARE)
#undef GNNC_DECLARE
};

/// Initialises the driver on first use. Throws if there is none, in a child forked after that,
/// or once a fault has left the process unable to use a GPU.
GNNC_SHARED const Driver &driver();

GNNC_SHARED void check(CUresult result, const char *action);

/// Opens one of the libraries of CUDA 13, named without its suffix.
Library openNvidiaLibrary(const std::string &name);

GNNC_SHARED int attributeOf(int device, CUdevice_attribute attribute);
int capabilityOf(int device);

/// Retained for good.
CUcontext primaryContext(int device);

inline CUdeviceptr addressOf(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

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
