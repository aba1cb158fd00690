#include "exec/Array.h"

#include "base/Error.h"
#include "base/Tensor.h"
#include "driver/Context.h"

#include <algorithm>
#include <cstring>

namespace gnnc::runtime::run {

/// Between the host and `device`, in either direction. Returns when the bytes have arrived.
static void copy(int device, void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  if (device == GNNC_DEVICE_CPU) {
    std::memcpy(to, from, bytes);
    return;
  }
  cuda::DeviceScope scope(device);
  cuda::check(
      cuda::driver().MemcpyAsync(cuda::addressOf(to), cuda::addressOf(from), bytes, nullptr),
      "copy an array");
  synchronize(device);
}

static void freeOnGpu(int device, void *address) noexcept {
  try {
    cuda::DeviceScope scope(device);
    cuda::driver().MemFree(cuda::addressOf(address));
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the memory went with CUDA.
  }
}

static std::shared_ptr<void> allocate(int device, size_t bytes) {
  constexpr size_t kAlignment = 256;
  bytes = (bytes / kAlignment + 1) * kAlignment;
  if (device == GNNC_DEVICE_CPU) {
    void *address = std::aligned_alloc(kAlignment, bytes);
    if (!address)
      fail(GNNC_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
    return {address, std::free};
  }
  cuda::DeviceScope scope(device);
  CUdeviceptr address = 0;
  cuda::check(cuda::driver().MemAlloc(&address, bytes), "allocate an array");
  return {reinterpret_cast<void *>(address), [device](void *owned) { freeOnGpu(device, owned); }};
}

size_t bytesOf(gnnc_dtype_t dtype, std::span<const int64_t> shape) {
  require(static_cast<unsigned>(dtype) <= GNNC_UINT8, "there is no element type ", dtype);
  require(shape.size() <= GNNC_MAX_RANK, "an array has at most ", GNNC_MAX_RANK, " axes");
  // An empty axis counts as 1 here, as it does in strides.
  int64_t bytes = elementBytes(dtype);
  for (int64_t size : shape) {
    require(size >= 0, "an axis cannot have the size ", size);
    require(!__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes),
            "an array of this shape is too large");
  }
  return std::ranges::count(shape, 0) ? 0 : bytes;
}

Array::Array(int device, gnnc_dtype_t dtype, std::span<const int64_t> shape, const void *elements)
    : place(device), memory(allocate(device, bytesOf(dtype, shape))) {
  view = contiguous(memory.get(), dtype, shape);
  if (elements)
    copy(device, view.data, elements, bytes());
}

size_t Array::bytes() const { return bytesOf(view.dtype, shape()); }

Array Array::prefix(int64_t count) const {
  Array part = *this;
  part.view.shape[0] = count;
  return part;
}

Array Array::row(int64_t index) const {
  Array part = *this;
  part.view = {static_cast<char *>(view.data) + index * view.shape[1] * elementBytes(view.dtype),
               view.dtype,
               1,
               {view.shape[1]},
               {1}};
  return part;
}

Array Array::on(int device) const {
  if (device == place)
    return *this;
  if (place == GNNC_DEVICE_CPU)
    return {device, view.dtype, shape(), view.data};
  Array staged(GNNC_DEVICE_CPU, view.dtype, shape());
  read(staged.view.data);
  return staged.on(device);
}

void Array::read(void *elements) const {
  require(hasLayout(view, 1, 0), "only a contiguous array can be read");
  copy(place, elements, view.data, bytes());
}

std::vector<int64_t> Array::readIndices() const {
  auto readAs = [&]<typename Index>(Index) {
    std::vector<Index> indices(bytes() / sizeof(Index));
    read(indices.data());
    return std::vector<int64_t>(indices.begin(), indices.end());
  };
  require(view.dtype >= GNNC_INT32, "indices must be int32 or int64");
  return view.dtype == GNNC_INT32 ? readAs(int32_t{}) : readAs(int64_t{});
}

void synchronize(int device) {
  if (device == GNNC_DEVICE_CPU)
    return;
  cuda::DeviceScope scope(device);
  cuda::check(cuda::driver().StreamSynchronize(nullptr), "finish its work");
}

} // namespace gnnc::runtime::run
