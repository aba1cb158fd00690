// The iteration space of a `gnn.aggregate` as the scheduler sees it, and the types that the CPU's
// and the GPU's choices share.

#ifndef GNNC_LIB_SCHEDULE_KERNELSPACE_H
#define GNNC_LIB_SCHEDULE_KERNELSPACE_H

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Target/Device.h"

#include <numeric>

namespace mlir::gnn::schedule {

inline int64_t divideUp(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }

/// Cuts `total` into the fewest equal parts of at most `most`, and returns the size of a part.
inline int64_t evenPart(int64_t total, int64_t most) {
  return divideUp(total, divideUp(total, most));
}

/// The fields of a `#gnn.schedule`, whose description explains them.
struct Choice {
  int64_t vector = 1, repeats = 1, lanes = 1, tile = 1, unroll = 1, blocks = 0, tiledFrom = 0;
};

/// The schedule fields that the pass's options force on one kernel. 0 leaves a field to the cost
/// model.
struct Request {
  int64_t repeats = 0, lanes = 0, tile = 0, unroll = 0, blocks = 0;
};

/// A kernel's axes, and how they divide into a GPU's vectors.
///
/// Take attention over [edges, 4 heads, 32 channels]. Axis 0 is walked. The dot product sums over
/// the channels, so they are a *combined set*, which one group of lanes must hold whole. The heads
/// are then *outer* axes: each has a group of its own. Without that sum, heads and channels would
/// all be *open* axes, which may be cut into *slices* anywhere. A *portion* is what one group takes
/// of a row: one point of the outer axes, and one slice of the open ones.
struct KernelSpace {
  explicit KernelSpace(AggregateOp op);

  /// Whether rows have no elements. No code is generated for such a kernel.
  bool isEmpty() const { return staticElements(ArrayRef(shape).drop_front()) == 0; }
  /// The number of dynamic axes after the first, such as time or the samples of a batch.
  int64_t batchAxes() const {
    return llvm::count_if(llvm::drop_begin(shape), std::mem_fn(&Extent::isDynamic));
  }

  int64_t points(AxisSet axes) const { return pointsIn(axes, shape); }
  /// The size of the last of `axes`, which is the axis that is vectorised.
  int64_t lastSizeOf(AxisSet axes) const { return axes ? shape[llvm::Log2_32(axes)].size : 1; }
  int64_t widthOf(AxisSet axes) const { return std::gcd(lastSizeOf(axes), vector); }
  int64_t vectorsIn(AxisSet axes) const { return points(axes) / widthOf(axes); }
  int64_t openVectors() const { return vectorsIn(analysis.openAxes()); }

  int64_t slices(const Choice &choice) const {
    return divideUp(openVectors(), choice.lanes * choice.repeats);
  }
  /// How many groups of lanes share one row.
  int64_t portions(const Choice &choice) const {
    return points(analysis.outerAxes()) * slices(choice);
  }

  /// The axes over which a value with `axes` is divided among lanes: the combined set that
  /// intersects `axes`, or else the open axes if they do, or else none.
  AxisSet spanOf(AxisSet axes) const;

  mutable AggregateOp op;
  BodyAnalysis analysis;
  Shape shape;
  /// The vector width: how many elements of the narrowest vectorised float type fill a GPU thread's
  /// 16-byte access.
  int64_t vector;
};

/// Each of these honours `request` as far as the kernel and the target allow.
Choice chooseForCpu(const KernelSpace &kernel, const Target &target, const Request &request);
Choice chooseForGpu(const KernelSpace &kernel, const Device &device, const Request &request);

} // namespace mlir::gnn::schedule

#endif
