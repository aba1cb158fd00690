#include "Gil.h"

#include <csignal>

namespace py = pybind11;

namespace gnnc::python {
namespace {

/// Taking the GIL from a busy thread costs 5 ms.
constexpr int64_t kMillisecondsBetweenChecks = 100;

/// From `_signal`, since `signal.getsignal` is Python code, which would run any pending handler.
py::handle handlerOfSignal, usualHandler;

int64_t coarseMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void runHandlers() {
  if (PyErr_CheckSignals() != 0)
    throw py::error_already_set();
}

/// The user's own handlers wait until the call returns.
void runUsualHandler() {
  if (handlerOfSignal(SIGINT).is(usualHandler) && PyOS_InterruptOccurred())
    usualHandler(SIGINT, py::none());
}

} // namespace

bool NativeCall::callBack(const std::function<void()> &python) noexcept {
  if (raised)
    return false;
  NativeCall *current = std::exchange(innermost, nullptr);
  PyGILState_STATE state = parkedIfKilled(PyGILState_Ensure);
  parkedIfKilled([&] {
    try {
      python();
    } catch (const std::exception &) {
      raised = std::current_exception();
    }
  });
  PyGILState_Release(state);
  innermost = current;
  return !raised;
}

bool NativeCall::checkSignals(Reentry reentry) noexcept {
  NativeCall *call = innermost;
  if (!call || call->raised)
    return call != nullptr;
  int64_t now = coarseMilliseconds();
  if (now < call->nextCheck)
    return false;
  // Python handles signals on the main thread alone.
  if (call->nextCheck != 0 && gettid() == getpid())
    call->callBack(reentry == Reentry::Allowed ? runHandlers : runUsualHandler);
  call->nextCheck = coarseMilliseconds() + kMillisecondsBetweenChecks;
  return call->raised != nullptr;
}

void NativeCall::stopOnSignals() {
  py::module_ signals = py::module_::import("_signal");
  handlerOfSignal = py::object(signals.attr("getsignal")).release();
  usualHandler = py::object(signals.attr("default_int_handler")).release();
  gnnc_private_set_runtime_stop_check(checkSignals);
  gnnc_private_set_compiler_stop_check(checkSignals);
}

} // namespace gnnc::python
