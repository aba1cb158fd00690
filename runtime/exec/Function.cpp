#include "exec/Function.h"

#include "base/Profiling.h"
#include "base/Tensor.h"
#include "cpu/LargePages.h"
#include "cuda/Stream.h"
#include "driver/Release.h"
#include "exec/Rules.h"
#include "exec/Steps.h"
#include "task/LaunchMode.h"
#include "task/Run.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gnnc::runtime {

static std::vector<gnnc_port_t> describe(const std::vector<std::unique_ptr<format::PortT>> &ports) {
  std::vector<gnnc_port_t> described;
  described.reserve(ports.size());
  for (const auto &port : ports)
    described.push_back({port->name.c_str(), static_cast<gnnc_part_t>(port->part),
                         static_cast<int>(port->index), port->reversed,
                         static_cast<gnnc_dtype_t>(port->element),
                         static_cast<int>(port->shape.size()), port->shape.data(),
                         static_cast<int>(port->alignment), port->strided});
  return described;
}

static void listSteps(const std::vector<std::unique_ptr<format::StepT>> &steps,
                      const std::string &indent, std::vector<std::string> &lines) {
  for (const auto &step : steps) {
    lines.push_back(indent + step->summary);
    if (const format::LoopT *loop = step->action.AsLoop())
      listSteps(loop->steps, indent + "  ", lines);
  }
}

static bool hasLoads(const std::vector<std::unique_ptr<format::StepT>> &steps) {
  return std::ranges::any_of(steps, [](const auto &step) {
    const format::LoopT *loop = step->action.AsLoop();
    return loop ? hasLoads(loop->steps) : step->action.AsLoad() != nullptr;
  });
}

Function::Function(std::shared_ptr<const Code> loaded, const format::FunctionT &stored)
    : code(std::move(loaded)), stored(stored) {
  validate(stored, code->variant());
  readsFiles = hasLoads(stored.steps);
  for (const std::string &name : stored.sizes)
    sizeNames.push_back(name.c_str());
  listSteps(stored.steps, "", stepLines);
  for (const std::string &line : stepLines)
    steps.push_back(line.c_str());
  for (const std::string &note : stored.notes)
    notes.push_back(note.c_str());
  inputs = describe(stored.inputs);
  outputs = describe(stored.outputs);
  auto count = [](const auto &list) { return static_cast<int>(list.size()); };
  described = {stored.name.c_str(), count(sizeNames), count(inputs), count(outputs),
               count(steps),        sizeNames.data(), inputs.data(), outputs.data(),
               steps.data(),        count(notes),     notes.data()};
}

static bool hasLayout(const gnnc_tensor_t &tensor, const gnnc_port_t &port) {
  int freeAxes = port.strided ? port.rank : 0;
  while (freeAxes > 0 && port.shape[freeAxes - 1] >= 0)
    --freeAxes;
  return hasLayout(tensor, port.alignment, freeAxes);
}

bool Function::accepts(int port, const gnnc_tensor_t &tensor) const {
  return port >= 0 && port < described.num_inputs && tensor.rank == inputs[port].rank &&
         tensor.dtype == inputs[port].dtype && hasLayout(tensor, inputs[port]);
}

void Function::checkSizes(const int64_t *sizes) const {
  require(sizes || sizeNames.empty(), "sizes is null");
  for (size_t index = 0; index < sizeNames.size(); ++index)
    require(sizes[index] >= 0, "the size ", sizeNames[index], " is ", sizes[index]);
}

void Function::check(const Arguments &arguments) const {
  checkSizes(arguments.sizes);
  auto checkAll = [&](std::span<const gnnc_port_t> ports, const gnnc_tensor_t *tensor) {
    require(tensor || ports.empty(), "inputs or outputs is null");
    for (const gnnc_port_t &port : ports) {
      std::array<int64_t, GNNC_MAX_RANK> shape{};
      for (int axis = 0; axis < port.rank; ++axis)
        shape[axis] =
            port.shape[axis] >= 0 ? port.shape[axis] : arguments.sizes[-1 - port.shape[axis]];
      checkTypeAndShape(port.name, *tensor, port.dtype, std::span(shape).first(port.rank));
      require(hasLayout(*tensor++, port), port.name, " must be ",
              port.strided ? "contiguous after its last dynamic axis" : "contiguous",
              ", not null, and aligned to ", port.alignment, " bytes");
    }
  };
  checkAll(inputs, arguments.inputs);
  checkAll(outputs, arguments.outputs);
}

size_t Function::workspaceBytes(const int64_t *sizes) const {
  checkSizes(sizes);
  return Rules(stored, sizes, nullptr).count(stored.workspace, "bytes of workspace");
}

void Function::prepare(int device, Code::Which which) const {
  require(code->variant().backend != format::Backend::Reference,
          "an artifact for the reference target is run by gnnc_interpret");
  code->kernels(device, which);
}

Source Function::sourceOf(const Arguments &arguments, const gnnc_context_t &context) const {
  return [&, this](Sink &sink) { return pourSteps(*code, stored, arguments, context, sink); };
}

/// All that the tasks of a call depend on.
static std::string_view keyOf(const gnnc_signature_t &signature, const Arguments &arguments,
                              const gnnc_context_t &context) {
  static thread_local std::vector<uint64_t> words;
  auto word = [](const void *address) { return reinterpret_cast<uintptr_t>(address); };
  words = {word(context.workspace), context.workspace_bytes, word(context.stream),
           word(&cuda::currentContext()), context.allow_tf32};
  for (const gnnc_tensor_t &output : std::span(arguments.outputs, signature.num_outputs))
    words.push_back(word(output.data));
  for (int port = 0; port < signature.num_inputs; ++port) {
    const gnnc_tensor_t &input = arguments.inputs[port];
    gnnc_part_t part = signature.inputs[port].part;
    if (part == GNNC_PART_TABLE) {
      const auto *entries = static_cast<const int64_t *>(input.data);
      words.push_back(input.shape[0]);
      words.insert(words.end(), entries, entries + input.shape[0]);
      continue;
    }
    words.push_back(word(input.data));
    if (part == GNNC_PART_SCALAR)
      std::memcpy(&words.back(), input.data, sizeof(double));
    words.insert(words.end(), input.strides, input.strides + input.rank);
  }
  words.insert(words.end(), arguments.sizes, arguments.sizes + signature.num_sizes);
  return {reinterpret_cast<const char *>(words.data()), words.size() * sizeof(uint64_t)};
}

void Function::callOnGpu(const Arguments &arguments, const gnnc_context_t &context) const {
  auto *stream = static_cast<CUstream>(context.stream);
  cuda::DeviceScope scope(context.device, stream);
  prepare(context.device, Code::Which::Usual);
  Source source = sourceOf(arguments, context);
  if (cuda::isCapturing(stream)) {
    require(!readsFiles, stored.name, " loads from a file, so it cannot be captured");
    return cuda::enqueueInCapture(source, stream);
  }
  cuda::releaseQueued();
  // The host reads each load while the steps before it run.
  gnnc_launch_mode_t mode = readsFiles ? GNNC_LAUNCH_PLAIN : launchMode();
  bool isShort =
      stored.steps.size() < kMinGraphTasks &&
      std::ranges::none_of(stored.steps, [](auto &step) { return step->action.AsLoop(); });
  if (mode == GNNC_LAUNCH_PLAIN || (mode == GNNC_LAUNCH_AUTO && isShort) ||
      !graphs.launch(keyOf(described, arguments, context), source, stream, mode))
    cuda::enqueue(source, stream);
}

void Function::callOnHost(const Arguments &arguments, const gnnc_context_t &context) const {
  adviseLargePages(context.workspace, context.workspace_bytes);
  for (const gnnc_tensor_t &output : std::span(arguments.outputs, outputs.size()))
    adviseLargePages(output.data, spannedBytes(output));
  runOnHost(sourceOf(arguments, context));
}

void Function::emulate(const Arguments &arguments, const gnnc_context_t &context) const {
  // Memory that a kernel reads before it is written holds NaN and -1.
  size_t bytes = workspaceBytes(arguments.sizes);
  checkWorkspace(context, bytes);
  std::fill_n(static_cast<std::byte *>(context.workspace), bytes, std::byte{0xff});
  for (const gnnc_tensor_t &output : std::span(arguments.outputs, outputs.size()))
    std::fill_n(static_cast<std::byte *>(output.data), spannedBytes(output), std::byte{0xff});
  runOnHostShuffled(sourceOf(arguments, context));
}

void Function::call(const Arguments &arguments, const gnnc_context_t &context) const {
  ProfiledRange range(described.name);
  check(arguments);
  if (context.device != GNNC_DEVICE_CPU && code->variant().backend == format::Backend::Cuda)
    return callOnGpu(arguments, context);
  prepare(context.device, Code::Which::Usual);
  if (code->variant().backend == format::Backend::Simt)
    emulate(arguments, context);
  else
    callOnHost(arguments, context);
}

Dag Function::toDag(const Arguments &arguments, const gnnc_context_t &context) const {
  require(!readsFiles, stored.name, " loads from a file, so it cannot be part of a DAG");
  check(arguments);
  prepare(context.device, Code::Which::Usual);
  std::optional<Schedule> schedule = Schedule::of(sourceOf(arguments, context), GNNC_MAX_NODES);
  if (!schedule)
    fail(GNNC_INVALID_ARGUMENT, "with its loops unrolled, ", stored.name, " has more than ",
         GNNC_MAX_NODES, " nodes");
  Dag dag(context.device);
  std::vector<gnnc_node_t> nodes, after;
  for (Task &task : schedule->tasks) {
    after.clear();
    for (Sink::Id earlier : schedule->predecessors[nodes.size()])
      after.push_back(nodes[earlier]);
    nodes.push_back(dag.add({std::move(task)}, after));
  }
  return dag;
}

} // namespace gnnc::runtime
