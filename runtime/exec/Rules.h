#ifndef GNNC_RUNTIME_EXEC_RULES_H
#define GNNC_RUNTIME_EXEC_RULES_H

#include "format/Artifact_generated.h"
#include "gnnc/runtime.h"

namespace gnnc::runtime {

/// The defaults are the emulator's. With two multiprocessors, small tests reach a kernel's loops.
struct DeviceSize {
  int64_t multiprocessors = 2, clusterBlocks = 1;
};

/// The values of a function's size rules in one call.
class Rules {
public:
  /// Computes those outside loops. Without inputs, strides and entries count as 0.
  Rules(const format::FunctionT &function, const int64_t *sizes, const gnnc_tensor_t *inputs,
        DeviceSize device = {});

  int64_t operator[](uint32_t rule) const { return values[rule]; }
  /// A value that counts something. Throws if it is negative or above `most`.
  int64_t count(uint32_t rule, const char *what, int64_t most = INT64_MAX) const;

  /// Computes those of the loop that has this Iteration rule.
  void beginRound(uint32_t iteration, int64_t round);

private:
  void compute(size_t begin, size_t end);
  int64_t entryOf(int64_t input, int64_t position) const;
  int64_t valueOf(const format::Rule &rule) const;

  const format::FunctionT &function;
  const int64_t *sizes;
  const gnnc_tensor_t *inputs;
  DeviceSize device;
  std::vector<int64_t> values;
};

} // namespace gnnc::runtime

#endif
