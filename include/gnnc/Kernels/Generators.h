// The kernel generators. Each adds its kernels and their launches to a program.

#ifndef GNNC_KERNELS_GENERATORS_H
#define GNNC_KERNELS_GENERATORS_H

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

/// The arrays of a graph that one walk reads, for the end that it groups edges by. `gnnc/runtime.h`
/// describes them.
struct WalkArrays {
  Layout items, splits;
  Index itemCount, splitCount;
  /// Absent if the walk has no use for them, or, for ids, if they equal the positions.
  std::optional<Layout> neighbours, edgeIds;
  /// Only for a `WinnerSum`: each edge's source; and its destination if the graph is mapped, or
  /// else the offsets.
  std::optional<Layout> sources, ends;
};

/// A walk that sums, for each source, the terms of those destinations whose winner is one of its
/// edges. That is the gradient of a maximum. The fields are positions among the op's inputs.
struct WinnerSum {
  unsigned winners, terms;

  static std::optional<WinnerSum> of(AggregateOp op);
};

struct AggregateMemory {
  SmallVector<Layout> inputs, results;
  std::optional<WalkArrays> graph;
};

/// For people: the lines that `op` and its body came from, as ", from file:3,7", or nothing.
std::string describeSource(Operation *op);

/// Fails, with a diagnostic, if the op's schedule does not suit its space or the target.
LogicalResult emitAggregate(ProgramBuilder &program, AggregateOp op, const AggregateMemory &memory);

struct BlockMemory {
  /// Places the op's results, and those values of its body that are read from memory.
  function_ref<Layout(Value)> layoutOf;
  function_ref<Layout(Value graph, End, gpugraph::Part)> graphPart;
};

/// Fails, with a diagnostic, if the body does not fit the target.
LogicalResult emitBlock(ProgramBuilder &program, BlockOp op, const BlockMemory &memory);

/// The layout of an operand that the op lacks is not looked at.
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
  /// Only the library can add these buffers.
  Value addend, bias;

  /// The op's `columns` must be a constant.
  static Matmul of(Builder &b, gpugraph::MatmulOp op);
};

void emitHostMatmul(ProgramBuilder &program, const Matmul &product);
/// Fast only for small products.
void emitGpuMatmul(ProgramBuilder &program, const Matmul &product);

/// Writes to `out` an outer sum without the terms of its blanks. `product.out` has it with them.
void emitWithoutBlankTerms(ProgramBuilder &program, const Matmul &product, Blanks blanks,
                           Value out);

} // namespace mlir::gnn

#endif
