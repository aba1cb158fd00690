// gnnc/io.h.

#include "Io.h"

#include "Function.h"
#include "base/Draft.h"
#include "gnnc/io.h"

#include <chrono>

namespace gnnc::python {
namespace {

struct ArrayFile {
  std::shared_ptr<const gnnc_array_file_t> handle;
};

/// Tells a Python function of progress now and then, and lets an exception or Ctrl-C cancel.
class Watcher {
public:
  explicit Watcher(py::object function) : function(std::move(function)) {}

  template <typename Options, typename Call>
  void run(Options &options, Call call) {
    options.progress = [](void *self, double share) {
      return static_cast<Watcher *>(self)->tell(share);
    };
    options.user_data = this;
    check(native.run(call));
  }

private:
  using Clock = std::chrono::steady_clock;

  bool tell(double share) {
    if (share < 1 && Clock::now() < next)
      return true;
    next = Clock::now() + kInterval;
    return native.callBack([&] {
      if (PyErr_CheckSignals() != 0)
        throw py::error_already_set();
      function(share);
    });
  }

  static constexpr std::chrono::milliseconds kInterval{50};
  py::object function;
  NativeCall native;
  Clock::time_point next = Clock::now() + kInterval;
};

/// The fields of gnnc_read_options_t, up to the progress function.
using ReadFields = std::tuple<int64_t, bool, int, bool, int>;

gnnc_read_options_t toReadOptions(const ReadFields &fields) {
  auto [firstRow, fillsAbsent, gpuDecoding, isTrusted, cufile] = fields;
  return {firstRow, fillsAbsent, gnnc_choice_t(gpuDecoding), isTrusted, gnnc_choice_t(cufile)};
}

ArrayFile openArray(const std::string &path, const std::optional<std::string> &member, int header,
                    const std::vector<int> &columns) {
  gnnc_table_options_t options{gnnc_choice_t(header), static_cast<int>(columns.size()),
                               columns.data()};
  gnnc_array_file_t *file = nullptr;
  check(withoutGil([&] {
    return gnnc_array_file_open_as(path.c_str(), member ? member->c_str() : nullptr, &options,
                                   &file);
  }));
  return {{file, gnnc_array_file_close}};
}

py::tuple readArrays(const std::vector<ArrayFile> &files, const py::tuple &view, int device,
                     const py::int_ &stream, const ReadFields &fields, py::object progress) {
  std::vector<const gnnc_array_file_t *> handles(files.size());
  std::ranges::transform(files, handles.begin(), [](auto &file) { return file.handle.get(); });
  gnnc_tensor_t out = toTensor(view);
  void *queue = toPointer(stream);
  gnnc_read_options_t options = toReadOptions(fields);
  gnnc_read_report_t report{};
  Watcher(std::move(progress)).run(options, [&] {
    return gnnc_array_file_read(handles.data(), static_cast<int>(handles.size()), &out, device,
                                queue, &options, &report);
  });
  return py::make_tuple(report.route, report.threads, report.tiles, report.stored_bytes,
                        report.checking_seconds, report.checksum_seconds, report.why_cpu_decoding);
}

py::tuple openGraph(const std::string &path, std::optional<std::pair<int64_t, int64_t>> counts,
                    bool undirected, bool relabel, int header, const std::vector<int> &columns,
                    const std::optional<std::string> &encoding) {
  auto [sources, destinations] = counts.value_or(std::pair(0, 0));
  gnnc_graph_file_options_t options{counts.has_value(),
                                    sources,
                                    destinations,
                                    undirected,
                                    relabel,
                                    gnnc_choice_t(header),
                                    static_cast<int>(columns.size())};
  std::copy_n(columns.begin(), std::min(columns.size(), std::size(options.columns)),
              options.columns);
  const gnnc_graph_file_t *opened = nullptr;
  check(withoutGil([&] {
    return gnnc_graph_file_open_as(path.c_str(), encoding ? encoding->c_str() : nullptr, &options,
                                   &opened);
  }));
  std::shared_ptr<const gnnc_graph_file_t> graph(opened, gnnc_graph_file_close);
  std::vector<std::optional<ArrayFile>> parts;
  for (const gnnc_array_file_t *part :
       {graph->offsets, graph->neighbours, graph->edge_ids, graph->sources, graph->destinations,
        graph->weights, graph->node_ids, graph->node_names})
    parts.push_back(part ? std::optional(ArrayFile{{graph, part}}) : std::nullopt);
  return py::make_tuple(static_cast<int>(graph->index_type), static_cast<int>(graph->weight_type),
                        graph->num_src, graph->num_dst, parts,
                        py::bytes(graph->remark ? graph->remark : ""));
}

void writeGraph(const std::string &path, const py::tuple &fields, const py::tuple &views,
                int compression, py::object progress) {
  gnnc_graph_t graph = toGraph(fields);
  std::array<std::optional<gnnc_tensor_t>, 3> extras;
  for (size_t at = 0; at < extras.size(); ++at)
    if (!views[at].is_none())
      extras[at] = toTensor(views[at]);
  auto extra = [&](size_t at) { return extras[at] ? &*extras[at] : nullptr; };
  gnnc_write_options_t options{gnnc_compression_t(compression)};
  Watcher(std::move(progress)).run(options, [&] {
    return gnnc_graph_write(path.c_str(), &graph, extra(0), extra(1), extra(2), &options);
  });
}

void bindDrafts(py::module_ &m) {
  using runtime::io::Draft;
  static constexpr auto checkErrno = [](int error) {
    if (error != 0)
      raise(GNNC_SYSTEM_ERROR, std::strerror(error), error);
  };
  py::class_<Draft>(m, "Draft")
      .def(py::init([](const std::string &target) {
        auto draft = withoutGil([&] { return std::make_unique<Draft>(target); });
        checkErrno(draft->error());
        return draft;
      }))
      .def("path", [](const Draft &self) { return py::bytes(self.path()); })
      .def("commit",
           [](const Draft &self) {
             self.copyPermissions();
             checkErrno(withoutGil([&] { return self.commit(); }));
           })
      .def("discard", [](Draft &self) { withoutGil([&] { self.discard(); }); });
}

} // namespace

void bindFiles(py::module_ &m) {
  bindDrafts(m);
  py::class_<ArrayFile>(m, "ArrayFile")
      .def(py::init(&openArray))
      .def("describe",
           [](const ArrayFile &self) {
             const gnnc_tensor_t &tensor = *gnnc_array_file_tensor(self.handle.get());
             return std::pair(static_cast<int>(tensor.dtype),
                              std::vector(tensor.shape, tensor.shape + tensor.rank));
           })
      .def("check", [](const ArrayFile &self, int64_t rows, const ReadFields &fields) {
        gnnc_read_options_t options = toReadOptions(fields);
        check(withoutGil([&] { return gnnc_array_file_check(self.handle.get(), rows, &options); }));
      });
  m.def("read_arrays", readArrays);
  m.def("open_graph", openGraph);
  m.def("bind_file", [](const Function &function, const std::string &name, const ArrayFile &file,
                        const ReadFields &fields) {
    gnnc_read_options_t options = toReadOptions(fields);
    check(gnnc_module_bind_file(function.getModule(), name.c_str(), file.handle.get(), &options));
  });
  m.def("write_npy", [](const std::string &path, const py::tuple &view) {
    gnnc_tensor_t array = toTensor(view);
    check(withoutGil([&] { return gnnc_npy_write(path.c_str(), &array); }));
  });
  m.def("write_zarr",
        [](const std::string &path, const py::tuple &view, int compression, py::object progress) {
          gnnc_tensor_t array = toTensor(view);
          gnnc_write_options_t options{gnnc_compression_t(compression)};
          Watcher(std::move(progress)).run(options, [&] {
            return gnnc_zarr_write(path.c_str(), &array, &options);
          });
        });
  m.def("write_graph", writeGraph);
}

} // namespace gnnc::python
