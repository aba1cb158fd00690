// An entry as Python holds it, and the runtime's interpreter on Python's objects.

#ifndef GNNC_PYTHON_CALL_ENTRY_H
#define GNNC_PYTHON_CALL_ENTRY_H

#include "Host.h"
#include "exec/Invocation.h"

namespace gnnc::python {

// These tuples are the classes of gnnc/_runtime/entry.py.
using ValueFields = std::tuple<std::string, int, int, int, std::vector<int64_t>, bool, uint32_t,
                               int64_t, std::vector<uint32_t>, std::string, std::string>;
using ConditionFields = std::tuple<int, int64_t, int64_t>;
using EntryFields = std::tuple<std::string, std::vector<std::string>, std::vector<int64_t>,
                               std::vector<ValueFields>, std::vector<ConditionFields>, bool>;

EntryFields fieldsOfEntry(const format::EntryT &entry);
format::EntryT entryOf(const EntryFields &fields);

class Entry {
public:
  explicit Entry(const EntryFields &fields);

  run::Invocation begin() const;
  /// Writes the values that binding has made into `arguments`, and gives the sizes by name.
  py::dict publish(const run::Invocation &call, const py::list &arguments) const;

  const format::EntryT stored;

private:
  std::vector<py::object> sizeNames;
};

void bindEntries(py::module_ &m);

} // namespace gnnc::python

#endif
