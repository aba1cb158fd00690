// gnnc._native: the two C APIs, thinly, and the runtime's interpreter. Anything slow runs without
// the GIL.

#include "Artifact.h"
#include "Dag.h"
#include "Function.h"
#include "Io.h"
#include "call/Plan.h"
#include "exec/Invocation.h"
#include "gnnc/compiler.h"

#include <array>

using namespace gnnc::python;

namespace {

struct Request {
  std::string source, target, stage, schedule;

  gnnc_compile_request_t view() const {
    return {source.data(), source.size(), nullptr, target.c_str(), stage.c_str(), schedule.c_str()};
  }
};

void bindCompiler(py::module_ &m) {
  py::class_<Request>(m, "Request")
      .def(py::init<std::string, std::string, std::string, std::string>())
      .def("key",
           [](const Request &self) {
             std::array<char, GNNC_KEY_SIZE> key{};
             gnnc_compile_request_t request = self.view();
             gnnc_compile_key(&request, key.data());
             return std::string(key.data());
           })
      .def("compile", [](const Request &self) {
        gnnc_compile_request_t request = self.view();
        Bytes output;
        return output.resultOf(withoutGil([&] { return gnnc_compile(&request, &output); }));
      });
}

void bindEnvironment(py::module_ &m) {
  m.def("cache_load", [](const std::string &key) -> std::optional<py::bytes> {
    Bytes value;
    if (!withoutGil([&] { return gnnc_cache_load(key.c_str(), &value); }))
      return std::nullopt;
    return value.resultOf(GNNC_OK);
  });
  m.def("cache_store", [](const std::string &key, const std::string &value) {
    check(withoutGil([&] { return gnnc_cache_store(key.c_str(), value.data(), value.size()); }));
  });
  m.def("cuda_capability", [](int device) {
    int capability = 0;
    check(gnnc_cuda_capability(device, &capability));
    return capability;
  });
  m.def("add_library_folder",
        [](const std::string &folder) { check(gnnc_add_library_folder(folder.c_str())); });
  m.def("find_library", [](const std::string &name) -> std::optional<py::bytes> {
    Bytes path;
    if (gnnc_find_library(name.c_str(), &path) != GNNC_OK)
      return std::nullopt;
    return path.resultOf(GNNC_OK);
  });
  m.def("routine_fault", [](const std::string &name, int device) {
    bool isReady = gnnc_routine_check(name.c_str(), device) == GNNC_OK;
    return isReady ? std::nullopt : std::optional<py::bytes>(gnnc_last_error());
  });
  m.def("link_count", &gnnc_link_count);
  m.def("get_num_threads", &gnnc_get_num_threads);
  m.def("set_num_threads", [](int threads) { check(gnnc_set_num_threads(threads)); });
}

/// The runtime's interpreter is called directly, and throws where the C API returns a status.
void translate(std::exception_ptr thrown) { // NOLINT(performance-unnecessary-value-param)
  try {
    std::rethrow_exception(thrown);
  } catch (const gnnc::runtime::run::WrongType &error) {
    py::set_error(PyExc_TypeError, decoded(error.what()));
  } catch (const gnnc::runtime::Error &error) {
    setError(error.status, error.what(), error.cause);
  }
}

} // namespace

PYBIND11_MODULE(_native, m) {
  NativeCall::stopOnSignals();
  py::register_local_exception_translator(translate);
  bindArtifacts(m);
  bindCompiler(m);
  bindFunctions(m);
  bindPlans(m);
  bindFiles(m);
  bindLaunchDags(m);
  bindEnvironment(m);
}
