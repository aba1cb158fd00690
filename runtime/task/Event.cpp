#include "task/Event.h"

#include "base/Error.h"
#include "driver/Release.h"

namespace gnnc::runtime {

using cuda::check;
using cuda::driver;

Event::Event(int device, unsigned flags) : ordinal(device) {
  if (device == GNNC_DEVICE_CPU)
    return;
  cuda::DeviceScope scope(device);
  owner = &scope.context();
  cuda::RelaxedCapture relaxed;
  check(driver().EventCreate(&event, flags), "create an event");
}

Event::~Event() {
  if (event)
    cuda::releaseLater(*owner, event);
}

double Event::millisecondsSince(const Event &start) const {
  constexpr const char *kUnrecorded = "an event has not been recorded";
  require(start.ordinal == ordinal, "the events are on different devices");
  if (ordinal == GNNC_DEVICE_CPU) {
    Clock::time_point from = start.recorded, to = recorded;
    require(std::min(from, to) != Clock::time_point(), kUnrecorded);
    return std::chrono::duration<double, std::milli>(to - from).count();
  }
  cuda::DeviceScope scope(*owner);
  cuda::RelaxedCapture relaxed;
  for (CUevent each : {start.event, event})
    check(driver().EventSynchronize(each), "wait for an event");
  float milliseconds = 0;
  CUresult result = driver().EventElapsedTime(&milliseconds, start.event, event);
  require(result != CUDA_ERROR_INVALID_HANDLE, kUnrecorded);
  check(result, "time two events");
  return milliseconds;
}

} // namespace gnnc::runtime
