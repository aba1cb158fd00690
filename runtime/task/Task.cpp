#include "task/Task.h"

#include "base/Error.h"

#include <algorithm>

namespace gnnc::runtime {

std::string_view nameOf(gnnc_node_kind_t kind) {
  constexpr std::array names = {"empty", "kernel", "library", "copy",  "fill",
                                "host",  "record", "wait",    "child", "loop"};
  return names.at(kind);
}

const Snapshot *bodyOf(const Task &task) {
  return match(
      task, [](const task::Child &child) { return child.body.get(); },
      [](const task::Loop &loop) { return loop.body.get(); },
      [](const auto &) -> const Snapshot * { return nullptr; });
}

bool isIdle(const Task &task) {
  return match(
      task, [](const task::Launch &launch) { return std::ranges::min(launch.grid) == 0; },
      [](const task::Copy &copy) { return copy.bytes == 0; },
      [](const task::Fill &fill) { return fill.count == 0; }, [](const auto &) { return false; });
}

Task idled(Task task) {
  if (auto *launch = std::get_if<task::Launch>(&task))
    launch->grid[0] = 0;
  else if (auto *copy = std::get_if<task::Copy>(&task))
    copy->bytes = 0;
  else
    std::get<task::Fill>(task).count = 0;
  return task;
}

/// More than any address space holds.
constexpr size_t kMaxBytes = size_t{1} << 56;

void check(const task::Copy &copy) {
  if (copy.bytes == 0)
    return;
  require(copy.to && copy.from, "a copy's source or destination is null");
  require(copy.bytes < kMaxBytes, "a copy of ", copy.bytes, " bytes is too large");
  auto to = reinterpret_cast<uintptr_t>(copy.to), from = reinterpret_cast<uintptr_t>(copy.from);
  require(std::max(to, from) - std::min(to, from) >= copy.bytes,
          "a copy's source and destination overlap");
}

void check(const task::Fill &fill) {
  uint32_t size = fill.elementBytes;
  require(size == 1 || size == 2 || size == 4, "a fill's elements must have 1, 2 or 4 bytes, not ",
          size);
  require(size == 4 || fill.value >> (8 * size) == 0, "the value ", fill.value,
          " does not fit a fill's elements of ", size, " bytes");
  if (fill.count == 0)
    return;
  require(fill.to != nullptr, "a fill's destination is null");
  require(fill.count < kMaxBytes, "a fill of ", fill.count, " elements is too large");
  require(reinterpret_cast<uintptr_t>(fill.to) % size == 0,
          "a fill's destination must be aligned to ", size, " bytes");
}

void call(const task::Library &library, void *stream) {
  if (int code = library.call(library.userData, library.arguments.data(), stream))
    fail(GNNC_DEVICE_ERROR, "a library call failed with code ", code);
}

} // namespace gnnc::runtime
