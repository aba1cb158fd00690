// What a fuzzer does with each input. Each returns whether the input was accepted, and none runs an
// artifact's code.

#ifndef GNNC_TEST_FUZZ_READERS_H
#define GNNC_TEST_FUZZ_READERS_H

#include "base/Tensor.h"
#include "format/Envelope.h"
#include "gnnc/dag.h"
#include "gnnc/run.h"
#include "io/Load.h"
#include "io/arrays/Npz.h"
#include "io/arrays/Open.h"
#include "io/graphs/GraphFile.h"

#include <span>

namespace gnnc::fuzz {

inline void ensure(bool condition) {
  if (!condition)
    std::abort();
}

inline void inspect(const gnnc_function_t *function) {
  const gnnc_signature_t &signature = *gnnc_function_signature(function);
  for (std::span ports : {std::span(signature.inputs, signature.num_inputs),
                          std::span(signature.outputs, signature.num_outputs)})
    for (const gnnc_port_t &port : ports)
      for (int64_t extent : std::span(port.shape, port.rank))
        ensure(extent >= 0 || signature.size_names[-1 - extent]);
  for (int64_t size : {int64_t{0}, int64_t{7}, INT64_MAX}) {
    size_t bytes = 0;
    gnnc_function_workspace(function, std::vector(signature.num_sizes, size).data(), &bytes);
  }
  gnnc_bytes_t text{};
  gnnc_function_dot(function, &text);
  gnnc_bytes_free(&text);
}

/// The header is made again, so that a change gets past the checksum.
inline bool artifact(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.size(), sizeof(format::Envelope::Header)));
  std::string sealed = format::kArtifactEnvelope.seal(bytes);
  gnnc_module_t *module = nullptr;
  if (gnnc_status_t status = gnnc_module_load(sealed.data(), sealed.size(), &module)) {
    ensure(status == GNNC_INVALID_ARTIFACT && !module && *gnnc_last_error());
    return false;
  }
  const gnnc_target_t *targets = nullptr;
  int count = 0;
  ensure(gnnc_module_targets(module, &targets, &count) == GNNC_OK);
  for (const gnnc_target_t &target : std::span(targets, count)) {
    for (const gnnc_function_t *function : std::span(target.functions, target.num_functions))
      inspect(function);
    for (const gnnc_entry_t *entry : std::span(target.entries, target.num_entries))
      for (const gnnc_parameter_t &each : std::span(entry->parameters, entry->num_parameters))
        for (int64_t extent : std::span(each.shape, each.rank))
          ensure(extent >= 0 || entry->size_names[-1 - extent]);
  }
  const gnnc_entry_t *entry = nullptr;
  gnnc_module_entry(module, nullptr, GNNC_DEVICE_CPU, &entry);
  gnnc_module_destroy(module);
  return true;
}

/// Options may be refused for not suiting the file.
template <typename Work>
bool accepts(Work work, bool hasOptions = false) {
  try {
    work();
    return true;
  } catch (const runtime::Error &error) {
    ensure((error.status == GNNC_INVALID_FILE ||
            (hasOptions && error.status == GNNC_INVALID_ARGUMENT)) &&
           *error.what());
    return false;
  }
}

/// Its first rows, as they are and as doubles.
inline void readSome(const runtime::io::SharedSource &source) {
  using namespace runtime;
  io::Sizes shape = source->shape;
  if (!shape.empty())
    shape[0] = std::min<int64_t>(shape[0], 100);
  int64_t count = io::checkedBytes(shape, 1, "input");
  // A few bytes may truly decode to very many.
  if (count > 1 << 16 || io::checkedBytes(source->tileShape, 1, "input") > 1 << 22)
    return;
  for (gnnc_dtype_t dtype : {source->naturalType(), GNNC_FLOAT64}) {
    std::vector<char> out(count * elementBytes(dtype));
    io::load(std::array{source.get()}, contiguous(out.data(), dtype, shape), nullptr,
             {.fill_absent = true});
  }
}

/// In memory of its own, so that a sanitizer sees a read past its end.
inline runtime::io::SharedFile fileOf(const char *name, std::string_view bytes) {
  return runtime::io::memoryFile(name, std::vector(bytes.begin(), bytes.end()));
}

inline bool npy(std::string_view bytes) {
  return accepts([&] { readSome(runtime::io::openArray(fileOf("input", bytes), nullptr)); });
}

inline bool npz(std::string_view bytes) {
  return accepts([&] {
    runtime::io::Npz archive(fileOf("input", bytes));
    for (const std::string &member : archive.names())
      readSome(archive.open(member));
  });
}

/// A zipped Zarr store, or a table, which may be compressed.
inline bool packed(std::string_view bytes) { return npy(bytes); }

inline bool table(std::string_view bytes) {
  gnnc_table_options_t options{.header = gnnc_choice_t(bytes.size() % 3)};
  const char *column = bytes.size() % 7 ? nullptr : "a";
  bool isAccepted = npy(bytes);
  return accepts([&] { readSome(runtime::io::openArray(fileOf("input", bytes), column, options)); },
                 true) ||
         isAccepted;
}

inline bool vectors(std::string_view bytes) {
  bool isAccepted = false;
  for (const char *name : {"x.fvecs", "x.bvecs", "x.fbin", "x.i8bin"})
    isAccepted |= accepts([&] { readSome(runtime::io::openArray(fileOf(name, bytes), nullptr)); });
  return isAccepted;
}

/// The input is zarr.json, a zero, and what each chunk's file holds.
inline bool zarr(std::string_view bytes) {
  using namespace runtime::io;
  struct Store : Folder {
    explicit Store(std::string_view bytes) : Folder("input"), bytes(bytes) {}
    SharedFile file(const std::string &path) const override {
      size_t end = bytes.find('\0');
      return fileOf("input", path == "zarr.json" ? bytes.substr(0, end) : bytes.substr(end + 1));
    }
    SharedFolder folder(const std::string &) const override { return nullptr; }
    std::vector<std::string> entries() const override { return {}; }
    std::string_view bytes;
  };
  return accepts([&] { readSome(openArray(std::make_shared<Store>(bytes), nullptr)); });
}

inline bool graph(std::string_view bytes, const gnnc_graph_file_options_t &options) {
  using namespace runtime::io;
  return accepts(
      [&] {
        GraphFile read = openGraph(fileOf("input", bytes), nullptr, options);
        for (const auto &[ends, nodes] : {std::pair(read.sources, read.numSources),
                                          std::pair(read.destinations, read.numDestinations)}) {
          ensure(ends->shape == Sizes{read.numEdges});
          for (int64_t id : loadAll<int64_t>(*ends, GNNC_INT64))
            ensure(id >= 0 && id < nodes);
        }
        ensure(!read.weights || read.weights->shape == Sizes{read.numEdges});
      },
      options.relabel);
}

/// These differ only in their seeds.
inline bool matrixMarket(std::string_view bytes) { return graph(bytes, {}); }
inline bool sparse(std::string_view bytes) { return graph(bytes, {}); }

inline bool edges(std::string_view bytes) {
  bool isAccepted = graph(bytes, {});
  bool isRelabelled = graph(bytes, {.undirected = true,
                                    .relabel = true,
                                    .header = gnnc_choice_t(bytes.size() % 3),
                                    .num_columns = bytes.size() % 5 ? 0 : 3,
                                    .columns = {1, 0, 2}});
  return isAccepted || isRelabelled;
}

} // namespace gnnc::fuzz

#endif
