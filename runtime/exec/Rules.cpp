#include "exec/Rules.h"

#include "base/Error.h"

namespace gnnc::runtime {

using enum format::Opcode;

Rules::Rules(const format::FunctionT &function, const int64_t *sizes, const gnnc_tensor_t *inputs,
             DeviceSize device)
    : function(function), sizes(sizes), inputs(inputs), device(device),
      values(function.rules.size()) {
  compute(0, values.size());
}

int64_t Rules::count(uint32_t rule, const char *what, int64_t most) const {
  require(values[rule] >= 0 && values[rule] <= most, "with these sizes, ", function.name,
          " would need ", values[rule], " ", what);
  return values[rule];
}

void Rules::beginRound(uint32_t iteration, int64_t round) {
  values[iteration] = round;
  compute(iteration + 1, function.rules[iteration].a());
}

void Rules::compute(size_t begin, size_t end) {
  for (size_t position = begin; position < end;) {
    const format::Rule &rule = function.rules[position];
    if (rule.opcode() == Iteration)
      position = rule.a();
    else
      values[position++] = valueOf(rule);
  }
}

int64_t Rules::entryOf(int64_t input, int64_t position) const {
  const gnnc_tensor_t &table = inputs[input];
  require(position >= 0 && position < table.shape[0], function.name, " needs entry ", position,
          " of ", function.inputs[input]->name, ", which has ", table.shape[0]);
  return static_cast<const int64_t *>(table.data)[position];
}

int64_t Rules::valueOf(const format::Rule &rule) const {
  if (rule.opcode() == Constant)
    return rule.a();
  if (rule.opcode() == Size)
    return sizes[rule.a()];
  if (rule.opcode() == ClusterBlocks)
    return device.clusterBlocks;
  if (rule.opcode() == Multiprocessors)
    return device.multiprocessors;
  if (rule.opcode() == Stride)
    return inputs ? inputs[rule.a()].strides[rule.b()] : 0;
  if (rule.opcode() == Entry)
    return inputs ? entryOf(rule.a(), values[rule.b()]) : 0;

  int64_t a = values[rule.a()], b = values[rule.b()], value = 0;
  bool fails = false;
  switch (rule.opcode()) {
  case Add:
    fails = __builtin_add_overflow(a, b, &value);
    break;
  case Sub:
    fails = __builtin_sub_overflow(a, b, &value);
    break;
  case Mul:
    fails = __builtin_mul_overflow(a, b, &value);
    break;
  case CeilDiv:
    fails = a < 0 || b <= 0;
    value = fails ? 0 : a / b + (a % b != 0);
    break;
  default:
    value = rule.opcode() == Min ? std::min(a, b) : std::max(a, b);
  }
  require(!fails, "the sizes given to ", function.name,
          " are too large, or do not belong together");
  return value;
}

} // namespace gnnc::runtime
