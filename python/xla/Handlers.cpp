// libgnnc_xla: the runtime's C API as handlers of XLA's FFI. gnnc/_jax/ffi.py registers them.
//
// The last result of every call is its workspace, so that XLA plans all the memory.

#include "gnnc/runtime.h"

#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <span>

namespace ffi = xla::ffi;

namespace {

using Integers = ffi::Span<const int64_t>;

constexpr size_t kWorkspaceAlignment = 256;

// In the order of gnnc_dtype_t.
constexpr std::array kTypes{ffi::F16, ffi::BF16, ffi::F32, ffi::F64, ffi::PRED,
                            ffi::S32, ffi::S64,  ffi::S8,  ffi::U8};

ffi::Error toError(gnnc_status_t status) {
  if (status == GNNC_OK)
    return ffi::Error::Success();
  return {status == GNNC_INVALID_ARGUMENT ? ffi::ErrorCode::kInvalidArgument
          : status == GNNC_OUT_OF_MEMORY  ? ffi::ErrorCode::kResourceExhausted
                                          : ffi::ErrorCode::kInternal,
          std::string("gnnc: ") + gnnc_last_error()};
}

using Found = ffi::ErrorOr<const gnnc_function_t *>;

/// XLA's programs name a function by its handle, which unlike an address is the same in every
/// process, and so can be in JAX's cache on disk. An exported program holds the artifact instead.
class Functions {
public:
  /// Never destroyed, since XLA's threads may be working when the process exits.
  static Functions &all() {
    static auto *functions = new Functions;
    return *functions;
  }

  void add(const char *handle, const gnnc_function_t *function) {
    std::lock_guard lock(mutex);
    byHandle.emplace(handle, function);
  }

  Found find(std::string_view handle) {
    std::lock_guard lock(mutex);
    if (auto found = byHandle.find(handle); found != byHandle.end())
      return found->second;
    return ffi::Unexpected(ffi::Error(ffi::ErrorCode::kNotFound,
                                      "the gnnc program " + std::string(handle) +
                                          " was compiled in another process; trace it again here"));
  }

  Found findIn(std::string_view artifact, std::string_view name, int device) {
    std::lock_guard lock(mutex);
    auto found = byArtifact.find(artifact);
    if (found == byArtifact.end()) {
      gnnc_module_t *module = nullptr;
      if (gnnc_status_t status = gnnc_module_load(artifact.data(), artifact.size(), &module))
        return ffi::Unexpected(toError(status));
      found = byArtifact.emplace(artifact, module).first;
    }
    const gnnc_function_t *function = nullptr;
    if (gnnc_status_t status =
            gnnc_module_find(found->second, std::string(name).c_str(), device, &function))
      return ffi::Unexpected(toError(status));
    return function;
  }

private:
  std::mutex mutex;
  std::map<std::string, const gnnc_module_t *, std::less<>> byArtifact;
  std::map<std::string, const gnnc_function_t *, std::less<>> byHandle;
};

ffi::Error malformed() {
  return ffi::Error::InvalidArgument("gnnc: the custom call does not have the operands, results "
                                     "or attributes that its program needs");
}

gnnc_tensor_t contiguous(const void *data, gnnc_dtype_t dtype, std::span<const int64_t> shape) {
  gnnc_tensor_t tensor{const_cast<void *>(data), dtype, static_cast<int>(shape.size())};
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = stride;
    stride *= shape[axis];
  }
  return tensor;
}

/// False if the runtime has no such type or rank.
bool append(std::vector<gnnc_tensor_t> &tensors, ffi::AnyBuffer buffer) {
  size_t dtype = std::ranges::find(kTypes, buffer.element_type()) - kTypes.begin();
  Integers shape = buffer.dimensions();
  if (dtype == kTypes.size() || shape.size() > GNNC_MAX_RANK)
    return false;
  tensors.push_back(contiguous(buffer.untyped_data(), static_cast<gnnc_dtype_t>(dtype),
                               {shape.begin(), shape.size()}));
  return true;
}

/// XLA's buffers, as the runtime takes them.
struct Call {
  std::vector<gnnc_tensor_t> operands, results;
  gnnc_context_t context;
};

std::optional<Call> callOf(int device, void *stream, ffi::RemainingArgs operands,
                           ffi::RemainingRets results) {
  Call call{.context = {device, stream}};
  for (size_t index = 0; index < operands.size(); ++index)
    if (auto buffer = operands.get<ffi::AnyBuffer>(index);
        !buffer.has_value() || !append(call.operands, *buffer))
      return std::nullopt;
  for (size_t index = 0; index < results.size(); ++index)
    if (auto buffer = results.get<ffi::AnyBuffer>(index);
        !buffer.has_value() || !append(call.results, **buffer))
      return std::nullopt;
  if (call.results.empty() || call.results.back().rank != 1)
    return std::nullopt;

  call.context.workspace = call.results.back().data;
  call.context.workspace_bytes = call.results.back().shape[0];
  call.results.pop_back();
  if (!std::align(kWorkspaceAlignment, 0, call.context.workspace, call.context.workspace_bytes))
    return std::nullopt;
  return call;
}

/// `integers` has the function's sizes, and then for each port in host memory its length and its
/// words.
ffi::Error runFound(Found function, int32_t device, void *stream, ffi::RemainingArgs operands,
                    ffi::RemainingRets results, Integers integers, bool tf32) {
  if (!function.has_value())
    return function.error();
  const gnnc_signature_t &signature = *gnnc_function_signature(*function);
  std::optional<Call> call = callOf(device, stream, operands, results);
  std::span words(integers.begin(), integers.size());
  if (!call || std::ssize(call->results) != signature.num_outputs ||
      std::ssize(words) < signature.num_sizes)
    return malformed();

  words = words.subspan(signature.num_sizes);
  std::vector<gnnc_tensor_t> &inputs = call->operands;
  for (int number = 0; number < signature.num_inputs; ++number) {
    const gnnc_port_t &port = signature.inputs[number];
    if (port.part != GNNC_PART_SCALAR && port.part != GNNC_PART_TABLE)
      continue;
    if (words.empty() || words[0] < 1 || words[0] >= std::ssize(words) ||
        number > std::ssize(inputs))
      return malformed();
    inputs.insert(inputs.begin() + number,
                  contiguous(&words[1], port.dtype, words.first(port.rank)));
    words = words.subspan(1 + words[0]);
  }
  if (std::ssize(inputs) != signature.num_inputs)
    return malformed();
  call->context.allow_tf32 = tf32;
  return toError(gnnc_function_call(*function, integers.begin(), inputs.data(),
                                    call->results.data(), &call->context));
}

ffi::Error run(int32_t device, void *stream, ffi::RemainingArgs operands,
               ffi::RemainingRets results, std::string_view handle, Integers integers, bool tf32) {
  return runFound(Functions::all().find(handle), device, stream, operands, results, integers, tf32);
}

ffi::Error runArtifact(int32_t device, void *stream, ffi::RemainingArgs operands,
                       ffi::RemainingRets results, std::string_view name, Integers integers,
                       bool tf32, std::string_view artifact) {
  return runFound(Functions::all().findIn(artifact, name, device), device, stream, operands,
                  results, integers, tf32);
}

/// Loads the code before any of XLA's program is enqueued, since that may wait for the GPU.
ffi::Error prepareFound(Found function, int32_t device) {
  return function.has_value() ? toError(gnnc_function_prepare(*function, device))
                              : function.error();
}

ffi::Error prepare(int32_t device, ffi::RemainingArgs, ffi::RemainingRets, std::string_view handle,
                   Integers, bool) {
  return prepareFound(Functions::all().find(handle), device);
}

ffi::Error prepareArtifact(int32_t device, ffi::RemainingArgs, ffi::RemainingRets,
                           std::string_view name, Integers, bool, std::string_view artifact) {
  return prepareFound(Functions::all().findIn(artifact, name, device), device);
}

/// The operands are the arrays of a gnnc_graph_t, from number `first` on.
ffi::Error derive(int32_t device, void *stream, ffi::RemainingArgs operands,
                  ffi::RemainingRets results, int64_t derivation, Integers counts, int64_t first) {
  std::optional<Call> call = callOf(device, stream, operands, results);
  std::array<const void *, 4> arrays{};
  if (!call || call->operands.empty() || counts.size() != 3 || first < 0 ||
      first + call->operands.size() > arrays.size())
    return malformed();
  std::ranges::transform(call->operands, arrays.begin() + first, &gnnc_tensor_t::data);
  gnnc_graph_t graph{call->operands[0].dtype,
                     counts[0],
                     counts[1],
                     counts[2],
                     arrays[0],
                     arrays[1],
                     arrays[2],
                     arrays[3]};
  return toError(gnnc_graph_derive(static_cast<gnnc_derivation_t>(derivation), &graph,
                                   call->results.data(), static_cast<int>(call->results.size()),
                                   &call->context));
}

template <auto handler>
constexpr auto kOnCpu =
    [](auto... arguments) { return handler(GNNC_DEVICE_CPU, nullptr, arguments...); };

auto onGpu() {
  return ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::PlatformStream<void *>>();
}

auto beforeGpu() { return ffi::Ffi::BindInitialize().Ctx<ffi::DeviceOrdinal>(); }

template <typename Binding>
auto runOperands(Binding &&binding, const char *functionKey = "handle") {
  return std::forward<Binding>(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>(functionKey)
      .template Attr<Integers>("integers")
      .template Attr<bool>("tf32");
}

template <typename Binding>
auto artifactOperands(Binding &&binding) {
  return runOperands(std::forward<Binding>(binding), "function")
      .template Attr<std::string_view>("artifact");
}

template <typename Binding>
auto deriveOperands(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<int64_t>("derivation")
      .template Attr<Integers>("counts")
      .template Attr<int64_t>("first");
}

} // namespace

#pragma GCC visibility push(default)

/// The caller keeps `function` for as long as the process lives.
extern "C" void gnnc_xla_add_function(const char *handle, const gnnc_function_t *function) {
  Functions::all().add(handle, function);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_run_on_cpu, kOnCpu<run>, runOperands(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_run_on_gpu, run, runOperands(onGpu()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_prepare_on_gpu, prepare, runOperands(beforeGpu()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_run_artifact_on_cpu, kOnCpu<runArtifact>,
                              artifactOperands(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_run_artifact_on_gpu, runArtifact, artifactOperands(onGpu()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_prepare_artifact_on_gpu, prepareArtifact,
                              artifactOperands(beforeGpu()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_derive_on_cpu, kOnCpu<derive>,
                              deriveOperands(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(gnnc_xla_derive_on_gpu, derive, deriveOperands(onGpu()));

#pragma GCC visibility pop
