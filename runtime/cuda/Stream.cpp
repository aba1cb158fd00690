#include "cuda/Stream.h"

#include "base/Error.h"

#include <algorithm>
#include <cstring>

namespace gnnc::runtime::cuda {

PackedArguments::PackedArguments(const task::Launch &launch)
    : bytes(launch.arguments.size()),
      list{CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<char *>(launch.arguments.data()),
           CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END} {}

void callHost(void *host) {
  const auto &[call, userData, arguments] = *static_cast<const task::Host *>(host);
  call(userData, arguments.data());
}

const Task &keepWith(CUgraph graph, const Task &task) {
  auto kept = std::make_unique<Task>(task);
  CUuserObject object = nullptr;
  check(driver().UserObjectCreate(
            &object, kept.get(), [](void *task) { delete static_cast<Task *>(task); }, 1,
            CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "keep a node's data");
  const Task &result = *kept.release();
  check(driver().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
        "keep a node's data");
  return result;
}

bool isCapturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream)
    check(driver().StreamIsCapturing(stream, &status), "ask whether the stream is capturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static void enqueueFill(const task::Fill &fill, CUstream stream) {
  const Driver &api = driver();
  CUdeviceptr to = addressOf(fill.to);
  check(fill.elementBytes == 1   ? api.MemsetD8Async(to, fill.value, fill.count, stream)
        : fill.elementBytes == 2 ? api.MemsetD16Async(to, fill.value, fill.count, stream)
                                 : api.MemsetD32Async(to, fill.value, fill.count, stream),
        "fill memory");
}

static void enqueueHostCallOnce(const task::Host &host, CUstream stream) {
  auto kept = std::make_unique<task::Host>(host);
  auto callAndFree = [](void *host) {
    callHost(host);
    delete static_cast<task::Host *>(host);
  };
  check(driver().LaunchHostFunc(stream, callAndFree, kept.get()), "enqueue a host call");
  std::ignore = kept.release();
}

/// `capture` is the graph that the stream is being captured into, or null.
static void enqueueTask(const Task &task, CUstream stream, CUgraph capture) {
  if (isIdle(task))
    return;
  const Driver &api = driver();
  auto keep = [&] { return capture ? &keepWith(capture, task) : nullptr; };
  match(
      task,
      [&](const task::Launch &launch) {
        PackedArguments arguments(launch);
        const auto &grid = launch.grid, &block = launch.block;
        check(api.LaunchKernel(launch.kernel->launchable(), grid[0], grid[1], grid[2], block[0],
                               block[1], block[2], launch.sharedBytes, stream, nullptr,
                               arguments.extra()),
              "launch a kernel");
      },
      [&](const task::Library &library) {
        // A library loads its kernels when they are first used.
        RelaxedCapture relaxed;
        call(library, stream);
      },
      [&](const task::Copy &copy) {
        check(api.MemcpyAsync(addressOf(copy.to), addressOf(copy.from), copy.bytes, stream),
              "copy memory");
      },
      [&](const task::Fill &fill) { enqueueFill(fill, stream); },
      [&](const task::Host &host) {
        if (!capture)
          return enqueueHostCallOnce(host, stream);
        auto *kept = const_cast<task::Host *>(std::get_if<task::Host>(keep()));
        check(api.LaunchHostFunc(stream, callHost, kept), "enqueue a host call");
      },
      // Without these flags a capture would take an event for one of its own edges.
      [&](const task::Record &record) {
        check(api.EventRecordWithFlags(record.event->handle(), stream,
                                       keep() ? CU_EVENT_RECORD_EXTERNAL : 0),
              "record an event");
      },
      [&](const task::Wait &wait) {
        check(
            api.StreamWaitEvent(stream, wait.event->handle(), keep() ? CU_EVENT_WAIT_EXTERNAL : 0),
            "wait for an event");
      },
      [](const auto &) {});
}

namespace {

struct InOrder : Sink {
  explicit InOrder(CUstream stream) : stream(stream) {}

  Id add(Task task, std::span<const Id>) override {
    enqueueTask(task, stream, nullptr);
    return kStart;
  }

  CUstream stream;
};

/// Tells the capture before each task what that follows, so that no side stream is needed.
class InCapture : public Sink {
public:
  explicit InCapture(CUstream stream) : stream(stream), start(readFrontier()) {}

  Id add(Task task, std::span<const Id> after) override {
    require(frontiers.size() < GNNC_MAX_NODES, "a capture can take at most ", GNNC_MAX_NODES,
            " nodes from one launch, with loops unrolled");
    follow(after);
    enqueueTask(task, stream, graph);
    frontiers.push_back(readFrontier());
    return current = frontiers.size() - 1;
  }

  void follow(std::span<const Id> after) {
    if (after.size() == 1 && after[0] == current)
      return;
    Frontier joined;
    for (Id id : after) {
      const Frontier &frontier = id == kStart ? start : frontiers[id];
      for (size_t index = 0; index < frontier.nodes.size(); ++index) {
        if (std::ranges::find(joined.nodes, frontier.nodes[index]) != joined.nodes.end())
          continue;
        joined.nodes.push_back(frontier.nodes[index]);
        joined.edges.push_back(frontier.edges[index]);
      }
    }
    check(driver().StreamUpdateCaptureDependencies(stream, joined.nodes.data(), joined.edges.data(),
                                                   joined.nodes.size(),
                                                   CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "order the nodes of a capture");
  }

private:
  /// The captured nodes that the stream's next one will follow.
  struct Frontier {
    std::vector<CUgraphNode> nodes;
    std::vector<CUgraphEdgeData> edges;
  };

  Frontier readFrontier() {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode *nodes = nullptr;
    const CUgraphEdgeData *edges = nullptr;
    size_t count = 0;
    check(driver().StreamGetCaptureInfo(stream, &status, nullptr, &graph, &nodes, &edges, &count),
          "describe the stream's capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      fail(GNNC_DEVICE_ERROR, "the stream's capture has been invalidated");
    Frontier frontier{{nodes, nodes + count}, std::vector<CUgraphEdgeData>(count)};
    if (edges)
      std::copy_n(edges, count, frontier.edges.begin());
    return frontier;
  }

  CUstream stream;
  CUgraph graph = nullptr;
  Frontier start;
  std::vector<Frontier> frontiers;
  Id current = kStart;
};

} // namespace

void enqueue(const Source &source, CUstream stream) {
  InOrder sink(stream);
  source(sink);
}

void enqueueInCapture(const Source &source, CUstream stream) {
  InCapture sink(stream);
  Sink::Id last = source(sink);
  sink.follow({&last, 1});
}

} // namespace gnnc::runtime::cuda
