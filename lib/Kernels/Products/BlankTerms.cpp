// Repairs a weight's gradient by leaving out the terms that have a blank as a factor. A blank is a
// 0 in a row that only a rewrite made the matmul read; see `Blanks`.
//
// Such a term is 0, unless its other factor is NaN or infinite. So the finite elements of the
// ordinary matmul are already right, and only the others are summed again. Masking an operand
// beforehand would copy all of it at every call.

#include "gnnc/Kernels/Generators.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

namespace mlir::gnn {
namespace {

using arith::CmpFPredicate;

/// Terms are summed in runs of this many, for accuracy, and so that a sum can stop once it is NaN.
constexpr int64_t kRunTerms = 512;
constexpr int64_t kHostWidth = 16, kRowsPerTask = 8;

class BlankTermRemover {
public:
  BlankTermRemover(ProgramBuilder &program, const Matmul &product, Blanks blanks, Value result)
      : product(product), blanks(blanks), rows(product.rows.constant().value_or(0)),
        k(program, "blanks", program.target().hasGpuKernels()), b(k.ops()),
        width(k.onGpu() ? 1 : std::gcd(std::gcd(product.columns, blanks.second), kHostWidth)),
        lhs(matrix(product.lhs, rows, false)), rhs(matrix(product.rhs, product.columns, false)),
        whole(matrix(product.out, product.columns, false)),
        out(matrix(result, product.columns, true)) {}

  void emit() {
    int64_t runs = product.columns / width, points = rows * runs;
    int64_t share = k.onGpu() ? KernelBuilder::kBlockThreads : kRowsPerTask * runs;
    auto emitAt = [&](Index point) {
      Index row = point / runs;
      emitRun(row, point % runs * width);
    };
    Index first = k.blockId() * share;
    if (k.onGpu()) {
      Index point = first + k.threadId();
      k.when(point < points, [&] { emitAt(point); });
    } else {
      k.forEach(first, min(first + share, points), emitAt);
    }
    k.launch(llvm::divideCeilSigned(points, share),
             "where that product is not finite, sums again without the rows that no edge uses");
  }

private:
  Buffer matrix(Value buffer, int64_t columns, bool writable) {
    Layout layout{buffer, product.element, {columns, 1}, 0, elementBytes(product.element)};
    return {k, layout, b.getMultiDimIdentityMap(2), writable};
  }

  Value compare(CmpFPredicate predicate, Value x, double number) {
    return arith::CmpFOp::create(b, predicate, x, k.constant(x.getType(), number));
  }

  void emitRun(Index row, Index column) {
    Run run{{row, column}, width};
    Value known = whole.load(run);
    Value isSpoilt = compare(CmpFPredicate::UEQ, math::AbsFOp::create(b, known),
                             std::numeric_limits<double>::infinity());
    Flag inFirst = row < blanks.first, inSecond = column < blanks.second;
    Flag hasBlanks = inFirst | inSecond;
    auto mended = [&]() -> Values {
      Value total = sum(row, column, inFirst, inSecond, known.getType());
      return {arith::SelectOp::create(b, isSpoilt, total, known)};
    };
    out.store(k.choose(hasBlanks & k.any(isSpoilt), mended, known)[0], run);
  }

  Value sum(Index row, Index column, Flag inFirst, Flag inSecond, Type type) {
    Value zero = k.constant(type, 0);
    auto facing = [&](Value other, Flag mayBeBlank, Value factor) {
      Value isZero = compare(CmpFPredicate::OEQ, other, 0);
      return mayBeBlank.select(arith::SelectOp::create(b, isZero, zero, factor), factor);
    };
    auto addTerm = [&](Index term, ArrayRef<Value> partial) -> Values {
      Value left = k.splat(lhs.load({{term, row}}), width);
      Value right = rhs.load({{term, column}, width});
      Value keptLeft = facing(right, inSecond, left);
      return {k.multiplyAdd(keptLeft, facing(left, inFirst, right), partial[0])};
    };
    Index terms = k.parameter(product.depth);
    auto addRun = [&](Index first, ArrayRef<Value> total) {
      auto longer = [&]() -> Values {
        Value partial = k.fold(first, min(first + kRunTerms, terms), 1, zero, addTerm)[0];
        return {k.add(total[0], partial)};
      };
      return k.choose(k.any(compare(CmpFPredicate::ORD, total[0], 0)), longer, total);
    };
    return k.fold(0, terms, kRunTerms, zero, addRun)[0];
  }

  const Matmul &product;
  Blanks blanks;
  int64_t rows;
  KernelBuilder k;
  Builder &b;
  /// How many adjacent columns are summed as one vector.
  int64_t width;
  Buffer lhs, rhs, whole, out;
};

} // namespace

void emitWithoutBlankTerms(ProgramBuilder &program, const Matmul &product, Blanks blanks,
                           Value out) {
  BlankTermRemover(program, product, blanks, out).emit();
}

} // namespace mlir::gnn
