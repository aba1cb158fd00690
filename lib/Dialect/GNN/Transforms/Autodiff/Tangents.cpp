#include "Tangents.h"

#include "../Unroll/Unrolling.h"
#include "Backpropagation.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

/// The most scalar ops between the number and its functions.
constexpr size_t kMaxChainOps = 512;

static bool isOneForEachRow(Value tensor) {
  Shape shape = shapeOf(tensor);
  return !shape.empty() && shape[0].isDynamic() &&
         llvm::all_of(llvm::drop_begin(shape), std::mem_fn(&Extent::isOne));
}

/// Whether each element of `op` comes from the same column of its operands, or from their only one.
static bool keepsColumns(Operation *op, Extent rows) {
  Shape shape = shapeOf(op->getResult(0));
  if (shape.empty() || shape.size() > 2 || shape[0] != rows || isPinned(op) || Blanks::of(op) ||
      elementBytes(op->getResult(0).getType()) < 4)
    return false;
  if (isa<BroadcastOp, ReshapeOp>(op))
    return isOneForEachRow(op->getOperand(0));
  return isa<MapOp>(op) &&
         llvm::none_of(op->getRegion(0).getOps(), llvm::IsaPred<SingularOp, InfluenceOp>);
}

std::optional<FunctionsOfScalar>
FunctionsOfScalar::of(Operation *op, const SetVector<Value> &active, ValueRange variables) {
  if (!widensEdges(op) || Blanks::of(op) || !active.contains(op->getOperand(0)))
    return std::nullopt;
  FunctionsOfScalar found;
  found.product = cast<LinearOp>(op);

  // Going back from the latest op, the first lone scalar is one through which all paths lead.
  SetVector<Value> waiting;
  waiting.insert(op->getOperand(0));
  size_t scalarOps = 0;
  while (waiting.size() != 1 || !isOneForEachRow(waiting.front())) {
    Operation *latest = nullptr;
    for (Value value : waiting)
      if (Operation *each = value.getDefiningOp();
          each && (!latest || latest->isBeforeInBlock(each)))
        latest = each;
    if (!latest || !keepsColumns(latest, shapeOf(found.product)[0]) ||
        llvm::is_contained(variables, latest->getResult(0)))
      return std::nullopt;
    scalarOps += isa<MapOp>(latest) ? latest->getRegion(0).front().getOperations().size() : 1;
    if (scalarOps > kMaxChainOps)
      return std::nullopt;
    found.chain.insert(found.chain.begin(), latest);
    waiting.remove(latest->getResult(0));
    for (Value operand : latest->getOperands())
      if (active.contains(operand))
        waiting.insert(operand);
  }
  found.source = waiting.front();
  bool keepsType = getElementTypeOrSelf(found.source) == found.product.getType().getElementType();
  return !found.chain.empty() && keepsType ? std::optional(found) : std::nullopt;
}

/// The chain as one map, whose first input is the scalar.
MapOp FunctionsOfScalar::compose(Builder &b) const {
  SetVector<Value> inputs;
  inputs.insert(source);
  for (Operation *op : chain)
    for (Value operand : op->getOperands())
      if (!llvm::is_contained(chain, operand.getDefiningOp()))
        inputs.insert(operand);
  auto columns = llvm::map_to_vector(inputs, [&](Value input) {
    return isOneForEachRow(input) ? buildReshape(b, input, {shapeOf(input)[0], Extent::fixed(1)})
                                  : input;
  });

  auto map = MapOp::create(b, LinearOp(product).getInput().getType(), columns);
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&map.getRegion());
  IRMapping elements;
  for (Value input : inputs)
    elements.map(input, body->addArgument(computeTypeOf(input.getType()), b.getLoc()));
  for (Operation *op : chain) {
    Value element = op->getOperand(0);
    if (auto step = dyn_cast<MapOp>(op)) {
      for (auto [input, argument] :
           llvm::zip_equal(step.getInputs(), step.getBody()->getArguments()))
        elements.map(argument, elements.lookup(input));
      for (Operation &inner : step.getBody()->without_terminator())
        b.clone(inner, elements);
      element = step.getBody()->back().getOperand(0);
    }
    elements.map(op->getResult(0), elements.lookup(element));
  }
  YieldOp::create(b, elements.lookup(chain.back()->getResult(0)));
  return map;
}

/// A mask stops a cotangent that is not finite, whereas its slopes of 0 make that NaN. So a NaN in
/// `shares` becomes 0 in the rows whose slopes are all 0.
static Value maskShares(Builder &b, Value shares, Value slopes) {
  Value sizes = buildMap(b, slopes.getType(), {slopes},
                         [&](ValueRange element) { return math::AbsFOp::create(b, element[0]); });
  Type type = getElementTypeOrSelf(shares);
  Value steepness = buildCollapse(b, Reducer::Sum, sizes, {1}, type);
  return buildMap(b, shares.getType(), {shares, steepness}, [&](ValueRange element) {
    Value zero = buildFloat(b, type, 0);
    Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, element[0], element[0]);
    Value isFlat = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, element[1], zero);
    Value isMasked = arith::AndIOp::create(b, isNaN, isFlat);
    return arith::SelectOp::create(b, isMasked, zero, element[0]);
  });
}

Value FunctionsOfScalar::pullback(Builder &b, Value cotangent) const {
  // The slopes come from a backward sweep too, so that masks hide infinities as they otherwise do.
  LinearOp linear = product;
  MapOp functions = compose(b);
  Type compute = computeTypeOf(linear.getType());
  Value one = buildFilled(b, tensorOf({}, compute), 1);
  Value slopes = scaleBySlope(b, functions, 0, one, functions.getType());
  Value changes = buildLinear(b, slopes, linear.getWeight(), linear.getTransposed());
  Value terms = buildMap(b, linear.getType(), {cotangent, changes}, [&](ValueRange element) {
    return arith::MulFOp::create(b, element[0], element[1]);
  });
  Value shares = buildCollapse(b, Reducer::Sum, terms, {1}, compute);
  if (llvm::any_of(*functions.getBody(),
                   llvm::IsaPred<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
                                 arith::MaxNumFOp, arith::MinNumFOp>))
    shares = maskShares(b, shares, slopes);
  return buildReshape(b, shares, shapeOf(source));
}

} // namespace mlir::gnn
