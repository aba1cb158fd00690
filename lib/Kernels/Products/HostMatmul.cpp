// Generates matmuls for the CPU. One operand is small and static, so a tile of the result can stay
// in registers with no packing of either operand.

#include "gnnc/Kernels/Generators.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {
namespace {

/// Tiles of rows in one task.
constexpr int64_t kTilesPerTask = 16;
/// A weight's gradient sums over many rows. They are split among at most `kMaxPartials` partial
/// results, and added `kBlockDepth` rows at a time so that those rows stay in the cache.
constexpr int64_t kMaxPartials = 32;
constexpr int64_t kBlockDepth = 64;

class HostMatmul {
public:
  HostMatmul(ProgramBuilder &program, const Matmul &product)
      : program(program), product(product), compute(computeTypeOf(product.element)) {
    // Accumulators take three quarters of the registers; the rest hold one row of `rhs`.
    const Target &target = program.target();
    int64_t lanes = target.hostVectorBytes() / elementBytes(compute);
    int64_t registers = target.hostVectorRegisters();
    tileColumns = llvm::bit_floor<uint64_t>(std::min(product.columns, lanes * registers / 8));
    tileRows = std::min<int64_t>(registers * 3 / 4 / llvm::divideCeilSigned(tileColumns, lanes), 8);
    // LLVM keeps a vector in registers across a loop only if its width is a power of two.
    lastColumns = llvm::PowerOf2Ceil(product.columns % tileColumns);
    partialColumns = product.columns / tileColumns * tileColumns + lastColumns;
  }

  /// For a matmul whose long axis is `rows`, as in a linear layer. Each task takes a run of rows.
  void emitLinear() {
    KernelBuilder k(program, "matmul", /*onGpu=*/false);
    Index rows = k.parameter(product.rows), depth = k.parameter(product.depth);
    Factors factors = bindFactors(k);
    Buffer out = matrix(k, product.out, product.element, product.columns, 1, /*writable=*/true);
    Index first = k.blockId() * (kTilesPerTask * tileRows);
    forEachTile(k, first, min(first + kTilesPerTask * tileRows, rows), [&](const Tile &tile) {
      Values sums = multiply(k, factors, tile, 0, depth);
      for (auto [row, sum] : llvm::zip_equal(tile.rows, sums))
        out.store(sum, tile.run(row));
    });
    k.launch(ceilDiv(product.rows, kTilesPerTask * tileRows), summary("multiplies by"));
  }

  /// For a matmul whose long axis is `depth`, as in a weight's gradient. Tasks sum runs of the
  /// depth, and a join adds their results in order.
  void emitOuterSum() {
    Index hostPartials = max(min(ceilDiv(product.depth, 8 * kBlockDepth), kMaxPartials), 1);
    Value partials =
        program.allocate(hostPartials * product.rows * (partialColumns * elementBytes(compute)));
    emitPartialSums(partials, hostPartials);

    KernelBuilder k(program, "join", /*onGpu=*/false);
    Buffer in = matrix(k, partials, compute, partialColumns, 1, /*writable=*/false);
    Buffer out = matrix(k, product.out, product.element, product.columns, 1, /*writable=*/true);
    Index count = k.parameter(hostPartials), first = k.blockId() * (kTilesPerTask * tileRows);
    forEachTile(
        k, first, min(first + kTilesPerTask * tileRows, product.rows), [&](const Tile &tile) {
          Values sums =
              k.fold(0, count, 1, zeros(k, tile), [&](Index partial, ArrayRef<Value> before) {
                Values after;
                for (auto [row, sum] : llvm::zip_equal(tile.rows, before))
                  after.push_back(k.add(sum, in.load(tile.ownRun(partial * product.rows + row))));
                return after;
              });
          for (auto [row, sum] : llvm::zip_equal(tile.rows, sums))
            out.store(sum, tile.run(row));
        });
    k.launch(ceilDiv(product.rows, kTilesPerTask * tileRows), "combines partial results in order");
  }

private:
  struct Factors {
    Buffer lhs, rhs;
  };

  /// A tile of the result. Rows past the end repeat the last row, and the last tile's columns may
  /// overlap the tile before. Both only compute and store the same values twice.
  struct Tile {
    SmallVector<Index> rows;
    Index column, ownColumn;
    int64_t width;

    Run run(Index row) const { return {{row, column}, width}; }
    /// The tile's place in a partial result. Those are accumulated in memory, so there tiles must
    /// not overlap.
    Run ownRun(Index row) const { return {{row, ownColumn}, width}; }
  };

  void emitPartialSums(Value partials, Index hostPartials) {
    KernelBuilder k(program, "outer_sum", /*onGpu=*/false);
    Factors factors = bindFactors(k);
    Buffer out = matrix(k, partials, compute, partialColumns, 1, /*writable=*/true);
    Index rowTasks = ceilDiv(product.rows, kTilesPerTask * tileRows);
    Index partial = k.blockId() / rowTasks;
    Index first = k.blockId() % rowTasks * (kTilesPerTask * tileRows);
    Index last = min(first + kTilesPerTask * tileRows, product.rows);
    Index length = k.parameter(ceilDiv(product.depth, hostPartials));
    Index begin = partial * length, base = partial * product.rows;
    Index end = min(begin + length, k.parameter(product.depth));

    // Run at least one iteration, so that the partial result is initialised even if its range is
    // empty.
    k.fold(begin, max(end, begin + 1), kBlockDepth, {}, [&](Index block, ArrayRef<Value>) {
      forEachTile(k, first, last, [&](const Tile &tile) {
        Values sums = multiply(k, factors, tile, block, min(block + kBlockDepth, end));
        Values earlier = k.choose(begin < block, [&] {
          return llvm::map_to_vector(tile.rows,
                                     [&](Index row) { return out.load(tile.ownRun(base + row)); });
        });
        for (auto [row, sum, before] : llvm::zip_equal(tile.rows, sums, earlier))
          out.store(k.add(before, sum), tile.ownRun(base + row));
      });
      return Values();
    });
    k.launch(hostPartials * rowTasks, summary("sums outer products into"));
  }

  static Buffer matrix(KernelBuilder &k, Value buffer, Type element, Index rowStride,
                       Index columnStride, bool writable) {
    Layout layout{buffer, element, {rowStride, columnStride}, 0, elementBytes(element)};
    return {k, layout, k.ops().getMultiDimIdentityMap(2), writable};
  }

  Factors bindFactors(KernelBuilder &k) const {
    auto bind = [&](Value buffer, Index rows, Index columns, bool transposed) {
      return matrix(k, buffer, product.element, transposed ? 1 : columns, transposed ? rows : 1,
                    false);
    };
    return {bind(product.lhs, product.rows, product.depth, product.transposeLhs),
            bind(product.rhs, product.depth, product.columns, product.transposeRhs)};
  }

  void forEachTile(KernelBuilder &k, Index firstRow, Index endRow,
                   function_ref<void(const Tile &)> body) const {
    auto forColumns = [&](Index column, Index ownColumn, int64_t width) {
      k.fold(firstRow, endRow, tileRows, {}, [&](Index top, ArrayRef<Value>) {
        Tile tile{{top}, column, ownColumn, width};
        Index bottom = endRow - 1;
        for (int64_t row : llvm::seq<int64_t>(1, tileRows))
          tile.rows.push_back(min(top + row, bottom));
        body(tile);
        return Values();
      });
    };
    k.forEach(0, product.columns / tileColumns, [&](Index panel) {
      Index column = panel * tileColumns;
      forColumns(column, column, tileColumns);
    });
    if (lastColumns)
      forColumns(product.columns - lastColumns, partialColumns - lastColumns, lastColumns);
  }

  Values zeros(KernelBuilder &k, const Tile &tile) const {
    return Values(tile.rows.size(), k.constant(KernelBuilder::vectorOf(compute, tile.width), 0));
  }

  Values multiply(KernelBuilder &k, const Factors &factors, const Tile &tile, Index begin,
                  Index end) const {
    return k.fold(begin, end, 1, zeros(k, tile), [&](Index depth, ArrayRef<Value> before) {
      // A transposed `lhs` is read down its columns, which the hardware prefetcher does not follow.
      if (product.transposeLhs)
        factors.lhs.prefetch({{tile.rows[0], depth + kBlockDepth}});
      Value right = factors.rhs.load(tile.run(depth));
      Values after;
      for (auto [row, sum] : llvm::zip_equal(tile.rows, before)) {
        Value left = k.splat(factors.lhs.load({{row, depth}}), tile.width);
        after.push_back(k.multiplyAdd(left, right, sum));
      }
      return after;
    });
  }

  std::string summary(StringRef action) const {
    Index rows = product.transposeLhs ? product.rows : product.depth;
    return llvm::formatv("{0} a {1} x {2} matrix (tiles of {3} x {4})", action,
                         rows.constant().value_or(0), product.columns, tileRows, tileColumns);
  }

  ProgramBuilder &program;
  const Matmul &product;
  Type compute;
  int64_t tileRows, tileColumns, lastColumns, partialColumns;
};

} // namespace

void emitHostMatmul(ProgramBuilder &program, const Matmul &product) {
  HostMatmul generator(program, product);
  product.transposeLhs ? generator.emitOuterSum() : generator.emitLinear();
}

} // namespace mlir::gnn
