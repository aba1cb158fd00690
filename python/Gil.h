// Native work runs without the GIL, and takes it back now and then to let Ctrl-C stop the work.

#ifndef GNNC_PYTHON_GIL_H
#define GNNC_PYTHON_GIL_H

#include "base/Stopping.h"

#include <pybind11/pybind11.h>
#include <utility>

namespace gnnc::python {

/// While the interpreter ends, Python before 3.14 kills a daemon thread that asks for the GIL, by
/// unwinding its stack. Our destructors would then abort the process, so the thread waits instead.
template <typename Call>
auto parkedIfKilled(Call call) noexcept {
  try {
    return call();
  } catch (...) {
    while (true)
      pause();
  }
}

/// One call of the C APIs that is made without the GIL.
class NativeCall {
public:
  template <typename Call>
  auto run(Call call) {
    auto result = [&] {
      Released released(*this);
      return call();
    }();
    if (raised)
      std::rethrow_exception(raised);
    return result;
  }

  /// Runs `python` with the GIL, from inside the call. If it throws, this returns false, the call
  /// is stopped, and `run` throws the same.
  bool callBack(const std::function<void()> &python) noexcept;

  /// Gives the runtime and the compiler their stop check.
  static void stopOnSignals();

private:
  struct Released {
    explicit Released(NativeCall &call) : outer(std::exchange(innermost, &call)) {}
    Released(const Released &) = delete;
    ~Released() {
      innermost = outer;
      parkedIfKilled([&] { PyEval_RestoreThread(state); });
    }
    NativeCall *outer;
    PyThreadState *state = PyEval_SaveThread();
  };

  static bool checkSignals(Reentry reentry) noexcept;

  static inline thread_local NativeCall *innermost = nullptr;
  std::exception_ptr raised;
  /// In milliseconds. The first check only sets it, so a short call never takes the GIL.
  int64_t nextCheck = 0;
};

template <typename Call>
auto withoutGil(Call call) {
  if constexpr (std::is_void_v<std::invoke_result_t<Call>>)
    NativeCall().run([&] { return call(), true; });
  else
    return NativeCall().run(call);
}

} // namespace gnnc::python

#endif
