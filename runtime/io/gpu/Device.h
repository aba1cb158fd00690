// What a load needs of a GPU. Tests put a mock, with faults, behind these interfaces.

#ifndef GNNC_RUNTIME_IO_GPU_DEVICE_H
#define GNNC_RUNTIME_IO_GPU_DEVICE_H

#include "io/Place.h"

namespace gnnc::runtime::io {

/// A decoder's arguments. Each array is on the device, and has an entry for each tile.
struct Decoding {
  Codec codec;
  size_t tiles, tileBytes;
  const void *const *from;
  const size_t *fromBytes;
  void *const *to;
  const size_t *toBytes;
  size_t *sizes;
  int32_t *statuses;
  std::span<char> scratch;
};

/// The arguments of a kernel of format/Tiles.h, all on the device.
struct Placing {
  int64_t tiles, mostElements;
  const Box *boxes;
  const int32_t *statuses;
  const size_t *sizes;
  std::span<const char> staged;
  gnnc_tensor_t out;
  int32_t *misfits;
};

/// Pinned memory, device memory and a queue of work on them. Only `wait` blocks.
class Slot {
public:
  virtual ~Slot() = default;

  /// Aligned to 256 bytes. These drop the old contents, so the slot must be idle.
  virtual char *pinnedMemory(size_t bytes) = 0;
  virtual char *deviceMemory(size_t bytes) = 0;

  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  virtual size_t scratchBytes(Codec codec, size_t tiles, size_t tileBytes) = 0;
  virtual void decode(const Decoding &decoding) = 0;
  virtual void place(const Placing &placing) = 0;
  /// Later work follows all that the caller's stream held when the load began.
  virtual void followCaller() = 0;
  /// Throws if it cannot confirm that all work has ended.
  virtual void wait() = 0;
};

class Device {
public:
  virtual ~Device() = default;

  virtual void checkDestination(const gnnc_tensor_t &out) = 0;
  /// Polls the work that the caller's stream held.
  virtual bool isCallerDone() = 0;
  /// Null if it has a decoder.
  virtual const char *whyNoDecoder() = 0;

  virtual std::unique_ptr<Slot> takeSlot() = 0;
  /// An idle slot, for a later load.
  virtual void giveBack(std::unique_ptr<Slot> slot) noexcept = 0;
  /// One whose work may still be running. Its memory is never freed.
  virtual void abandon(std::unique_ptr<Slot> slot) noexcept = 0;

  /// Whether `readDirect` would keep that many bytes out of the host's memory.
  virtual bool bypassesHost(const File &file, size_t bytes) = 0;
  /// Reads into device memory, after the caller's work. A file that it cannot serve is
  /// GNNC_UNAVAILABLE.
  virtual void readDirect(const File &file, uint64_t offset, std::span<char> to) = 0;
};

} // namespace gnnc::runtime::io

#endif
