#include "task/Sink.h"

#include <algorithm>

namespace gnnc::runtime {

std::optional<Schedule> Schedule::of(const Source &source, size_t limit) {
  Schedule schedule;
  schedule.limit = limit;
  source(schedule);
  if (schedule.hasOverflowed())
    return std::nullopt;
  // A graph's end joins all its tasks anyway.
  if (!schedule.tasks.empty() && kindOf(schedule.tasks.back()) == GNNC_NODE_EMPTY) {
    schedule.tasks.pop_back();
    schedule.predecessors.pop_back();
  }
  return schedule;
}

Sink::Id Schedule::add(Task task, std::span<const Id> after) {
  tasks.push_back(std::move(task));
  std::vector<Id> &earlier = predecessors.emplace_back(after.begin(), after.end());
  std::erase(earlier, kStart);
  std::ranges::sort(earlier);
  earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  return tasks.size() - 1;
}

} // namespace gnnc::runtime
