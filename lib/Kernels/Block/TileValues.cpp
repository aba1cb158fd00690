// Computes the pieces of maps and matmuls on demand, from the pieces of their operands.

#include "TileValues.h"

#include "../Builder/Math.h"

namespace mlir::gnn {

void TileValues::beginSweep(SweepMemory next) {
  memory = next;
  passing.clear();
  widened.clear();
  slots.clear();
}

std::pair<Value, int64_t> findPiece(TileShape tile, Value value, int64_t group) {
  Operation *op = value.getDefiningOp();
  if (isInMemory(value) || isa<MapOp, LinearOp>(op) || isRowReduction(op))
    return {value, columnsOf(value) == 1 ? 0 : group};
  if (auto slice = dyn_cast<SliceOp>(op))
    group += tile.groupsOf(static_cast<int64_t>(slice.getStart()));
  for (Value part : op->getOperands().drop_back()) {
    if (group < tile.groupsOf(columnsOf(part)))
      return findPiece(tile, part, group);
    group -= tile.groupsOf(columnsOf(part));
  }
  return findPiece(tile, op->getOperands().back(), group);
}

Value TileValues::bits(Value value, int64_t half, int64_t group) {
  Value &known = memoryOf(value)[{value, half, group}];
  if (known)
    return known;
  std::unique_ptr<SharedRows> &slot = slots[value];
  if (!slot)
    slot = std::make_unique<SharedRows>(memory.slot(value));
  return known = thread.asBits(slot->loadWords(half, group));
}

void TileValues::multiply(LinearOp product, int64_t group) {
  int64_t first = group / TileShape::kGroupsAtOnce * TileShape::kGroupsAtOnce;
  int64_t count =
      std::min(TileShape::kGroupsAtOnce, thread.tile.groupsOf(columnsOf(product)) - first);
  for (std::array<Value, 2> halves :
       memory.weight(product).multiply(factors.at(product.getInput()), areReal, first, count)) {
    for (int64_t half : {0, 1})
      kept[{product, half, first}] = halves[half];
    ++first;
  }
}

Value TileValues::evaluate(MapOp map, int64_t half, int64_t group) {
  KernelBuilder &k = thread.k;
  DenseMap<Value, Value> scalars;
  for (auto [argument, input] : llvm::zip_equal(map.getBody()->getArguments(), map.getInputs()))
    scalars[argument] = piece(input, half, group);
  for (Operation &inner : map.getBody()->without_terminator()) {
    Values operands = llvm::map_to_vector(inner.getOperands(),
                                          [&](Value operand) { return scalars.at(operand); });
    bool varies = llvm::any_of(ValueRange(operands).getTypes(), llvm::IsaPred<VectorType>);
    int64_t width = varies ? thread.tile.pieceColumns() : 1;
    for (Value &operand : operands)
      operand = k.splat(operand, width);
    scalars[inner.getResult(0)] = emitScalarOp(k, &inner, operands, width);
  }
  return scalars.at(map.getBody()->back().getOperand(0));
}

Value TileValues::piece(Value given, int64_t half, int64_t givenGroup) {
  auto [value, group] = findPiece(thread.tile, given, givenGroup);
  Key key{value, plan.rows.spans(value) ? half : 0, group};
  if (isInMemory(value)) {
    if (!widened.contains(key))
      widened[key] = plan.vectors.contains(value) ? memory.vector(value).piece(group)
                                                  : widenBits(thread.k, getElementTypeOrSelf(value),
                                                              bits(value, std::get<1>(key), group));
    return widened[key];
  }
  if (!memoryOf(value).contains(key)) {
    if (auto product = value.getDefiningOp<LinearOp>()) {
      multiply(product, group);
    } else {
      Value computed = evaluate(value.getDefiningOp<MapOp>(), half, group);
      memoryOf(value)[key] = computed;
    }
  }
  return memoryOf(value).at(key);
}

Value TileValues::words(Value value, int64_t half, int64_t group, bool padsWithZeros) {
  KernelBuilder &k = thread.k;
  auto [source, sourceGroup] = findPiece(thread.tile, value, group);
  bool pads = padsWithZeros && (group + 1) * thread.tile.groupColumns() > columnsOf(value);
  if (!pads && isInMemory(source) && plan.rows.spans(source) && columnsOf(source) > 1 &&
      getElementTypeOrSelf(source) == thread.tile.element)
    return thread.asWords(bits(source, half, sourceGroup));
  Value whole = k.splat(piece(value, half, group), thread.tile.pieceColumns());
  return thread.pack(
      pads ? thread.padded(whole, group, columnsOf(value), k.constant(k.ops().getF32Type(), 0))
           : whole);
}

void TileValues::appendToFactor(Value value, int64_t group) {
  FactorGroup halves;
  for (int64_t half : {0, 1})
    halves[half] = thread.asFactor(words(value, half, group, /*padsWithZeros=*/true));
  factors[value].push_back(halves);
}

} // namespace mlir::gnn
