#include "cuda/Blas.h"

#include "base/Error.h"
#include "base/Tensor.h"
#include "cuda/Abi.h"

#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>

namespace gnnc::runtime::cuda {
namespace {

/// The plans are dropped when there are this many.
constexpr size_t kMaxPlans = 1024;
/// A product is not refused for a length below this, so cutting it further would not help.
constexpr int64_t kShortestCut = 1 << 16;
/// Pieces start at multiples of this, which keeps their addresses aligned.
constexpr int64_t kCutMultiple = 256;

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

/// False if the library will not take the call's sizes.
bool isAccepted(int status) {
  if (status == abi::kNotSupported || status == abi::kInvalidValue)
    return false;
  expect(status);
  return true;
}

int64_t alignmentOfRows(int64_t columns, gnnc_dtype_t dtype) {
  return std::gcd(columns * elementBytes(dtype), 16);
}

using Owned = std::shared_ptr<void>;

template <typename Create, typename... Arguments>
Owned make(Create create, int (*destroy)(abi::Handle), Arguments... arguments) {
  abi::Handle handle = nullptr;
  expect(create(&handle, arguments...));
  return {handle, destroy};
}

/// A product, or a block of a larger one whose matrices' rows are these many elements apart.
struct Piece {
  MatmulShape shape;
  int64_t lhsPitch, rhsPitch, outPitch;
  size_t scratchBytes;

  auto operator<=>(const Piece &) const = default;
};

/// cuBLASLt's matrices are column-major, so it computes the transposed product: A is `rhs`, B is
/// `lhs`.
Owned describe(const MatmulShape &shape, const void *bias) {
  const abi::BlasLt &api = blas();
  bool isDouble = shape.dtype == GNNC_FLOAT64,
       isTf32 = shape.allowTf32 && shape.dtype == GNNC_FLOAT32;
  int compute = isDouble ? abi::kCompute64 : isTf32 ? abi::kComputeTf32 : abi::kCompute32;
  Owned product = make(api.MatmulDescCreate, api.MatmulDescDestroy, compute,
                       isDouble ? abi::kFloat64 : abi::kFloat32);
  auto set = [&](int attribute, auto value) {
    expect(api.MatmulDescSetAttribute(product.get(), attribute, static_cast<const void *>(&value),
                                      sizeof value));
  };
  set(abi::kTransposeA, int32_t{shape.transposeRhs});
  set(abi::kTransposeB, int32_t{shape.transposeLhs});
  set(abi::kEpilogue, shape.hasBias ? abi::kBias : abi::kNoEpilogue);
  set(abi::kBiasPointer, bias);
  return product;
}

struct Plan {
  abi::Handle library;
  Owned product, a, b, out;
  abi::Heuristic choice{};
  bool hasAlgorithm = false;

  /// It asks the library for an algorithm, unless it takes that of a `similar` plan.
  Plan(abi::Handle library, const Piece &piece, const Plan *similar = nullptr) : library(library) {
    const abi::BlasLt &api = blas();
    const MatmulShape &shape = piece.shape;
    int type =
        std::array{abi::kFloat16, abi::kBFloat16, abi::kFloat32, abi::kFloat64}.at(shape.dtype);
    // The choice of an algorithm reads only the alignment from a bias's address.
    intptr_t leastAligned = shape.hasBias ? alignmentOfRows(piece.outPitch, shape.dtype) : 0;
    product = describe(shape, std::bit_cast<const void *>(leastAligned));

    Owned preference = make(api.MatmulPreferenceCreate, api.MatmulPreferenceDestroy);
    auto prefer = [&](int attribute, auto value) {
      expect(api.MatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
    };
    auto layout = [&](int64_t rows, int64_t columns, int64_t pitch, bool transposed,
                      std::initializer_list<int> alignments) {
      if (transposed)
        std::swap(rows, columns);
      for (int attribute : alignments)
        prefer(attribute, static_cast<uint32_t>(alignmentOfRows(pitch, shape.dtype)));
      return make(api.MatrixLayoutCreate, api.MatrixLayoutDestroy, type, columns, rows, pitch);
    };
    a = layout(shape.depth, shape.columns, piece.rhsPitch, shape.transposeRhs, {abi::kAlignmentA});
    b = layout(shape.rows, shape.depth, piece.lhsPitch, shape.transposeLhs, {abi::kAlignmentB});
    out = layout(shape.rows, shape.columns, piece.outPitch, false,
                 {abi::kAlignmentC, abi::kAlignmentD});
    prefer(abi::kMaxWorkspace, uint64_t{piece.scratchBytes});
    // The other ways to split a long sum add in the output's type.
    prefer(abi::kReductionSchemes, abi::kReduceInComputeType);

    if (similar) {
      choice = similar->choice;
      hasAlgorithm = similar->hasAlgorithm;
      return;
    }
    int found = 0;
    hasAlgorithm =
        isAccepted(api.MatmulAlgoGetHeuristic(library, product.get(), a.get(), b.get(), out.get(),
                                              out.get(), preference.get(), 1, &choice, &found)) &&
        found > 0;
  }
};

/// Asking for an algorithm takes longer than launching it, and mini-batches never repeat a count of
/// rows. So all counts that agree in their first bits take the algorithm of one of them. That one
/// is odd, so that nothing relies on a divisor.
Piece typicalOf(Piece piece) {
  constexpr int kKeptBits = 4;
  constexpr int64_t kFewestRows = 512;
  MatmulShape &shape = piece.shape;
  int64_t &rows = shape.transposeLhs ? shape.depth : shape.rows;
  if (rows <= kFewestRows || (shape.transposeLhs && shape.transposeRhs))
    return piece;
  int64_t rest = (int64_t{1} << (std::bit_width(static_cast<uint64_t>(rows)) - kKeptBits)) - 1;
  if (rows & rest)
    rows |= rest;
  return piece;
}

/// The library's choice depends on the multiprocessors of the current context.
Plan planFor(const Piece &piece) {
  struct PerContext {
    abi::Handle library = nullptr;
    std::map<Piece, Plan> plans;
  };
  static std::mutex mutex;
  static auto *contexts = new std::map<const Context *, PerContext>;

  std::lock_guard lock(mutex);
  PerContext &state = (*contexts)[&currentContext()];
  if (!state.library)
    expect(blas().Create(&state.library));
  if (state.plans.size() > kMaxPlans)
    state.plans.clear();
  return state.plans.try_emplace(piece, state.library, piece).first->second;
}

struct Operands {
  std::byte *lhs, *rhs, *addend, *bias, *out, *scratch;
};

bool tryToMultiply(const Piece &piece, Plan plan, Operands at, void *stream) {
  const MatmulShape &shape = piece.shape;
  // Other threads share the plan's own description.
  if (shape.hasBias)
    plan.product = describe(shape, at.bias);
  constexpr double kOneDouble = 1, kZero = 0;
  constexpr float kOneFloat = 1;
  const void *one =
      shape.dtype == GNNC_FLOAT64 ? static_cast<const void *>(&kOneDouble) : &kOneFloat;
  return plan.hasAlgorithm &&
         isAccepted(blas().Matmul(plan.library, plan.product.get(), one, at.rhs, plan.a.get(),
                                  at.lhs, plan.b.get(), shape.hasAddend ? one : &kZero,
                                  shape.hasAddend ? at.addend : at.out, plan.out.get(), at.out,
                                  plan.out.get(), plan.choice.algorithm.data(), at.scratch,
                                  piece.scratchBytes, stream));
}

bool tryToMultiply(const Piece &piece, Operands at, void *stream) {
  // Its kernels count rows and columns in 32 bits.
  const MatmulShape &shape = piece.shape;
  if (std::max({shape.rows, shape.columns, shape.depth}) > INT32_MAX / 2)
    return false;
  if (Piece typical = typicalOf(piece); typical != piece) {
    Plan similar = planFor(typical);
    if (tryToMultiply(piece, Plan(similar.library, piece, &similar), at, stream))
      return true;
  }
  return tryToMultiply(piece, planFor(piece), at, stream);
}

/// Halves the longest side for as long as the library refuses.
void multiply(const Piece &piece, Operands at, void *stream) {
  if (tryToMultiply(piece, at, stream))
    return;
  const MatmulShape &shape = piece.shape;
  auto side = std::max({&MatmulShape::rows, &MatmulShape::columns, &MatmulShape::depth},
                       [&](auto a, auto b) { return shape.*a < shape.*b; });
  if (shape.*side < kShortestCut)
    fail(GNNC_DEVICE_ERROR, "cuBLASLt has no algorithm for a product of ", shape.rows, " x ",
         shape.depth, " and ", shape.depth, " x ", shape.columns, ", whose rows are ",
         piece.lhsPitch, " and ", piece.rhsPitch, " elements apart");
  Piece first = piece, second = piece;
  int64_t cut = first.shape.*side = shape.*side / 2 / kCutMultiple * kCutMultiple;
  second.shape.*side -= cut;
  multiply(first, at, stream);

  int64_t bytes = cut * elementBytes(shape.dtype);
  auto skipResults = [&](int64_t distance) {
    at.out += distance;
    at.addend += shape.hasAddend ? distance : 0;
  };
  if (side == &MatmulShape::rows) {
    at.lhs += bytes * (shape.transposeLhs ? 1 : piece.lhsPitch);
    skipResults(bytes * piece.outPitch);
  } else if (side == &MatmulShape::columns) {
    at.rhs += bytes * (shape.transposeRhs ? piece.rhsPitch : 1);
    at.bias += shape.hasBias ? bytes : 0;
    skipResults(bytes);
  } else {
    at.lhs += bytes * (shape.transposeLhs ? piece.lhsPitch : 1);
    at.rhs += bytes * (shape.transposeRhs ? 1 : piece.rhsPitch);
    at.addend = at.out;
    second.shape.hasAddend = true;
    second.shape.hasBias = false;
  }
  multiply(second, at, stream);
}

/// Without padding, since tasks are compared by their bytes.
struct Call {
  int64_t dtype, rows, columns, depth;
  bool transposeLhs, transposeRhs, allowTf32, hasAddend, hasBias;
  std::array<bool, 3> unused;
  Operands operands;
  size_t scratchBytes;
};

int enqueue(void *, const void *arguments, void *stream) {
  Call call{};
  std::memcpy(&call, arguments, sizeof call);
  Piece whole{.shape = {static_cast<gnnc_dtype_t>(call.dtype), call.rows, call.columns, call.depth,
                        call.transposeLhs, call.transposeRhs, call.allowTf32, call.hasAddend,
                        call.hasBias},
              .lhsPitch = call.transposeLhs ? call.rows : call.depth,
              .rhsPitch = call.transposeRhs ? call.depth : call.columns,
              .outPitch = call.columns,
              .scratchBytes = call.scratchBytes};
  multiply(whole, call.operands, stream);
  return 0;
}

} // namespace

Task matmul(const MatmulShape &shape, const MatmulMemory &given) {
  auto [lhs, rhs, addend, bias, out, scratch] = given;
  int64_t bytes = elementBytes(shape.dtype);
  auto isAligned = [](std::span<std::byte> memory, int64_t alignment) {
    return reinterpret_cast<uintptr_t>(memory.data()) % alignment == 0;
  };
  auto checkMatrix = [&](std::span<std::byte> memory, int64_t rows, int64_t columns,
                         bool transposed) {
    if (rows == 0 || columns == 0)
      return;
    require(rows <= std::ssize(memory) / bytes / columns, "a matrix of ", rows, " x ", columns,
            " does not fit its buffer of ", memory.size(), " bytes");
    int64_t alignment = alignmentOfRows(transposed ? rows : columns, shape.dtype);
    require(isAligned(memory, alignment), "a matrix of ", rows, " x ", columns,
            " must be aligned to ", alignment, " bytes");
  };
  checkMatrix(lhs, shape.rows, shape.depth, shape.transposeLhs);
  checkMatrix(rhs, shape.depth, shape.columns, shape.transposeRhs);
  checkMatrix(addend, shape.hasAddend ? shape.rows : 0, shape.columns, false);
  checkMatrix(bias, shape.hasBias ? 1 : 0, shape.columns, false);
  checkMatrix(out, shape.rows, shape.columns, false);
  require(shape.depth > 0 || !(shape.hasAddend || shape.hasBias),
          "nothing can be added to a product of no terms");
  require(isAligned(scratch, 256), "a product's scratch memory must be aligned to 256 bytes");
  if (shape.rows == 0 || shape.columns == 0 || shape.depth == 0)
    return task::Fill{out.data(), static_cast<size_t>(shape.rows * shape.columns * bytes), 0, 1};

  Call call{shape.dtype,
            shape.rows,
            shape.columns,
            shape.depth,
            shape.transposeLhs,
            shape.transposeRhs,
            shape.allowTf32,
            shape.hasAddend,
            shape.hasBias,
            {},
            {lhs.data(), rhs.data(), addend.data(), bias.data(), out.data(), scratch.data()},
            scratch.size()};
  return task::Library{enqueue, nullptr, {reinterpret_cast<const char *>(&call), sizeof call}};
}

} // namespace gnnc::runtime::cuda
