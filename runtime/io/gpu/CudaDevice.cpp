#include "io/gpu/CudaDevice.h"

#include "base/Tensor.h"
#include "cuda/Limits.h"
#include "cuda/Stream.h"
#include "driver/Release.h"
#include "io/gpu/CuFile.h"
#include "io/gpu/Nvcomp.h"
#include "io/gpu/RingLane.h"
#include "io/gpu/TileKernels.h"

#include <map>
#include <mutex>
#include <utility>

namespace gnnc::runtime::io {
namespace {

using cuda::addressOf;
using cuda::driver;

/// Another thread may be capturing a stream.
struct OnDevice {
  explicit OnDevice(cuda::Context &context) : scope(context) {}
  cuda::DeviceScope scope;
  cuda::RelaxedCapture relaxed;
};

/// It keeps enough for small loads, which would otherwise map their memory anew each time.
CUmemoryPool poolOf(int device) {
  static std::mutex mutex;
  static auto *pools = new std::map<int, CUmemoryPool>;
  std::lock_guard lock(mutex);
  CUmemoryPool &pool = (*pools)[device];
  if (!pool) {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    cuuint64_t keptBytes = 128 << 20;
    cuda::check(driver().MemPoolCreate(&pool, &properties), "make a pool of memory");
    cuda::check(driver().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keptBytes),
                "make a pool of memory");
  }
  return pool;
}

/// Never destroyed, so that no CUDA call is made while the process ends.
class CudaSlot : public Slot {
public:
  explicit CudaSlot(cuda::Context &context) : context(context) {
    OnDevice on(context);
    cuda::check(driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
  }

  char *pinnedMemory(size_t bytes) override {
    if (bytes > pinned.size()) {
      OnDevice on(context);
      freePinned();
      void *memory = nullptr;
      bytes = std::max<size_t>(bytes, kSlotBytes);
      cuda::check(driver().MemHostAlloc(&memory, bytes, 0), "allocate pinned memory");
      pinned = {static_cast<char *>(memory), bytes};
    }
    return pinned.data();
  }

  char *deviceMemory(size_t bytes) override {
    if (bytes > staging.size()) {
      OnDevice on(context);
      freeStaging();
      CUdeviceptr memory = 0;
      // Batches differ a little in size.
      bytes += bytes / 8;
      cuda::check(
          hasPools ? driver().MemAllocFromPoolAsync(&memory, bytes, poolOf(context.device), stream)
                   : driver().MemAlloc(&memory, bytes),
          "allocate memory for tiles");
      staging = {reinterpret_cast<char *>(memory), bytes};
    }
    return staging.data();
  }

  void copy(void *to, const void *from, size_t bytes) override {
    OnDevice on(context);
    cuda::check(driver().MemcpyAsync(addressOf(to), addressOf(from), bytes, stream), "copy tiles");
  }

  size_t scratchBytes(Codec codec, size_t tiles, size_t tileBytes) override {
    OnDevice on(context);
    return nvcomp::scratchBytes(codec, tiles, tileBytes, stream);
  }

  void decode(const Decoding &decoding) override {
    OnDevice on(context);
    nvcomp::decode(decoding, stream);
  }

  void place(const Placing &placing) override {
    OnDevice on(context);
    placeByKernel(placing, context.device, stream);
  }

  void followCaller() override {
    OnDevice on(context);
    cuda::check(driver().StreamWaitEvent(stream, caller, 0), "wait for the caller's stream");
  }

  void wait() override {
    OnDevice on(context);
    cuda::check(driver().StreamSynchronize(stream), "finish loading tiles");
  }

  /// Keeps only pinned memory of the usual size, which is slow to allocate.
  void trim() {
    OnDevice on(context);
    freeStaging();
    if (pinned.size() > kSlotBytes)
      freePinned();
  }

  CUevent caller = nullptr;

private:
  void freePinned() {
    if (char *memory = std::exchange(pinned, {}).data())
      cuda::check(driver().MemFreeHost(memory), "free pinned memory");
  }

  void freeStaging() {
    if (char *memory = std::exchange(staging, {}).data())
      cuda::check(hasPools ? driver().MemFreeAsync(addressOf(memory), stream)
                           : driver().MemFree(addressOf(memory)),
                  "free memory for tiles");
  }

  cuda::Context &context;
  /// Some virtual GPUs have none.
  bool hasPools = cuda::attributeOf(context.device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  CUstream stream = nullptr;
  std::span<char> pinned, staging;
};

struct IdleSlots {
  std::mutex mutex;
  std::multimap<const cuda::Context *, std::unique_ptr<Slot>> byContext;
};

IdleSlots &idleSlots() {
  static auto *slots = new IdleSlots;
  return *slots;
}

class CudaDevice : public Device {
public:
  CudaDevice(int device, CUstream stream) : context(cuda::DeviceScope(device, stream).context()) {
    OnDevice on(context);
    require(!cuda::isCapturing(stream), "a load waits for its files, so it cannot be captured");
    cuda::releaseQueued();
    CUevent event = nullptr;
    cuda::check(driver().EventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
    caller.reset(event, [&owner = context](CUevent owned) { cuda::releaseLater(owner, owned); });
    cuda::check(driver().EventRecordWithFlags(event, stream, 0), "record an event");
  }

  void checkDestination(const gnnc_tensor_t &out) override {
    if (int64_t bytes = spannedBytes(out)) {
      cuda::requireReachable(context.device, out.data, "out");
      cuda::requireReachable(context.device, static_cast<char *>(out.data) + bytes - 1,
                             "the end of out");
    }
  }

  bool isCallerDone() override {
    if (!isDone) {
      OnDevice on(context);
      CUresult result = driver().EventQuery(caller.get());
      if (result == CUDA_ERROR_NOT_READY)
        return false;
      cuda::check(result, "ask about the caller's stream");
    }
    return isDone = true;
  }

  const char *whyNoDecoder() override { return nvcomp::whyMissing(); }

  std::unique_ptr<Slot> takeSlot() override {
    std::unique_ptr<Slot> slot;
    {
      auto &[idleMutex, byContext] = idleSlots();
      std::lock_guard lock(idleMutex);
      if (auto found = byContext.extract(&context))
        slot = std::move(found.mapped());
    }
    if (!slot)
      slot = std::make_unique<CudaSlot>(context);
    static_cast<CudaSlot &>(*slot).caller = caller.get();
    return slot;
  }

  void giveBack(std::unique_ptr<Slot> slot) noexcept override {
    try {
      static_cast<CudaSlot &>(*slot).trim();
      auto &[idleMutex, byContext] = idleSlots();
      std::lock_guard lock(idleMutex);
      byContext.emplace(&context, std::move(slot));
    } catch (const std::exception &) {
      abandon(std::move(slot));
    }
  }

  /// A slot's destructor frees nothing.
  void abandon(std::unique_ptr<Slot>) noexcept override {}

  bool bypassesHost(const File &file, size_t bytes) override {
    OnDevice on(context);
    return cufile::bypassesHost(file, bytes);
  }

  void readDirect(const File &file, uint64_t offset, std::span<char> to) override {
    OnDevice on(context);
    // cuFile knows nothing of streams.
    cuda::check(driver().EventSynchronize(caller.get()), "wait for the caller's stream");
    handleOf(file)->read(offset, to);
  }

private:
  /// Lanes take tiles in order, so they are mostly in one file.
  std::shared_ptr<const cufile::Handle> handleOf(const File &file) {
    std::lock_guard lock(mutex);
    if (File::Version version = file.version(); !latest || version != latestVersion) {
      latest = std::make_shared<cufile::Handle>(file);
      latestVersion = version;
    }
    return latest;
  }

  cuda::Context &context;
  std::mutex mutex;
  std::shared_ptr<const cufile::Handle> latest;
  File::Version latestVersion{};
  std::shared_ptr<CUevent_st> caller;
  std::atomic<bool> isDone = false;
};

} // namespace

gnnc_read_report_t load(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                        int device, void *stream, const gnnc_read_options_t &options) {
  std::unique_ptr<Device> gpu =
      device == GNNC_DEVICE_CPU
          ? nullptr
          : std::make_unique<CudaDevice>(device, static_cast<CUstream>(stream));
  return load(sources, out, gpu.get(), options);
}

} // namespace gnnc::runtime::io
