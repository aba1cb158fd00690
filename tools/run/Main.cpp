// Runs or describes an artifact. It needs only the runtime.

#include "Values.h"
#include "format/Elements.h"
#include "gnnc/dag.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <getopt.h>
#include <iostream>
#include <memory>
#include <optional>
#include <span>
#include <vector>

using namespace gnnc::runtime;
using namespace gnnc::tools;

namespace {

constexpr const char *kUsage =
    R"(Usage: gnn-run ARTIFACT --input VALUE... --output FILE... [options]
       gnn-run ARTIFACT --describe | --dot [options]

  -i, --input VALUE    The next parameter: a number; an array's file (.npy, .npz, Zarr, fvecs, fbin
                       and their kin), perhaps as FILE:NAME; or a graph's (an edge list, Matrix
                       Market, .npz, Zarr), which also gives its edges' weights.
  -o, --output FILE    For the next result: a .npy file, or a folder whose name ends in .zarr.
  -f, --function NAME  Which function, if there are several.
  -d, --device DEVICE  cpu (the default), cuda or cuda:N.
      --nodes N        How many nodes each graph has, where its file does not say.
      --undirected     Add each edge's reverse, unless the file has it.
      --relabel        Number the ids that occur, which may be names, in their sorted order.
      --header yes|no  Whether an edge list in text has a header.
      --columns S,D[,W]
                       Its columns of source, destination and weight, counted from 0.
      --table-header yes|no
                       Whether an array's table in text has a header.
      --fill-absent    Take a tile that a store of gnnc's has lost to hold the fill value.
      --trusted        Nobody has crafted the files, so a GPU may decompress them.
      --describe       Print each target's functions, with their parameters, results and steps.
      --dot            Print a function's steps for Graphviz.
      --version        Print gnnc's version.
  -h, --help           Print this.
)";

struct Options {
  std::string artifact;
  std::vector<std::string> inputs, outputs;
  const char *function = nullptr;
  std::optional<int> device;
  Reading reading;
  bool describes = false, draws = false;
};

int parseDevice(std::string_view text) {
  if (text == "cpu" || text == "cuda")
    return text == "cpu" ? GNNC_DEVICE_CPU : 0;
  int number = text.starts_with("cuda:") ? parseNumber<int>(text.substr(5)).value_or(-1) : -1;
  require(number >= 0, "the device is '", text, "'; use cpu, cuda or cuda:N");
  return number;
}

void setNodes(gnnc_graph_file_options_t &graphs, std::string_view text) {
  std::optional<int64_t> nodes = parseNumber<int64_t>(text);
  require(nodes.has_value(), "--nodes must be a whole number, not '", text, "'");
  graphs.has_counts = true;
  graphs.num_src = graphs.num_dst = *nodes;
}

gnnc_choice_t parseChoice(std::string_view option, std::string_view text) {
  require(text == "yes" || text == "no", option, " must be yes or no, not '", text, "'");
  return text == "yes" ? GNNC_ALWAYS : GNNC_NEVER;
}

void setColumns(gnnc_graph_file_options_t &graphs, const char *text) {
  std::istringstream list(text);
  graphs.num_columns = 0;
  for (std::string word; std::getline(list, word, ',');) {
    std::optional<int> column = parseNumber<int>(word);
    require(column && graphs.num_columns < 3, "--columns must be like 0,1 or 0,1,2, not '", text,
            "'");
    graphs.columns[graphs.num_columns++] = *column;
  }
}

/// Nothing once it has answered --help or --version.
std::optional<Options> parseOptions(int argc, char **argv) {
  constexpr std::array<option, 17> known = {{{"input", required_argument, nullptr, 'i'},
                                             {"output", required_argument, nullptr, 'o'},
                                             {"function", required_argument, nullptr, 'f'},
                                             {"device", required_argument, nullptr, 'd'},
                                             {"nodes", required_argument, nullptr, 'n'},
                                             {"undirected", no_argument, nullptr, 'u'},
                                             {"relabel", no_argument, nullptr, 'r'},
                                             {"header", required_argument, nullptr, 'e'},
                                             {"table-header", required_argument, nullptr, 'E'},
                                             {"columns", required_argument, nullptr, 'c'},
                                             {"fill-absent", no_argument, nullptr, 'a'},
                                             {"trusted", no_argument, nullptr, 't'},
                                             {"describe", no_argument, nullptr, 's'},
                                             {"dot", no_argument, nullptr, 'g'},
                                             {"version", no_argument, nullptr, 'v'},
                                             {"help", no_argument, nullptr, 'h'}}};
  Options options;
  for (int code = 0; (code = getopt_long(argc, argv, "i:o:f:d:h", known.data(), nullptr)) != -1;) {
    require(code != '?', "gnn-run --help lists the options");
    if (code == 'h' || code == 'v') {
      std::cout << (code == 'h' ? kUsage : "gnnc " GNNC_VERSION "\n");
      return std::nullopt;
    }
    if (code == 'i' || code == 'o')
      (code == 'i' ? options.inputs : options.outputs).emplace_back(optarg);
    else if (code == 'f')
      options.function = optarg;
    else if (code == 'd')
      options.device = parseDevice(optarg);
    else if (code == 'n')
      setNodes(options.reading.graphs, optarg);
    else if (code == 'u' || code == 'r')
      (code == 'u' ? options.reading.graphs.undirected : options.reading.graphs.relabel) = true;
    else if (code == 'e')
      options.reading.graphs.header = parseChoice("--header", optarg);
    else if (code == 'E')
      options.reading.tables.header = parseChoice("--table-header", optarg);
    else if (code == 'c')
      setColumns(options.reading.graphs, optarg);
    else if (code == 'a')
      options.reading.arrays.fill_absent = true;
    else if (code == 't')
      options.reading.arrays.trusted = true;
    else
      (code == 's' ? options.describes : options.draws) = true;
  }
  require(optind == argc - 1,
          "name one artifact, and each value with its own --input or --output; ",
          "gnn-run --help tells more");
  options.artifact = argv[optind];
  return options;
}

std::string describe(const gnnc_entry_t &entry, const gnnc_parameter_t &parameter) {
  if (parameter.kind == GNNC_VALUE_NUMBER)
    return concat(parameter.name, parameter.dtype >= GNNC_INT32 ? ": whole number" : ": number");
  std::string shape;
  for (int64_t extent : std::span(parameter.shape, parameter.rank))
    shape += (shape.empty() ? "" : ", ") +
             (extent >= 0 ? std::to_string(extent) : entry.size_names[-1 - extent]);
  return concat(parameter.name, parameter.kind == GNNC_VALUE_GRAPH ? ": graph of " : ": ",
                gnnc::format::describe(parameter.dtype).name, "[", shape, "]");
}

std::string describe(const gnnc_entry_t &entry) {
  auto list = [&](const gnnc_parameter_t *first, int count) {
    std::string text;
    for (const gnnc_parameter_t &parameter : std::span(first, count))
      text += (text.empty() ? "" : ", ") + describe(entry, parameter);
    return text;
  };
  return concat(entry.name, "(", list(entry.parameters, entry.num_parameters), ") -> (",
                list(entry.results, entry.num_results), ")");
}

std::span<const gnnc_target_t> targetsOf(const gnnc_module_t *module) {
  const gnnc_target_t *targets = nullptr;
  int count = 0;
  check(gnnc_module_targets(module, &targets, &count));
  return {targets, static_cast<size_t>(count)};
}

/// That of the chosen device, or else all of them.
std::span<const gnnc_target_t> targetsToShow(const gnnc_module_t *module, const Options &options) {
  if (!options.device)
    return targetsOf(module);
  const gnnc_target_t *target = nullptr;
  check(gnnc_module_choose(module, *options.device, &target));
  return {target, 1};
}

void printDescription(const gnnc_target_t &target) {
  std::cout << "target " << target.name << "\n";
  std::span entries(target.entries, target.num_entries);
  for (const gnnc_function_t *function : std::span(target.functions, target.num_functions)) {
    const gnnc_signature_t &signature = *gnnc_function_signature(function);
    auto entry = std::ranges::find(entries, function, &gnnc_entry_t::function);
    std::cout << "  " << (entry != entries.end() ? describe(**entry) : signature.name) << "\n";
    for (const char *step : std::span(signature.steps, signature.num_steps))
      std::cout << "    " << step << "\n";
    for (const char *note : std::span(signature.notes, signature.num_notes))
      std::cout << "    note: " << note << "\n";
  }
}

void printDot(const gnnc_target_t &target, const char *name) {
  const gnnc_function_t *chosen = nullptr;
  if (!name && (target.num_entries == 1 || target.num_functions == 1))
    chosen = target.num_entries == 1 ? target.entries[0]->function : target.functions[0];
  for (const gnnc_function_t *function : std::span(target.functions, target.num_functions))
    if (name && std::strcmp(gnnc_function_signature(function)->name, name) == 0)
      chosen = function;
  require(chosen != nullptr, "give --function one of the names that --describe prints");
  gnnc_bytes_t text{};
  check(gnnc_function_dot(chosen, &text));
  std::cout << text.data;
  gnnc_bytes_free(&text);
}

void checkOutputsDiffer(const Options &options) {
  namespace fs = std::filesystem;
  std::vector<fs::path> taken = {fs::weakly_canonical(fs::absolute(options.artifact))};
  for (const std::string &output : options.outputs) {
    if (fs::is_other(output))
      continue;
    fs::path path = fs::weakly_canonical(fs::absolute(output));
    require(std::ranges::count(taken, path) == 0, output, " is the artifact, or another output");
    taken.push_back(path);
  }
}

void run(const gnnc_module_t *module, const Options &options) {
  int device = options.device.value_or(GNNC_DEVICE_CPU);
  const gnnc_entry_t *entry = nullptr;
  check(gnnc_module_entry(module, options.function, device, &entry));
  require(std::ssize(options.inputs) == entry->num_parameters &&
              std::ssize(options.outputs) == entry->num_results,
          "expected ", entry->num_parameters, " --input and ", entry->num_results,
          " --output, but got ", options.inputs.size(), " and ", options.outputs.size(), ":\n  ",
          describe(*entry));
  checkOutputsDiffer(options);

  std::vector<Value> owned;
  std::vector<gnnc_value_t *> arguments(entry->num_parameters), results(entry->num_results);
  for (int index = 0; index < entry->num_parameters; ++index)
    arguments[index] = owned
                           .emplace_back(readValue(entry->parameters[index], options.inputs[index],
                                                   device, options.reading))
                           .get();
  check(gnnc_entry_run(entry, device, arguments.data(), entry->num_parameters, results.data(),
                       entry->num_results));
  owned.clear();
  for (gnnc_value_t *result : results)
    owned.emplace_back(result, gnnc_value_destroy);
  for (int index = 0; index < entry->num_results; ++index)
    writeValue(owned[index], options.outputs[index]);
}

/// The Python package says here where NVIDIA's wheels have put their libraries.
void addLibraryFolders() {
  const char *listed = std::getenv("GNNC_LIBRARY_PATH");
  std::istringstream folders(listed ? listed : "");
  for (std::string folder; std::getline(folders, folder, ':');)
    if (!folder.empty())
      check(gnnc_add_library_folder(folder.c_str()));
}

void perform(const Options &options) {
  addLibraryFolders();
  gnnc_module_t *module = nullptr;
  check(gnnc_module_open(options.artifact.c_str(), &module));
  std::shared_ptr<gnnc_module_t> owner(module, gnnc_module_destroy);
  if (options.describes)
    std::ranges::for_each(targetsToShow(module, options), printDescription);
  else if (options.draws)
    printDot(targetsToShow(module, options).front(), options.function);
  else
    run(module, options);
}

} // namespace

int main(int argc, char **argv) {
  try {
    if (std::optional<Options> options = parseOptions(argc, argv))
      perform(*options);
    require(std::cout.flush().good(), "cannot write to the standard output");
    return EXIT_SUCCESS;
  } catch (const std::exception &error) {
    std::cerr << "gnn-run: error: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
