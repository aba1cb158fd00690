#include "driver/Context.h"

#include "base/Error.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace gnnc::runtime::cuda {
namespace {

/// The driver's ids of a context and of a green context within it, which are never used again.
using ContextKey = std::pair<unsigned long long, unsigned long long>;

thread_local Context *innermost = nullptr;

CUcontext threadContext() {
  CUcontext current = nullptr;
  check(driver().CtxGetCurrent(&current), "find the current context");
  return current;
}

int deviceOf(CUcontext context) {
  CUdevice device = 0;
  check(driver().CtxGetDevice(&device, context), "find a context's device");
  return device;
}

Context *describeContext(int device, CUcontext handle) {
  CUdevResource resource{};
  check(driver().CtxGetDevResource(handle, &resource, CU_DEV_RESOURCE_TYPE_SM),
        "describe a context's multiprocessors");
  auto count = static_cast<int>(resource.sm.smCount);
  auto together = std::clamp(static_cast<int>(resource.sm.smCoscheduledAlignment), 1, count);
  bool hasClusters = attributeOf(device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  return new Context{device, handle, count, hasClusters ? together : 1};
}

Context &contextOf(CUcontext regular, CUgreenCtx green) {
  const Driver &api = driver();
  ContextKey key;
  check(api.CtxGetId(regular, &key.first), "identify a context");
  if (green) {
    check(api.GreenCtxGetId(green, &key.second), "identify a context");
    ++key.second;
  }
  static thread_local std::pair<ContextKey, Context *> latest;
  if (latest.second && latest.first == key)
    return *latest.second;

  static std::mutex mutex;
  static auto *known = new std::map<ContextKey, Context *>;
  std::lock_guard lock(mutex);
  Context *&context = (*known)[key];
  if (!context) {
    RelaxedCapture relaxed;
    CUcontext handle = regular;
    if (green)
      check(api.CtxFromGreenCtx(&handle, green), "use a green context");
    context = describeContext(deviceOf(regular), handle);
  }
  latest = {key, context};
  return *context;
}

Context &contextFor(int device, CUstream stream) {
  if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    if (innermost && innermost->device == device)
      return *innermost;
    if (CUcontext current = threadContext(); !current || deviceOf(current) != device)
      return primaryOf(device);
    stream = nullptr;
  }
  CUcontext regular = nullptr;
  CUgreenCtx green = nullptr;
  check(driver().StreamGetCtx(stream, &regular, &green), "find the stream's context");
  Context &context = contextOf(regular, green);
  require(context.device == device, "the stream belongs to CUDA device ", context.device,
          ", but the call is for device ", device);
  return context;
}

} // namespace

DeviceScope::DeviceScope(int device, CUstream stream) : DeviceScope(contextFor(device, stream)) {}

DeviceScope::DeviceScope(Context &context) : chosen(context), outer(innermost) {
  if (threadContext() != chosen.handle) {
    check(api.CtxPushCurrent(chosen.handle), "switch to the device");
    pushed = true;
  }
  innermost = &chosen;
}

DeviceScope::~DeviceScope() {
  innermost = outer;
  CUcontext ours = nullptr;
  if (pushed)
    api.CtxPopCurrent(&ours);
}

Context &primaryOf(int device) { return contextOf(primaryContext(device), nullptr); }

Context &currentContext() { return *innermost; }

} // namespace gnnc::runtime::cuda
