#include "dag/Executable.h"

#include "base/Error.h"
#include "base/Profiling.h"
#include "cuda/Stream.h"
#include "driver/Release.h"
#include "task/LaunchMode.h"
#include "task/Run.h"

namespace gnnc::runtime {

Executable::Executable(const Dag &dag) : snapshot(dag) {
  if (device() == GNNC_DEVICE_CPU)
    return;
  cuda::DeviceScope scope(device());
  finished = std::make_unique<Event>(device(), CU_EVENT_DISABLE_TIMING);
  if (prepareGraph())
    graph.upload();
}

Source Executable::source() const {
  return [this](Sink &sink) { return snapshot.pour(sink, Sink::kStart, disabled); };
}

bool Executable::prepareGraph() {
  gnnc_launch_mode_t mode = launchMode();
  if (std::exchange(preparedFor, std::nullopt) != mode) {
    std::optional<Schedule> schedule;
    if (mode != GNNC_LAUNCH_PLAIN)
      schedule = Schedule::of(source(), cuda::kMaxGraphNodes);
    usesGraph = schedule && (mode == GNNC_LAUNCH_GRAPH || schedule->tasks.size() >= kMinGraphTasks);
    if (schedule && usesGraph)
      graph.assign(std::move(*schedule));
  }
  preparedFor = mode;
  return usesGraph;
}

void Executable::launch(CUstream stream) {
  ProfiledRange range("launch");
  std::lock_guard lock(mutex);
  if (device() == GNNC_DEVICE_CPU)
    return runOnHost(source());

  cuda::DeviceScope scope(device(), stream);
  if (cuda::isCapturing(stream))
    return cuda::enqueueInCapture(source(), stream);
  cuda::releaseQueued();
  const cuda::Driver &api = cuda::driver();
  cuda::check(api.StreamWaitEvent(stream, finished->handle(), 0), "wait for the last launch");
  if (finished->context() != &scope.context()) {
    finished = std::make_unique<Event>(device(), CU_EVENT_DISABLE_TIMING);
    preparedFor.reset();
  }
  bool asGraph = prepareGraph();
  asGraph ? graph.launch(stream) : cuda::enqueue(source(), stream);
  cuda::check(api.EventRecordWithFlags(finished->handle(), stream, 0), "mark the end of a launch");
}

void Executable::set(gnnc_node_t id, Node node) {
  std::lock_guard lock(mutex);
  snapshot.set(id, std::move(node));
  preparedFor.reset();
}

void Executable::update(const Dag &dag) {
  Snapshot next(dag);
  std::lock_guard lock(mutex);
  snapshot.takeParameters(next);
  preparedFor.reset();
}

void Executable::requireSwitchable(gnnc_node_t id) const {
  gnnc_node_kind_t kind = kindOf(snapshot.dag().at(id).task);
  require(kind == GNNC_NODE_KERNEL || kind == GNNC_NODE_COPY || kind == GNNC_NODE_FILL,
          "only kernel, copy and fill nodes can be disabled, and this one's kind is ",
          nameOf(kind));
}

void Executable::setEnabled(gnnc_node_t id, bool enabled) {
  std::lock_guard lock(mutex);
  requireSwitchable(id);
  if (enabled ? disabled.erase(id) > 0 : disabled.insert(id).second)
    preparedFor.reset();
}

bool Executable::isEnabled(gnnc_node_t id) const {
  std::lock_guard lock(mutex);
  requireSwitchable(id);
  return !disabled.contains(id);
}

} // namespace gnnc::runtime
