#include "Doubts.h"

#include "Host.h"
#include "graph/Checks.h"

#include <algorithm>

namespace gnnc::python {

static gnnc_tensor_t tensorOf(py::handle array) { return borrow(array).tensor(); }

/// A note begins with the address of its subject. A captured graph may post that at any later time,
/// so one copy of each text is kept for good.
static int64_t noteOf(py::handle subject) {
  static const py::handle known = py::dict().release();
  PyObject *kept = PyDict_SetDefault(known.ptr(), subject.ptr(), subject.ptr());
  if (!kept)
    throw py::error_already_set();
  return reinterpret_cast<intptr_t>(kept);
}

void Doubts::add(py::handle list) {
  for (Py_ssize_t index = 0; index < PyList_Size(list.ptr()); ++index) {
    auto [status, subject, counts] = fieldsOf<3>(PyList_GET_ITEM(list.ptr(), index));
    gnnc_doubt_t doubt{static_cast<const int64_t *>(tensorOf(status).data), {noteOf(subject)}};
    std::ranges::transform(fieldsOf<GNNC_NOTE_WORDS - 1>(counts), doubt.note + 1, toInteger);
    // A graph shares its doubts with those that are derived from it.
    if (std::ranges::find(doubts, doubt.status, &gnnc_doubt_t::status) == doubts.end())
      doubts.push_back(doubt);
  }
}

void Doubts::enforce(std::span<const run::Array> arrays, int device, void *stream) const {
  std::vector<gnnc_tensor_t> results(arrays.size());
  std::ranges::transform(arrays, results.begin(), &run::Array::tensor);
  gnnc_context_t context{device, stream};
  if (!doubts.empty())
    check(withoutGil([&] {
      return gnnc_doubts_enforce(doubts.data(), static_cast<int>(doubts.size()), results.data(),
                                 static_cast<int>(results.size()), &context);
    }));
}

void bindDoubts(py::module_ &m) {
  m.attr("DIGEST_WORDS") = GNNC_DIGEST_WORDS;
  m.def("enforce_doubts",
        [](const py::list &listed, const py::list &results, int device, py::handle stream) {
          Doubts doubts;
          doubts.add(listed);
          std::vector<run::Array> arrays;
          for (py::handle result : results)
            arrays.push_back(borrow(result));
          doubts.enforce(arrays, device, toPointer(stream));
        });
  m.def("fault_is_posted", &gnnc_fault_is_posted);
  m.def("take_fault", []() -> py::object {
    gnnc_fault_t fault{};
    if (!gnnc_fault_take(&fault))
      return py::none();
    return py::make_tuple(std::vector(fault.status, fault.status + 3),
                          shared(reinterpret_cast<PyObject *>(fault.note[0])),
                          py::make_tuple(fault.note[1], fault.note[2], fault.note[3]));
  });
  m.def("digest", [](Host &host, const py::list &arrays, const py::list &digests, bool records) {
    std::vector<gnnc_tensor_t> tensors;
    std::vector<int64_t *> words;
    for (py::handle array : arrays) {
      words.push_back(static_cast<int64_t *>(tensorOf(digests[tensors.size()]).data));
      tensors.push_back(tensorOf(array));
    }
    gnnc_context_t context{host.device, host.stream()};
    host.perform([&] { runtime::graph::digestAll(tensors, words, records, context); });
  });
}

} // namespace gnnc::python
