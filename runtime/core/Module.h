#ifndef GNNC_RUNTIME_CORE_MODULE_H
#define GNNC_RUNTIME_CORE_MODULE_H

#include "core/Function.h"
#include "cpu/HostImage.h"
#include "cuda/Kernels.h"

#include <deque>
#include <map>
#include <mutex>
#include <optional>

namespace gnnc::runtime {

/// A checked artifact, and its code once that has been loaded.
class Module {
public:
  explicit Module(std::string_view bytes);

  const format::ArtifactT &artifact() const { return contents; }
  const Function &find(std::string_view name) const;

  /// These load the code on first use.
  const HostImage &hostImage() const;
  std::span<const CUfunction> gpuKernels(const cuda::DeviceScope &device) const;

private:
  format::ArtifactT contents;
  std::deque<Function> functions;
  mutable std::mutex loading;
  mutable std::optional<HostImage> image;
  mutable std::map<int, std::vector<CUfunction>> kernelsByDevice;
};

} // namespace gnnc::runtime

#endif
