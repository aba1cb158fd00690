#include "Arrays.h"

#include "DLPack.h"

#include <algorithm>
#include <pybind11/numpy.h>

namespace gnnc::python {
namespace {

/// `gnnc._torch.native.Hooks`, which says what these are. Null until a tensor has been seen.
struct Torch {
  py::handle tensor, parameter, dtypes, emptyOnCpu, emptyOnGpu, currentDevice, currentStream,
      isCapturing, interceptions, recordsGradients, isAutocasting, autocastTypes, backends,
      toDLPack;
  /// Null in a torch that lacks it. Each tensor is then exported by `toDLPack`, which costs more.
  const dlpack::Exchange *exchange = nullptr;
} torch;

struct Encoding {
  uint8_t dlpackCode, bits;
  char numpyKind;
  int numpyNumber;
};

// In the order of gnnc_dtype_t. NumPy has no bfloat16 of its own.
constexpr std::array<Encoding, 9> kEncodings{{{dlpack::kFloat, 16, 'f', 23},
                                              {dlpack::kBFloat, 16, 0, -1},
                                              {dlpack::kFloat, 32, 'f', 11},
                                              {dlpack::kFloat, 64, 'f', 12},
                                              {dlpack::kBool, 8, 'b', 0},
                                              {dlpack::kInt, 32, 'i', 5},
                                              {dlpack::kInt, 64, 'i', 7},
                                              {dlpack::kInt, 8, 'i', 1},
                                              {dlpack::kUInt, 8, 'u', 2}}};

template <typename Matches>
bool findDtype(gnnc_dtype_t &dtype, Matches matches) {
  size_t index = std::ranges::find_if(kEncodings, matches) - kEncodings.begin();
  if (index == kEncodings.size())
    return false;
  dtype = static_cast<gnnc_dtype_t>(index);
  return true;
}

/// `owner` may get what keeps the shape and the strides alive. Sets a Python error if it fails.
bool describeTensor(py::handle value, dlpack::Tensor &described, py::object &owner) {
  if (torch.exchange)
    return torch.exchange->describe(value.ptr(), &described) == 0;
  owner = py::reinterpret_steal<py::object>(PyObject_CallOneArg(torch.toDLPack.ptr(), value.ptr()));
  void *exported = owner ? PyCapsule_GetPointer(owner.ptr(), dlpack::kExported) : nullptr;
  if (exported)
    described = *static_cast<const dlpack::Tensor *>(exported);
  return exported != nullptr;
}

bool readTensor(py::handle value, ArrayView &view) {
  dlpack::Tensor given;
  py::object owner;
  // This fails for a tensor without plain memory: a sparse, nested or meta one, or one in `vmap`.
  if (!describeTensor(value, given, owner)) {
    PyErr_Clear();
    return false;
  }
  gnnc_tensor_t &tensor = view.tensor;
  auto matches = [&](Encoding each) {
    return each.dlpackCode == given.typeCode && each.bits == given.bits && given.lanes == 1;
  };
  bool isOnGpu = given.deviceType == dlpack::kCuda;
  if ((!isOnGpu && given.deviceType != dlpack::kCpu) || given.rank > GNNC_MAX_RANK ||
      !findDtype(tensor.dtype, matches))
    return false;
  view.place = {true, isOnGpu ? given.device : GNNC_DEVICE_CPU};
  tensor.data = given.data ? given.data + given.byteOffset : nullptr;
  tensor.rank = given.rank;
  std::copy_n(given.shape, given.rank, tensor.shape);
  std::copy_n(given.strides, given.rank, tensor.strides);
  return true;
}

bool readNumPy(const py::array &array, ArrayView &view) {
  gnnc_tensor_t &tensor = view.tensor;
  py::dtype dtype = array.dtype();
  py::ssize_t itemBytes = dtype.itemsize();
  auto matches = [&](Encoding each) {
    return each.numpyKind == dtype.kind() && each.bits == 8 * itemBytes;
  };
  bool isNative = dtype.byteorder() == '=' || dtype.byteorder() == '|';
  if (!isNative || array.ndim() > GNNC_MAX_RANK || !findDtype(tensor.dtype, matches))
    return false;
  view.place = {false, GNNC_DEVICE_CPU};
  tensor.data = const_cast<void *>(array.data());
  tensor.rank = static_cast<int>(array.ndim());
  for (int axis = 0; axis < tensor.rank; ++axis) {
    py::ssize_t stride = array.strides()[axis];
    tensor.shape[axis] = array.shape()[axis];
    // No port accepts -1, so an array whose stride splits an element is copied.
    tensor.strides[axis] = stride % itemBytes ? -1 : stride / itemBytes;
  }
  return true;
}

py::tuple integers(const int64_t *values, int count) {
  py::tuple tuple(count);
  for (int index = 0; index < count; ++index)
    PyTuple_SET_ITEM(tuple.ptr(), index, py::int_(values[index]).release().ptr());
  return tuple;
}

const dlpack::Exchange *exchangeOf(py::handle tensorType) {
  constexpr const char *kName = "dlpack_exchange_api";
  py::object capsule = py::getattr(tensorType, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName))
    return nullptr;
  auto *exchange = static_cast<dlpack::Exchange *>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return exchange->major == 1 && exchange->describe ? exchange : nullptr;
}

void connectTorch(const py::object &hooks) {
  // Leaked, since a call may come from a finaliser while the interpreter ends.
  auto keep = [&](const char *name) { return py::object(hooks.attr(name)).release(); };
  torch = {keep("tensor"),
           keep("parameter"),
           keep("dtypes"),
           keep("empty_on_cpu"),
           keep("empty_on_gpu"),
           keep("current_device"),
           keep("current_stream"),
           keep("is_capturing"),
           keep("interceptions"),
           keep("records_gradients"),
           keep("is_autocasting"),
           keep("autocast_types"),
           keep("backends"),
           keep("to_dlpack"),
           exchangeOf(hooks.attr("tensor"))};
}

bool isIntercepted() {
  return std::ranges::any_of(itemsOf(torch.interceptions),
                             [](py::handle isActive) { return isTrue(invoke(isActive)); });
}

/// None if it takes Python to tell.
py::object eagerBackend(py::handle tensor) {
  ArrayView view;
  py::object backend;
  if (readArray(tensor, view) && view.place.isTorch && !isIntercepted())
    backend = lookUp(torch.backends, py::int_(view.place.device));
  return backend ? backend : py::none();
}

} // namespace

bool readArray(py::handle value, ArrayView &view) {
  if (hasType(value, torch.tensor) || hasType(value, torch.parameter))
    return readTensor(value, view);
  return Py_TYPE(value.ptr()) == py::detail::npy_api::get().PyArray_Type_ &&
         readNumPy(py::reinterpret_borrow<py::array>(value), view);
}

bool isLazilyNegated(py::handle array) {
  static const py::handle name = interned("is_neg");
  return (hasType(array, torch.tensor) || hasType(array, torch.parameter)) &&
         isTrue(invokeMethod(array, name));
}

bool requiresGradient(py::handle tensor) {
  static const py::handle name = interned("requires_grad");
  return isTrue(attribute(tensor, name));
}

py::object allocate(Place place, gnnc_tensor_t &tensor) {
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(tensor.shape[axis], 1), &stride))
      raise(GNNC_OUT_OF_MEMORY, "a result would have more than 2^63 elements");
  }
  if (!place.isTorch) {
    py::array array(py::dtype(kEncodings.at(tensor.dtype).numpyNumber),
                    py::array::ShapeContainer(tensor.shape, tensor.shape + tensor.rank));
    tensor.data = array.mutable_data();
    return array;
  }
  py::object made =
      invoke(place.device == GNNC_DEVICE_CPU ? torch.emptyOnCpu : torch.emptyOnGpu,
             integers(tensor.shape, tensor.rank), integers(tensor.strides, tensor.rank),
             py::handle(itemsOf(torch.dtypes)[tensor.dtype]));
  ArrayView view;
  if (!readArray(made, view) || view.place != place)
    throw std::runtime_error("torch made a tensor of another kind than gnnc asked for");
  tensor.data = view.tensor.data;
  return made;
}

bool isCurrentDevice(int device) {
  return device == GNNC_DEVICE_CPU || toInteger(invoke(torch.currentDevice)) == device;
}

bool isCapturing(int device) {
  return device != GNNC_DEVICE_CPU && isTrue(invoke(torch.isCapturing));
}

py::object currentStream(int device) {
  return device == GNNC_DEVICE_CPU ? py::int_(0) : invoke(torch.currentStream, py::int_(device));
}

bool appendTorchModes(std::vector<py::object> &key) {
  if (!torch.tensor) {
    key.push_back(py::none());
    return true;
  }
  if (isIntercepted())
    return false;
  key.push_back(invoke(torch.recordsGradients));
  key.push_back(isTrue(invoke(torch.isAutocasting)) ? invoke(torch.autocastTypes) : py::none());
  return true;
}

void bindArrays(py::module_ &m) {
  m.def("connect_torch", connectTorch);
  m.def("eager_backend", eagerBackend);
  m.def("describe_array", [](py::handle value) -> py::object {
    ArrayView view;
    if (!readArray(value, view))
      return py::none();
    return py::make_tuple(view.place.isTorch, view.place.device,
                          static_cast<int>(view.tensor.dtype),
                          integers(view.tensor.shape, view.tensor.rank));
  });
}

} // namespace gnnc::python
