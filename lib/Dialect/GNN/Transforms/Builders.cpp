#include "Builders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

Value buildMap(Builder &b, Type type, ValueRange inputs, ScalarFn scalar) {
  auto map = MapOp::create(b, type, inputs);
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&map.getRegion());
  for (Value input : inputs)
    body->addArgument(computeTypeOf(input.getType()), b.getLoc());
  YieldOp::create(b, scalar(body->getArguments()));

  eraseDeadOps(*body);
  for (unsigned index : llvm::reverse(llvm::seq(body->getNumArguments()))) {
    if (body->getArgument(index).use_empty()) {
      body->eraseArgument(index);
      map->eraseOperand(index);
    }
  }
  return map;
}

Value buildFloat(Builder &b, Type type, double value) {
  return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
}

Value buildZeros(Builder &b, Type type) {
  return buildMap(b, type, {}, [&](ValueRange) { return buildFloat(b, computeTypeOf(type), 0); });
}

Value buildCopy(Builder &b, Value input, Type type) {
  return buildMap(b, type, input, [](ValueRange element) { return element[0]; });
}

Value buildConversion(Builder &b, Value input, Type type) {
  return input.getType() == type ? input : buildCopy(b, input, type);
}

Value buildAlongAxis(Builder &b, Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, Extent::fixed(1));
  shape[0] = shapeOf(vector)[0];
  return b.createOrFold<BroadcastOp>(tensorOf(shape, getElementTypeOrSelf(vector)), vector,
                                     ArrayRef<int64_t>{0});
}

Value buildDivisionByDegree(Builder &b, ReduceOp mean, Value total) {
  RankedTensorType type = mean.getResult().getType();
  auto axis = static_cast<int64_t>(mean.getAxis());
  IntegerType indexType = mean.getGraph().getType().getIndexType();
  Value degrees =
      DegreeOp::create(b, tensorOf(shapeOf(type)[axis], indexType), mean.getEnd(), mean.getGraph());
  Value counts = buildAlongAxis(b, degrees, axis, type.getRank());
  return buildMap(b, type, {total, counts}, [&](ValueRange element) -> Value {
    Value one = arith::ConstantIntOp::create(b, indexType, 1);
    Value count = arith::MaxSIOp::create(b, element[1], one);
    Value divisor = arith::SIToFPOp::create(b, element[0].getType(), count);
    return arith::DivFOp::create(b, element[0], divisor);
  });
}

Value buildSum(Builder &b, Value input, ArrayRef<int64_t> axes, Type element) {
  Shape kept;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(input)))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      kept.push_back(extent);
  return b.createOrFold<SumOp>(tensorOf(kept, element), input, axes);
}

RankedTensorType withElement(Type tensor, Type element) {
  return tensorOf(shapeOf(tensor), element);
}

RankedTensorType withExtent(Type tensor, uint64_t axis, Extent extent) {
  Shape shape = shapeOf(tensor);
  shape[axis] = extent;
  return tensorOf(shape, getElementTypeOrSelf(tensor));
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>())
      op.erase();
}

} // namespace mlir::gnn
