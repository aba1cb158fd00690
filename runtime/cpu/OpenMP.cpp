#include "cpu/OpenMP.h"

#include <dlfcn.h>
#include <fstream>
#include <sstream>
#include <unistd.h>
#include <utility>

namespace gnnc::runtime::openmp {
namespace {

thread_local bool isShared = false;

/// A forked child has none of the team's threads, and libgomp would wait for them forever.
const pid_t firstProcess = getpid();

/// Whether the fork came before this library was loaded. The kernel's flags of a process tell.
bool wasForkedEarlier() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field)
    fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

struct Gomp {
  void (*parallel)(void (*)(void *), void *, unsigned threads, unsigned flags) = nullptr;
  int (*mostThreads)() = nullptr;
  int (*threadNumber)() = nullptr;

  Gomp() {
    void *library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library || wasForkedEarlier())
      return;
    parallel = reinterpret_cast<decltype(parallel)>(dlsym(library, "GOMP_parallel"));
    mostThreads = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_max_threads"));
    threadNumber = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_thread_num"));
  }
  bool isUsable() const { return parallel && mostThreads && threadNumber; }
};

const Gomp &gomp() {
  static const Gomp found;
  return found;
}

} // namespace

int teamSize() {
  return isShared && getpid() == firstProcess && gomp().isUsable() ? gomp().mostThreads() : 1;
}

void runOnTeam(const std::function<void(int)> &work) {
  auto enter = [](void *given) {
    (*static_cast<const std::function<void(int)> *>(given))(gomp().threadNumber());
  };
  // What a task calls must not enter the team that it is running on.
  Sharing inside(false);
  // Asking for another number of threads than usual would end some, to be made again later.
  gomp().parallel(enter, const_cast<std::function<void(int)> *>(&work), /*threads=*/0, /*flags=*/0);
}

} // namespace gnnc::runtime::openmp

bool gnnc_private_share_openmp(bool shares) {
  return std::exchange(gnnc::runtime::openmp::isShared, shares);
}
