#include "task/Run.h"

#include "cpu/Threads.h"

#include <algorithm>
#include <cstring>
#include <queue>
#include <random>
#include <utility>

namespace gnnc::runtime {

static void launch(const task::Launch &launch) {
  const Kernel &kernel = *launch.kernel.shared;
  int64_t blocks = int64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  const void *arguments = launch.arguments.data();
  if (kernel.emulation)
    emulate({*kernel.emulation, kernel.name, kernel.onHost, arguments, blocks, launch.block[0]});
  else
    parallelFor(blocks, [&](int64_t block) { kernel.onHost(arguments, block); });
}

static void fill(const task::Fill &fill) {
  if (fill.elementBytes == 1)
    std::fill_n(static_cast<uint8_t *>(fill.to), fill.count, fill.value);
  else if (fill.elementBytes == 2)
    std::fill_n(static_cast<uint16_t *>(fill.to), fill.count, fill.value);
  else
    std::fill_n(static_cast<uint32_t *>(fill.to), fill.count, fill.value);
}

static void perform(const Task &task) {
  if (isIdle(task))
    return;
  match(
      task, [](const task::Launch &task) { launch(task); },
      [](const task::Library &library) { call(library, nullptr); },
      [](const task::Copy &copy) { std::memcpy(copy.to, copy.from, copy.bytes); },
      [](const task::Fill &task) { fill(task); },
      [](const task::Host &host) { host.call(host.userData, host.arguments.data()); },
      [](const task::Record &record) { record.event->recordOnHost(); },
      // A record that was launched earlier has happened already, so there is nothing to wait for.
      [](const auto &) {});
}

void runOnHost(const Source &source) {
  struct AtOnce : Sink {
    Id add(Task task, std::span<const Id>) override {
      if (std::exchange(hasBegun, true))
        stopIfAsked();
      perform(task);
      return kStart;
    }
    bool hasBegun = false;
  } sink;
  source(sink);
}

void runOnHostShuffled(const Source &source) {
  std::optional<Schedule> schedule = Schedule::of(source, GNNC_MAX_NODES);
  if (!schedule)
    return runOnHost(source);

  // Every other time the latest task that is ready goes first, which strays furthest.
  static std::atomic<uint32_t> runs = 0;
  uint32_t seed = runs++;
  std::minstd_rand random(seed);
  std::priority_queue<std::pair<uint64_t, Sink::Id>> ready;
  auto makeReady = [&](Sink::Id id) { ready.emplace(seed % 2 ? random() : 0, id); };

  std::vector<std::vector<Sink::Id>> successors(schedule->tasks.size());
  std::vector<size_t> awaited;
  for (const std::vector<Sink::Id> &after : schedule->predecessors) {
    Sink::Id id = awaited.size();
    for (Sink::Id earlier : after)
      successors[earlier].push_back(id);
    if (awaited.emplace_back(after.size()) == 0)
      makeReady(id);
  }
  while (!ready.empty()) {
    Sink::Id id = ready.top().second;
    ready.pop();
    stopIfAsked();
    perform(schedule->tasks[id]);
    for (Sink::Id next : successors[id])
      if (--awaited[next] == 0)
        makeReady(next);
  }
}

} // namespace gnnc::runtime
