#include "exec/Constants.h"

#include "base/Error.h"
#include "exec/Graph.h"

#include <algorithm>

namespace gnnc::runtime::run {

static bool isWhole(const format::ConstantT &constant) {
  try {
    return constant.element <= format::Element::MAX &&
           bytesOf(static_cast<gnnc_dtype_t>(constant.element), constant.shape) ==
               constant.bytes.size();
  } catch (const Error &) {
    return false;
  }
}

Constants::Constants(std::vector<std::unique_ptr<format::ConstantT>> arrays)
    : stored(std::move(arrays)) {
  for (const auto &constant : stored)
    if (!isWhole(*constant))
      fail(GNNC_INVALID_ARTIFACT, "the artifact has an invalid constant");
}

bool Constants::holds(const format::ValueT &value) const {
  const std::vector<uint32_t> &numbers = value.constants;
  bool isGraph = value.kind == format::Kind::Graph;
  auto fits = [&](uint32_t number) {
    return number < stored.size() && stored[number]->element == value.element &&
           stored[number]->shape.size() == (isGraph ? 1 : value.shape.size());
  };
  if (!std::ranges::all_of(numbers, fits))
    return false;
  if (!isGraph)
    return value.kind == format::Kind::Array && numbers.size() == 1;
  return (numbers.size() == 2 || numbers.size() == 3) && !stored[numbers[0]]->bytes.empty() &&
         stored[numbers[1]]->shape == stored[numbers.back()]->shape;
}

Value Constants::load(int device, const format::ValueT &value) const {
  auto dtype = static_cast<gnnc_dtype_t>(value.element);
  const format::ConstantT &first = *stored[value.constants[0]];
  if (value.kind == format::Kind::Array)
    return Array(device, dtype, first.shape, first.bytes.data());
  const format::ConstantT &neighbours = *stored[value.constants[1]];
  const void *ids =
      value.constants.size() == 3 ? stored[value.constants[2]]->bytes.data() : nullptr;
  return Graph::fromHost(device, {dtype, value.extent, first.shape[0] - 1, neighbours.shape[0],
                                  first.bytes.data(), neighbours.bytes.data(), ids});
}

Value Constants::on(int device, const format::ValueT &value) const {
  std::lock_guard lock(loading);
  auto found = loaded.find({device, &value});
  if (found == loaded.end())
    found = loaded.emplace(std::pair(device, &value), load(device, value)).first;
  return found->second;
}

} // namespace gnnc::runtime::run
