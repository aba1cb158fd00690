// Tensors in memory: `Layout` describes them on the host, and `Buffer` accesses them in a kernel.

#ifndef GNNC_KERNELS_BUFFER_H
#define GNNC_KERNELS_BUFFER_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// Where a tensor lies in a `!gpugraph.buffer`. Strides and the offset count elements.
struct Layout {
  /// The buffer. For a scalar that is passed by value, this is the `f64` itself. It is null for an
  /// iota, whose element `i` is `i` and which needs no memory.
  Value buffer;
  Type element;
  SmallVector<Index> strides;
  Index offset;
  /// In bytes. It divides the first element's address, and every stride that is not a constant.
  int64_t alignment = 1;

  /// An axis that is read indirectly. With `indices`, position `i` reads position `indices[i]`.
  /// Without, positions from `limit` on read as zero. A layout with a detour cannot be written.
  struct Detour {
    unsigned axis;
    Value indices;
    Type indexType;
    Index limit;
  };
  std::optional<Detour> detour;

  /// The alignment that every contiguous tensor of this shape has in aligned memory, at most 16.
  static int64_t naturalAlignment(ArrayRef<Extent> shape, Type element);
  static Layout contiguous(ProgramBuilder &program, Value buffer, ArrayRef<Extent> shape,
                           Type element);
  /// A new contiguous temporary of `rows` tensors of `shape`; its first axis counts them.
  static Layout temporaryRows(ProgramBuilder &program, Index rows, ArrayRef<Extent> shape,
                              Type element);

  /// The same tensor from position `start` of `axis` on.
  Layout from(unsigned axis, int64_t start) const;
};

/// `width` adjacent points of a kernel's iteration space, from `point` on. They lie along `axis`,
/// which by default is the last.
struct Run {
  SmallVector<Index> point;
  int64_t width = 1;
  /// A known divisor of the first point's coordinate along that axis. It proves alignment.
  int64_t granule = 1;
  std::optional<size_t> axis;

  size_t vectorAxis() const { return axis.value_or(point.size() - 1); }
};

/// Converts a scalar or vector of stored bits to the compute type of `element`, such as bf16 to
/// f32.
Value widenBits(KernelBuilder &k, Type element, Value bits);

/// A tensor inside a kernel, accessed through a map from the kernel's space.
class Buffer {
public:
  Buffer(KernelBuilder &k, const Layout &layout, AffineMap map, bool writable);

  /// A read-only pointer to the first element of a tensor in memory.
  static Value start(KernelBuilder &k, const Layout &layout);

  /// Loads the run's elements in their compute type. The result is a scalar if the tensor does not
  /// vary along the run's axis.
  Value load(const Run &run) const { return widen(loadBits(run)); }
  /// The two halves of `load`, so that loads can be issued before any of them is waited for.
  Value loadBits(const Run &run) const;
  Value widen(Value bits) const { return widenBits(*k, element, bits); }

  /// Marks later accesses as non-temporal: each element is used once, so a GPU's cache should evict
  /// it first.
  void stream() { streams = true; }

  void store(Value value, const Run &run) const;
  void prefetch(const Run &run) const;

  /// The same tensor, with its origin moved to the run's first point. Accesses at constant points
  /// from there need no address arithmetic.
  Buffer from(const Run &run) const;
  /// The address of a run that is contiguous in memory, and that address's known alignment.
  Value addressOf(const Run &run) const { return address(run, 0); }
  unsigned alignmentOf(const Run &run) const;
  bool isContiguous(const Run &run) const;

private:
  Index detouredPosition(const Run &run, int64_t position) const;
  Value address(const Run &run, int64_t position, Index detoured = 0) const;
  Value loadAdjacent(const Run &run, int64_t position, int64_t width) const;
  int64_t widthOf(const Run &run) const;

  KernelBuilder *k;
  Value base;
  Type element;
  bool writable, streams = false;
  int64_t alignment;
  Index offset;
  /// For each axis of the iteration space, the stride in elements.
  SmallVector<Index> steps;
  /// For each axis, a divisor of its stride in bytes, or 0 if the layout's alignment covers it.
  SmallVector<int64_t> stepAlignments;
  /// The layout's detour as kernel values; the position on its axis, as a linear function of the
  /// iteration space; and that axis's stride.
  std::optional<Layout::Detour> detour;
  LinearForm detourForm;
  Index detourStride;
};

} // namespace mlir::gnn

#endif
