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
  if (isNumbered("sm_", 80, 999))
    return Target{Kind::Cuda, number};
  if (isNumbered("x86-64-v", 2, 4))
    return Target{Kind::Cpu, 0, number};
  emitError(loc) << "unknown target '" << name
                 << "'; use sm_80 or later, cpu, x86-64-v2 to x86-64-v4, simt or reference";
  return std::nullopt;
}

std::string Target::name() const {
  switch (kind) {
  case Kind::Cuda:
    return "sm_" + std::to_string(sm);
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
