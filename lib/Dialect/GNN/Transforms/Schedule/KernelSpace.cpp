// Derives a kernel's vector width from the element types that it reads and writes.

#include "KernelSpace.h"

namespace mlir::gnn::schedule {

KernelSpace::KernelSpace(AggregateOp op) : op(op), analysis(op), shape(op.getSpaceShape()) {
  int64_t narrowest = analysis.hasProducts() ? 4 : 8;
  auto consider = [&](TypeRange types, ArrayAttr accesses) {
    for (auto [type, at] : llvm::zip_equal(types, accesses.getAsRange<AccessAttr>())) {
      AxisSet axes = axesOf(at.getMap());
      if ((axes & llvm::bit_floor(spanOf(axes))) && isa<FloatType>(getElementTypeOrSelf(type)))
        narrowest = std::min(narrowest, elementBytes(type));
    }
  };
  consider(op.getInputs().getTypes(), op.getReads());
  consider(op.getResultTypes(), op.getWrites());
  vector = Device::kAccessBytes / narrowest;
}

AxisSet KernelSpace::spanOf(AxisSet axes) const {
  for (AxisSet set : analysis.combinedSets())
    if (set & axes)
      return set;
  return axes & analysis.openAxes() ? analysis.openAxes() : 0;
}

} // namespace mlir::gnn::schedule
