// How Ctrl-C reaches long work. The runtime and the compiler each have their own copy of this, so
// it is all inline, and throws nothing.

#ifndef GNNC_RUNTIME_BASE_STOPPING_H
#define GNNC_RUNTIME_BASE_STOPPING_H

#include "gnnc/types.h"

#include <atomic>
#include <cerrno>
#include <ctime>
#include <functional>
#include <list>
#include <pthread.h>
#include <unistd.h>

namespace gnnc {

/// Whether a stop check may run the user's code, which may call gnnc again. It may not while the
/// work holds a lock that such a call would need.
enum class Reentry : uint8_t { Allowed, Forbidden };

/// Says whether the calling thread's work should end. Every working thread asks, and often, so it
/// must be quick. Once it has said yes, it does so until that call of the C API returns.
using StopCheck = bool (*)(Reentry) noexcept;

inline std::atomic<StopCheck> stopCheck = nullptr;

/// On a thread of `runAside`, the flag that its caller sets to stop it. Otherwise null.
inline thread_local const std::atomic<bool> *stopFlag = nullptr;

inline bool shouldStop(Reentry reentry = Reentry::Allowed) {
  if (stopFlag)
    return *stopFlag;
  StopCheck check = stopCheck;
  return check && check(reentry);
}

/// What the caller of `runAside` does once the work has been told to stop.
enum class OnStop : uint8_t {
  Wait,
  /// For work inside LLVM or NVIDIA's libraries, which may not ask for many seconds. It must own
  /// all that it uses.
  Leave
};

namespace detail {

struct AsideThread {
  std::function<void()> work;
  std::atomic<bool> isStopped = false;
  pthread_t handle{};
  /// A forked child has the record, but not the thread.
  pid_t process = getpid();

  bool start() {
    // Compilers recurse as deep as the limits on a program allow.
    constexpr size_t kStackBytes = size_t{64} << 20;
    auto run = [](void *self) -> void * {
      stopFlag = &static_cast<AsideThread *>(self)->isStopped;
      static_cast<AsideThread *>(self)->work();
      return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    int error = pthread_create(&handle, &attributes, run, this);
    pthread_attr_destroy(&attributes);
    return error == 0;
  }

  bool endsSoon() const {
    constexpr long kSecond = 1'000'000'000, kWait = kSecond / 50;
    timespec until{};
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + kWait) / kSecond;
    until.tv_nsec = (until.tv_nsec + kWait) % kSecond;
    return pthread_timedjoin_np(handle, nullptr, &until) != ETIMEDOUT;
  }
};

/// Threads that were left to end by themselves. `exit` destroys a thread's variables before any
/// static object, so waiting here keeps those from being destroyed while they are in use.
struct LeftThreads {
  std::list<AsideThread> threads;

  void forgetEnded() {
    threads.remove_if([](const AsideThread &thread) {
      return thread.process != getpid() || pthread_tryjoin_np(thread.handle, nullptr) == 0;
    });
  }

  ~LeftThreads() {
    forgetEnded();
    for (const AsideThread &thread : threads)
      pthread_join(thread.handle, nullptr);
  }
};

} // namespace detail

/// Runs `work` on a thread with a large stack, while this one asks whether to stop. Returns
/// GNNC_CANCELLED if so, and GNNC_OUT_OF_MEMORY if there can be no thread.
inline gnnc_status_t runAside(std::function<void()> work, OnStop onStop, Reentry reentry) {
  std::list<detail::AsideThread> own;
  detail::AsideThread &thread = own.emplace_back();
  thread.work = std::move(work);
  if (!thread.start())
    return GNNC_OUT_OF_MEMORY;
  while (!thread.endsSoon()) {
    thread.isStopped = shouldStop(reentry);
    if (thread.isStopped && onStop == OnStop::Leave) {
      static thread_local detail::LeftThreads left;
      left.forgetEnded();
      left.threads.splice(left.threads.end(), own);
      break;
    }
  }
  return thread.isStopped ? GNNC_CANCELLED : GNNC_OK;
}

} // namespace gnnc

// For the whole process. They are exported for the Python module alone.
extern "C" GNNC_API void gnnc_private_set_runtime_stop_check(gnnc::StopCheck check);
extern "C" GNNC_API void gnnc_private_set_compiler_stop_check(gnnc::StopCheck check);

#endif
