#include "Values.h"

#include "format/Elements.h"

#include <filesystem>
#include <iostream>
#include <utility>
#include <vector>

namespace gnnc::tools {
namespace {

using runtime::require;

template <typename Make>
Value made(Make make) {
  gnnc_value_t *value = nullptr;
  check(make(&value));
  return {value, gnnc_value_destroy};
}

Value load(const gnnc_array_file_t *file, gnnc_dtype_t dtype, int device, const Reading &reading) {
  return made(
      [&](auto value) { return gnnc_value_load(device, file, dtype, &reading.arrays, value); });
}

template <typename Element>
Value scalar(Element element, gnnc_dtype_t dtype, int device) {
  return made(
      [&](auto value) { return gnnc_value_array(device, dtype, 0, nullptr, &element, value); });
}

/// Null unless the input is a number.
Value readScalar(const gnnc_parameter_t &parameter, const std::string &input, int device) {
  std::optional<int64_t> whole = parseNumber<int64_t>(input);
  std::optional<double> number = parseNumber<double>(input);
  gnnc_dtype_t dtype = parameter.dtype;
  if (whole && dtype == GNNC_INT64)
    return scalar(*whole, dtype, device);
  if (whole && dtype == GNNC_INT32) {
    require(std::in_range<int32_t>(*whole), *whole, " does not fit in int32");
    return scalar(static_cast<int32_t>(*whole), dtype, device);
  }
  if (!number)
    return nullptr;
  require(dtype == GNNC_FLOAT32 || dtype == GNNC_FLOAT64, parameter.name, " must be a file of ",
          format::describe(dtype).name);
  return dtype == GNNC_FLOAT32 ? scalar(static_cast<float>(*number), dtype, device)
                               : scalar(*number, dtype, device);
}

using GraphFile = std::shared_ptr<const gnnc_graph_file_t>;

/// Null after a failure.
GraphFile tryGraph(const std::string &path, const Reading &reading) {
  const gnnc_graph_file_t *graph = nullptr;
  gnnc_graph_file_open(path.c_str(), &reading.graphs, &graph);
  if (graph && graph->remark)
    std::cerr << "gnn-run: " << graph->remark << "\n";
  return {graph, gnnc_graph_file_close};
}

Value readGraph(const gnnc_parameter_t &parameter, const std::string &path, int device,
                const Reading &reading) {
  GraphFile file = tryGraph(path, reading);
  require(file != nullptr, gnnc_last_error());
  gnnc_graph_t graph{parameter.dtype, file->num_src, file->num_dst, file->num_edges};
  std::vector<Value> owned;
  auto indices = [&](const gnnc_array_file_t *part) -> const void * {
    if (!part)
      return nullptr;
    owned.push_back(load(part, parameter.dtype, GNNC_DEVICE_CPU, reading));
    return gnnc_value_tensor(owned.back().get())->data;
  };
  graph.offsets = indices(file->offsets);
  graph.neighbours = indices(file->neighbours);
  graph.edge_ids = indices(file->edge_ids);
  std::vector<int64_t> list;
  if (file->sources) {
    list.resize(2 * file->num_edges + 1);
    gnnc_tensor_t ends{list.data(), parameter.dtype, 2, {2, file->num_edges}, {file->num_edges, 1}};
    std::array files = {file->sources, file->destinations};
    check(gnnc_array_file_read(files.data(), 2, &ends, GNNC_DEVICE_CPU, nullptr, nullptr, nullptr));
    graph.edge_list = list.data();
  }
  gnnc_value_t *value = nullptr;
  if (gnnc_status_t status = gnnc_value_graph(device, &graph, &value))
    runtime::fail(status, path, ": ", gnnc_last_error());
  return {value, gnnc_value_destroy};
}

/// An edge that has no weight weighs 1.
Value readWeights(const gnnc_graph_file_t &graph, const gnnc_parameter_t &parameter, int device,
                  const Reading &reading) {
  if (graph.weights)
    return load(graph.weights, parameter.dtype, device, reading);
  auto ones = [&](auto one) {
    std::vector all(graph.num_edges, one);
    return made([&](auto value) {
      return gnnc_value_array(device, parameter.dtype, 1, &graph.num_edges, all.data(), value);
    });
  };
  require(parameter.dtype == GNNC_FLOAT32 || parameter.dtype == GNNC_FLOAT64,
          "the graph has no weights for ", parameter.name);
  return parameter.dtype == GNNC_FLOAT32 ? ones(1.0F) : ones(1.0);
}

Value readArray(const gnnc_parameter_t &parameter, const std::string &input, int device,
                const Reading &reading) {
  std::error_code ignored;
  size_t colon = std::filesystem::exists(input, ignored) ? input.npos : input.rfind(':');
  std::string path = input.substr(0, colon);
  const char *member = colon == input.npos ? nullptr : &input[colon + 1];
  // A pipe cannot be read again.
  bool isPipe = std::filesystem::is_other(path, ignored);
  gnnc_array_file_t *opened = nullptr;
  gnnc_status_t status = gnnc_array_file_open_as(path.c_str(), member, &reading.tables, &opened);
  // The other formats refuse a table's options.
  if (status == GNNC_INVALID_ARGUMENT && !isPipe)
    status = gnnc_array_file_open(path.c_str(), member, &opened);
  std::shared_ptr<gnnc_array_file_t> file(opened, gnnc_array_file_close);
  std::string fault = gnnc_last_error();
  // Text has no type of its own, and where a vector is wanted, several columns are an edge list.
  bool isText = gnnc_array_file_is_text(opened);
  if (isText && parameter.rank == 1 && gnnc_array_file_tensor(opened)->rank == 2)
    std::tie(status, fault) = std::pair(GNNC_INVALID_FILE, path + ": it has several columns");
  else if (file)
    return load(opened, isText ? parameter.dtype : gnnc_array_file_tensor(opened)->dtype, device,
                reading);

  if (status != GNNC_INVALID_FILE || parameter.rank != 1 || member || isPipe)
    runtime::fail(status, fault);
  GraphFile graph = tryGraph(path, reading);
  if (!graph)
    runtime::fail(status, fault,
                  fault == gnnc_last_error()
                      ? ""
                      : runtime::concat("\n  nor does it give weights: ", gnnc_last_error()));
  return readWeights(*graph, parameter, device, reading);
}

} // namespace

Value readValue(const gnnc_parameter_t &parameter, const std::string &input, int device,
                const Reading &reading) {
  if (parameter.kind == GNNC_VALUE_GRAPH)
    return readGraph(parameter, input, device, reading);
  if (parameter.kind == GNNC_VALUE_ARRAY) {
    Value number = readScalar(parameter, input, device);
    return number ? number : readArray(parameter, input, device, reading);
  }
  std::optional<double> number = parseNumber<double>(input);
  require(number.has_value(), parameter.name, " must be a number, not '", input, "'");
  return made([&](auto value) { return gnnc_value_number(*number, value); });
}

void writeValue(const Value &value, const std::string &path) {
  gnnc_tensor_t tensor = *gnnc_value_tensor(value.get());
  int64_t bytes = format::describe(tensor.dtype).bytes;
  for (int axis = 0; axis < tensor.rank; ++axis)
    bytes *= tensor.shape[axis];
  std::vector<char> elements(bytes);
  check(gnnc_value_read(value.get(), elements.data(), bytes));
  tensor.data = elements.data();
  bool isZarr = path.ends_with(".zarr") || path.ends_with(".zarr/");
  check(isZarr ? gnnc_zarr_write(path.c_str(), &tensor, nullptr)
               : gnnc_npy_write(path.c_str(), &tensor));
}

} // namespace gnnc::tools
