// The C API of gnnc/io.h. No exception leaves it.

#include "api/Io.h"

#include "base/Guard.h"
#include "base/Tensor.h"
#include "exec/Array.h"
#include "exec/Module.h"
#include "io/Interface.h"

#include <deque>

using namespace gnnc::runtime;

namespace {

gnnc_array_file handleOf(io::SharedSource source) {
  gnnc_tensor_t tensor = contiguous(nullptr, io::library().naturalType(*source), source->shape);
  return {std::move(source), tensor};
}

struct OpenedGraph : gnnc_graph_file_t {
  explicit OpenedGraph(const io::GraphFile &graph)
      : gnnc_graph_file_t{graph.indexType, graph.weightType, graph.numSources,
                          graph.numDestinations, graph.numEdges},
        words(graph.remark) {
    remark = words.empty() ? nullptr : words.c_str();
    offsets = keep(graph.offsets);
    neighbours = keep(graph.neighbours);
    edge_ids = keep(graph.edgeIds);
    sources = keep(graph.sources);
    destinations = keep(graph.destinations);
    weights = keep(graph.weights);
    node_ids = keep(graph.nodeIds);
    node_names = keep(graph.nodeNames);
  }

  const gnnc_array_file *keep(const io::SharedSource &source) {
    return source ? &files.emplace_back(handleOf(source)) : nullptr;
  }

  std::string words;
  std::deque<gnnc_array_file> files;
};

/// With the strides that a contiguous array has, which are arbitrary along an axis of one.
gnnc_tensor_t writable(const gnnc_tensor_t *array, const char *name) {
  const gnnc_tensor_t &tensor = given(array, name);
  require(tensor.rank >= 0 && tensor.rank <= GNNC_MAX_RANK, name, " cannot have rank ",
          tensor.rank);
  run::bytesOf(tensor.dtype, shapeOf(tensor));
  require(hasLayout(tensor, 1, 0), name, " must be contiguous, and not null");
  return contiguous(tensor.data, tensor.dtype, shapeOf(tensor));
}

} // namespace

gnnc_status_t gnnc_array_file_open(const char *path, const char *member, gnnc_array_file_t **file) {
  return gnnc_array_file_open_as(path, member, nullptr, file);
}

gnnc_status_t gnnc_array_file_open_as(const char *path, const char *member,
                                      const gnnc_table_options_t *options,
                                      gnnc_array_file_t **file) {
  return guarded([&] {
    given(file, "file") = nullptr;
    *file = new gnnc_array_file(
        handleOf(io::library().openArray(&given(path, "path"), member, io::orDefault(options))));
  });
}

void gnnc_array_file_close(gnnc_array_file_t *file) { delete file; }

const gnnc_tensor_t *gnnc_array_file_tensor(const gnnc_array_file_t *file) {
  return file ? &file->tensor : nullptr;
}

bool gnnc_array_file_is_text(const gnnc_array_file_t *file) { return file && file->source->isText; }

gnnc_status_t gnnc_array_file_check(const gnnc_array_file_t *file, int64_t rows,
                                    const gnnc_read_options_t *options) {
  return guarded(
      [&] { io::library().checkRows(*given(file, "file").source, rows, io::orDefault(options)); });
}

gnnc_status_t gnnc_array_file_read(const gnnc_array_file_t *const *files, int num_files,
                                   const gnnc_tensor_t *out, int device, void *stream,
                                   const gnnc_read_options_t *options, gnnc_read_report_t *report) {
  return guarded([&] {
    require(files && num_files > 0, "there are no files to read");
    std::vector<const io::Source *> sources(num_files);
    for (int index = 0; index < num_files; ++index)
      sources[index] = given(files[index], "a file").source.get();
    gnnc_read_report_t done =
        io::library().load(sources, given(out, "out"), device, stream, io::orDefault(options));
    if (report)
      *report = done;
  });
}

gnnc_status_t gnnc_module_bind_file(gnnc_module_t *module, const char *name,
                                    const gnnc_array_file_t *file,
                                    const gnnc_read_options_t *options) {
  return guarded([&] {
    BoundFile bound{given(file, "file").source, io::orDefault(options)};
    bound.options.progress = nullptr;
    given(reinterpret_cast<Module *>(module), "module")
        .bindings()
        .bind(&given(name, "name"), bound);
  });
}

gnnc_status_t gnnc_graph_file_open(const char *path, const gnnc_graph_file_options_t *options,
                                   const gnnc_graph_file_t **graph) {
  return gnnc_graph_file_open_as(path, nullptr, options, graph);
}

gnnc_status_t gnnc_graph_file_open_as(const char *path, const char *encoding,
                                      const gnnc_graph_file_options_t *options,
                                      const gnnc_graph_file_t **graph) {
  return guarded([&] {
    given(graph, "graph") = nullptr;
    *graph = new OpenedGraph(
        io::library().openGraph(&given(path, "path"), encoding, io::orDefault(options)));
  });
}

void gnnc_graph_file_close(const gnnc_graph_file_t *graph) {
  delete static_cast<const OpenedGraph *>(graph);
}

gnnc_status_t gnnc_npy_write(const char *path, const gnnc_tensor_t *array) {
  return guarded([&] {
    gnnc_tensor_t tensor = writable(array, "array");
    io::library().writeNpy(&given(path, "path"), tensor);
  });
}

gnnc_status_t gnnc_zarr_write(const char *path, const gnnc_tensor_t *array,
                              const gnnc_write_options_t *options) {
  return guarded([&] {
    gnnc_tensor_t tensor = writable(array, "array");
    io::library().writeZarr(&given(path, "path"), tensor, io::orDefault(options));
  });
}

gnnc_status_t gnnc_graph_write(const char *path, const gnnc_graph_t *graph,
                               const gnnc_tensor_t *weights, const gnnc_tensor_t *node_ids,
                               const gnnc_tensor_t *node_names,
                               const gnnc_write_options_t *options) {
  return guarded([&] {
    const auto &[type, sources, destinations, edges, offsets, neighbours, ids, _] =
        given(graph, "graph");
    require((type == GNNC_INT32 || type == GNNC_INT64) &&
                std::min({sources, destinations, edges}) >= 0 &&
                std::max({sources, destinations, edges}) <= int64_t{1} << 40,
            "a graph has int32 or int64 indices, and counts from 0 to 2^40");
    auto indices = [&](const void *data, int64_t count) {
      return contiguous(const_cast<void *>(data), graph->index_type, {&count, 1});
    };
    std::array csc = {indices(offsets, destinations + 1), indices(neighbours, edges),
                      indices(ids, edges)};
    std::array<const gnnc_tensor_t *, 6> parts = {&csc[0], &csc[1],  ids ? &csc[2] : nullptr,
                                                  weights, node_ids, node_names};
    io::zarr::GroupMetadata group{sources};
    std::vector<gnnc_tensor_t> arrays;
    for (size_t at = 0; at < parts.size(); ++at)
      if (parts[at]) {
        group.members.emplace_back(io::zarr::kGraphMembers[at]);
        arrays.push_back(writable(parts[at], io::zarr::kGraphMembers[at]));
      }
    require(!weights || (weights->rank > 0 && weights->shape[0] == edges),
            "edge_weight must have a row for each of the ", edges, " edges");
    if (node_ids)
      checkTypeAndShape("node_ids", *node_ids, GNNC_INT64, {&sources, 1});
    if (node_names)
      checkTypeAndShape("node_names", *node_names, GNNC_UINT8, {node_names->shape, 1});

    io::library().writeGraph(&given(path, "path"), group, arrays, io::orDefault(options));
  });
}
