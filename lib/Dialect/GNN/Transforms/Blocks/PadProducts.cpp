// cuBLASLt's fast kernels need rows of a multiple of 16 bytes. A concatenation is written for its
// matmul in any case, so a few columns of zeros at its end cost almost nothing.

#include "BlockDraft.h"

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Target/Device.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_PADPRODUCTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// A shallower matmul is bound by its result's stores, however its input is read.
constexpr int64_t kLeastDepth = 32;
/// With fewer rows, the launches that write the zeros cost more than the matmul gains.
constexpr int64_t kLeastRows = 1024;

Value buildPadded(Builder &b, SmallVector<Value> parts, uint64_t axis, int64_t padding) {
  parts.push_back(buildZeros(b, withExtent(parts[0].getType(), axis, Extent::fixed(padding))));
  return buildConcat(b, parts, axis);
}

struct PadProducts : impl::PadProductsPassBase<PadProducts> {
  using Base::Base;

  bool isForLibrary(Operation *user, Value rows) const {
    auto product = dyn_cast<LinearOp>(user);
    return product && product.getWeight() != rows && !product->hasAttr(kFusedAttr) &&
           !isPinned(product) && !rowsIfFusible(product, sharedBytes);
  }

  void pad(ConcatOp rows) const {
    int64_t depth = widthOf(rows), unit = Device::kAccessBytes / elementBytes(rows.getType());
    if (rows.getAxis() + 1 != shapeOf(rows.getResult()).size() || depth < kLeastDepth ||
        depth % unit == 0 || !suitsTensorCores(rows) || isPinned(rows) || isOnEdges(rows) ||
        (rows.getType().hasStaticShape() && rows.getType().getNumElements() < kLeastRows * depth) ||
        !llvm::all_of(rows->getUsers(), [&](Operation *user) { return isForLibrary(user, rows); }))
      return;
    int64_t padding = unit - depth % unit;
    Builder b(rows.getLoc(), rows);
    Value padded = buildPadded(b, rows.getInputs(), rows.getAxis(), padding);
    for (Operation *user : llvm::to_vector(rows->getUsers())) {
      auto product = cast<LinearOp>(user);
      b.setInsertionPoint(product);
      product.getInputMutable().assign(padded);
      product.getWeightMutable().assign(
          buildPadded(b, {product.getWeight()}, product.getTransposed(), padding));
    }
    rows.erase();
  }

  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (ConcatOp rows : llvm::to_vector(getOperation().getOps<ConcatOp>()))
      pad(rows);
  }
};

} // namespace
} // namespace mlir::gnn
