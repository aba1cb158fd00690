#include "../Builders.h"
#include "../Linearity.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_RESOLVESINGULARITIESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// A value that is a factor times a square root whose point 0 is marked as singular.
struct ScaledRoot {
  MapOp root;
  /// What is under the root.
  Value total;
  /// The uses that lead from the root to the value.
  SmallVector<OpOperand *> path;

  static std::optional<ScaledRoot> of(Value value, int depth = 8) {
    Operation *op = value.getDefiningOp();
    if (depth == 0 || !isa_and_nonnull<MapOp, BroadcastOp, ReshapeOp>(op))
      return std::nullopt;
    auto map = dyn_cast<MapOp>(op);
    if (Value total = map ? totalUnder(map) : Value())
      return ScaledRoot{map, total, {}};
    // A mask may be there to hide a total that is not finite.
    if (map && !map.getOps<arith::SelectOp>().empty())
      return std::nullopt;
    for (OpOperand &use : op->getOpOperands()) {
      if (map && (llvm::count(map.getInputs(), use.get()) > 1 ||
                  !isLinearIn(map, [&](Value input) { return input == use.get(); })))
        continue;
      if (std::optional<ScaledRoot> inner = of(use.get(), depth - 1)) {
        inner->path.push_back(&use);
        return inner;
      }
    }
    return std::nullopt;
  }

  /// Matches `zero ? influence(...) : pow(zero ? 1 : total, 0.5)`.
  static Value totalUnder(MapOp map) {
    using matchers::m_Any;
    Value under;
    APFloat exponent(0.0);
    auto power = m_Op<math::PowFOp>(m_Op<arith::SelectOp>(m_Any(), m_OneFloat(), m_Any(&under)),
                                    m_ConstantFloat(&exponent));
    if (!matchPattern(map.getBody()->back().getOperand(0),
                      m_Op<arith::SelectOp>(m_Any(), m_Op<InfluenceOp>(), power)) ||
        !exponent.isExactlyValue(0.5) || !isa<BlockArgument>(under))
      return {};
    Value total = map.getInputs()[cast<BlockArgument>(under).getArgNumber()];
    return total.getType() == map.getType() ? total : Value();
  }

  /// The value, with 1 in place of the root.
  Value buildFactor(Builder &b) const {
    Value factor = buildMap(b, total.getType(), {}, [&](ValueRange) {
      return buildFloat(b, computeTypeOf(total.getType()), 1);
    });
    for (OpOperand *use : path)
      factor = follow(b, *use, factor);
    return factor;
  }

  /// The total, in the value's shape.
  Value buildTotal(Builder &b) const {
    Value spread = total;
    for (OpOperand *use : path) {
      Type type = withElement(use->getOwner()->getResult(0).getType(), getElementTypeOrSelf(total));
      spread =
          isa<MapOp>(use->getOwner()) ? buildConversion(b, spread, type) : follow(b, *use, spread);
      spread.setType(type);
    }
    return spread;
  }

  static Value follow(Builder &b, OpOperand &use, Value replacement) {
    Operation *copy = b.clone(*use.getOwner());
    copy->setOperand(use.getOperandNumber(), replacement);
    return copy->getResult(0);
  }
};

/// A map that only computes `(left * right) ** power`, from its inputs.
struct Square {
  Value left, right;
  double power = 1;

  static std::optional<Square> of(MapOp map) {
    auto inputOf = [&](Value scalar) -> Value {
      auto argument = dyn_cast<BlockArgument>(scalar);
      return argument ? map.getInputs()[argument.getArgNumber()] : Value();
    };
    Operation *last = map.getBody()->back().getOperand(0).getDefiningOp();
    if (!isa_and_nonnull<arith::MulFOp, math::PowFOp>(last))
      return std::nullopt;
    Square square{inputOf(last->getOperand(0)), inputOf(last->getOperand(1))};
    if (isa<math::PowFOp>(last)) {
      FloatAttr exponent;
      square.right =
          matchPattern(last->getOperand(1), m_Constant(&exponent)) ? square.left : Value();
      square.power = exponent ? exponent.getValueAsDouble() / 2 : 0;
    }
    bool isWhole = square.power >= 1 && square.power == std::floor(square.power);
    return square.left && square.right && isWhole ? std::optional(square) : std::nullopt;
  }
};

void cancelRoot(MapOp map) {
  std::optional<Square> square = Square::of(map);
  if (!square)
    return;
  std::optional<ScaledRoot> left = ScaledRoot::of(square->left),
                            right = ScaledRoot::of(square->right);
  if (!left || !right || left->root != right->root)
    return;
  Builder b(map.getLoc(), map);
  SmallVector<Value> inputs = {left->buildFactor(b), right->buildFactor(b), left->buildTotal(b)};
  map.replaceAllUsesWith(buildMap(b, map.getType(), inputs, [&](ValueRange element) -> Value {
    // Rounding may have taken a variance below 0.
    Value zero = buildFloat(b, element[2].getType(), 0);
    Value isNegative = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, element[2], zero);
    Value total = arith::SelectOp::create(b, isNegative, zero, element[2]);
    Value product =
        arith::MulFOp::create(b, arith::MulFOp::create(b, element[0], element[1]), total);
    return square->power == 1
               ? product
               : math::PowFOp::create(b, product, buildFloat(b, product.getType(), square->power));
  }));
}

struct ResolveSingularities : impl::ResolveSingularitiesPassBase<ResolveSingularities> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    SmallVector<Operation *> marks;
    function.walk([&](Operation *op) {
      if (isa<SingularOp, InfluenceOp>(op))
        marks.push_back(op);
    });
    if (marks.empty())
      return markAllAnalysesPreserved();

    int64_t derivatives = pendingDerivatives(function);
    if (derivatives >= 2)
      llvm::for_each(opsOf<MapOp>(function), cancelRoot);
    for (Operation *mark : marks) {
      auto singular = dyn_cast<SingularOp>(mark);
      if (derivatives >= (singular ? static_cast<int64_t>(singular.getOrder()) : 2))
        continue;
      Builder b(mark->getLoc(), mark);
      mark->getResult(0).replaceAllUsesWith(buildFloat(b, mark->getResult(0).getType(), 0));
      mark->erase();
    }
  }
};

} // namespace
} // namespace mlir::gnn
