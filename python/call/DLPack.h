// The part of DLPack 1.3 through which torch describes a tensor.

#ifndef GNNC_PYTHON_CALL_DLPACK_H
#define GNNC_PYTHON_CALL_DLPACK_H

#include <cstdint>

namespace gnnc::python::dlpack {

constexpr int32_t kCpu = 1, kCuda = 2;
constexpr uint8_t kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6;

struct Tensor {
  char *data;
  int32_t deviceType, device, rank;
  uint8_t typeCode, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byteOffset;
};

/// The name of the capsule in which any release of torch exports a tensor. It starts with a Tensor.
constexpr const char *kExported = "dltensor";

/// What the capsule `__dlpack_c_exchange_api__` holds.
struct Exchange {
  uint32_t major, minor;
  void *previous, *allocate, *exportOwned, *importOwned;
  /// Returns 0, or else sets a Python error. May be null.
  int (*describe)(void *object, Tensor *tensor);
};

} // namespace gnnc::python::dlpack

#endif
