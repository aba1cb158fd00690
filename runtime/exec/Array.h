#ifndef GNNC_RUNTIME_EXEC_ARRAY_H
#define GNNC_RUNTIME_EXEC_ARRAY_H

#include "gnnc/runtime.h"

#include <memory>
#include <span>
#include <vector>

namespace gnnc::runtime::run {

/// An array on a device. Copies share its memory.
class Array {
public:
  Array() = default;
  /// Borrows the memory.
  Array(int device, const gnnc_tensor_t &tensor);
  /// Contiguous, and a copy of `elements` on the host if there are any.
  Array(int device, gnnc_dtype_t dtype, const std::vector<int64_t> &shape,
        const void *elements = nullptr);
  static Array ofIndices(int device, gnnc_dtype_t dtype, const std::vector<int64_t> &indices);
  static Array ofBytes(int device, size_t bytes);

  int device() const { return place; }
  const gnnc_tensor_t &tensor() const { return view; }
  std::span<const int64_t> shape() const { return {view.shape, static_cast<size_t>(view.rank)}; }
  size_t bytes() const;

  /// Elements `first` to `first + count` of a contiguous array, as one axis.
  Array slice(int64_t first, int64_t count) const;
  /// A contiguous array on `device`, which may be this one.
  Array on(int device) const;

  /// These wait for the device, and need a contiguous array.
  void read(void *elements) const;
  std::vector<int64_t> readIndices() const;

private:
  int place = GNNC_DEVICE_CPU;
  gnnc_tensor_t view{};
  std::shared_ptr<void> memory;
};

/// Waits for the work that was enqueued on the device's legacy default stream.
void synchronize(int device);

/// The size of a contiguous array. Throws if there cannot be one like it.
size_t bytesOf(gnnc_dtype_t dtype, std::span<const int64_t> shape);

} // namespace gnnc::runtime::run

#endif
