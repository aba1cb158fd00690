// Follows the way to each value that a traced function could have read, and tests it.

#ifndef GNNC_PYTHON_CALL_GUARDS_H
#define GNNC_PYTHON_CALL_GUARDS_H

#include "Objects.h"

namespace gnnc::python {

/// Made by `gnnc._jit.watch.Watch`, which defines the ways and the tests.
class Guards {
public:
  explicit Guards(py::tuple description);

  /// Fetches the captured values, unless a test fails.
  bool read(std::span<const py::object> roots, std::vector<py::object> &captured) const;

  const py::tuple description;

private:
  enum class Way : uint8_t { Root, Fixed, Attribute, Item };
  enum class Kind { Is, Referent, Equal, Type, Length, Keys, Array, Holds };
  struct Test {
    Kind kind;
    py::handle expected;
  };
  struct Step {
    int32_t parent;
    Way way;
    /// How many of the next `tests` are this step's.
    uint8_t numTests;
    py::handle key;
  };
  struct Source {
    int64_t step; // or -1 for `held`
    py::handle held;
  };

  static bool passes(Test test, py::handle value);
  bool walk(std::span<const py::object> roots, std::vector<py::object> &values) const;

  /// A model has thousands, and a call finds them out of the cache, so they lie in two flat lists.
  std::vector<Step> steps;
  std::vector<Test> tests;
  std::vector<std::pair<size_t, size_t>> repeats;
  std::vector<Source> sources;
};

void bindGuards(py::module_ &m);

} // namespace gnnc::python

#endif
