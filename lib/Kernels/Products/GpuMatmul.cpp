// Generates GPU matmuls where cuBLASLt cannot be used: small ones inside the persistent kernel, and
// those of integers.
//
// They are bound by latency, so the depth is split among threads too. A warp takes four rows and
// eight vectors of columns, and each quarter of the warp sums a quarter of the depth.

#include "gnnc/Kernels/Generators.h"
#include "gnnc/Target/Device.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

namespace mlir::gnn {
namespace {

constexpr int64_t kQuarters = 4, kQuarterLanes = kWarpThreads / kQuarters;

class GpuMatmul {
public:
  GpuMatmul(ProgramBuilder &program, const Matmul &product)
      : product(product), k(program, "matmul", /*onGpu=*/true),
        compute(computeTypeOf(product.element)),
        width(std::gcd(product.columns, Device::kAccessBytes / elementBytes(compute))),
        run(std::gcd(product.depth.constant().value_or(1),
                     Device::kAccessBytes / elementBytes(compute))),
        lhs(matrix(product.lhs, product.rows, product.depth, product.transposeLhs, false)),
        rhs(matrix(product.rhs, product.depth, product.columns, product.transposeRhs, false)),
        out(matrix(product.out, product.rows, product.columns, false, true)) {}

  void emit() {
    int64_t panels = llvm::divideCeilSigned(product.columns, kQuarterLanes * width);
    Index blockStart = k.blockId() * KernelBuilder::kBlockThreads;
    Index thread = blockStart + k.threadId(), rows = k.parameter(product.rows);
    Index warp = thread / kWarpThreads, top = warp / panels * kQuarters;
    k.when(top < rows, [&] {
      Index quarter = thread % kWarpThreads / kQuarterLanes, left = warp % panels * kQuarterLanes;
      Index column = (left + thread % kQuarterLanes) * width;
      // Past the end, a thread repeats the last row or vector, and stores nothing.
      SmallVector<Index> held;
      Index bottom = rows - 1;
      for (int64_t turn : llvm::seq(kQuarters))
        held.push_back(min(top + (quarter ^ turn), bottom));
      Value total = joinQuarters(multiply(held, min(column, product.columns - width), quarter));
      Index row = top + quarter;
      Flag hasRow = row < rows;
      k.when(hasRow & (column < product.columns),
             [&] { out.store(total, {{row, column}, width, width}); });
    });
    Index threads = ceilDiv(product.rows, kQuarters) * (panels * kWarpThreads);
    k.launch(ceilDiv(threads, KernelBuilder::kBlockThreads), "a matrix product");
  }

private:
  Buffer matrix(Value buffer, Index rows, Index columns, bool transposed, bool writable) {
    Index line = transposed ? rows : columns;
    int64_t lineBytes = line.constant().value_or(1) * elementBytes(product.element);
    Layout layout{buffer, product.element, {line, 1}, 0, std::gcd(lineBytes, Device::kAccessBytes)};
    if (transposed)
      std::swap(layout.strides[0], layout.strides[1]);
    return {k, layout, k.ops().getMultiDimIdentityMap(2), writable};
  }

  /// Loads a vector of columns of `rhs` for each of `run` positions from `depth` on. The loads
  /// follow the contiguous axis, so a transposed `rhs` is transposed back in registers.
  Values loadRight(Index depth, Index column) {
    if (!product.transposeRhs)
      return llvm::map_to_vector<6>(llvm::seq(run), [&](int64_t term) {
        return rhs.load({{depth + term, column}, width, width});
      });
    SmallVector<Values> terms(run);
    for (int64_t at : llvm::seq(width)) {
      Value line = rhs.load({{depth, column + at}, run, run, /*axis=*/0});
      for (auto [term, element] : llvm::zip_equal(terms, k.elementsOf(k.splat(line, run))))
        term.push_back(element);
    }
    return llvm::map_to_vector<6>(terms, [&](ArrayRef<Value> term) { return k.vectorFrom(term); });
  }

  /// This quarter's partial sums for `rows`. Each iteration issues all its loads before its
  /// arithmetic.
  Values multiply(ArrayRef<Index> rows, Index column, Index quarter) {
    int64_t stride = kQuarters * run;
    int64_t unroll = product.depth.constant().value_or(1) % (2 * stride) == 0 ? 2 : 1;
    auto step = [&](Index first, ArrayRef<Value> before) {
      Values lefts, rights, sums(before);
      for (int64_t ahead : llvm::seq(unroll)) {
        Index depth = first + ahead * stride;
        for (Index row : rows)
          lefts.push_back(lhs.load({{row, depth}, run, run}));
        rights.append(loadRight(depth, column));
      }
      for (auto [at, left] : llvm::enumerate(lefts)) {
        Value &sum = sums[at % rows.size()];
        for (auto [term, factor] : llvm::enumerate(k.elementsOf(k.splat(left, run))))
          sum = k.multiplyAdd(k.splat(factor, width), rights[at / rows.size() * run + term], sum);
      }
      return sums;
    };
    Values zeros(rows.size(), k.constant(KernelBuilder::vectorOf(compute, width), 0));
    Index begin = quarter * run;
    return k.fold(begin, k.parameter(product.depth), stride * unroll, zeros, step);
  }

  /// Adds the partial sums across the four quarters. In quarter `q`, `sums[i]` belongs to row
  /// `q ^ i`; the quarter ends with the total of row `q`.
  Value joinQuarters(ArrayRef<Value> sums) {
    Value everyLane = k.constant(k.ops().getI32Type(), -1);
    auto exchange = [&](Value mine, Value theirs, int64_t quarters) {
      return k.add(mine, k.forEachElement(theirs, [&](Value element) {
        return k.shuffleXor(element, everyLane, quarters * kQuarterLanes);
      }));
    };
    Value own = exchange(sums[0], sums[2], 2);
    return exchange(own, exchange(sums[1], sums[3], 2), 1);
  }

  const Matmul &product;
  KernelBuilder k;
  Type compute;
  /// The vector widths along the columns and along the depth.
  int64_t width, run;
  Buffer lhs, rhs, out;
};

} // namespace

Matmul Matmul::of(Builder &b, gpugraph::MatmulOp op) {
  auto size = [&](Value rule) {
    auto constant = rule.getDefiningOp<arith::ConstantIntOp>();
    return constant ? Index(constant.value()) : Index(b, rule);
  };
  return {.lhs = op.getLhs(),
          .rhs = op.getRhs(),
          .out = op.getOut(),
          .element = op.getElement(),
          .rows = size(op.getRows()),
          .depth = size(op.getDepth()),
          .columns = size(op.getColumns()).constant().value_or(0),
          .transposeLhs = op.getTransposeLhs(),
          .transposeRhs = op.getTransposeRhs()};
}

void emitGpuMatmul(ProgramBuilder &program, const Matmul &product) {
  GpuMatmul(program, product).emit();
}

} // namespace mlir::gnn
