#ifndef GNNC_RUNTIME_EXEC_CALLEE_H
#define GNNC_RUNTIME_EXEC_CALLEE_H

#include "exec/Topology.h"

#include <optional>
#include <variant>

namespace gnnc::runtime::run {

/// One of a function's arguments, or nothing yet. The kinds are in the order of gnnc_value_kind_t.
using Value = std::variant<std::monostate, Array, double, GraphRef>;

/// A size that no argument has told.
constexpr int64_t kUnknownSize = -1;

/// Calls a function on whole arrays, numbers and graphs. It serves one thread at a time, except
/// while the host performs its work.
class GNNC_SHARED Callee {
public:
  Callee(const gnnc_function_t *function, bool allowsTf32);
  Callee(const Callee &) = delete;
  Callee &operator=(const Callee &) = delete;
  virtual ~Callee() = default;

  /// For each of its sizes, the place of that name among `names`, or -1.
  std::vector<int64_t> placesOfSizes(std::span<const std::string> names) const;

  /// The array for each port, which may point into `arguments`. `sizes` are the function's own, and
  /// get the lengths of the graphs' arrays.
  std::vector<Array> inputsFrom(std::span<const Value> arguments, std::span<int64_t> sizes) const;
  /// Allocates the outputs and the workspace, and runs.
  std::vector<Array> launch(Host &host, std::span<const int64_t> sizes,
                            std::span<const Array> inputs);

  const gnnc_function_t *const function;
  const gnnc_signature_t &signature;

protected:
  /// What the host performs.
  virtual void run(const int64_t *sizes, const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                   const gnnc_context_t &context) const;

private:
  size_t workspaceBytes(std::span<const int64_t> sizes);

  bool allowsTf32;
  std::optional<std::vector<int64_t>> lastSizes;
  size_t lastWorkspaceBytes = 0;
};

} // namespace gnnc::runtime::run

#endif
