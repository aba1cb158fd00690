#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_FACTORSLOPESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

struct FactorSlopes : impl::FactorSlopesPassBase<FactorSlopes> {
  void runOnOperation() override {
    getOperation().walk([](arith::SelectOp select) {
      auto scaled = select.getFalseValue().getDefiningOp<arith::MulFOp>();
      if (!scaled || scaled.getLhs() != select.getTrueValue() || !isa<FloatType>(select.getType()))
        return;
      Builder b(select.getLoc(), select);
      Value slope = arith::SelectOp::create(b, select.getCondition(),
                                            buildFloat(b, scaled.getType(), 1), scaled.getRhs());
      select.replaceAllUsesWith(arith::MulFOp::create(b, scaled.getLhs(), slope).getResult());
      select.erase();
    });
  }
};

} // namespace
} // namespace mlir::gnn
