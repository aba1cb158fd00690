// Storage and a GPU that fail on request.

#ifndef GNNC_TEST_UNIT_LOADSUPPORT_H
#define GNNC_TEST_UNIT_LOADSUPPORT_H

#include "base/Tensor.h"
#include "io/Load.h"
#include "io/gpu/Device.h"

#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace gnnc::test {

using namespace runtime;

struct StorageFaults {
  /// Reads return at most this many bytes, and nothing from `end` on.
  size_t longestRead = SIZE_MAX;
  std::atomic<uint64_t> end = UINT64_MAX, failingOffset = UINT64_MAX;
  std::chrono::microseconds delay{0};
  std::atomic<int> reads = 0, running = 0, openFiles = 0;
};

class FaultyFile : public io::File {
public:
  FaultyFile(std::string name, std::string_view bytes, StorageFaults &faults)
      : File(std::move(name), bytes.size()), bytes(bytes), faults(faults) {
    ++faults.openFiles;
  }
  ~FaultyFile() override { --faults.openFiles; }

  size_t readSome(uint64_t offset, std::span<char> to) const override {
    ++faults.reads;
    if (faults.failingOffset - offset < to.size())
      io::failOn("read", name, EIO);
    ++faults.running;
    std::this_thread::sleep_for(faults.delay);
    std::string_view left = bytes.substr(0, faults.end);
    size_t count = left.copy(to.data(), std::min(to.size(), faults.longestRead),
                             std::min(offset, left.size()));
    --faults.running;
    return count;
  }

private:
  std::string_view bytes;
  StorageFaults &faults;
};

struct MemoryFolder : io::Folder {
  explicit MemoryFolder(StorageFaults &faults) : Folder("store"), faults(faults) {}

  io::SharedFile file(const std::string &path) const override {
    auto found = files.find(path);
    return found == files.end()
               ? nullptr
               : std::make_shared<FaultyFile>("store/" + path, found->second, faults);
  }
  io::SharedFolder folder(const std::string &) const override { return nullptr; }
  std::vector<std::string> entries() const override { return {}; }

  std::map<std::string, std::string> files;
  StorageFaults &faults;
};

/// Its work runs only when it is waited for, so memory that is reused or freed too soon gives wrong
/// results.
class MockDevice : public io::Device {
public:
  /// The decoder's faults hit the tile that is decoded in this turn.
  std::atomic<int> failingTile = -1, shortTile = -1, silentTile = -1;
  std::atomic<bool> cannotConfirm = false;
  /// The caller's work ends at this poll, or when something follows it.
  std::atomic<int> pollsUntilDone = 0;
  const char *missingDecoder = nullptr;
  bool hasGpuDirect = false;
  std::atomic<int> directReadsUntilFault = INT32_MAX;
  gnnc_status_t directFault = GNNC_UNAVAILABLE;
  std::span<const char> destination;

  std::atomic<int> decodedTiles = 0, slotsOut = 0, earlyWrites = 0, waitsWithWork = 0, batches = 0,
                   mostInFlight = 0, busyReturns = 0;
  std::vector<std::unique_ptr<io::Slot>> idle, abandoned;

  void checkDestination(const gnnc_tensor_t &out) override {
    destination = {static_cast<char *>(out.data), static_cast<size_t>(spannedBytes(out))};
  }
  bool isCallerDone() override { return --pollsUntilDone < 0; }
  const char *whyNoDecoder() override { return missingDecoder; }
  bool bypassesHost(const io::File &, size_t) override { return hasGpuDirect; }
  void readDirect(const io::File &file, uint64_t offset, std::span<char> to) override {
    if (--directReadsUntilFault < 0)
      fail(directFault, "cuFile cannot use ", file.name);
    file.read(offset, to);
  }

  std::unique_ptr<io::Slot> takeSlot() override {
    std::lock_guard lock(mutex);
    ++slotsOut;
    if (idle.empty())
      return std::make_unique<MockSlot>(*this);
    std::unique_ptr<io::Slot> slot = std::move(idle.back());
    idle.pop_back();
    return slot;
  }
  void giveBack(std::unique_ptr<io::Slot> slot) noexcept override { keep(idle, std::move(slot)); }
  void abandon(std::unique_ptr<io::Slot> slot) noexcept override {
    keep(abandoned, std::move(slot));
  }

private:
  struct MockSlot : io::Slot {
    explicit MockSlot(MockDevice &device) : device(device) {}

    char *renew(std::vector<char> &memory, size_t bytes) {
      memory = std::vector<char>(bytes, '\xee');
      return memory.data();
    }
    char *pinnedMemory(size_t bytes) override { return renew(pinned, bytes); }
    char *deviceMemory(size_t bytes) override { return renew(staging, bytes); }
    size_t scratchBytes(io::Codec, size_t tiles, size_t) override { return 8 * tiles; }
    void followCaller() override { followsCaller = true; }

    void enqueue(const void *written, std::function<void()> work) {
      std::span<const char> out = device.destination;
      if (written >= out.data() && written < out.data() + out.size())
        device.earlyWrites += !followsCaller && device.pollsUntilDone >= 0;
      if (queue.empty()) {
        ++device.batches;
        device.mostInFlight = std::max<int>(device.mostInFlight, ++device.inFlight);
      }
      queue.push_back(std::move(work));
    }

    void copy(void *to, const void *from, size_t bytes) override {
      enqueue(to, [=] { std::memcpy(to, from, bytes); });
    }

    void decode(const io::Decoding &job) override {
      enqueue(nullptr, [this, job] {
        for (size_t at = 0; at < job.tiles; ++at) {
          int turn = device.decodedTiles++;
          if (turn == device.silentTile)
            continue;
          const char *fault =
              io::decode(job.codec, {static_cast<const char *>(job.from[at]), job.fromBytes[at]},
                         {static_cast<char *>(job.to[at]), job.toBytes[at]});
          job.statuses[at] = fault || turn == device.failingTile ? 12 : 0;
          job.sizes[at] = job.toBytes[at] - (turn == device.shortTile);
        }
      });
    }

    void place(const io::Placing &job) override {
      enqueue(job.out.data, [job] {
        for (int64_t at = 0; at < job.tiles; ++at)
          if (job.statuses[at] == 0 && std::cmp_equal(job.sizes[at], job.boxes[at].decodedBytes))
            job.misfits[at] =
                !io::place(job.boxes[at], job.staged.data(), job.out.data, job.out.dtype);
      });
    }

    void wait() override {
      if (device.cannotConfirm && !queue.empty())
        fail(GNNC_DEVICE_ERROR, "the device does not answer");
      device.waitsWithWork += !queue.empty();
      device.inFlight -= !queue.empty();
      for (const auto &work : std::exchange(queue, {}))
        work();
      followsCaller = false;
    }

    MockDevice &device;
    std::vector<char> pinned, staging;
    std::vector<std::function<void()>> queue;
    bool followsCaller = false;
  };

  void keep(std::vector<std::unique_ptr<io::Slot>> &slots, std::unique_ptr<io::Slot> slot) {
    std::lock_guard lock(mutex);
    busyReturns += &slots == &idle && !static_cast<MockSlot &>(*slot).queue.empty();
    slots.push_back(std::move(slot));
    --slotsOut;
  }

  std::mutex mutex;
  std::atomic<int> inFlight = 0;
};

} // namespace gnnc::test

#endif
