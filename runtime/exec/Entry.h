#ifndef GNNC_RUNTIME_EXEC_ENTRY_H
#define GNNC_RUNTIME_EXEC_ENTRY_H

#include "exec/Constants.h"
#include "gnnc/run.h"

namespace gnnc::runtime::run {

/// A checked entry of an artifact. Its base describes it to the C API.
class Entry : public gnnc_entry_t {
public:
  /// `functions` are those of its variant. All three arguments outlast it.
  Entry(const format::EntryT &stored, std::span<const gnnc_function_t *const> functions,
        const Constants &constants);
  Entry(const Entry &) = delete;
  Entry &operator=(const Entry &) = delete;

  /// Null if its variant has none of this name.
  const gnnc_function_t *findFunction(std::string_view wanted) const;

  const format::EntryT &stored;
  const Constants &constants;

private:
  void validate() const;
  bool isExtent(int64_t extent) const;
  bool isValid(const format::ValueT &value, size_t position) const;
  bool isValid(const format::Condition &condition) const;
  /// Whether the first `count` values and the entry's sizes are all that `callee` needs.
  bool canCall(const gnnc_function_t *callee, size_t count) const;

  std::span<const gnnc_function_t *const> functions;
  std::vector<const char *> sizeNames;
  std::vector<gnnc_parameter_t> described;
  std::vector<std::vector<int64_t>> resultShapes;
};

/// Makes the entry's other values from `arguments`, runs its function, and waits for the results.
std::vector<Array> invoke(const Entry &entry, int device, std::span<const Value *const> arguments);

} // namespace gnnc::runtime::run

#endif
