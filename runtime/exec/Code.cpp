#include "exec/Code.h"

#include "cpu/HostImage.h"
#include "cuda/Limits.h"

namespace gnnc::runtime {

static gnnc_kernel share(Kernel kernel) { return {std::make_shared<Kernel>(std::move(kernel))}; }

bool runsOn(const format::VariantT &variant, int capability) {
  // The module has checked that the target is named sm_NN.
  int wanted = std::stoi(variant.target.substr(3));
  return isExact(variant) ? capability == wanted : capability >= wanted;
}

static Code::Kernels loadOnGpu(const format::VariantT &variant, int device, Code::Which which) {
  Code::Kernels kernels;
  if (variant.gpu_kernels.empty())
    return kernels;
  if (int has = cuda::capabilityOf(device); !runsOn(variant, has))
    fail(GNNC_UNAVAILABLE, "the artifact is for ", variant.target, ", but this GPU is sm_", has,
         "; compile it for that target");
  std::vector<cuda::Image> images;
  std::map<uint32_t, size_t> imageOfUnit;
  for (uint32_t unit = 0; unit < variant.units.size(); ++unit) {
    if (which == Code::Which::All || !variant.units[unit]->on_demand) {
      imageOfUnit[unit] = images.size();
      images.push_back({variant.units[unit]->ptx, variant.units[unit]->sources});
    }
  }
  std::vector<CUlibrary> libraries = cuda::loadImages(device, images);
  for (const auto &stored : variant.gpu_kernels) {
    gnnc_kernel &kernel = kernels.gpu.emplace_back();
    auto image = imageOfUnit.find(stored->unit);
    if (image == imageOfUnit.end())
      continue;
    Kernel found = cuda::findKernel(device, libraries[image->second], stored->name);
    found.sharedBytes = stored->shared_bytes;
    if (found.sharedBytes > 0)
      cuda::allowSharedMemory(found, found.sharedBytes);
    kernel = share(std::move(found));
  }
  return kernels;
}

static Code::Kernels loadOnHost(const format::VariantT &variant) {
  Code::Kernels kernels;
  if (!variant.image)
    return kernels;
  auto image = std::make_shared<HostImage>(variant);
  for (const auto &stored : variant.host_kernels)
    kernels.host.push_back(share(
        {.name = stored->name, .onHost = image->hostKernel(kernels.host.size()), .code = image}));
  for (const auto &stored : variant.gpu_kernels)
    kernels.gpu.push_back(share({.name = stored->name,
                                 .onHost = image->gpuKernel(kernels.gpu.size()),
                                 .code = image,
                                 .emulation = Emulation{stored->cooperative}}));
  return kernels;
}

const Code::Kernels &Code::kernels(int device, Which which) const {
  std::lock_guard lock(loading);
  std::pair key(device, device == GNNC_DEVICE_CPU ? Which::All : which);
  if (auto found = loaded.find(key); found != loaded.end())
    return found->second;
  bool onGpu = contents.backend == format::Backend::Cuda;
  require(onGpu == (device != GNNC_DEVICE_CPU), "the artifact is for ", contents.target,
          ", and cannot run on ", onGpu ? "the CPU" : "a GPU");
  return loaded.emplace(key, onGpu ? loadOnGpu(contents, device, which) : loadOnHost(contents))
      .first->second;
}

} // namespace gnnc::runtime
