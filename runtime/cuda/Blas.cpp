#include "cuda/Blas.h"

#include "core/Error.h"
#include "core/Tensor.h"
#include "cuda/Abi.h"

#include <map>
#include <memory>
#include <mutex>
#include <numeric>

namespace gnnc::runtime::cuda {
namespace {

/// Mini-batches bring a new shape at every step, so the plans are dropped when there are this many.
constexpr size_t kMaxPlans = 1024;

const abi::BlasLt &blas() {
  static const abi::BlasLt api = [] {
    Library library = openNvidiaLibrary("libcublasLt");
    abi::BlasLt bound{};
#define GNNC_BIND(name) library.bind(bound.name, "cublasLt" #name)
    GNNC_BIND(Create);
    GNNC_BIND(GetStatusString);
    GNNC_BIND(MatmulDescCreate);
    GNNC_BIND(MatmulDescDestroy);
    GNNC_BIND(MatmulDescSetAttribute);
    GNNC_BIND(MatrixLayoutCreate);
    GNNC_BIND(MatrixLayoutDestroy);
    GNNC_BIND(MatmulPreferenceCreate);
    GNNC_BIND(MatmulPreferenceDestroy);
    GNNC_BIND(MatmulPreferenceSetAttribute);
    GNNC_BIND(MatmulAlgoGetHeuristic);
    GNNC_BIND(Matmul);
#undef GNNC_BIND
    return bound;
  }();
  return api;
}

void expect(int status) {
  if (status != 0)
    fail(GNNC_DEVICE_ERROR, "cuBLASLt failed: ", blas().GetStatusString(status));
}

using Owned = std::shared_ptr<void>;

template <typename Create, typename... Arguments>
Owned make(Create create, int (*destroy)(abi::Handle), Arguments... arguments) {
  abi::Handle handle = nullptr;
  expect(create(&handle, arguments...));
  return {handle, destroy};
}

/// cuBLASLt's matrices are column-major, so it computes the transposed product: A is `rhs`, B is
/// `lhs`.
struct Plan {
  abi::Handle library;
  Owned product, a, b, out;
  abi::Heuristic choice{};

  Plan(abi::Handle library, const MatmulShape &shape, uint64_t scratchBytes) : library(library) {
    const abi::BlasLt &api = blas();
    int type =
        std::array{abi::kFloat16, abi::kBFloat16, abi::kFloat32, abi::kFloat64}.at(shape.dtype);
    bool isDouble = shape.dtype == GNNC_FLOAT64,
         isTf32 = shape.allowTf32 && shape.dtype == GNNC_FLOAT32;
    int compute = isDouble ? abi::kCompute64 : isTf32 ? abi::kComputeTf32 : abi::kCompute32;
    product = make(api.MatmulDescCreate, api.MatmulDescDestroy, compute,
                   isDouble ? abi::kFloat64 : abi::kFloat32);
    for (auto [attribute, value] : {std::pair<int, int32_t>{abi::kTransposeA, shape.transposeRhs},
                                    {abi::kTransposeB, shape.transposeLhs}})
      expect(api.MatmulDescSetAttribute(product.get(), attribute, &value, sizeof value));

    Owned preference = make(api.MatmulPreferenceCreate, api.MatmulPreferenceDestroy);
    auto prefer = [&](int attribute, auto value) {
      expect(api.MatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
    };
    auto layout = [&](int64_t rows, int64_t columns, bool transposed,
                      std::initializer_list<int> alignments) {
      if (transposed)
        std::swap(rows, columns);
      for (int attribute : alignments)
        prefer(attribute, static_cast<uint32_t>(std::gcd(columns * elementBytes(shape.dtype), 16)));
      return make(api.MatrixLayoutCreate, api.MatrixLayoutDestroy, type, columns, rows, columns);
    };
    a = layout(shape.depth, shape.columns, shape.transposeRhs, {abi::kAlignmentA});
    b = layout(shape.rows, shape.depth, shape.transposeLhs, {abi::kAlignmentB});
    out = layout(shape.rows, shape.columns, false, {abi::kAlignmentC, abi::kAlignmentD});
    prefer(abi::kMaxWorkspace, scratchBytes);
    // The other ways to split a long sum add in the output's type.
    prefer(abi::kReductionSchemes, abi::kReduceInComputeType);

    int found = 0;
    expect(api.MatmulAlgoGetHeuristic(library, product.get(), a.get(), b.get(), out.get(),
                                      out.get(), preference.get(), 1, &choice, &found));
    if (found == 0)
      fail(GNNC_DEVICE_ERROR, "cuBLASLt has no algorithm for a product of ", shape.rows, " x ",
           shape.depth, " and ", shape.depth, " x ", shape.columns);
  }
};

Plan planFor(int device, const MatmulShape &shape, size_t scratchBytes) {
  struct PerDevice {
    abi::Handle library = nullptr;
    std::map<std::pair<MatmulShape, size_t>, Plan> plans;
  };
  static std::mutex mutex;
  static auto *devices = new std::map<int, PerDevice>;

  std::lock_guard lock(mutex);
  PerDevice &state = (*devices)[device];
  if (!state.library)
    expect(blas().Create(&state.library));
  if (state.plans.size() > kMaxPlans)
    state.plans.clear();
  return state.plans.try_emplace({shape, scratchBytes}, state.library, shape, scratchBytes)
      .first->second;
}

} // namespace

void matmul(const DeviceScope &device, const MatmulShape &shape, const void *lhs, const void *rhs,
            void *out, std::span<std::byte> scratch, CUstream stream) {
  size_t outBytes = shape.rows * shape.columns * elementBytes(shape.dtype);
  if (outBytes == 0)
    return;
  if (shape.depth == 0)
    return check(driver().MemsetD8Async(reinterpret_cast<CUdeviceptr>(out), 0, outBytes, stream),
                 "clear a product");

  // The library loads its kernels when they are first used.
  RelaxedCapture relaxed;
  Plan plan = planFor(device.ordinal(), shape, scratch.size());
  constexpr double kOneDouble = 1, kZero = 0;
  constexpr float kOneFloat = 1;
  const void *one =
      shape.dtype == GNNC_FLOAT64 ? static_cast<const void *>(&kOneDouble) : &kOneFloat;
  expect(blas().Matmul(plan.library, plan.product.get(), one, rhs, plan.a.get(), lhs, plan.b.get(),
                       &kZero, out, plan.out.get(), out, plan.out.get(),
                       plan.choice.algorithm.data(), scratch.data(), scratch.size(), stream));
}

} // namespace gnnc::runtime::cuda
