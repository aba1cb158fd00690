// A checksum catches damage. This catches an artifact that is whole but inconsistent, before any of
// its numbers is used as an index. Its code is trusted, as any program's is.

#include "base/Error.h"
#include "exec/Function.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gnnc::runtime {

using format::Opcode;
using format::Operand;
using Steps = std::vector<std::unique_ptr<format::StepT>>;

static bool isBelow(int64_t index, size_t count) { return static_cast<uint64_t>(index) < count; }

static bool isValid(const format::PortT &port, const format::FunctionT &function) {
  auto isSize = [&](int64_t size) {
    return size >= 0 || isBelow(-1 - size, function.sizes.size());
  };
  return port.part <= format::Part::MAX && port.element <= format::Element::MAX &&
         (port.part != format::Part::Scalar ||
          (port.shape.empty() && port.element == format::Element::F64)) &&
         (port.part != format::Part::Table ||
          (port.shape.size() == 1 && port.element == format::Element::I64 && !port.strided &&
           port.alignment >= sizeof(int64_t))) &&
         port.shape.size() <= GNNC_MAX_RANK && std::ranges::all_of(port.shape, isSize) &&
         port.alignment <= 256 && std::has_single_bit(port.alignment);
}

static bool isTable(int64_t input, const format::FunctionT &function) {
  return isBelow(input, function.inputs.size()) &&
         function.inputs[input]->part == format::Part::Table;
}

static bool isValid(const format::Rule &rule, size_t position, const format::FunctionT &function) {
  switch (rule.opcode()) {
  case Opcode::Constant:
  case Opcode::ClusterBlocks:
  case Opcode::Multiprocessors:
    return true;
  case Opcode::Size:
    return isBelow(rule.a(), function.sizes.size());
  case Opcode::Stride:
    return isBelow(rule.a(), function.inputs.size()) &&
           isBelow(rule.b(), function.inputs[rule.a()]->shape.size());
  case Opcode::Entry:
    return isTable(rule.a(), function) && isBelow(rule.b(), position);
  case Opcode::Iteration:
    return std::cmp_greater(rule.a(), position) && isBelow(rule.a(), function.rules.size() + 1);
  default:
    return rule.opcode() <= Opcode::MAX && isBelow(rule.a(), position) &&
           isBelow(rule.b(), position);
  }
}

namespace {

struct StepChecker {
  const format::FunctionT &function;
  const format::VariantT &variant;

  bool areRules(std::initializer_list<uint32_t> rules) const {
    return std::max(rules) < function.rules.size();
  }

  bool areValid(std::span<const Operand> operands) const {
    using enum format::Source;
    return operands.size() * sizeof(uint64_t) <= GNNC_MAX_ARGUMENT_BYTES &&
           std::ranges::all_of(operands, [&](const Operand &operand) {
             size_t count = operand.source() == Input    ? function.inputs.size()
                            : operand.source() == Output ? function.outputs.size()
                                                         : function.rules.size();
             return operand.source() <= MAX && operand.index() < count &&
                    !(operand.source() == Input && isTable(operand.index(), function)) &&
                    areRules({operand.offset(), operand.bytes()});
           });
  }

  /// Whether they are `reads` buffers and then `writes` that are not inputs.
  bool areBuffers(std::span<const Operand> operands, size_t reads, size_t writes) const {
    return operands.size() == reads + writes && areValid(operands) &&
           std::ranges::all_of(operands, [&](auto &each) { return isMemory(each, function); }) &&
           std::ranges::none_of(operands.last(writes), [](const Operand &operand) {
             return operand.source() == format::Source::Input;
           });
  }

  bool isValid(const format::ActionUnion &action) const {
    bool isCuda = variant.backend == format::Backend::Cuda;
    // The verifier accepts a union that has a type but no value.
    if (!action.value)
      return false;
    if (const format::LaunchT *launch = action.AsLaunch()) {
      const auto &kernels = launch->threads ? variant.gpu_kernels : variant.host_kernels;
      return launch->kernel < kernels.size() && areRules({launch->blocks}) &&
             launch->threads <= 1024 && launch->threads % 32 == 0 &&
             (isCuda ? launch->threads > 0 && kernels[launch->kernel]->unit < variant.units.size()
                     : variant.image != nullptr) &&
             areValid(launch->operands);
    }
    if (const format::MatmulT *product = action.AsMatmul())
      return isCuda && product->element <= format::Element::F64 &&
             areRules({product->rows, product->columns, product->depth}) &&
             areBuffers(product->operands, 2 + product->has_addend + product->has_bias, 2);
    if (const format::CallT *call = action.AsCall())
      return variant.backend != format::Backend::Cpu && areValid(call->operands);
    if (const format::CopyT *copy = action.AsCopy())
      return areRules({copy->bytes}) && areBuffers(copy->operands, 1, 1);
    if (const format::FillT *fill = action.AsFill())
      return areRules({fill->count}) && areBuffers(fill->operands, 0, 1) &&
             fill->element_bytes <= 4 && std::has_single_bit(fill->element_bytes);
    if (const format::HostCallT *call = action.AsHostCall())
      return areValid(call->operands);
    if (const format::LoadT *load = action.AsLoad())
      return areRules({load->first_row, load->rows}) && areBuffers(load->operands, 0, 1) &&
             load->element <= format::Element::MAX && load->row_shape.size() < GNNC_MAX_RANK;
    if (const format::LoopT *loop = action.AsLoop())
      return areRules({loop->count, loop->iteration}) &&
             function.rules[loop->iteration].opcode() == Opcode::Iteration && areValid(loop->steps);
    return action.AsEvent() || action.AsJoin();
  }

  bool areValid(const Steps &steps) const {
    for (size_t position = 0; position < steps.size(); ++position)
      if (!isValid(steps[position]->action) ||
          std::ranges::any_of(steps[position]->after, [&](uint32_t at) { return at >= position; }))
        return false;
    return true;
  }
};

} // namespace

void validate(const format::FunctionT &function, const format::VariantT &variant) {
  auto expect = [&](bool condition, const char *what) {
    if (!condition)
      fail(GNNC_INVALID_ARTIFACT, "the artifact's function '", function.name, "' has an invalid ",
           what);
  };
  for (const auto *ports : {&function.inputs, &function.outputs})
    for (const auto &port : *ports)
      expect(isValid(*port, function), "port");
  for (size_t position = 0; position < function.rules.size(); ++position)
    expect(isValid(function.rules[position], position, function), "rule");
  expect(function.workspace < function.rules.size(), "workspace");
  expect(StepChecker{function, variant}.areValid(function.steps), "step");
}

} // namespace gnnc::runtime
