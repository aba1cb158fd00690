// The operators of a saved torch.export program, for a process without Python. gnnc/_torch defines
// the same two for Python, and says what their arguments mean.
//
// This uses only gnnc's C API and torch's stable ABI, so one build serves torch 2.10 and later.

#ifndef TORCH_TARGET_VERSION
#define TORCH_TARGET_VERSION 0x020A000000000000 // 2.10
#endif

#include <gnnc/runtime.h>

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Tensors = std::vector<Tensor>;
using Integers = std::vector<int64_t>;

// In the order of gnnc_dtype_t.
constexpr std::array kTypes{ScalarType::Half,   ScalarType::BFloat16, ScalarType::Float,
                            ScalarType::Double, ScalarType::Bool,     ScalarType::Int,
                            ScalarType::Long,   ScalarType::Char,     ScalarType::Byte};

// In the order of gnnc_derivation_t.
constexpr std::array<std::string_view, 14> kDerivations{
    "checked_copy", "from_edges",        "reverse",      "edge_list",    "degrees",
    "work_list",    "add_loops",         "remove_loops", "ramp",         "by_detours",
    "with_reverse", "from_sorted_edges", "lookup",       "cyclic_lookup"};

void require(bool condition, std::string_view problem) {
  if (!condition)
    throw std::runtime_error("gnnc: " + std::string(problem));
}

void check(gnnc_status_t status) { require(status == GNNC_OK, gnnc_last_error()); }

/// An operator's string. torch's own conversion to std::string leaks a copy at each call.
class Text {
public:
  explicit Text(StringHandle handle) : owner(handle, torch_delete_string) {
    TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &characters));
    TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  }
  std::string_view view() const { return {characters, length}; }

private:
  std::shared_ptr<void> owner;
  const char *characters = nullptr;
  size_t length = 0;
};

//--- Tensors ---

gnnc_tensor_t viewOf(const Tensor &tensor) {
  size_t type = std::find(kTypes.begin(), kTypes.end(), tensor.scalar_type()) - kTypes.begin();
  require(type < kTypes.size() && tensor.dim() <= GNNC_MAX_RANK,
          "a tensor has an element type or a rank that no program takes");
  gnnc_tensor_t view{
      tensor.data_ptr(), static_cast<gnnc_dtype_t>(type), static_cast<int>(tensor.dim()), {}, {}};
  std::copy_n(tensor.sizes().begin(), view.rank, view.shape);
  std::copy_n(tensor.strides().begin(), view.rank, view.strides);
  return view;
}

int deviceOf(const Tensor &tensor) {
  // AOTInductor logs an operator's error, and goes on without its results.
  require(tensor.defined(), "an input is missing, since an earlier operator has failed");
  require(tensor.is_cpu() || tensor.is_cuda(), "tensors must be on the CPU or on a CUDA GPU");
  return tensor.is_cpu() ? GNNC_DEVICE_CPU : tensor.get_device_index();
}

/// torch's current stream. Its function is looked up, since a libtorch for CPUs lacks it.
void *streamOf(int device) {
  if (device == GNNC_DEVICE_CPU)
    return nullptr;
  static const auto current = reinterpret_cast<AOTITorchError (*)(int32_t, void **)>(
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY), "aoti_torch_get_current_cuda_stream"));
  require(current != nullptr, "cannot find libtorch_cuda.so, which tensors on a GPU need");
  void *stream = nullptr;
  TORCH_ERROR_CODE_CHECK(current(device, &stream));
  return stream;
}

/// The memory of one call, on the device of `beside`. It comes from torch's allocator, which does
/// not reuse it until the current stream has passed the call.
class Call {
public:
  explicit Call(const Tensor &beside)
      : context{deviceOf(beside), streamOf(deviceOf(beside)), nullptr, 0, false}, beside(beside) {}

  void addOutput(gnnc_dtype_t dtype, const Integers &shape) {
    outputViews.push_back(viewOf(outputs.emplace_back(allocate(kTypes[dtype], shape))));
  }

  void lendWorkspace(size_t bytes) {
    context.workspace = scratch(ScalarType::Byte, {static_cast<int64_t>(bytes)}).data_ptr();
    context.workspace_bytes = bytes;
  }

  /// Contiguous and aligned.
  gnnc_tensor_t copyOf(const Tensor &tensor) {
    Tensor copy = scratch(tensor.scalar_type(), tensor.sizes().vec());
    torch::stable::copy_(copy, tensor);
    return viewOf(copy);
  }

  int outputCount() const { return static_cast<int>(outputs.size()); }

  gnnc_context_t context;
  Tensors outputs;
  std::vector<gnnc_tensor_t> outputViews;

private:
  Tensor allocate(ScalarType type, const Integers &shape) const {
    return torch::stable::new_empty(beside, shape, type);
  }
  Tensor scratch(ScalarType type, const Integers &shape) {
    return temporaries.emplace_back(allocate(type, shape));
  }

  Tensor beside;
  Tensors temporaries;
};

//--- Bad indices ---

/// Throws if a status in host memory has a fault. The subject names an array of indices, or else is
/// the whole message. `counts` are those of sources, destinations and edges.
void report(const int64_t *status, std::string_view subject, const int64_t *counts,
            const std::string &postscript = "") {
  if (status[0] == GNNC_FAULT_NONE)
    return;
  std::string problem(subject);
  if (subject == "indices" || subject == "edge_index" || subject == "batch" ||
      subject == "lookup") {
    gnnc_graph_t graph{};
    graph.num_src = counts[0], graph.num_dst = counts[1], graph.num_edges = counts[2];
    gnnc_graph_report(subject == "lookup" ? GNNC_DERIVE_LOOKUP : GNNC_DERIVE_FROM_EDGES, &graph,
                      status);
    problem = gnnc_last_error();
  }
  require(false, problem + postscript);
}

/// A captured CUDA graph may post a fault at any later time, so each subject is kept for good.
const std::string *kept(std::string_view subject) {
  static std::mutex mutex;
  static auto *subjects = new std::set<std::string>;
  std::lock_guard lock(mutex);
  return &*subjects->emplace(subject).first;
}

const std::string &subjectOf(const int64_t *note) {
  return *reinterpret_cast<const std::string *>(note[0]); // NOLINT(performance-no-int-to-ptr)
}

std::vector<gnnc_doubt_t> doubtsOf(const Tensors &statuses, std::string_view subjects,
                                   const Integers &counts, int device) {
  require(counts.size() == 3 * statuses.size(), "each status needs three counts");
  std::vector<gnnc_doubt_t> doubts;
  for (const Tensor &status : statuses) {
    require(deviceOf(status) == device && status.scalar_type() == ScalarType::Long &&
                status.numel() == 3 && status.is_contiguous(),
            "a status must be three contiguous int64 on the device of the call");
    std::string_view subject = subjects.substr(0, subjects.find('\n'));
    subjects.remove_prefix(std::min(subject.size() + 1, subjects.size()));
    const int64_t *own = &counts[3 * doubts.size()];
    doubts.push_back({static_cast<const int64_t *>(status.data_ptr()),
                      {reinterpret_cast<intptr_t>(kept(subject)), own[0], own[1], own[2]}});
  }
  return doubts;
}

/// Throws what a GPU has found during an earlier call.
void reportPostedFault(const Tensor &beside) {
  if (!gnnc_fault_is_posted())
    return;
  // Reading from the GPU waits for queued work, which would otherwise post the fault again.
  Tensor onHost = torch::stable::empty({1}, beside.scalar_type());
  torch::stable::copy_(onHost, torch::stable::new_empty(beside, {1}));
  if (gnnc_fault_t fault{}; gnnc_fault_take(&fault))
    report(fault.status, subjectOf(fault.note), fault.note + 1,
           ". The GPU found this during an earlier call, whose floating-point results are NaN");
}

//--- Artifacts ---

std::string fromBase64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (char digit : text.substr(0, text.find('='))) {
    size_t value = kDigits.find(digit);
    require(value < kDigits.size(), "cannot read the artifact: it is not in base64");
    bits = bits << 6 | static_cast<uint32_t>(value);
    if ((count += 6) >= 8)
      bytes.push_back(static_cast<char>(bits >> (count -= 8)));
  }
  return bytes;
}

/// Each artifact is loaded once, and stays until the process ends.
const gnnc_module_t *moduleOf(std::string_view artifact) {
  static std::mutex mutex;
  static auto *modules = new std::map<std::string, const gnnc_module_t *, std::less<>>;
  std::lock_guard lock(mutex);
  if (auto found = modules->find(artifact); found != modules->end())
    return found->second;
  std::string bytes = fromBase64(artifact);
  gnnc_module_t *module = nullptr;
  check(gnnc_module_load(bytes.data(), bytes.size(), &module));
  return modules->emplace(artifact, module).first->second;
}

//--- The operators ---

/// AOTInductor passes None for an empty list.
template <typename List>
List orEmpty(const std::optional<List> &list) {
  return list.value_or(List());
}

Tensors runArtifact(StringHandle nameText, const Tensor &beside,
                    const std::optional<Tensors> &anyInputs,
                    const std::optional<Integers> &anySizes, bool allowTf32,
                    const std::optional<Tensors> &statuses, StringHandle subjectsText,
                    const std::optional<Integers> &counts, StringHandle artifactText) {
  Text name(nameText), subjects(subjectsText), artifact(artifactText);
  Tensors inputs = orEmpty(anyInputs);
  Integers sizes = orEmpty(anySizes);
  Call call(beside);
  int device = call.context.device;
  const gnnc_function_t *function = nullptr;
  check(gnnc_module_find(moduleOf(artifact.view()), name.view().data(), device, &function));
  const gnnc_signature_t &signature = *gnnc_function_signature(function);
  require(inputs.size() == static_cast<size_t>(signature.num_inputs) &&
              sizes.size() == static_cast<size_t>(signature.num_sizes),
          "the call does not have the values that its signature lists");

  std::vector<gnnc_doubt_t> doubts =
      doubtsOf(orEmpty(statuses), subjects.view(), orEmpty(counts), device);
  if (device != GNNC_DEVICE_CPU)
    reportPostedFault(beside);
  else
    for (const gnnc_doubt_t &doubt : doubts)
      report(doubt.status, subjectOf(doubt.note), doubt.note + 1);

  std::vector<gnnc_tensor_t> views;
  for (int at = 0; at < signature.num_inputs; ++at) {
    const gnnc_port_t &port = signature.inputs[at];
    bool isOnHost = port.part == GNNC_PART_SCALAR || port.part == GNNC_PART_TABLE;
    require(deviceOf(inputs[at]) == (isOnHost ? GNNC_DEVICE_CPU : device),
            std::string(port.name) + " is on another device than the call");
    gnnc_tensor_t view = viewOf(inputs[at]);
    views.push_back(
        isOnHost || gnnc_function_accepts(function, at, &view) ? view : call.copyOf(inputs[at]));
  }
  size_t bytes = 0;
  check(gnnc_function_workspace(function, sizes.data(), &bytes));
  for (int at = 0; at < signature.num_outputs; ++at) {
    const gnnc_port_t &port = signature.outputs[at];
    Integers shape(port.shape, port.shape + port.rank);
    for (int64_t &extent : shape)
      extent = extent >= 0 ? extent : sizes[-1 - extent];
    call.addOutput(port.dtype, shape);
  }
  call.lendWorkspace(bytes);
  call.context.allow_tf32 = allowTf32;
  check(gnnc_function_call(function, sizes.data(), views.data(), call.outputViews.data(),
                           &call.context));
  if (device != GNNC_DEVICE_CPU && !doubts.empty())
    check(gnnc_doubts_enforce(doubts.data(), static_cast<int>(doubts.size()),
                              call.outputViews.data(), call.outputCount(), &call.context));
  return call.outputs;
}

/// The graph whose arrays a derivation is given. The runtime cannot check their lengths.
gnnc_graph_t graphOf(gnnc_derivation_t derivation, const Tensors &arrays, const Integers &counts,
                     Call &call) {
  bool isOfEdges =
      derivation == GNNC_DERIVE_FROM_EDGES || derivation == GNNC_DERIVE_FROM_SORTED_EDGES;
  bool isOfTable = derivation == GNNC_DERIVE_BY_DETOURS || derivation == GNNC_DERIVE_WITH_REVERSE;
  bool readsNothing = derivation == GNNC_DERIVE_RAMP || derivation == GNNC_DERIVE_CYCLIC_LOOKUP;
  size_t at = isOfEdges ? 3 : isOfTable || derivation == GNNC_DERIVE_LOOKUP ? 1 : 0;
  std::array<const void *, 4> data{};
  require(counts.size() == 3 && at + arrays.size() <= data.size(),
          "a derivation takes three counts, and at most the arrays of one graph");
  std::array lengths{counts[1] + 1, counts[2] * (isOfTable ? counts[0] : 1), counts[2],
                     2 * counts[2]};
  for (const Tensor &array : arrays) {
    require(deviceOf(array) == call.context.device &&
                array.scalar_type() == arrays[0].scalar_type(),
            "a graph's arrays must have one type and one device");
    require(readsNothing || array.numel() == lengths[at],
            "a graph's array has " + std::to_string(array.numel()) + " entries, but needs " +
                std::to_string(lengths[at]));
    data[at++] = array.is_contiguous() ? array.data_ptr() : call.copyOf(array).data;
  }
  return {
      viewOf(arrays[0]).dtype, counts[0], counts[1], counts[2], data[0], data[1], data[2], data[3]};
}

Tensors derive(StringHandle nameText, const Tensors &arrays, const Integers &counts,
               StringHandle subjectText) {
  Text name(nameText), subject(subjectText);
  auto found = std::find(kDerivations.begin(), kDerivations.end(), name.view());
  require(found != kDerivations.end(), "there is no derivation " + std::string(name.view()));
  require(!arrays.empty(), "a derivation needs an array");
  auto derivation = static_cast<gnnc_derivation_t>(found - kDerivations.begin());
  Call call(arrays[0]);
  int device = call.context.device, count = 0;
  gnnc_graph_t graph = graphOf(derivation, arrays, counts, call);

  std::array<gnnc_tensor_t, GNNC_MAX_DERIVED> outputs{};
  check(gnnc_graph_outputs(derivation, &graph, device, outputs.data(), &count));
  for (int at = 0; at < count; ++at)
    call.addOutput(outputs[at].dtype, {outputs[at].shape, outputs[at].shape + outputs[at].rank});
  size_t bytes = 0;
  check(gnnc_graph_workspace(derivation, &graph, outputs.data(), count, device, &bytes));
  call.lendWorkspace(bytes);
  check(gnnc_graph_derive(derivation, &graph, call.outputViews.data(), count, &call.context));
  // On a GPU the status goes on to the calls that read the graph.
  if (device == GNNC_DEVICE_CPU && !subject.view().empty())
    report(static_cast<const int64_t *>(call.outputViews.back().data), subject.view(),
           counts.data());
  return call.outputs;
}

} // namespace

STABLE_TORCH_LIBRARY(gnnc, library) {
  library.def("run_artifact(str function, Tensor beside, Tensor[]? inputs, SymInt[]? sizes, "
              "bool allow_tf32, Tensor[]? statuses, str subjects, SymInt[]? counts, str artifact) "
              "-> Tensor[]");
  library.def("derive(str derivation, Tensor[] arrays, SymInt[] counts, str subject) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(gnnc, CompositeExplicitAutograd, library) {
  library.impl("run_artifact", TORCH_BOX(&runArtifact));
  library.impl("derive", TORCH_BOX(&derive));
}
