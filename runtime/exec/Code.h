#ifndef GNNC_RUNTIME_EXEC_CODE_H
#define GNNC_RUNTIME_EXEC_CODE_H

#include "cuda/Kernels.h"
#include "exec/Bindings.h"
#include "format/Artifact_generated.h"

#include <map>
#include <mutex>

namespace gnnc::runtime {

/// An artifact's contents for one target, and its code once that has been loaded.
class Code {
public:
  Code(format::VariantT variant, std::shared_ptr<const Bindings> bindings)
      : contents(std::move(variant)), bound(std::move(bindings)) {}

  const format::VariantT &variant() const { return contents; }
  const Bindings &bindings() const { return *bound; }

  /// In the order of the variant's two lists.
  struct Kernels {
    std::vector<gnnc_kernel> gpu, host;
  };
  /// `Usual` leaves null the GPU kernels that are linked on demand.
  enum class Which : uint8_t { Usual, All };
  /// Loads the code on first use. Throws if it is not for this kind of device.
  const Kernels &kernels(int device, Which which) const;

private:
  format::VariantT contents;
  std::shared_ptr<const Bindings> bound;
  mutable std::mutex loading;
  mutable std::map<std::pair<int, Which>, Kernels> loaded;
};

/// Whether GPU code is for one compute capability alone, and whether that one can run it.
inline bool isExact(const format::VariantT &variant) { return variant.target.ends_with('a'); }
bool runsOn(const format::VariantT &variant, int capability);

} // namespace gnnc::runtime

#endif
