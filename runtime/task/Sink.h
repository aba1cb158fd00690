// A DAG or a compiled function is run, or turned into a CUDA graph, by pouring its tasks into a
// sink: in an order in which they may run, with children and loops expanded.

#ifndef GNNC_RUNTIME_TASK_SINK_H
#define GNNC_RUNTIME_TASK_SINK_H

#include "task/Task.h"

#include <functional>
#include <span>
#include <vector>

namespace gnnc::runtime {

class Sink {
public:
  using Id = uint32_t;
  /// Stands for whatever came before the first task.
  static constexpr Id kStart = ~Id{0};

  virtual ~Sink() = default;

  /// `after` is not empty, and may hold kStart and repeats.
  virtual Id add(Task task, std::span<const Id> after) = 0;
  /// Whether it will be of no use, so that a long loop may as well stop.
  virtual bool hasOverflowed() const { return false; }

  /// Pours `count` nodes, each by `pour(position, the ids that it follows)`, and returns an id that
  /// follows them all. `predecessors(position)` are earlier positions.
  template <typename Predecessors, typename Pour>
  Id addAll(size_t count, Id start, Predecessors predecessors, Pour pour) {
    std::vector<Id> ids(count), after;
    std::vector<bool> isFollowed(count);
    for (size_t position = 0; position < count; ++position) {
      after.clear();
      for (uint32_t earlier : predecessors(position)) {
        after.push_back(ids[earlier]);
        isFollowed[earlier] = true;
      }
      if (after.empty())
        after.push_back(start);
      ids[position] = pour(position, std::span<const Id>(after));
    }
    after.clear();
    for (size_t position = 0; position < count; ++position)
      if (!isFollowed[position])
        after.push_back(ids[position]);
    return after.empty() ? start : join(after);
  }

  Id join(std::span<const Id> ids) { return ids.size() == 1 ? ids[0] : add(task::Empty{}, ids); }
};

/// Pours tasks, and returns an id that follows them all.
using Source = std::function<Sink::Id(Sink &)>;

/// Keeps the tasks, each with the earlier ones that it follows.
class Schedule : public Sink {
public:
  /// Nothing if the source has more than `limit` tasks.
  static std::optional<Schedule> of(const Source &source, size_t limit);

  Id add(Task task, std::span<const Id> after) override;
  bool hasOverflowed() const override { return tasks.size() > limit; }

  std::vector<Task> tasks;
  std::vector<std::vector<Id>> predecessors;

private:
  size_t limit = 0;
};

} // namespace gnnc::runtime

#endif
