#ifndef GNNC_RUNTIME_EXEC_FUNCTION_H
#define GNNC_RUNTIME_EXEC_FUNCTION_H

#include "base/Error.h"
#include "cuda/GraphCache.h"
#include "dag/Dag.h"
#include "exec/Code.h"

#include <vector>

namespace gnnc::runtime {

/// What a caller lends, in the order of the signature.
struct Arguments {
  const int64_t *sizes;
  const gnnc_tensor_t *inputs, *outputs;
};

/// One program of an artifact: its signature, its size rules and its steps.
class Function {
public:
  /// Checks that every number in `stored` refers to something.
  Function(std::shared_ptr<const Code> loaded, const format::FunctionT &stored);
  Function(const Function &) = delete;
  Function &operator=(const Function &) = delete;

  const gnnc_signature_t &signature() const { return described; }
  const format::FunctionT &program() const { return stored; }
  bool accepts(int port, const gnnc_tensor_t &tensor) const;
  size_t workspaceBytes(const int64_t *sizes) const;
  void check(const Arguments &arguments) const;
  void prepare(int device, Code::Which which) const;
  void call(const Arguments &arguments, const gnnc_context_t &context) const;
  Dag toDag(const Arguments &arguments, const gnnc_context_t &context) const;

private:
  Source sourceOf(const Arguments &arguments, const gnnc_context_t &context) const;
  void callOnGpu(const Arguments &arguments, const gnnc_context_t &context) const;
  void callOnHost(const Arguments &arguments, const gnnc_context_t &context) const;
  void emulate(const Arguments &arguments, const gnnc_context_t &context) const;
  void checkSizes(const int64_t *sizes) const;

  std::shared_ptr<const Code> code;
  const format::FunctionT &stored;
  std::vector<std::string> stepLines;
  std::vector<const char *> sizeNames, steps, notes;
  std::vector<gnnc_port_t> inputs, outputs;
  gnnc_signature_t described{};
  bool readsFiles = false;
  mutable cuda::GraphCache graphs;
};

inline const Function &unwrap(const gnnc_function_t *function) {
  return given(reinterpret_cast<const Function *>(function), "function");
}

/// Whether the operand is passed as an address.
inline bool isMemory(const format::Operand &operand, const format::FunctionT &function) {
  if (operand.source() == format::Source::Input)
    return function.inputs[operand.index()]->part != format::Part::Scalar;
  return operand.source() != format::Source::Rule;
}

/// Throws unless every number in `function` refers to something in it or in `variant`.
void validate(const format::FunctionT &function, const format::VariantT &variant);

} // namespace gnnc::runtime

#endif
