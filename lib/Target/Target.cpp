#include "gnnc/Target/Target.h"

#include "format/CpuLevel.h"
#include "gnnc/Target/Device.h"

#include "mlir/IR/Diagnostics.h"

namespace mlir::gnn {

std::optional<Target> Target::parse(StringRef name, Location loc) {
  unsigned hostLevel = gnnc::format::hostCpuLevel();
  if (name == "cpu")
    return Target{Kind::Cpu, 0, hostLevel};
  if (name == "simt")
    return Target{Kind::Simt, 80, hostLevel};
  if (name == "reference")
    return Target{Kind::Reference};

  unsigned number = 0;
  auto isNumbered = [&](StringRef prefix, unsigned least, unsigned most) {
    return name.starts_with(prefix) && !name.drop_front(prefix.size()).getAsInteger(10, number) &&
           number >= least && number <= most;
  };
  bool isExact = name.starts_with("sm_") && name.ends_with("a");
  StringRef given = std::exchange(name, name.drop_back(isExact));
  if (isNumbered("sm_", 80, 999))
    return Target{Kind::Cuda, number, 0, isExact};
  if (isNumbered("x86-64-v", 2, 4))
    return Target{Kind::Cpu, 0, number};
  emitError(loc) << "unknown target '" << given
                 << "'; use sm_80 or later, cpu, x86-64-v2 to x86-64-v4, simt or reference";
  return std::nullopt;
}

const Device &Device::of(const Target &target) {
  // Threads and shared memory are limits of the compute capability. The rest only steer schedules,
  // and are round figures for the GPU that is named.
  static constexpr std::array<Device, 9> kDevices = {{
      {80, 108, 2048, 163, 1.41, 2039, 40},   // A100
      {86, 82, 1536, 99, 1.70, 936, 6},       // RTX 3090
      {87, 16, 1536, 163, 1.30, 205, 4},      // Jetson AGX Orin
      {89, 128, 1536, 99, 2.52, 1008, 72},    // RTX 4090
      {90, 132, 2048, 227, 1.755, 3350, 50},  // H100
      {100, 148, 2048, 227, 1.97, 8000, 126}, // B200
      {103, 148, 2048, 227, 2.03, 8000, 126}, // B300
      {110, 20, 1536, 227, 1.57, 273, 32},    // Jetson Thor
      {120, 170, 1536, 99, 2.41, 1792, 96},   // RTX 5090
  }};
  unsigned sm = target.kind == Target::Kind::Simt ? 90 : std::max(target.sm, kDevices[0].sm);
  return *llvm::find_if(llvm::reverse(kDevices), [&](const Device &each) { return each.sm <= sm; });
}

int64_t Target::sharedBytes() const {
  // What every GPU has, for kernels that may run on one that is not in the table.
  constexpr int64_t kLeastKibibytes = 99;
  if (!hasGpuKernels())
    return 0;
  const Device &device = Device::of(*this);
  bool isKnown = kind == Kind::Simt || (isExact && device.sm == sm);
  return (isKnown ? device.sharedKibibytes : kLeastKibibytes) * 1024;
}

std::string Target::name() const {
  switch (kind) {
  case Kind::Cuda:
    return "sm_" + std::to_string(sm) + (isExact ? "a" : "");
  case Kind::Cpu:
    return "x86-64-v" + std::to_string(cpuLevel);
  case Kind::Simt:
    return "simt";
  case Kind::Reference:
    return "reference";
  }
  llvm_unreachable("all kinds are named");
}

} // namespace mlir::gnn
