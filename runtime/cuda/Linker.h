// Turns PTX or CUDA C++ into machine code, through the disk cache. None of this needs a GPU.

#ifndef GNNC_RUNTIME_CUDA_LINKER_H
#define GNNC_RUNTIME_CUDA_LINKER_H

#include "base/Library.h"

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace gnnc::runtime::cuda {

/// PTX or a cubin; or else sources, which are linked as LTO-IR, so that they inline each other.
struct Image {
  std::string_view code;
  std::span<const std::string> sources;

  std::string digest() const;
};

/// Links in parallel.
std::vector<std::string> cubinsOf(const std::vector<Image> &images, int capability);

int64_t linkCount();

/// NVRTC, with the library of built-in functions that it needs.
Library openRtc();

} // namespace gnnc::runtime::cuda

#endif
