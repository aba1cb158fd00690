// The GNN functions lie in libcudnn_ext, which needs no other part of cuDNN. It is opened by
// itself, since libcudnn.so.9 may be an older one that a framework has loaded. It has no version of
// its own, and cudnnGetVersion answers for whichever libcudnn_graph the process finds; so a release
// is known by the functions that it has.

#include "cuda/CudnnLibrary.h"

#include "base/Error.h"
#include "base/Library.h"
#include "cuda/CudnnAbi.h"
#include "cuda/Linker.h"

#include <array>
#include <cstdlib>
#include <mutex>

namespace gnnc::runtime::cuda {
namespace {

constexpr const char *kOverride = "GNNC_CUDNN_LIBRARY";
constexpr const char *kStandIn = "libgnnc_cudnn_stand_in.so";
/// Only a stand-in has this symbol. Whatever a file is called, it decides who gets host addresses.
constexpr const char *kTakesHostMemory = "gnncStandInTakesHostMemory";

std::string loadedRelease() {
  std::optional<Library> library = Library::ifLoaded("libcudnn.so.9");
  void *function = library ? library->find("cudnnGetVersion") : nullptr;
  if (!function)
    return "";
  size_t version = reinterpret_cast<size_t (*)()>(function)();
  return concat(", and this process has loaded ", version / 10000, ".", version / 100 % 100);
}

Library open(bool onHost) {
  if (onHost)
    return {kStandIn, "cuDNN itself cannot be emulated, and only gnnc's tests have this stand-in"};
  const char *chosen = std::getenv(kOverride);
  Library library(chosen && *chosen ? chosen : "libcudnn_ext.so.9", "");
  // cuDNN looks for NVRTC only where its own wheel would have it, or among the loaded libraries.
  try {
    openRtc();
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): it may be built for another NVRTC
  }
  return library;
}

/// A failure is not remembered, since the caller may yet add the right folder.
Library cudnn(bool onHost) {
  static std::mutex mutex;
  static auto *opened = new std::array<std::optional<Library>, 2>;
  std::lock_guard lock(mutex);
  std::optional<Library> &library = (*opened)[onHost];
  if (!library) {
    Library found = open(onHost);
    if ((found.find(kTakesHostMemory) != nullptr) != onHost)
      fail(GNNC_UNAVAILABLE, found.path(),
           onHost ? " is not a stand-in, so it cannot be given host memory"
                  : " is a stand-in, so it cannot be given a GPU's memory");
    library = found;
  }
  return *library;
}

const char *describe(int status) {
  switch (status - status % 1000) {
  case abi::cudnn::kBadParameter:
    return "it refused an argument";
  case abi::cudnn::kNotSupported:
    return "it does not support this GPU or these widths";
  case abi::cudnn::kInternalError:
  case abi::cudnn::kExecutionFailed:
    return "it could not compile or launch its kernel, for which it needs NVRTC";
  default:
    return "see cudnnStatus_t";
  }
}

} // namespace

void *findInCudnn(CudnnEntry entry, int device) {
  if (device == GNNC_DEVICE_CPU)
    return cudnn(/*onHost=*/true).require(entry.symbol);
  try {
    return cudnn(/*onHost=*/false).require(entry.symbol);
  } catch (const Error &cause) {
    // The wheels for CUDA 12 and 13 have the same files, so a plain install would break a torch.
    fail(GNNC_UNAVAILABLE, "this needs cuDNN ", entry.release, " or later", loadedRelease(), ": ",
         cause.what(),
         ". Run pip install --no-deps --target ~/cudnn 'nvidia-cudnn-cu13>=", entry.release,
         "', which leaves PyTorch's own alone, and set ", kOverride,
         "=~/cudnn/nvidia/cudnn/lib/libcudnn_ext.so.9");
  }
}

void checkCudnn(CudnnEntry entry, int status) {
  if (status != 0)
    fail(GNNC_DEVICE_ERROR, entry.symbol, " failed with status ", status, ": ", describe(status));
}

} // namespace gnnc::runtime::cuda
