#ifndef GNNC_RUNTIME_CUDA_BLAS_H
#define GNNC_RUNTIME_CUDA_BLAS_H

#include "cuda/Driver.h"
#include "gnnc/types.h"

#include <compare>
#include <span>

namespace gnnc::runtime::cuda {

/// `out[rows, columns] = lhs[rows, depth] * rhs[depth, columns]`, on contiguous row-major matrices.
struct MatmulShape {
  gnnc_dtype_t dtype;
  int64_t rows, columns, depth;
  bool transposeLhs, transposeRhs, allowTf32;

  auto operator<=>(const MatmulShape &) const = default;
};

/// Enqueues the product through cuBLASLt. One shape always gets one algorithm, so results repeat.
void matmul(const DeviceScope &device, const MatmulShape &shape, const void *lhs, const void *rhs,
            void *out, std::span<std::byte> scratch, CUstream stream);

} // namespace gnnc::runtime::cuda

#endif
