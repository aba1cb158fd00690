#include "core/Module.h"

#include "core/Error.h"
#include "format/Envelope.h"

namespace gnnc::runtime {

Module::Module(std::string_view bytes) {
  std::string_view payload;
  if (std::string problem = format::kArtifactEnvelope.open(bytes, payload); !problem.empty())
    fail(GNNC_INVALID_ARTIFACT, "cannot read the artifact: ", problem);
  std::vector<uint8_t> aligned(payload.begin(), payload.end());
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (!format::VerifyArtifactBuffer(verifier))
    fail(GNNC_INVALID_ARTIFACT, "cannot read the artifact: its contents are malformed");
  format::GetArtifact(aligned.data())->UnPackTo(&contents);
  if (contents.backend > format::Backend::MAX)
    fail(GNNC_INVALID_ARTIFACT, "the artifact is for an unknown target, ", contents.target);
  for (const auto &function : contents.functions)
    functions.emplace_back(*this, *function);
}

const Function &Module::find(std::string_view name) const {
  std::string names;
  for (const Function &function : functions) {
    if (function.signature().name == name)
      return function;
    names += concat(names.empty() ? "" : ", ", function.signature().name);
  }
  fail(GNNC_INVALID_ARGUMENT, "the artifact has no function '", name, "'; it has ", names);
}

const HostImage &Module::hostImage() const {
  std::lock_guard lock(loading);
  return image ? *image : image.emplace(contents);
}

std::span<const CUfunction> Module::gpuKernels(const cuda::DeviceScope &device) const {
  std::lock_guard lock(loading);
  auto found = kernelsByDevice.find(device.ordinal());
  if (found == kernelsByDevice.end())
    found = kernelsByDevice.emplace(device.ordinal(), cuda::loadKernels(contents, device)).first;
  return found->second;
}

} // namespace gnnc::runtime
