#ifndef GNNC_RUNTIME_TASK_EVENT_H
#define GNNC_RUNTIME_TASK_EVENT_H

#include "driver/Context.h"
#include "gnnc/dag.h"

#include <atomic>
#include <chrono>
#include <memory>

namespace gnnc::runtime {

/// A CUevent, or on the CPU the time of its last record.
class Event {
public:
  explicit Event(int device, unsigned flags = CU_EVENT_DEFAULT);
  Event(const Event &) = delete;
  Event &operator=(const Event &) = delete;
  ~Event();

  int device() const { return ordinal; }
  /// Where it was made, and so where it can be recorded. Null on the CPU.
  cuda::Context *context() const { return owner; }
  CUevent handle() const { return event; }
  void recordOnHost() { recorded = Clock::now(); }
  double millisecondsSince(const Event &start) const;

private:
  using Clock = std::chrono::steady_clock;

  int ordinal;
  cuda::Context *owner = nullptr;
  CUevent event = nullptr;
  std::atomic<Clock::time_point> recorded{};
};

} // namespace gnnc::runtime

struct gnnc_event {
  std::shared_ptr<gnnc::runtime::Event> shared;

  gnnc::runtime::Event *operator->() const { return shared.get(); }
  bool operator==(const gnnc_event &) const = default;
};

#endif
