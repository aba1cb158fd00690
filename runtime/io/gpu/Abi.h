// What gnnc uses of nvCOMP and cuFile, so that building needs neither. A test checks it against
// their headers.

#ifndef GNNC_RUNTIME_IO_GPU_ABI_H
#define GNNC_RUNTIME_IO_GPU_ABI_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <sys/types.h>

namespace gnnc::runtime::io {
namespace nvcomp {

/// The options of gzip's decoder and of zstd's. All zeros are the defaults of both.
struct Options {
  std::array<int, 16> words{};
};

struct Alignments {
  size_t input, output, scratch;
};

struct Functions {
  int (*alignments)(Options, Alignments *) = nullptr;
  int (*scratchOf5)(size_t tiles, size_t largest, Options, size_t *bytes, size_t total) = nullptr;
  int (*scratchOf6)(size_t tiles, size_t largest, Options, size_t *bytes, size_t total,
                    void *stream) = nullptr;
  int (*launch)(const void *const *from, const size_t *fromBytes, const size_t *toBytes,
                size_t *sizes, size_t tiles, void *scratch, size_t scratchBytes, void *const *to,
                Options, int32_t *statuses, void *stream) = nullptr;
};

} // namespace nvcomp

namespace cufile {

enum Storage { kLustre, kWeka, kNfs, kGpfs, kNvme, kNvmeOverFabrics, kBeeGfs = 9 };

struct Status {
  int error, cudaError;
};
struct Description {
  int type = 1;
  union {
    int descriptor;
    void *handle = nullptr;
  };
  const void *operations = nullptr;
};
struct Properties {
  unsigned major, minor;
  size_t pollThreshold, largestRead;
  unsigned supported, controls;
  /// More than the rest needs.
  std::array<unsigned, 64> rest;
};

struct Functions {
  Status (*start)() = nullptr;
  Status (*describe)(Properties *) = nullptr;
  Status (*attach)(void **handle, Description *) = nullptr;
  void (*detach)(void *handle) = nullptr;
  ssize_t (*read)(void *handle, void *to, size_t bytes, off_t offset, off_t toOffset) = nullptr;
};

} // namespace cufile
} // namespace gnnc::runtime::io

#endif
