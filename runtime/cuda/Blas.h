#ifndef GNNC_RUNTIME_CUDA_BLAS_H
#define GNNC_RUNTIME_CUDA_BLAS_H

#include "task/Task.h"

#include <compare>
#include <span>

namespace gnnc::runtime::cuda {

/// `out[rows, columns] = lhs[rows, depth] * rhs[depth, columns]`, on contiguous row-major matrices.
struct MatmulShape {
  gnnc_dtype_t dtype;
  int64_t rows, columns, depth;
  bool transposeLhs, transposeRhs, allowTf32;
  /// A matrix and a row may be added to the product.
  bool hasAddend, hasBias;

  auto operator<=>(const MatmulShape &) const = default;
};

struct MatmulMemory {
  std::span<std::byte> lhs, rhs, addend, bias, out, scratch;
};

/// The product through cuBLASLt. One shape always gets one algorithm, so results repeat. One that
/// the library refuses for its size is done in pieces. Throws if the memory is too small or is
/// misaligned.
Task matmul(const MatmulShape &shape, const MatmulMemory &memory);

} // namespace gnnc::runtime::cuda

#endif
