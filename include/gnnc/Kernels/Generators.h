// The kernel generators. Each adds its kernels and their launches to a program.

#ifndef GNNC_KERNELS_GENERATORS_H
#define GNNC_KERNELS_GENERATORS_H

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// The arrays of a graph that one walk reads, with the edges grouped by the end that the walk
/// reduces to. `items` is the work list, and `splits` lists the hubs; `gnnc/runtime.h` gives their
/// formats.
struct WalkArrays {
  Layout items, splits;
  Index itemCount, splitCount;
  /// Each is absent if the walk does not read it. `edgeIds` is also absent if each edge's id equals
  /// its position.
  std::optional<Layout> neighbours, edgeIds;
  /// Only for a `WinnerSum`. `sources` has each edge's source. `ends` has each edge's destination
  /// if the graph is mapped, and otherwise the CSC offsets.
  std::optional<Layout> sources, ends;
};

/// Matches the gradient of a maximum: a walk by source that sums `terms[dst]` over the edges whose
/// id equals `winners[dst]`. The fields are positions among the op's inputs.
struct WinnerSum {
  unsigned winners, terms;

  static std::optional<WinnerSum> of(AggregateOp op);
};

struct AggregateMemory {
  SmallVector<Layout> inputs, results;
  std::optional<WalkArrays> graph;
};

/// The source lines of `op` and its body, for a kernel's summary: ", from file:3,7", or empty.
std::string describeSource(Operation *op);

/// Fails, with a diagnostic, if the op's schedule does not suit its space or the target.
LogicalResult emitAggregate(ProgramBuilder &program, AggregateOp op, const AggregateMemory &memory);

struct BlockMemory {
  /// The layout of each of the op's results, and of each value of its body that is read from
  /// memory.
  function_ref<Layout(Value)> layoutOf;
  function_ref<Layout(Value graph, End, gpugraph::Part)> graphPart;
};

/// Fails, with a diagnostic, if the body does not fit the target.
LogicalResult emitBlock(ProgramBuilder &program, BlockOp op, const BlockMemory &memory);

/// The layouts of a search's operands and results. Those of absent operands are ignored.
struct SearchMemory {
  Layout neighbours, entries, ranges, ids, distances, found;
  SmallVector<Layout> inputs;
};

void emitSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory);

/// `out[rows, columns] = lhs[rows, depth] * rhs[depth, columns]` on contiguous matrices.
struct Matmul {
  Value lhs, rhs, out;
  Type element;
  Index rows, depth;
  int64_t columns;
  /// `lhs` is stored as [depth, rows], and `rows` is a constant.
  bool transposeLhs = false;
  /// `rhs` is stored as [columns, depth].
  bool transposeRhs = false;
  /// Optional buffers to add to the result. Only cuBLASLt supports them, not the generators below.
  Value addend, bias;

  /// The op's `columns` must be a constant.
  static Matmul of(Builder &b, gpugraph::MatmulOp op);
};

void emitHostMatmul(ProgramBuilder &program, const Matmul &product);
/// Fast only for small products.
void emitGpuMatmul(ProgramBuilder &program, const Matmul &product);

/// Writes to `out` the weight gradient `product`, without the terms that have a blank as a factor
/// (see `Blanks`). `product.out` must already hold the ordinary result, with those terms.
void emitWithoutBlankTerms(ProgramBuilder &program, const Matmul &product, Blanks blanks,
                           Value out);

} // namespace mlir::gnn

#endif
