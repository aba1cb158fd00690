// The C API of gnnc/run.h. No exception leaves it.

#include "api/Io.h"
#include "base/Guard.h"
#include "exec/Graph.h"
#include "exec/Module.h"
#include "io/Interface.h"

#include <algorithm>

using namespace gnnc::runtime;

struct gnnc_value {
  run::Value value;
};

static const Module &unwrap(const gnnc_module_t *module) {
  return given(reinterpret_cast<const Module *>(module), "module");
}

template <typename Make>
static gnnc_status_t create(gnnc_value_t **value, Make make) {
  return guarded([&] {
    given(value, "value") = nullptr;
    *value = new gnnc_value{make()};
  });
}

gnnc_status_t gnnc_value_array(int device, gnnc_dtype_t dtype, int rank, const int64_t *shape,
                               const void *elements, gnnc_value_t **value) {
  return create(value, [&] {
    require(rank >= 0 && rank <= GNNC_MAX_RANK, "an array cannot have rank ", rank);
    require(shape || rank == 0, "shape is null");
    std::vector sizes(shape, shape + rank);
    require(elements || run::bytesOf(dtype, sizes) == 0, "elements is null");
    return run::Array(device, dtype, sizes, elements);
  });
}

gnnc_status_t gnnc_value_borrow(int device, const gnnc_tensor_t *tensor, gnnc_value_t **value) {
  return create(value, [&] {
    const gnnc_tensor_t &view = given(tensor, "tensor");
    require(view.rank >= 0 && view.rank <= GNNC_MAX_RANK, "an array cannot have rank ", view.rank);
    run::Array array(device, view);
    require(array.bytes() == 0 || view.data, "the array's data is null");
    return array;
  });
}

gnnc_status_t gnnc_value_load(int device, const gnnc_array_file_t *file, gnnc_dtype_t dtype,
                              const gnnc_read_options_t *options, gnnc_value_t **value) {
  return create(value, [&] {
    const io::Source *source = given(file, "file").source.get();
    gnnc_read_options_t chosen = io::orDefault(options);
    io::library().checkRows(*source, source->shape.empty() ? 1 : source->shape[0], chosen);
    run::Array array(device, dtype, source->shape);
    io::library().load({&source, 1}, array.tensor(), device, nullptr, chosen);
    return array;
  });
}

gnnc_status_t gnnc_value_number(double number, gnnc_value_t **value) {
  return create(value, [&] { return number; });
}

gnnc_status_t gnnc_value_graph(int device, const gnnc_graph_t *graph, gnnc_value_t **value) {
  return create(value, [&] { return run::Graph::fromHost(device, given(graph, "graph")); });
}

void gnnc_value_destroy(gnnc_value_t *value) { delete value; }

const gnnc_tensor_t *gnnc_value_tensor(const gnnc_value_t *value) {
  const run::Array *array = value ? std::get_if<run::Array>(&value->value) : nullptr;
  return array ? &array->tensor() : nullptr;
}

gnnc_status_t gnnc_value_read(const gnnc_value_t *value, void *elements, size_t bytes) {
  return guarded([&] {
    const auto *array = std::get_if<run::Array>(&given(value, "value").value);
    require(array != nullptr, "the value is not an array");
    require(bytes == array->bytes(), "the array has ", array->bytes(), " bytes, not ", bytes);
    require(elements || bytes == 0, "elements is null");
    array->read(elements);
  });
}

gnnc_status_t gnnc_module_open(const char *path, gnnc_module_t **module) {
  return guarded([&] {
    given(module, "module") = nullptr;
    io::SharedFile file = io::openFile(&given(path, "path"));
    if (file->size > size_t{1} << 31)
      io::failOn("read", path, EFBIG);
    io::Buffer<char> bytes = file->read(0, file->size);
    try {
      *module = reinterpret_cast<gnnc_module_t *>(new Module(io::textOf(bytes)));
    } catch (const Error &error) {
      fail(error.status, path, ": ", error.what());
    }
  });
}

gnnc_status_t gnnc_module_targets(const gnnc_module_t *module, const gnnc_target_t **targets,
                                  int *count) {
  return guarded([&] {
    std::span<const gnnc_target_t> all = unwrap(module).targets();
    given(targets, "targets") = all.data();
    given(count, "count") = static_cast<int>(all.size());
  });
}

gnnc_status_t gnnc_module_choose(const gnnc_module_t *module, int device,
                                 const gnnc_target_t **target) {
  return guarded([&] {
    given(target, "target") = nullptr;
    *target = &unwrap(module).targetFor(device);
  });
}

gnnc_status_t gnnc_module_entry(const gnnc_module_t *module, const char *name, int device,
                                const gnnc_entry_t **entry) {
  return guarded([&] {
    given(entry, "entry") = nullptr;
    *entry = &unwrap(module).findEntry(name, device);
  });
}

gnnc_status_t gnnc_entry_run(const gnnc_entry_t *entry, int device, gnnc_value_t *const *arguments,
                             int num_arguments, gnnc_value_t **results, int num_results) {
  return guarded([&] {
    require(results || num_results == 0, "results is null");
    std::fill_n(results, num_results, nullptr);
    const auto &checked = static_cast<const run::Entry &>(given(entry, "entry"));
    require(num_arguments == entry->num_parameters, entry->name, " takes ", entry->num_parameters,
            " arguments, not ", num_arguments);
    require(num_results == entry->num_results, entry->name, " has ", entry->num_results,
            " results, not ", num_results);
    require(arguments || num_arguments == 0, "arguments is null");
    std::vector<const run::Value *> values(num_arguments);
    for (int index = 0; index < num_arguments; ++index)
      values[index] = &given(arguments[index], entry->parameters[index].name).value;

    std::vector<std::unique_ptr<gnnc_value>> made;
    for (run::Array &result : run::invoke(checked, device, values))
      made.push_back(std::make_unique<gnnc_value>(gnnc_value{std::move(result)}));
    for (std::unique_ptr<gnnc_value> &value : made)
      *results++ = value.release();
  });
}
