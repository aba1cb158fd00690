// Tensors in memory, as the host and a kernel see them.

#ifndef GNNC_KERNELS_BUFFER_H
#define GNNC_KERNELS_BUFFER_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// Where a tensor lies in a `!gpugraph.buffer`. Strides and the offset count elements.
struct Layout {
  /// A buffer; the `f64` itself for a scalar that is passed by value; or null for a vector whose
  /// elements are their own positions.
  Value buffer;
  Type element;
  SmallVector<Index> strides;
  Index offset;
  /// Divides the first element's address, and each stride in bytes that is not a constant.
  int64_t alignment = 1;

  /// An axis whose positions are looked up in an array of `indices`, or else give zeros from
  /// `limit` on. Only for reading.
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

/// A run of `width` points of a kernel's space, along one axis: by default the last.
struct Run {
  SmallVector<Index> point;
  int64_t width = 1;
  /// Divides the coordinate along that axis.
  int64_t granule = 1;
  std::optional<size_t> axis;

  size_t vectorAxis() const { return axis.value_or(point.size() - 1); }
};

/// The bits of stored elements, as a scalar or a vector, in their compute type.
Value widenBits(KernelBuilder &k, Type element, Value bits);

/// A tensor inside a kernel, accessed through a map from the kernel's space.
class Buffer {
public:
  Buffer(KernelBuilder &k, const Layout &layout, AffineMap map, bool writable);

  /// A read-only pointer to the first element of a tensor in memory.
  static Value start(KernelBuilder &k, const Layout &layout);

  /// The run's elements in their compute type: a scalar if the map ignores the run's axis.
  Value load(const Run &run) const { return widen(loadBits(run)); }
  /// The two halves of `load`, so that loads can be issued before any of them is waited for.
  Value loadBits(const Run &run) const;
  Value widen(Value bits) const { return widenBits(*k, element, bits); }

  /// Says that each element is accessed once, so that a GPU's cache should drop it first.
  void stream() { streams = true; }

  void store(Value value, const Run &run) const;
  void prefetch(const Run &run) const;

  /// The same tensor, whose space now begins at the run. Constant points then cost no arithmetic.
  Buffer from(const Run &run) const;
  /// For a run that is contiguous in memory: its address, and what divides that.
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
  /// How far a step along each axis of the space moves, in elements.
  SmallVector<Index> steps;
  /// For each axis, what divides the bytes of its step, where the layout's alignment does not say.
  SmallVector<int64_t> stepAlignments;
  /// The layout's detour, in the kernel's values, with that axis's position and stride.
  std::optional<Layout::Detour> detour;
  LinearForm detourForm;
  Index detourStride;
};

} // namespace mlir::gnn

#endif
