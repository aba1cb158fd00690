#include "base/Tensor.h"

#include "base/Error.h"
#include "format/Elements.h"

#include <algorithm>

namespace gnnc::runtime {

static std::string_view nameOf(gnnc_dtype_t dtype) {
  return static_cast<unsigned>(dtype) < format::kTypesInMemory ? format::describe(dtype).name
                                                               : "an unknown type";
}

std::string describe(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

int64_t elementBytes(gnnc_dtype_t dtype) { return format::describe(dtype).bytes; }

gnnc_tensor_t contiguous(void *data, gnnc_dtype_t dtype, std::span<const int64_t> shape) {
  gnnc_tensor_t tensor{data, dtype, static_cast<int>(shape.size())};
  for (int64_t axis = tensor.rank - 1, step = 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return tensor;
}

int64_t spannedBytes(const gnnc_tensor_t &tensor) {
  if (std::count(tensor.shape, tensor.shape + tensor.rank, 0))
    return 0;
  int64_t last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis)
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return (last + 1) * elementBytes(tensor.dtype);
}

void checkTypeAndShape(std::string_view name, const gnnc_tensor_t &tensor, gnnc_dtype_t dtype,
                       std::span<const int64_t> shape) {
  require(tensor.dtype == dtype, name, " must be ", nameOf(dtype), ", but is ",
          nameOf(tensor.dtype));
  require(tensor.rank == std::ssize(shape), name, " must have ", shape.size(), " axes, but has ",
          tensor.rank);
  std::span actual(tensor.shape, shape.size());
  if (!std::ranges::equal(actual, shape))
    fail(GNNC_INVALID_ARGUMENT, name, " must have shape ", describe(shape), ", but has ",
         describe(actual));
}

bool hasLayout(const gnnc_tensor_t &tensor, int alignment, int freeAxes) {
  if (std::count(tensor.shape, tensor.shape + tensor.rank, 0))
    return true;
  if (!tensor.data || reinterpret_cast<uintptr_t>(tensor.data) % alignment != 0)
    return false;
  int64_t packed = 1,
          alignedElements = std::max<int64_t>(alignment / elementBytes(tensor.dtype), 1);
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    int64_t stride = tensor.strides[axis];
    bool fits = axis < freeAxes ? stride >= 0 && stride % alignedElements == 0 : stride == packed;
    if ((!fits && tensor.shape[axis] > 1) ||
        __builtin_mul_overflow(packed, tensor.shape[axis], &packed))
      return false;
  }
  return true;
}

void checkWorkspace(const gnnc_context_t &context, size_t neededBytes) {
  if (neededBytes == 0)
    return;
  size_t alignment = context.device == GNNC_DEVICE_CPU ? 16 : 256;
  require(context.workspace && context.workspace_bytes >= neededBytes, "the workspace must have ",
          neededBytes, " bytes, but has ", context.workspace ? context.workspace_bytes : 0);
  require(reinterpret_cast<uintptr_t>(context.workspace) % alignment == 0,
          "the workspace must be aligned to ", alignment, " bytes");
}

} // namespace gnnc::runtime
