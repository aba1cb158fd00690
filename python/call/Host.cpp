#include "Host.h"

#include "Graphs.h"
#include "cpu/OpenMP.h"
#include "exec/Derivations.h"
#include "exec/PointGraph.h"
#include "exec/Sampler.h"
#include "format/Elements.h"
#include "graph/Outputs.h"

#include <algorithm>
#include <pybind11/numpy.h>

namespace gnnc::python {
namespace {

/// What `gnnc._runtime.backend` has connected, for arrays of any library.
struct ArrayHooks {
  py::handle describe, copy, toNumPy, raiseFaults, smaller;
} arrayHooks;

/// An int, or one of torch's symbols.
struct AnySize {
  explicit AnySize(int64_t size) : value(py::int_(size)) {}
  explicit AnySize(py::object value) : value(std::move(value)) {}
  AnySize operator+(const AnySize &other) const { return AnySize(value + other.value); }
  AnySize operator/(const AnySize &other) const {
    return AnySize(owned(PyNumber_FloorDivide(value.ptr(), other.value.ptr())));
  }
  friend AnySize smaller(const AnySize &a, const AnySize &b) {
    return AnySize(invoke(arrayHooks.smaller, a.value, b.value));
  }

  py::object value;
};

/// Each output's shape, and whether it is int64 for any index type.
py::list outputsOfDerivation(int number, const py::tuple &counted, bool hasIds, bool onGpu) {
  auto derivation = static_cast<gnnc_derivation_t>(number);
  auto [src, dst, edges] = fieldsOf<3>(counted);
  runtime::graph::Counts<AnySize> counts{AnySize(shared(src)), AnySize(shared(dst)),
                                         AnySize(shared(edges))};
  py::list outputs;
  for (const auto &output :
       outputsOf(derivation, counts, hasIds, usualLength(derivation, counts, onGpu))) {
    py::list shape;
    for (const AnySize &size : output.shape)
      shape.append(size.value);
    outputs.append(py::make_tuple(py::tuple(shape), output.isWords));
  }
  return outputs;
}

/// `arrays` are those of a gnnc_graph_t, from number `first` on.
py::list deriveArrays(Host &host, int derivation, const py::list &arrays, size_t first,
                      const std::array<int64_t, 3> &counts) {
  std::array<const void *, 4> addresses{};
  for (py::handle array : arrays)
    addresses.at(first++) = borrow(array).tensor().data;
  gnnc_graph_t graph{borrow(arrays[0]).tensor().dtype,
                     counts[0],
                     counts[1],
                     counts[2],
                     addresses[0],
                     addresses[1],
                     addresses[2],
                     addresses[3]};
  py::list outputs;
  for (const run::Array &output : host.derive(static_cast<gnnc_derivation_t>(derivation), graph))
    outputs.append(ownerOf(output));
  return outputs;
}

/// Returns the fields of `SortedLists`. If it `narrows`, a graph that fits int32 has that type.
py::tuple sortLists(Host &host, const py::list &lists,
                    const std::vector<std::array<int64_t, 2>> &nodes, bool narrows,
                    bool areTrusted) {
  std::vector<run::Array> held;
  std::vector<run::ListOfEdges> given;
  for (auto [sources, destinations] : nodes) {
    run::Array &edges = held.emplace_back(borrow(lists[given.size()]));
    int64_t bytes = format::describe(edges.tensor().dtype).bytes;
    if (edges.tensor().strides[1] != 1 || edges.tensor().strides[0] < 0 ||
        reinterpret_cast<uintptr_t>(edges.tensor().data) % bytes || isLazilyNegated(ownerOf(edges)))
      edges = copyOf(edges);
    const gnnc_tensor_t &list = edges.tensor();
    // There has to be room for self loops.
    bool fits = narrows && std::max(sources, destinations) + list.shape[1] < INT32_MAX;
    gnnc_graph_t graph{fits ? GNNC_INT32 : list.dtype, sources, destinations, list.shape[1]};
    graph.edge_list = list.data;
    given.push_back(
        {graph, {list.data, static_cast<char *>(list.data) + list.strides[0] * bytes, bytes == 8}});
  }
  run::SortedLists sorted = run::sortLists(host, given, areTrusted);
  py::list graphs;
  for (const std::vector<run::Array> &csc : sorted.graphs)
    graphs.append(py::cast(std::array{ownerOf(csc[0]), ownerOf(csc[1]), ownerOf(csc[2])}));
  return py::make_tuple(graphs, ownerOf(sorted.statuses), sorted.known);
}

template <typename Numbers>
Numbers numbersOf(const py::object &array) {
  if (array.is_none())
    return {};
  gnnc_tensor_t tensor = borrow(array).tensor();
  return {tensor.data, format::describe(tensor.dtype).bytes == 8};
}

/// The arrays are contiguous, and as `PointSearch` describes them. `periodic` is a mask of axes, or
/// an array. Returns a fault, its position and the graph's arrays.
py::tuple joinPoints(Host &host, const py::object &points, const py::object &batch,
                     std::optional<double> radius, std::optional<int64_t> most, bool hasLoops,
                     const py::object &cells, const py::object &periodic) {
  using namespace runtime::graph;
  gnnc_tensor_t rows = borrow(points).tensor();
  PointSearch search{rows.shape[0],
                     rows.shape[1],
                     numbersOf<Reals>(points),
                     numbersOf<Integers>(batch),
                     radius.value_or(-1),
                     most.value_or(PointSearch::kAll),
                     hasLoops,
                     numbersOf<Reals>(cells)};
  if (search.cells) {
    gnnc_tensor_t lattices = borrow(cells).tensor();
    search.isCellShared = lattices.rank == 2;
    search.numCells = search.isCellShared ? 1 : lattices.shape[0];
    if (py::isinstance<py::int_>(periodic))
      search.periodicAxes = periodic.cast<unsigned>();
    else
      search.periodicByCell = static_cast<const bool *>(borrow(periodic).tensor().data);
  }
  run::PointGraph graph = run::joinPoints(host, search);
  py::list arrays;
  for (const run::Array &array : graph.arrays)
    arrays.append(ownerOf(array));
  return py::make_tuple(static_cast<int>(graph.fault), graph.faultPosition, arrays);
}

/// A count of nodes, and their seeds or None.
using NodeType = std::pair<int64_t, py::object>;
/// The types at both ends, the three CSC arrays, and the fan-outs.
using Relation =
    std::tuple<size_t, size_t, py::object, py::object, py::object, std::vector<int64_t>>;

std::unique_ptr<run::Sampling> beginSampling(Host &host, const std::vector<NodeType> &types,
                                             const std::vector<Relation> &relations, int64_t hops,
                                             bool replaces, uint64_t key) {
  using runtime::graph::Integers;
  run::SamplingProblem problem{{}, {}, hops, replaces, key};
  for (const auto &[count, seeds] : types) {
    gnnc_tensor_t ids = seeds.is_none() ? gnnc_tensor_t{} : borrow(seeds).tensor();
    problem.types.push_back({count, static_cast<const int64_t *>(ids.data), ids.shape[0]});
  }
  for (const auto &[src, dst, offsets, neighbours, ids, fanOuts] : relations)
    problem.relations.push_back({src, dst, numbersOf<Integers>(offsets),
                                 numbersOf<Integers>(neighbours), numbersOf<Integers>(ids),
                                 fanOuts});
  return run::Sampling::begin(host, std::move(problem));
}

/// Returns each type's nodes and each relation's edges, with the fields of `Sample`.
py::tuple collectSample(run::Sampling &sampling, const std::vector<int64_t> &counts) {
  run::Sample sample = sampling.collect(counts);
  py::list nodes, edges;
  for (const auto &[ids, perHop] : sample.nodes)
    nodes.append(py::make_tuple(ownerOf(ids), perHop));
  for (const auto &[ends, ids, perHop] : sample.edges)
    edges.append(py::make_tuple(ownerOf(ends), ownerOf(ids), perHop));
  return py::make_tuple(nodes, edges);
}

ArrayView viewOf(py::handle array) {
  ArrayView view;
  if (readArray(array, view))
    return view;
  py::object described = invoke(arrayHooks.describe, array);
  auto [device, fields] = fieldsOf<2>(described);
  return {{false, static_cast<int>(toInteger(device))}, toTensor(fields)};
}

} // namespace

std::shared_ptr<void> referenceTo(py::object value) {
  return std::shared_ptr<PyObject>(value.release().ptr(), Py_DecRef);
}

run::Array borrow(py::handle array, const ArrayView &view) {
  return {view.place.device, view.tensor, {std::shared_ptr<void>(), array.ptr()}};
}

run::Array borrow(py::handle array) { return borrow(array, viewOf(array)); }

run::Array hold(py::object array) {
  ArrayView view = viewOf(array);
  return {view.place.device, view.tensor, referenceTo(std::move(array))};
}

py::object objectOf(const run::Array &array) {
  py::object owner = ownerOf(array);
  gnnc_tensor_t whole = viewOf(owner).tensor;
  const gnnc_tensor_t &part = array.tensor();
  if (part.rank < whole.rank) {
    int64_t rowBytes = part.shape[0] * format::describe(part.dtype).bytes,
            offset = static_cast<char *>(part.data) - static_cast<char *>(whole.data);
    return owner[py::int_(rowBytes ? offset / rowBytes : 0)];
  }
  if (part.rank > 0 && part.shape[0] < whole.shape[0])
    return owner[py::slice(0, part.shape[0], 1)];
  return owner;
}

run::Array copyOf(const run::Array &array) {
  return hold(invoke(arrayHooks.copy, objectOf(array)));
}

Host::Host(py::object given)
    : run::Host(given.attr("device").cast<int>()), backend(std::move(given)),
      isTorch(backend.attr("is_torch").cast<bool>()),
      isNative(backend.attr("is_native").cast<bool>()) {}

run::Array Host::allocate(gnnc_dtype_t dtype, std::span<const int64_t> shape) {
  // NumPy's bfloat16 comes from another package.
  if (!isNative || (!isTorch && dtype == GNNC_BFLOAT16) || !isCurrentDevice(device))
    return hold(backend.attr("empty")(py::tuple(py::cast(std::vector(shape.begin(), shape.end()))),
                                      format::describe(dtype).name));
  gnnc_tensor_t tensor{nullptr, dtype, static_cast<int>(shape.size())};
  std::ranges::copy(shape, tensor.shape);
  py::object array = python::allocate({isTorch, device}, tensor);
  return {device, tensor, referenceTo(std::move(array))};
}

void Host::perform(const std::function<void()> &work) {
  runtime::openmp::Sharing threads(isTorch && device == GNNC_DEVICE_CPU);
  // If a signal stopped the work, its handler's exception is thrown in place of the work's.
  std::exception_ptr failure = withoutGil([&]() -> std::exception_ptr {
    try {
      work();
      return nullptr;
    } catch (const std::exception &) {
      return std::current_exception();
    }
  });
  if (failure)
    std::rethrow_exception(failure);
}

std::vector<int64_t> Host::read(const run::Array &indices) {
  py::array_t<int64_t, py::array::c_style | py::array::forcecast> words =
      invoke(arrayHooks.toNumPy, objectOf(indices));
  return {words.data(), words.data() + words.size()};
}

void *Host::stream() {
  static const py::handle name = interned("stream");
  if (device == GNNC_DEVICE_CPU)
    return nullptr;
  return toPointer(isNative ? currentStream(device) : invokeMethod(backend, name));
}

bool Host::isCapturing() {
  static const py::handle name = interned("is_transient");
  return isNative ? python::isCapturing(device) : isTrue(invokeMethod(backend, name));
}

void Host::waitFor(void *maker, std::span<const run::Array> arrays) {
  py::list objects;
  for (const run::Array &array : arrays)
    objects.append(ownerOf(array));
  backend.attr("wait_for")(reinterpret_cast<uintptr_t>(maker), objects);
}

run::Array Host::orderByGroup(const run::Array &items, const run::Array &groups, int64_t edges) {
  return hold(orderByCommunity(objectOf(items), objectOf(groups), edges));
}

void Host::raiseFaults(const py::list &doubts) const {
  invoke(arrayHooks.raiseFaults, backend, doubts);
}

void bindHosts(py::module_ &m) {
  // Leaked, since a call may come from a finaliser while the interpreter ends.
  m.def("connect_arrays", [](py::object describe, py::object copy, py::object toNumPy,
                             py::object raiseFaults, py::object smaller) {
    arrayHooks = {describe.release(), copy.release(), toNumPy.release(), raiseFaults.release(),
                  smaller.release()};
  });
  m.def("outputs_of_derivation", outputsOfDerivation);
  m.def("graph_workspace",
        [](int derivation, const py::tuple &fields, const py::list &outputs, int device) {
          gnnc_graph_t graph = toGraph(fields);
          Tensors out(outputs);
          size_t bytes = 0;
          check(gnnc_graph_workspace(static_cast<gnnc_derivation_t>(derivation), &graph,
                                     out.tensors.data(), out.size(), device, &bytes));
          return bytes;
        });
  py::class_<Host, std::shared_ptr<Host>>(m, "Host")
      .def(py::init<py::object>())
      .def("derive", deriveArrays)
      .def("join_points", joinPoints)
      .def("sort_lists", sortLists)
      .def("begin_sampling", beginSampling, py::keep_alive<0, 1>(), py::keep_alive<0, 2>());
  py::class_<run::Sampling>(m, "Sampling")
      .def("counts", [](const run::Sampling &self) { return ownerOf(self.counts()); })
      .def("collect", collectSample);
}

} // namespace gnnc::python
