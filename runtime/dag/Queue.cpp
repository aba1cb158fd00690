#include "dag/Queue.h"

#include "base/Error.h"
#include "cuda/Stream.h"
#include "driver/Release.h"
#include "task/Run.h"

namespace gnnc::runtime {

Queue::Queue(int device, CUstream stream) : ordinal(device), stream(stream) {
  if (device != GNNC_DEVICE_CPU)
    cuda::capabilityOf(device);
}

void Queue::submit(Node node) {
  if (recording) {
    std::vector<gnnc_node_t> after;
    if (!recording->nodes().empty())
      after.push_back(recording->nodes().rbegin()->first);
    recording->add(std::move(node), after);
    return;
  }
  Source source = [&](Sink &sink) { return pour(node.task, sink, {&Sink::kStart, 1}); };
  if (ordinal == GNNC_DEVICE_CPU)
    return runOnHost(source);
  cuda::DeviceScope scope(ordinal, stream);
  cuda::isCapturing(stream) ? cuda::enqueueInCapture(source, stream)
                            : cuda::enqueue(source, stream);
}

void Queue::synchronize() const {
  require(!recording, "a queue cannot be waited for while it is recording");
  if (ordinal == GNNC_DEVICE_CPU)
    return;
  cuda::DeviceScope scope(ordinal, stream);
  require(!cuda::isCapturing(stream), "a queue cannot be waited for while its stream is capturing");
  cuda::RelaxedCapture relaxed;
  cuda::check(cuda::driver().StreamSynchronize(stream), "wait for the stream");
  cuda::releaseQueued();
}

void Queue::beginRecording() {
  require(!recording, "the queue is recording already");
  recording = std::make_unique<Dag>(ordinal);
}

std::unique_ptr<Dag> Queue::endRecording() {
  require(recording != nullptr, "the queue is not recording");
  return std::move(recording);
}

} // namespace gnnc::runtime
