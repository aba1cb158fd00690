#include "FromLinalg.h"

namespace mlir::gnn {

Value buildScalarConstant(Builder &b, TypedAttr number) {
  if (auto real = dyn_cast<FloatAttr>(number))
    return buildFloat(b, computeTypeOf(real.getType()), real.getValueAsDouble());
  return arith::ConstantOp::create(b, number);
}

Value buildScalarForm(Builder &b, Operation *op, ValueRange operands) {
  Type type = computeTypeOf(op->getResult(0).getType());
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return buildScalarConstant(b, constant.getValue());
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) && operands[0].getType() == type)
    return operands[0];
  if (hasSimplerForm(op))
    return buildSimplerForm(b, op, operands[0]);
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  // With such flags, two kernels could round one value differently.
  if (copy->getAttr("fastmath"))
    copy->setAttr("fastmath", b.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::none));
  return copy->getResult(0);
}

namespace {

/// Stands for an axis of size 1 among dimensions.
constexpr int64_t kNoDim = -1;
using Dims = SmallVector<int64_t>;

/// A tensor, and the dimension of the space that each of its axes follows.
struct InSpace {
  Value tensor;
  Dims dims;

  bool has(int64_t dim) const { return llvm::is_contained(dims, dim); }
};

class LinalgConverter {
public:
  LinalgConverter(Builder &b, linalg::LinalgOp op, TieFn tie)
      : b(b), op(op), form(*LinalgForm::of(op)), tie(tie),
        allDims(llvm::to_vector(llvm::seq(std::ssize(form.space)))),
        keptDims(axesBut(std::ssize(form.space), form.reducedDims)), leaders(allDims.size()) {
    for (OpOperand &operand : op->getOpOperands())
      operands.push_back(isa<ShapedType>(operand.get().getType()) ? enter(operand) : InSpace());
  }

  Value convert(unsigned result) {
    OpOperand *init = op.getDpsInitOperand(result);
    Type element = getElementTypeOrSelf(init->get());
    InSpace whole = form.reductions.empty()
                        ? evaluate(op.getBlock()->back().getOperand(result), element)
                        : reduce(form.reductions[result], operandOf(init), element);
    return b.createOrFold<BroadcastOp>(init->get().getType(), whole.tensor,
                                       positionsOf(whole.dims, dimsOf(*init)));
  }

private:
  const InSpace &operandOf(OpOperand *operand) { return operands[operand->getOperandNumber()]; }

  Dims dimsOf(OpOperand &operand) {
    return llvm::map_to_vector(op.getMatchingIndexingMap(&operand).getResults(), [](AffineExpr at) {
      auto dim = dyn_cast<AffineDimExpr>(at);
      return dim ? int64_t{dim.getPosition()} : kNoDim;
    });
  }

  static Dims positionsOf(const Dims &dims, const Dims &order) {
    return llvm::map_to_vector(
        dims, [&](int64_t dim) -> int64_t { return llvm::find(order, dim) - order.begin(); });
  }

  RankedTensorType typeOver(const Dims &dims, Type element) const {
    auto extentOf = [&](int64_t dim) { return dim == kNoDim ? Extent::fixed(1) : form.space[dim]; };
    return tensorOf(llvm::map_to_vector(dims, extentOf), element);
  }

  InSpace tied(Value tensor, const Dims &dims) {
    for (auto [axis, dim] : llvm::enumerate(dims)) {
      if (!leaders[dim])
        leaders[dim] = Axis{tensor, axis};
      tie(*leaders[dim], {tensor, axis});
    }
    return {tensor, dims};
  }

  InSpace enter(OpOperand &operand) {
    Dims dims = dimsOf(operand);
    Value tensor = operand.get();
    if (llvm::is_contained(dims, kNoDim)) {
      llvm::erase(dims, kNoDim);
      tensor = ReshapeOp::create(b, typeOver(dims, getElementTypeOrSelf(tensor)), tensor);
    }
    return tied(tensor, dims);
  }

  /// A view with its axes in this order, and a size of 1 for the dimensions that it lacks.
  Value arrange(const InSpace &input, const Dims &order) {
    Dims own =
        llvm::map_to_vector(order, [&](int64_t dim) { return input.has(dim) ? dim : kNoDim; });
    if (own == input.dims)
      return input.tensor;
    return BroadcastOp::create(b, typeOver(own, getElementTypeOrSelf(input.tensor)), input.tensor,
                               positionsOf(input.dims, order));
  }

  InSpace map(const Dims &dims, Type element, ArrayRef<InSpace> inputs, ScalarFn scalar) {
    auto views = llvm::map_to_vector(inputs, [&](const InSpace &x) { return arrange(x, dims); });
    return tied(buildMap(b, typeOver(dims, element), views, scalar), dims);
  }

  /// The value `scalar` of the body, at each point.
  InSpace evaluate(Value scalar, Type element) {
    SmallVector<InSpace> inputs;
    SmallVector<Value> arguments;
    DenseMap<Value, Value> numbers;
    for (auto [operand, argument] :
         llvm::zip(op.getOpOperandsMatchingBBargs(), op.getBlock()->getArguments())) {
      if (!operandOf(operand).tensor) {
        numbers[argument] = operand->get();
        continue;
      }
      inputs.push_back(operandOf(operand));
      arguments.push_back(argument);
    }
    return map(allDims, element, inputs, [&](ValueRange elements) {
      IRMapping copies;
      copies.map(arguments, elements);
      auto copyOf = [&](Value value) {
        Value copy = copies.lookupOrNull(value);
        return copy ? copy
                    : buildScalarForm(b, numbers.lookup_or(value, value).getDefiningOp(), {});
      };
      for (Operation &inner : op.getBlock()->without_terminator())
        copies.map(inner.getResult(0),
                   buildScalarForm(b, &inner, llvm::map_to_vector(inner.getOperands(), copyOf)));
      return copyOf(scalar);
    });
  }

  InSpace collapse(Reducer reducer, const InSpace &terms) {
    Type element = getElementTypeOrSelf(terms.tensor);
    return {
        CollapseOp::create(b, typeOver(keptDims, element), reducer, terms.tensor, form.reducedDims),
        keptDims};
  }

  InSpace reduce(const LinalgForm::Reduction &reduction, const InSpace &init, Type element) {
    auto combine = [&](ValueRange at) {
      return buildScalarForm(b, reduction.combiner, at.take_front(2));
    };
    if (reduction.reducer == Reducer::Sum) {
      InSpace total = multiply(reduction.term, element);
      if (!total.tensor)
        total = collapse(Reducer::Sum, evaluate(reduction.term, computeTypeOf(element)));
      bool isWhole = isZeros(init.tensor) && getElementTypeOrSelf(total.tensor) == element;
      return isWhole ? total : map(keptDims, element, {init, total}, combine);
    }

    Type compute = computeTypeOf(element);
    InSpace terms = evaluate(reduction.term, compute);
    bool skipsNan = isa<arith::MaxNumFOp, arith::MinNumFOp>(reduction.combiner);
    auto mayBeEmpty = [&](int64_t dim) { return form.space[dim].size <= 0; };
    if (!skipsNan && llvm::none_of(form.reducedDims, mayBeEmpty))
      return map(keptDims, element, {init, collapse(reduction.reducer, terms)}, combine);

    // The extreme of no terms is 0 in the gnn dialect, so where none counts, `init` is kept.
    auto isNumber = [&](Value x) {
      return arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, x, x);
    };
    InSpace counts = map(allDims, b.getI32Type(), terms, [&](ValueRange at) -> Value {
      if (skipsNan)
        return arith::ExtUIOp::create(b, b.getI32Type(), isNumber(at[0]));
      return arith::ConstantIntOp::create(b, 1, 32);
    });
    if (skipsNan)
      terms = map(allDims, compute, terms, [&](ValueRange at) {
        double loser = reduction.reducer == Reducer::Max ? -INFINITY : INFINITY;
        Value isKept = isNumber(at[0]);
        return arith::SelectOp::create(b, isKept, at[0], buildFloat(b, compute, loser));
      });
    return map(keptDims, element,
               {init, collapse(reduction.reducer, terms), collapse(Reducer::Max, counts)},
               [&](ValueRange at) {
                 Value hasTerms = buildIsNonzero(b, at[2]);
                 return arith::SelectOp::create(b, hasTerms, combine(at), at[0]);
               });
  }

  /// The tensor whose element `scalar` is, if it is computed in the same type as `element`.
  const InSpace *factorOf(Value scalar, Type element) {
    if (auto widened = scalar.getDefiningOp<arith::ExtFOp>())
      scalar = widened.getIn();
    auto argument = dyn_cast<BlockArgument>(scalar);
    if (!argument || computeTypeOf(argument.getType()) != computeTypeOf(element))
      return nullptr;
    const InSpace &factor = operandOf(op.getOpOperandsMatchingBBargs()[argument.getArgNumber()]);
    return factor.tensor ? &factor : nullptr;
  }

  /// The sum of `term` as a matrix product, or no tensor if it is not one with a static matrix.
  InSpace multiply(Value term, Type element) {
    Operation *product = term.getDefiningOp();
    if (!isa_and_nonnull<arith::MulFOp, arith::MulIOp>(product))
      return {};
    const InSpace *left = factorOf(product->getOperand(0), element),
                  *right = factorOf(product->getOperand(1), element);
    if (!left || !right)
      return {};
    // The one dimension that `factor` lacks, if it is static, is kept, and `other` has it.
    auto lackedBy = [&](const InSpace *factor, const InSpace *other) {
      Dims lacked = axesBut(std::ssize(allDims), factor->dims);
      bool isOne = lacked.size() == 1 && form.space[lacked[0]].size > 0 && other->has(lacked[0]);
      return isOne && llvm::is_contained(keptDims, lacked[0]) ? lacked[0] : kNoDim;
    };
    auto rowsOf = [&](const InSpace *factor, Dims leading, int64_t last) {
      leading.push_back(last);
      Value rows = arrange(*factor, leading);
      return buildConversion(b, rows, withElement(rows.getType(), element));
    };

    for (auto [input, weight] : {std::pair(left, right), std::pair(right, left)}) {
      int64_t column = lackedBy(input, weight), depth = form.reducedDims[0];
      if (column == kNoDim || form.reducedDims.size() != 1 || weight->dims.size() != 2 ||
          !weight->has(depth) || form.space[depth].size <= 0)
        continue;
      Dims dims = keptDims;
      llvm::erase(dims, column);
      Value rows = rowsOf(input, dims, depth);
      Value matrix = rowsOf(weight, {weight->dims[0]}, weight->dims[1]);
      dims.push_back(column);
      return {buildLinear(b, rows, matrix, /*transposed=*/weight->dims[0] == column), dims};
    }

    Dims dims = {lackedBy(right, left), lackedBy(left, right)};
    if (keptDims.size() != 2 || llvm::is_contained(dims, kNoDim))
      return {};
    Value lhs = rowsOf(left, form.reducedDims, dims[0]);
    Value rhs = rowsOf(right, form.reducedDims, dims[1]);
    return {OuterSumOp::create(b, typeOver(dims, element), lhs, rhs), dims};
  }

  Builder &b;
  linalg::LinalgOp op;
  LinalgForm form;
  TieFn tie;
  Dims allDims, keptDims;
  /// For each dimension, an axis that all others that follow it are tied to.
  SmallVector<std::optional<Axis>> leaders;
  /// Those that are numbers have no tensor.
  SmallVector<InSpace> operands;
};

} // namespace

SmallVector<Value> buildFromLinalg(Builder &b, linalg::LinalgOp op, TieFn tie) {
  LinalgConverter converter(b, op, tie);
  return llvm::map_to_vector(llvm::seq(op->getNumResults()),
                             [&](unsigned result) { return converter.convert(result); });
}

} // namespace mlir::gnn
