#ifndef GNNC_RUNTIME_EXEC_MODULE_H
#define GNNC_RUNTIME_EXEC_MODULE_H

#include "exec/Entry.h"
#include "exec/Function.h"

#include <deque>

namespace gnnc::runtime {

/// A checked artifact.
class Module {
public:
  explicit Module(std::string_view bytes);

  std::span<const gnnc_target_t> targets() const { return described; }
  const gnnc_target_t &targetFor(int device) const;
  const Function &find(std::string_view name, int device) const;
  /// Without a name, the only one.
  const gnnc_entry_t &findEntry(const char *name, int device) const;
  /// The cubins of the best target that such a GPU can run.
  std::vector<std::string> link(int capability) const;
  Bindings &bindings() { return *bound; }

private:
  struct Variant {
    std::shared_ptr<const Code> code;
    std::deque<Function> functions;
    std::deque<run::Entry> entries;
    std::vector<const gnnc_function_t *> functionHandles;
    std::vector<const gnnc_entry_t *> entryHandles;
    /// The compute capability or the x86-64 level that its code needs.
    unsigned level = 0;
  };
  void add(format::VariantT stored);

  std::shared_ptr<Bindings> bound = std::make_shared<Bindings>();
  std::optional<run::Constants> constants;
  std::deque<Variant> variants;
  std::vector<gnnc_target_t> described;
};

} // namespace gnnc::runtime

#endif
