// Checks of the arrays that a caller lends.

#ifndef GNNC_RUNTIME_BASE_TENSOR_H
#define GNNC_RUNTIME_BASE_TENSOR_H

#include "gnnc/runtime.h"

#include <span>
#include <string>

namespace gnnc::runtime {

int64_t elementBytes(gnnc_dtype_t dtype);

inline std::span<const int64_t> shapeOf(const gnnc_tensor_t &tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

/// Such as "[2, 3]".
std::string describe(std::span<const int64_t> shape);

gnnc_tensor_t contiguous(void *data, gnnc_dtype_t dtype, std::span<const int64_t> shape);

/// Bytes from the first element to just past the last.
int64_t spannedBytes(const gnnc_tensor_t &tensor);

void checkTypeAndShape(std::string_view name, const gnnc_tensor_t &tensor, gnnc_dtype_t dtype,
                       std::span<const int64_t> shape);

/// Whether the tensor is aligned, and contiguous after its first `freeAxes` axes.
bool hasLayout(const gnnc_tensor_t &tensor, int alignment, int freeAxes);

void checkWorkspace(const gnnc_context_t &context, size_t neededBytes);

} // namespace gnnc::runtime

#endif
