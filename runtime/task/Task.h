// What a node does.

#ifndef GNNC_RUNTIME_TASK_TASK_H
#define GNNC_RUNTIME_TASK_TASK_H

#include "task/Event.h"
#include "task/Kernel.h"

#include <array>
#include <variant>

namespace gnnc::runtime {

class Snapshot;

namespace task {

struct Empty {
  bool operator==(const Empty &) const = default;
};
struct Launch {
  gnnc_kernel kernel;
  std::array<uint32_t, 3> grid, block;
  uint32_t sharedBytes;
  std::string arguments;
  bool operator==(const Launch &) const = default;
};
struct Library {
  gnnc_library_fn call;
  void *userData;
  std::string arguments;
  bool operator==(const Library &) const = default;
};
struct Copy {
  void *to;
  const void *from;
  size_t bytes;
  bool operator==(const Copy &) const = default;
};
struct Fill {
  void *to;
  size_t count;
  uint32_t value, elementBytes;
  bool operator==(const Fill &) const = default;
};
struct Host {
  gnnc_host_fn call;
  void *userData;
  std::string arguments;
  bool operator==(const Host &) const = default;
};
struct Record {
  gnnc_event event;
  bool operator==(const Record &) const = default;
};
struct Wait {
  gnnc_event event;
  bool operator==(const Wait &) const = default;
};
struct Child {
  std::shared_ptr<const Snapshot> body;
  bool operator==(const Child &) const = default;
};
struct Loop {
  std::shared_ptr<const Snapshot> body;
  int32_t count;
  int32_t *counter;
  bool operator==(const Loop &) const = default;
};

} // namespace task

/// In the order of gnnc_node_kind_t.
using Task = std::variant<task::Empty, task::Launch, task::Library, task::Copy, task::Fill,
                          task::Host, task::Record, task::Wait, task::Child, task::Loop>;

template <typename... Cases>
auto match(const Task &task, Cases... cases) {
  struct Visitor : Cases... {
    using Cases::operator()...;
  };
  return std::visit(Visitor{cases...}, task);
}

inline gnnc_node_kind_t kindOf(const Task &task) { return gnnc_node_kind_t(task.index()); }
std::string_view nameOf(gnnc_node_kind_t kind);

/// The DAG in a child or a loop, or null.
const Snapshot *bodyOf(const Task &task);

/// Whether it is a launch, copy or fill of nothing, which CUDA would refuse.
bool isIdle(const Task &task);
/// The same task, of nothing. Only for a launch, copy or fill.
Task idled(Task task);

/// These throw if the memory is null, overlaps or is misaligned.
void check(const task::Copy &copy);
void check(const task::Fill &fill);

/// Calls the library, and throws if that fails.
void call(const task::Library &library, void *stream);

} // namespace gnnc::runtime

#endif
