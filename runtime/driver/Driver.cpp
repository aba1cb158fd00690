#include "driver/Driver.h"

#include "base/Error.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <pthread.h>

namespace gnnc::runtime::cuda {

constexpr int kMaxDevices = 256;
static std::atomic<bool> isForkedChild = false;
static std::atomic<const std::string *> firstFault = nullptr;

/// After one of these, every CUDA call of the process fails.
static bool isSticky(CUresult result) {
  constexpr std::array kSticky = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::ranges::find(kSticky, static_cast<int>(result)) != kSticky.end();
}

static void check(const Driver &api, CUresult result, const char *action) {
  if (result == CUDA_SUCCESS)
    return;
  const char *reason = "unknown error";
  api.GetErrorString(result, &reason);
  gnnc_status_t status =
      result == CUDA_ERROR_OUT_OF_MEMORY ? GNNC_OUT_OF_MEMORY : GNNC_DEVICE_ERROR;
  std::string message =
      concat("CUDA cannot ", action, ": ", reason ? reason : "unknown error", " (", result, ")");
  if (isSticky(result)) {
    static const auto *first = new std::string(message);
    firstFault = first;
  }
  fail(status, message);
}

static Driver openDriver() {
  Library library("libcuda.so.1", "a GPU needs NVIDIA's driver, release 580 or later");
  // An old driver lacks some of the functions below, so its version is asked for first.
  PFN_cuDriverGetVersion_v2020 getVersion = nullptr;
  library.bind(getVersion, "cuDriverGetVersion");
  if (int version = 0; getVersion(&version) == CUDA_SUCCESS && version < 13000)
    fail(GNNC_UNAVAILABLE, "the NVIDIA driver supports CUDA ", version / 1000, ".",
         version % 1000 / 10, ", but gnnc needs CUDA 13: install driver release 580 or later");

  PFN_cuGetProcAddress_v12000 getAddress = nullptr;
  library.bind(getAddress, "cuGetProcAddress_v2");
  auto resolve = [&](const char *name, int version) {
    void *address = nullptr;
    if (getAddress(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) !=
            CUDA_SUCCESS ||
        !address)
      fail(GNNC_UNAVAILABLE, "the NVIDIA driver has no ", name, "; install release 580 or later");
    return address;
  };
  Driver api;
#define GNNC_RESOLVE(name, version)                                                                \
  api.name = reinterpret_cast<decltype(api.name)>(resolve("cu" #name, version));
  GNNC_DRIVER_FUNCTIONS(GNNC_RESOLVE)
#undef GNNC_RESOLVE

  check(api, api.Init(0), "start");
  pthread_atfork(nullptr, nullptr, [] { isForkedChild = true; });
  return api;
}

const Driver &driver() {
  if (isForkedChild)
    fail(GNNC_UNAVAILABLE, "CUDA cannot be used in a process forked after it started; start the "
                           "process with 'spawn'");
  if (const std::string *fault = firstFault)
    fail(GNNC_DEVICE_ERROR, "this process can no longer use a GPU, because earlier ", *fault);
  static const Driver api = openDriver();
  return api;
}

void check(CUresult result, const char *action) {
  if (result != CUDA_SUCCESS)
    check(driver(), result, action);
}

Library openNvidiaLibrary(const std::string &name) {
  return {name + ".so.13", "install it with: pip install 'gnnc[cuda]'"};
}

static CUdevice handleOf(int device) {
  CUdevice handle = 0;
  require(driver().DeviceGet(&handle, device) == CUDA_SUCCESS, "there is no CUDA device ", device);
  return handle;
}

int attributeOf(int device, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().DeviceGetAttribute(&value, attribute, handleOf(device)), "describe the device");
  return value;
}

int capabilityOf(int device) {
  return 10 * attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attributeOf(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

// Two threads that race here retain the same context twice, which is harmless.
CUcontext primaryContext(int device) {
  static std::array<std::atomic<CUcontext>, kMaxDevices> contexts;
  require(device >= 0 && device < kMaxDevices, "there is no CUDA device ", device);
  CUcontext context = contexts[device];
  if (!context) {
    RelaxedCapture relaxed;
    check(driver().DevicePrimaryCtxRetain(&context, handleOf(device)), "open the device");
    contexts[device] = context;
  }
  return context;
}

} // namespace gnnc::runtime::cuda
