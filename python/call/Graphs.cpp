#include "Graphs.h"

#include "exec/Graph.h"

namespace gnnc::python {
namespace {

/// `gnnc._graph.native.Hooks`, which says what these are.
struct GraphHooks {
  py::handle topology, graph, snapshots, kindOf, handleOf, derive, partOf, show, ofEdges,
      orderByCommunity;
} graphHooks;

py::list objectsOf(std::span<const run::Array> arrays) {
  py::list objects;
  for (const run::Array &array : arrays)
    objects.append(objectOf(array));
  return objects;
}

py::object deriveInPython(py::handle source, run::Lineage lineage) {
  return invoke(graphHooks.derive, source, py::int_(static_cast<int>(lineage.origin)),
                py::int_(lineage.age));
}

/// A twin that is `shown` lists what the runtime keeps, since torch.compile sees only Python.
class Twin final : public run::Observer {
public:
  Twin(py::handle twin, bool isShown)
      : reference(owned(PyWeakref_NewRef(twin.ptr(), nullptr))), isShown(isShown) {}

  /// Null if it has been freed.
  py::object get() const {
    py::object twin = invoke(reference);
    return twin.is_none() ? py::object() : twin;
  }
  void hasKept(gnnc_part_t part, std::span<const run::Array> arrays) override {
    if (py::object twin = get(); twin && isShown)
      invoke(graphHooks.show, twin, py::int_(static_cast<int>(part)), objectsOf(arrays));
  }
  void hasDerived(run::Lineage lineage) override {
    if (py::object twin = get(); twin && isShown)
      deriveInPython(twin, lineage);
  }

private:
  py::object reference;
  bool isShown;
};

py::object findTwin(const run::Topology &graph) {
  return graph.observer ? static_cast<const Twin &>(*graph.observer).get() : py::object();
}

/// The reference keeps `twin` alive, and that keeps its handle.
run::GraphRef graphWithTwin(const py::object &twin) {
  return {referenceTo(twin), graphOf(twin).get()};
}

/// One whose twin makes its arrays and derived graphs: snapshots, a partition, or a graph of JAX.
class Supplied final : public run::Topology {
public:
  Supplied(std::shared_ptr<Host> host, int indexType, std::vector<int64_t> counts, bool hasIds,
           bool isTransient)
      : Topology(std::move(host), static_cast<gnnc_dtype_t>(indexType), std::move(counts),
                 isTransient),
        hasIds(hasIds) {}

  run::Array part(gnnc_part_t part) override {
    return keptArray(part, 0, [&] {
      return std::vector{
          hold(invoke(graphHooks.partOf, supplier(), py::int_(static_cast<int>(part))))};
    });
  }
  bool isMapped() const override { return hasIds; }

private:
  void makeGraph(Kept &made) override {
    made.graph = graphWithTwin(deriveInPython(supplier(), made.lineage));
  }

  py::object supplier() const {
    py::object twin = findTwin(*this);
    if (!twin)
      throw py::value_error("the graph has been freed");
    return twin;
  }

  bool hasIds;
};

std::vector<run::Array> holdAll(const py::sequence &arrays) {
  std::vector<run::Array> held;
  for (const auto &array : arrays)
    held.push_back(hold(array));
  return held;
}

run::GraphRef newGraph(std::shared_ptr<Host> host, const py::sequence &arrays, int64_t sources,
                       const std::vector<std::pair<int64_t, py::object>> &changes,
                       const py::sequence &groups, bool isTransient) {
  run::Graph::Contents contents{sources, holdAll(arrays), {}, holdAll(groups)};
  for (const auto &[before, kept] : changes)
    contents.changes.push_back({before, kept.is_none() ? std::nullopt : std::optional(hold(kept))});
  return std::make_shared<run::Graph>(std::move(host), std::move(contents), isTransient);
}

run::Graph &asGraph(run::Topology &topology) { return dynamic_cast<run::Graph &>(topology); }

/// The arguments of `newGraph`, but for the host.
py::tuple contentsOf(run::Topology &graph) {
  const run::Graph::Contents &contents = asGraph(graph).contents;
  py::list changes;
  for (const auto &[before, kept] : contents.changes)
    changes.append(py::make_tuple(before, kept ? objectOf(*kept) : py::none()));
  return py::make_tuple(objectsOf(contents.csc), contents.sources, changes,
                        py::tuple(objectsOf(contents.groups)), graph.isTransient);
}

void connectGraphs(const py::object &hooks) {
  // Leaked, since a call may come from a finaliser while the interpreter ends.
  auto keep = [&](const char *name) { return py::object(hooks.attr(name)).release(); };
  graphHooks = {keep("topology"),          keep("graph"),     keep("snapshots"),
                keep("kind_of"),           keep("handle_of"), keep("derive"),
                keep("part_of"),           keep("show"),      keep("of_edges"),
                keep("order_by_community")};
}

} // namespace

bool isPlainGraph(py::handle value) {
  return hasType(value, graphHooks.graph) || hasType(value, graphHooks.snapshots);
}

py::object kindOf(py::handle graph) { return invoke(graphHooks.kindOf, graph); }

run::GraphRef graphOf(py::handle graph) {
  return invoke(graphHooks.handleOf, graph).cast<run::GraphRef>();
}

py::object twinOf(const run::Topology &graph, const py::object &source, run::Lineage lineage) {
  py::object twin = findTwin(graph);
  return twin ? twin : deriveInPython(source, lineage);
}

std::vector<run::GraphRef> keptGraphsOfEdges(std::span<const run::Invocation::EdgeList> lists) {
  py::list arrays, counts;
  for (const auto &[edges, sources, destinations] : lists) {
    arrays.append(ownerOf(edges));
    counts.append(py::make_tuple(sources, destinations));
  }
  std::vector<run::GraphRef> graphs;
  for (py::handle twin : py::list(invoke(graphHooks.ofEdges, arrays, counts)))
    graphs.push_back(graphWithTwin(shared(twin)));
  return graphs;
}

run::Value valueOf(py::handle value) {
  if (ArrayView view; readArray(value, view))
    return borrow(value, view);
  if (value.is_none())
    return {};
  if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()))
    return static_cast<double>(py::float_(shared(value)));
  if (PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject *>(graphHooks.topology.ptr())))
    return graphOf(value);
  return borrow(value);
}

py::object orderByCommunity(py::handle items, py::handle groups, int64_t edges) {
  return invoke(graphHooks.orderByCommunity, items, groups, py::int_(edges));
}

void bindGraphs(py::module_ &m) {
  using run::Topology;
  auto lineageOf = [](int origin, int64_t age) {
    return run::Lineage{static_cast<format::Origin>(origin), age};
  };
  m.def("connect_graphs", connectGraphs);
  py::class_<Topology, run::GraphRef>(m, "Graph")
      .def_static("of_arrays", newGraph)
      .def_static("supplied",
                  [](std::shared_ptr<Host> host, int indexType, std::vector<int64_t> counts,
                     bool hasIds, bool isTransient) -> run::GraphRef {
                    return std::make_shared<Supplied>(std::move(host), indexType, std::move(counts),
                                                      hasIds, isTransient);
                  })
      .def("set_twin",
           [](Topology &self, py::handle twin, py::list doubts, bool isPooling, bool isShown) {
             self.observer =
                 std::make_unique<Twin>(twin, isShown && dynamic_cast<run::Graph *>(&self));
             self.doubts = referenceTo(std::move(doubts));
             if (isPooling)
               self.assumePooling();
           })
      .def("twin",
           [](const Topology &self) {
             py::object twin = findTwin(self);
             return twin ? twin : py::none();
           })
      .def("contents", contentsOf)
      .def("part",
           [](Topology &self, int part, bool isReversed) {
             auto which = static_cast<gnnc_part_t>(part);
             return objectOf(isReversed ? self.derived({format::Origin::Reverse})->part(which)
                                        : self.part(which));
           })
      .def("derived", [=](Topology &self, int origin,
                          int64_t age) { return self.derived(lineageOf(origin, age)); })
      .def("trim_work_lists", &Topology::trimWorkLists)
      .def("copy", [](Topology &self) -> run::GraphRef { return asGraph(self).copy(); })
      .def("kept_graphs",
           [](Topology &self) {
             py::list lineages;
             for (auto [origin, age] : self.keptGraphs())
               lineages.append(py::make_tuple(static_cast<int>(origin), age));
             return lineages;
           })
      .def("adopt_arrays",
           [](Topology &self, int part, const py::sequence &arrays) {
             asGraph(self).adopt(static_cast<gnnc_part_t>(part), holdAll(arrays));
           })
      .def("adopt_graph", [=](Topology &self, int origin, const run::GraphRef &graph) {
        asGraph(self).adopt(lineageOf(origin, 0), {graph, &asGraph(*graph)});
      });
}

} // namespace gnnc::python
