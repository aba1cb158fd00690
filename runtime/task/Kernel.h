#ifndef GNNC_RUNTIME_TASK_KERNEL_H
#define GNNC_RUNTIME_TASK_KERNEL_H

#include "cpu/Emulator.h"
#include "driver/Context.h"
#include "gnnc/dag.h"

#include <memory>
#include <optional>

namespace gnnc::runtime {

struct Kernel {
  std::string name;
  int device = GNNC_DEVICE_CPU;

  /// One that was loaded from an image runs in any context.
  CUkernel handle = nullptr;
  /// One that the caller lends belongs to a context.
  CUfunction function = nullptr;
  /// The dynamic shared memory that a compiled function launches it with.
  uint32_t sharedBytes = 0;
  /// Where its global variables are, if that is known.
  CUlibrary library = nullptr;

  gnnc_cpu_kernel_fn onHost = nullptr;
  /// Keeps generated host code mapped.
  std::shared_ptr<const void> code;
  /// Set if `onHost` is one thread of a GPU kernel.
  std::optional<Emulation> emulation;

  /// The driver's launches take either kind.
  CUfunction launchable() const {
    return function ? function : reinterpret_cast<CUfunction>(handle);
  }
};

} // namespace gnnc::runtime

struct gnnc_kernel {
  std::shared_ptr<const gnnc::runtime::Kernel> shared;

  const gnnc::runtime::Kernel *operator->() const { return shared.get(); }
  bool operator==(const gnnc_kernel &) const = default;
};

#endif
