#ifndef GNNC_RUNTIME_FORMAT_CPULEVEL_H
#define GNNC_RUNTIME_FORMAT_CPULEVEL_H

namespace gnnc::format {

/// The highest x86-64 level that this machine runs. Host code records the level that it needs.
inline unsigned hostCpuLevel() {
  if (__builtin_cpu_supports("x86-64-v4"))
    return 4;
  return __builtin_cpu_supports("x86-64-v3") ? 3 : 2;
}

} // namespace gnnc::format

#endif
