#include "cpu/Threads.h"

#include "base/Error.h"
#include "base/Stopping.h"
#include "cpu/OpenMP.h"

#include <unsupported/Eigen/CXX11/ThreadPool>

#include <atomic>
#include <pthread.h>
#include <sched.h>
#include <xmmintrin.h>

namespace gnnc::runtime {
namespace {

constexpr int kMaxThreads = 1024;

int defaultThreadCount() {
  for (const char *variable : {"GNNC_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char *text = std::getenv(variable);
    if (long count = text ? std::strtol(text, nullptr, 10) : 0; count > 0)
      return static_cast<int>(std::min<long>(count, kMaxThreads));
  }
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

std::atomic<int> &threadSetting() {
  static std::atomic<int> setting = defaultThreadCount();
  return setting;
}

/// Never destroyed, since its threads may be working when the process exits.
struct Helpers {
  std::mutex mutex;
  std::shared_ptr<Eigen::ThreadPool> pool;
};

std::shared_ptr<Eigen::ThreadPool> helpers(int count) {
  static Helpers *current = [] {
    // A forked child has none of the threads, and perhaps a held lock, so it starts afresh.
    pthread_atfork(nullptr, nullptr, [] { current = new Helpers; });
    return new Helpers;
  }();
  std::lock_guard lock(current->mutex);
  if (!current->pool || current->pool->NumThreads() != count)
    current->pool = std::make_shared<Eigen::ThreadPool>(count);
  return current->pool;
}

/// The caller waits for tasks, not for helpers: one that wakes late finds nothing left to claim.
struct Job {
  const std::function<void(int64_t)> *task;
  int64_t count;
  std::atomic<int64_t> claimed = 0, finished = 0;
  std::atomic<bool> isStopped = false;

  void work() {
    int64_t done = 0;
    for (int64_t index = claimed++; index < count; index = claimed++, ++done) {
      (*task)(index);
      if (shouldStop()) {
        isStopped = true;
        done += std::max<int64_t>(count - claimed.exchange(count), 0);
      }
    }
    if ((finished += done) == count)
      finished.notify_all();
  }
};

[[noreturn]] void failAsStopped() { fail(GNNC_CANCELLED, "the caller cancelled"); }

} // namespace

void stopIfAsked() {
  if (shouldStop())
    failAsStopped();
}

int threadCount() { return threadSetting(); }

void setThreadCount(int threads) {
  require(threads >= 1 && threads <= kMaxThreads, "the number of threads must be 1 to ",
          kMaxThreads, ", not ", threads);
  threadSetting() = threads;
}

void parallelFor(int64_t count, const std::function<void(int64_t)> &task) {
  int threads = threadCount();
  if (count <= 1 || threads == 1) {
    for (int64_t index = 0; index < count; ++index) {
      if (index > 0)
        stopIfAsked();
      task(index);
    }
    return;
  }
  auto job = std::make_shared<Job>();
  job->task = &task;
  job->count = count;
  // Helpers take the caller's treatment of subnormal numbers, or results would depend on who ran
  // what.
  auto help = [job, floatMode = _mm_getcsr()] {
    unsigned ownMode = _mm_getcsr();
    _mm_setcsr(floatMode);
    job->work();
    _mm_setcsr(ownMode);
  };
  int team = openmp::teamSize();
  int64_t wanted = std::min<int64_t>(threads, count);
  std::shared_ptr<Eigen::ThreadPool> pool = team < wanted ? helpers(threads - 1) : nullptr;
  for (int64_t helper = team; helper < wanted; ++helper)
    pool->Schedule(help);
  if (team > 1)
    openmp::runOnTeam([&](int number) { number < wanted ? help() : void(); });
  else
    job->work();
  for (int64_t seen = job->finished; seen < count; seen = job->finished)
    job->finished.wait(seen);
  if (job->isStopped)
    failAsStopped();
}

void parallelForChecked(int64_t count, const std::function<void(int64_t)> &task) {
  std::mutex mutex;
  std::atomic<int64_t> firstFailed = count;
  std::exception_ptr failure;
  parallelFor(count, [&](int64_t index) {
    try {
      if (index < firstFailed)
        task(index);
    } catch (...) {
      std::lock_guard lock(mutex);
      if (index < firstFailed) {
        firstFailed = index;
        failure = std::current_exception();
      }
    }
  });
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace gnnc::runtime
