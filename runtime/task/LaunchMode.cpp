#include "task/LaunchMode.h"

#include "base/Error.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace gnnc::runtime {

constexpr std::array<std::string_view, 3> kModes = {"auto", "graph", "plain"};

static std::atomic<size_t> &setting() {
  static std::atomic<size_t> mode = []() -> size_t {
    const char *name = std::getenv("GNNC_LAUNCH");
    return name && *name ? std::ranges::find(kModes, name) - kModes.begin() : GNNC_LAUNCH_AUTO;
  }();
  return mode;
}

gnnc_launch_mode_t launchMode() {
  size_t mode = setting();
  require(mode < kModes.size(), "GNNC_LAUNCH must be auto, graph or plain");
  return static_cast<gnnc_launch_mode_t>(mode);
}

void setLaunchMode(unsigned mode) {
  require(mode < kModes.size(), "there is no launch mode with the number ", mode);
  setting() = mode;
}

} // namespace gnnc::runtime
