#include "cuda/Kernels.h"

#include "base/Error.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace gnnc::runtime::cuda {

std::vector<CUlibrary> loadImages(int device, const std::vector<Image> &images) {
  struct Loaded {
    std::string cubin;
    CUlibrary library = nullptr;
  };
  static std::mutex mutex;
  static auto *libraries = new std::map<std::pair<std::string, int>, Loaded>;

  DeviceScope scope(device);
  RelaxedCapture relaxed;
  int capability = capabilityOf(device);
  std::lock_guard lock(mutex);
  std::vector<Loaded *> places;
  std::vector<Image> missing;
  std::vector<Loaded *> ofMissing;
  for (const Image &image : images) {
    places.push_back(&(*libraries)[{image.digest(), capability}]);
    if (!places.back()->library) {
      missing.push_back(image);
      ofMissing.push_back(places.back());
    }
  }
  std::vector<std::string> cubins = cubinsOf(missing, capability);
  for (size_t index = 0; index < missing.size(); ++index) {
    Loaded &loaded = *ofMissing[index];
    if (!loaded.library) {
      loaded.cubin = std::move(cubins[index]);
      CUlibrary library = nullptr;
      check(driver().LibraryLoadData(&library, loaded.cubin.data(), nullptr, nullptr, 0, nullptr,
                                     nullptr, 0),
            "load the kernels");
      loaded.library = library;
    }
  }
  std::vector<CUlibrary> found(places.size());
  std::ranges::transform(places, found.begin(), &Loaded::library);
  return found;
}

Kernel findKernel(int device, CUlibrary library, const std::string &name) {
  DeviceScope scope(device);
  RelaxedCapture relaxed;
  Kernel found{.name = name, .device = device, .library = library};
  CUresult result = driver().LibraryGetKernel(&found.handle, library, name.c_str());
  require(result != CUDA_ERROR_NOT_FOUND, "the image has no kernel '", name, "'");
  check(result, "find a kernel");
  // The driver would otherwise load it at its first launch, which can wait for running kernels.
  CUfunction loaded = nullptr;
  check(driver().KernelGetFunction(&loaded, found.handle), "load a kernel");
  return found;
}

Kernel borrowKernel(int device, CUfunction function) {
  DeviceScope scope(device);
  RelaxedCapture relaxed;
  const char *name = nullptr;
  check(driver().FuncGetName(&name, function), "name a kernel");
  check(driver().FuncLoad(function), "load a kernel");
  return {.name = name, .device = device, .function = function};
}

std::span<std::byte> findSymbol(const Kernel &kernel, const char *name) {
  require(kernel.library != nullptr, kernel.name, " was not loaded from an image");
  DeviceScope scope(kernel.device);
  RelaxedCapture relaxed;
  CUdeviceptr address = 0;
  size_t bytes = 0;
  CUresult result = driver().LibraryGetGlobal(&address, &bytes, kernel.library, name);
  require(result != CUDA_ERROR_NOT_FOUND, "the image has no variable '", name, "'");
  check(result, "find a variable");
  return {reinterpret_cast<std::byte *>(address), bytes};
}

} // namespace gnnc::runtime::cuda
