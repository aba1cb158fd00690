#ifndef GNNC_RUNTIME_EXEC_ARRAY_H
#define GNNC_RUNTIME_EXEC_ARRAY_H

#include "base/Shared.h"
#include "gnnc/runtime.h"

#include <memory>
#include <span>
#include <vector>

namespace gnnc::runtime::run {

/// An array on a device. Copies share its memory.
class GNNC_SHARED Array {
public:
  Array() = default;
  /// Memory that `owner` keeps alive, or that is borrowed if there is none.
  Array(int device, const gnnc_tensor_t &tensor, std::shared_ptr<void> owner = nullptr)
      : place(device), view(tensor), memory(std::move(owner)) {}
  /// In the runtime's own memory: contiguous, and a copy of `elements` on the host if there are
  /// any.
  Array(int device, gnnc_dtype_t dtype, std::span<const int64_t> shape,
        const void *elements = nullptr);

  int device() const { return place; }
  const gnnc_tensor_t &tensor() const { return view; }
  std::span<const int64_t> shape() const { return {view.shape, static_cast<size_t>(view.rank)}; }
  size_t bytes() const;
  void *owner() const { return memory.get(); }

  /// The first `count` entries of axis 0.
  Array prefix(int64_t count) const;
  /// One row of a contiguous matrix.
  Array row(int64_t index) const;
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
