#include "dag/Params.h"

#include "base/Error.h"
#include "cuda/Limits.h"

#include <algorithm>
#include <cstring>

namespace gnnc::runtime {

static std::string describeDevice(int device) {
  return device == GNNC_DEVICE_CPU ? "the CPU" : concat("CUDA device ", device);
}

static void requireOn(int device, int actual, const char *what) {
  if (actual != device)
    fail(GNNC_INVALID_ARGUMENT, what, " belongs to ", describeDevice(actual), ", not to ",
         describeDevice(device));
}

static std::string argumentsOf(const gnnc_node_params_t &params) {
  require(params.argument_bytes <= GNNC_MAX_ARGUMENT_BYTES, "a node may have at most ",
          GNNC_MAX_ARGUMENT_BYTES, " bytes of arguments, not ", params.argument_bytes);
  if (params.argument_bytes == 0)
    return {};
  return {&given(static_cast<const char *>(params.arguments), "arguments"), params.argument_bytes};
}

static task::Launch launchFrom(const gnnc_node_params_t &params, int device) {
  const auto &[kernel, grid, block, sharedBytes] = params.kernel;
  task::Launch launch{given(kernel, "kernel"), std::to_array(grid), std::to_array(block),
                      sharedBytes, argumentsOf(params)};
  requireOn(device, launch.kernel->device, "the kernel");
  require(grid[0] <= INT32_MAX && std::max(grid[1], grid[2]) <= UINT16_MAX,
          "a grid may be at most 2147483647 x 65535 x 65535, not ", grid[0], " x ", grid[1], " x ",
          grid[2]);
  if (device != GNNC_DEVICE_CPU)
    cuda::fitToKernel(launch);
  return launch;
}

static Task taskFrom(const gnnc_node_params_t &params, int device) {
  auto reachable = [&](const void *address, const char *what) {
    if (device != GNNC_DEVICE_CPU)
      cuda::requireReachable(device, address, what);
  };
  auto checkedFill = [&](task::Fill fill, const char *what) {
    check(fill);
    if (fill.count > 0)
      reachable(fill.to, what);
    return fill;
  };
  auto event = [&] {
    requireOn(device, given(params.event, "event")->device(), "the event");
    return *params.event;
  };
  auto snapshot = [&](const gnnc_dag_t *handle, const char *what) {
    const Dag &dag = given(reinterpret_cast<const Dag *>(handle), what);
    requireOn(device, dag.device(), what);
    return std::make_shared<const Snapshot>(dag);
  };

  // A C caller's enum may hold any number.
  uint32_t kind = 0;
  std::memcpy(&kind, &params.kind, sizeof kind);
  switch (kind) {
  case GNNC_NODE_EMPTY:
    return task::Empty{};
  case GNNC_NODE_KERNEL:
    return launchFrom(params, device);
  case GNNC_NODE_LIBRARY:
    return task::Library{&given(params.library.call, "the library's callback"),
                         params.library.user_data, argumentsOf(params)};
  case GNNC_NODE_COPY: {
    task::Copy copy{params.copy.to, params.copy.from, params.copy.bytes};
    check(copy);
    if (copy.bytes > 0) {
      reachable(copy.to, "a copy's destination");
      reachable(copy.from, "a copy's source");
    }
    return copy;
  }
  case GNNC_NODE_FILL:
    return checkedFill(
        {params.fill.to, params.fill.count, params.fill.value, params.fill.element_bytes},
        "a fill's destination");
  case GNNC_NODE_HOST:
    return task::Host{&given(params.host.call, "the host callback"), params.host.user_data,
                      argumentsOf(params)};
  case GNNC_NODE_RECORD:
    return task::Record{event()};
  case GNNC_NODE_WAIT:
    return task::Wait{event()};
  case GNNC_NODE_CHILD:
    return task::Child{snapshot(params.child, "the child")};
  case GNNC_NODE_LOOP:
    require(params.loop.count >= 0, "a loop's count is ", params.loop.count);
    if (params.loop.counter)
      checkedFill({params.loop.counter, 1, 0, 4}, "a loop's counter");
    return task::Loop{snapshot(params.loop.body, "the loop's body"), params.loop.count,
                      params.loop.counter};
  default:
    fail(GNNC_INVALID_ARGUMENT, "there is no kind of node with the number ", kind);
  }
}

Node nodeFrom(const gnnc_node_params_t &params, int device) {
  return {taskFrom(params, device), params.label ? params.label : ""};
}

gnnc_node_params_t paramsOf(const Node &node) {
  gnnc_node_params_t params{kindOf(node.task), node.label.empty() ? nullptr : node.label.c_str()};
  auto lend = [&](const std::string &arguments) {
    params.arguments = arguments.empty() ? nullptr : arguments.data();
    params.argument_bytes = arguments.size();
  };
  auto handleOf = [](const auto &body) {
    return reinterpret_cast<const gnnc_dag_t *>(&body->dag());
  };
  match(
      node.task, [](const task::Empty &) {},
      [&](const task::Launch &launch) {
        params.kernel = {&launch.kernel, {}, {}, launch.sharedBytes};
        std::ranges::copy(launch.grid, params.kernel.grid);
        std::ranges::copy(launch.block, params.kernel.block);
        lend(launch.arguments);
      },
      [&](const task::Library &library) {
        params.library = {library.call, library.userData};
        lend(library.arguments);
      },
      [&](const task::Copy &copy) { params.copy = {copy.to, copy.from, copy.bytes}; },
      [&](const task::Fill &fill) {
        params.fill = {fill.to, fill.count, fill.value, fill.elementBytes};
      },
      [&](const task::Host &host) {
        params.host = {host.call, host.userData};
        lend(host.arguments);
      },
      [&](const task::Record &record) { params.event = &record.event; },
      [&](const task::Wait &wait) { params.event = &wait.event; },
      [&](const task::Child &child) { params.child = handleOf(child.body); },
      [&](const task::Loop &loop) {
        params.loop = {handleOf(loop.body), loop.count, loop.counter};
      });
  return params;
}

} // namespace gnnc::runtime
