#include "exec/Steps.h"

#include "base/Tensor.h"
#include "cuda/Blas.h"
#include "cuda/Routines.h"
#include "exec/Array.h"
#include "exec/Rules.h"
#include "io/Interface.h"

#include <cstring>

namespace gnnc::runtime {
namespace {

using format::Operand;
using Memory = std::span<std::byte>;
using Steps = std::vector<std::unique_ptr<format::StepT>>;

/// A routine's arguments are the device, and then its own words.
int callRoutine(void *routine, const void *arguments, void *stream) {
  const auto &[name, buffers, scalars, enqueue, prepare] =
      *static_cast<const cuda::Routine *>(routine);
  std::vector<uint64_t> words(1 + buffers + scalars);
  std::memcpy(words.data(), arguments, words.size() * sizeof(uint64_t));
  enqueue(std::span(words).subspan(1), static_cast<int>(words[0]), stream);
  return 0;
}

struct LoadArguments {
  gnnc_tensor_t out;
  int64_t firstRow, device;
};

int loadRows(void *file, const void *packed, void *stream) {
  LoadArguments arguments{};
  std::memcpy(&arguments, packed, sizeof arguments);
  auto [source, options] = *static_cast<const BoundFile *>(file);
  options.first_row = arguments.firstRow;
  io::library().load(std::array{source.get()}, arguments.out, static_cast<int>(arguments.device),
                     stream, options);
  return 0;
}

void appendWord(std::string &words, uint64_t word) {
  words.append(reinterpret_cast<const char *>(&word), sizeof word);
}

DeviceSize deviceSizeOf(const gnnc_context_t &context) {
  if (context.device == GNNC_DEVICE_CPU)
    return {};
  cuda::DeviceScope scope(context.device, static_cast<CUstream>(context.stream));
  return {scope.context().multiprocessors, scope.context().clusterBlocks};
}

/// Turns the steps of one call into tasks.
class Frame {
public:
  Frame(const Code &code, const format::FunctionT &function, const Arguments &arguments,
        const gnnc_context_t &context)
      : code(code), function(function), arguments(arguments), context(context),
        rules(function, arguments.sizes, arguments.inputs, deviceSizeOf(context)),
        arena(static_cast<std::byte *>(context.workspace),
              rules.count(function.workspace, "bytes of workspace")),
        kernels(code.kernels(context.device, Code::Which::Usual)) {
    checkWorkspace(context, arena.size());
  }

  Sink::Id pour(const Steps &steps, Sink &sink, Sink::Id start) {
    return sink.addAll(
        steps.size(), start, [&](size_t position) { return std::span(steps[position]->after); },
        [&](size_t position, std::span<const Sink::Id> after) {
          const format::ActionUnion &action = steps[position]->action;
          const format::LoopT *loop = action.AsLoop();
          if (loop)
            return pour(*loop, sink, sink.join(after));
          // An idle task keeps its node, so that other sizes only update the graph. But a loop
          // would pay for that node in every round.
          Task task = taskOf(action);
          bool isDropped = &steps != &function.steps && isIdle(task);
          return isDropped ? sink.join(after) : sink.add(std::move(task), after);
        });
  }

private:
  Sink::Id pour(const format::LoopT &loop, Sink &sink, Sink::Id last) {
    int64_t rounds = rules.count(loop.count, "rounds of a loop", INT32_MAX);
    for (int64_t round = 0; round < rounds && !sink.hasOverflowed(); ++round) {
      rules.beginRound(loop.iteration, round);
      last = pour(loop.steps, sink, last);
    }
    return last;
  }

  Memory memory(const Operand &operand) const {
    Memory whole = arena;
    if (operand.source() != format::Source::Arena) {
      bool isInput = operand.source() == format::Source::Input;
      const gnnc_tensor_t &tensor =
          (isInput ? arguments.inputs : arguments.outputs)[operand.index()];
      whole = {static_cast<std::byte *>(tensor.data), static_cast<size_t>(spannedBytes(tensor))};
    }
    if (!operand.ranged())
      return whole;
    size_t bytes = rules.count(operand.bytes(), "bytes in a view");
    if (bytes == 0)
      return whole.first(0);
    size_t offset = rules[operand.offset()];
    require(offset <= whole.size() && bytes <= whole.size() - offset, "with these sizes, ",
            function.name, " would take ", bytes, " bytes at ", rules[operand.offset()],
            " from a buffer of ", whole.size());
    return whole.subspan(offset, bytes);
  }

  std::byte *atLeast(const Operand &operand, int64_t count, int64_t elementBytes) const {
    Memory found = memory(operand);
    require(count <= std::ssize(found) / elementBytes, "with these sizes, ", function.name,
            " would touch ", count, " x ", elementBytes, " bytes of a buffer of ", found.size());
    return found.data();
  }

  std::string words(std::span<const Operand> operands, std::string packed = {}) const {
    packed.reserve(packed.size() + operands.size() * sizeof(uint64_t));
    for (const Operand &operand : operands) {
      if (isMemory(operand, function))
        appendWord(packed, reinterpret_cast<uintptr_t>(memory(operand).data()));
      else if (operand.source() == format::Source::Rule)
        appendWord(packed, rules[operand.index()]);
      else
        packed.append(static_cast<const char *>(arguments.inputs[operand.index()].data), 8);
    }
    return packed;
  }

  Task taskOf(const format::LaunchT &launch) const {
    gnnc_kernel kernel = (launch.threads ? kernels.gpu : kernels.host)[launch.kernel];
    auto blocks =
        static_cast<uint32_t>(rules.count(launch.blocks, "blocks in a launch", INT32_MAX));
    if (!kernel.shared && blocks == 0)
      return task::Empty{};
    if (!kernel.shared)
      kernel = code.kernels(context.device, Code::Which::All).gpu[launch.kernel];
    if (kernel->emulation) {
      auto confined = std::make_shared<Kernel>(*kernel.shared);
      for (const Operand &operand : launch.operands)
        if (confined->emulation && isMemory(operand, function))
          confined->emulation->regions.push_back(
              {memory(operand), operand.source() != format::Source::Input});
      kernel.shared = confined;
    }
    uint32_t sharedBytes = kernel->sharedBytes;
    return task::Launch{std::move(kernel),
                        {blocks, 1, 1},
                        {launch.threads, 1, 1},
                        sharedBytes,
                        words(launch.operands)};
  }

  Task taskOf(const format::MatmulT &product) const {
    cuda::MatmulShape shape{static_cast<gnnc_dtype_t>(product.element),
                            rules.count(product.rows, "rows in a product"),
                            rules.count(product.columns, "columns in a product"),
                            rules.count(product.depth, "terms in a product"),
                            product.transpose_lhs,
                            product.transpose_rhs,
                            context.allow_tf32,
                            product.has_addend,
                            product.has_bias};
    auto operand = product.operands.begin();
    auto next = [&](bool exists = true) {
      return exists ? memory(*operand++) : std::span<std::byte>();
    };
    return cuda::matmul(
        shape, {next(), next(), next(shape.hasAddend), next(shape.hasBias), next(), next()});
  }

  Task taskOf(const format::CallT &call) const {
    const cuda::Routine *routine = cuda::findRoutine(call.routine);
    if (!routine || routine->buffers + routine->scalars != call.operands.size())
      fail(GNNC_UNAVAILABLE, "this runtime has no routine '", call.routine, "' of ",
           call.operands.size(), " operands");
    std::string device;
    appendWord(device, context.device);
    return task::Library{callRoutine, const_cast<cuda::Routine *>(routine),
                         words(call.operands, device)};
  }

  Task taskOf(const format::CopyT &stored) const {
    int64_t bytes = rules.count(stored.bytes, "bytes in a copy");
    task::Copy copy{atLeast(stored.operands[1], bytes, 1), atLeast(stored.operands[0], bytes, 1),
                    static_cast<size_t>(bytes)};
    check(copy);
    return copy;
  }

  Task taskOf(const format::FillT &stored) const {
    int64_t count = rules.count(stored.count, "elements in a fill");
    task::Fill fill{atLeast(stored.operands[0], count, stored.element_bytes),
                    static_cast<size_t>(count), stored.value, stored.element_bytes};
    check(fill);
    return fill;
  }

  Task taskOf(const format::HostCallT &call) const {
    task::Host host = code.bindings().host(call.name);
    host.arguments = words(call.operands);
    return host;
  }

  Task taskOf(const format::LoadT &load) const {
    const BoundFile &file = code.bindings().file(load.name);
    auto type = static_cast<gnnc_dtype_t>(load.element);
    io::Sizes shape = load.row_shape;
    int64_t rowBytes = static_cast<int64_t>(run::bytesOf(type, shape)),
            rows = rules.count(load.rows, "rows in a load");
    shape.insert(shape.begin(), rows);
    const io::Source &source = *file.source;
    require(source.rank() == std::ssize(shape) &&
                std::equal(shape.begin() + 1, shape.end(), source.shape.begin() + 1),
            function.name, " loads rows of shape ", describe(load.row_shape), ", but ", source.name,
            " has the shape ", describe(source.shape));
    void *to = rowBytes ? atLeast(load.operands[0], rows, rowBytes) : nullptr;
    LoadArguments packed{contiguous(to, type, shape), rules[load.first_row], context.device};
    return task::Library{loadRows,
                         const_cast<BoundFile *>(&file),
                         {reinterpret_cast<const char *>(&packed), sizeof packed}};
  }

  Task taskOf(const format::EventT &stored) const {
    gnnc_event event = code.bindings().event(stored.name);
    require(event->device() == context.device, "the event '", stored.name,
            "' belongs to another device");
    return stored.waits ? Task(task::Wait{event}) : task::Record{event};
  }

  Task taskOf(const format::ActionUnion &action) const {
    using enum format::Action;
    switch (action.type) {
    case Launch:
      return taskOf(*action.AsLaunch());
    case Matmul:
      return taskOf(*action.AsMatmul());
    case Call:
      return taskOf(*action.AsCall());
    case Copy:
      return taskOf(*action.AsCopy());
    case Fill:
      return taskOf(*action.AsFill());
    case HostCall:
      return taskOf(*action.AsHostCall());
    case Load:
      return taskOf(*action.AsLoad());
    case Event:
      return taskOf(*action.AsEvent());
    default:
      return task::Empty{};
    }
  }

  const Code &code;
  const format::FunctionT &function;
  const Arguments &arguments;
  const gnnc_context_t &context;
  Rules rules;
  Memory arena;
  const Code::Kernels &kernels;
};

} // namespace

Sink::Id pourSteps(const Code &code, const format::FunctionT &function, const Arguments &arguments,
                   const gnnc_context_t &context, Sink &sink) {
  return Frame(code, function, arguments, context).pour(function.steps, sink, Sink::kStart);
}

} // namespace gnnc::runtime
