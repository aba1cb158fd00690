#include "gnnc/Target/Target.h"

#include "format/CpuLevel.h"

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

int64_t Target::sharedBytes() const {
  // From the table of compute capabilities in CUDA's programming guide. The emulator is an H100.
  constexpr int64_t kLeast = 99;
  constexpr std::array<std::pair<unsigned, int64_t>, 6> kKibibytes = {
      {{80, 163}, {87, 163}, {90, 227}, {100, 227}, {103, 227}, {110, 227}}};
  if (!hasGpuKernels())
    return 0;
  unsigned exactly = kind == Kind::Simt ? 90 : isExact ? sm : 0;
  const auto *found = llvm::find_if(kKibibytes, [&](auto entry) { return entry.first == exactly; });
  return (found == kKibibytes.end() ? kLeast : found->second) * 1024;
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
