#include "Scalars.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

#include <deque>

namespace mlir::gnn {

/// Past these, unrolling would take too long, or too much of the stack.
constexpr size_t kMaxElements = 400000;
constexpr unsigned kMaxNesting = 256;
/// The terms of one summed element that may go to different kernels.
constexpr size_t kMostSharedTerms = 64;
/// A table's axis of up to this size is unrolled, even where it could be one of channels.
constexpr int64_t kMaxTableAxis = 64;

SmallVector<Channels> Split::partsOf(Channels whole) const {
  if (kind == Cut)
    return {{whole.offset, whole.stride, size},
            {whole.offset + size * whole.stride, whole.stride, whole.count - size}};
  return llvm::map_to_vector(llvm::seq(size), [&](int64_t part) -> Channels {
    return {whole.offset + part * whole.stride, whole.stride * size, whole.count / size};
  });
}

std::optional<Split> splitOffRemainder(Channels channels) {
  int64_t whole = llvm::alignDown(channels.count, kWarpThreads);
  return whole == 0 || whole == channels.count ? std::nullopt
                                               : std::optional(Split{Split::Cut, whole});
}

/// The sizes of a tensor's axes, with 1 for its rows.
static SmallVector<int64_t> sizesOf(Value tensor) {
  return llvm::map_to_vector(shapeOf(tensor),
                             [](Extent extent) { return extent.isDynamic() ? 1 : extent.size; });
}

static Channels channelsAt(Value tensor, const Point &point) {
  Channels channels{.stride = point.isWide && point.count == 1};
  int64_t pitch = 1;
  SmallVector<int64_t> sizes = sizesOf(tensor);
  for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(std::ssize(sizes)))) {
    channels.offset += point.index[axis] * pitch;
    if (axis == point.axis)
      channels = {channels.offset, point.step * pitch, point.count};
    pitch *= sizes[axis];
  }
  return channels;
}

/// The point of `input` that is broadcast along `axes` to `point`.
static Point beforeBroadcast(const Point &point, Value input, ArrayRef<int64_t> axes) {
  Point before{{}, -1, point.step, point.count, point.isWide};
  for (auto [own, size, axis] : llvm::enumerate(sizesOf(input), axes)) {
    before.index.push_back(size == 1 ? 0 : point.index[axis]);
    if (size > 1 && axis == point.axis)
      before.axis = static_cast<int64_t>(own);
  }
  return before;
}

/// The points of the terms of `op` that are summed at `point`. Along `spared` there is only one.
static SmallVector<Point> termsAt(CollapseOp op, Point point, int64_t spared = -1) {
  for (int64_t axis : op.getAxes()) {
    point.index.insert(point.index.begin() + axis, 0);
    point.axis += point.axis >= axis;
  }
  SmallVector<Point> terms = {point};
  SmallVector<int64_t> sizes = sizesOf(op.getInput());
  for (int64_t axis : op.getAxes()) {
    for (const Point &first : std::exchange(terms, {}))
      for (int64_t position : llvm::seq(axis == spared ? 1 : sizes[axis]))
        terms.emplace_back(first).index[axis] = position;
  }
  return terms;
}

Scalars::Scalars(const Unrolling &unrolling, Location loc)
    : unrolling(unrolling), b(loc, loc.getContext()) {
  b.setInsertionPointToEnd(&block);
}

std::optional<Point> Scalars::locate(Value tensor, Channels channels) {
  SmallVector<int64_t> sizes = sizesOf(tensor);
  Point point{SmallVector<int64_t>(sizes.size()), -1, 0, channels.count, channels.stride != 0};
  int64_t pitch = 1, axisPitch = 1;
  for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(std::ssize(sizes)))) {
    point.index[axis] = channels.offset / pitch % sizes[axis];
    if (channels.varies() && sizes[axis] > 1 && pitch <= channels.stride) {
      point.axis = axis;
      axisPitch = pitch;
    }
    pitch *= sizes[axis];
  }
  if (!channels.varies())
    return point;

  point.step = channels.stride / axisPitch;
  int64_t size = sizes[point.axis], period = size / point.step;
  int64_t fitting = channels.stride % axisPitch != 0
                        ? 1
                        : llvm::divideCeilSigned(size - point.index[point.axis], point.step);
  if (fitting >= channels.count)
    return point;
  // The channels run over the end of an axis. If that axis is the shorter, they lie on the next.
  bool interleaves = channels.stride % axisPitch == 0 && size % point.step == 0 && period > 1 &&
                     channels.count % period == 0 && period * period < channels.count;
  split = interleaves ? Split{Split::Interleave, period} : Split{Split::Cut, fitting};
  return std::nullopt;
}

Value Scalars::element(Value tensor, Channels channels) {
  return element(tensor, channels, Context());
}

Value Scalars::element(Value tensor, const Point &point, Context context) {
  return element(tensor, channelsAt(tensor, point), context);
}

bool Scalars::isInlined(Value tensor, Channels channels, Context context) const {
  Operation *op = tensor.getDefiningOp();
  if (!op)
    return false;
  if (unrolling.isSummed(tensor))
    return context.summedOver != 0;
  if (unrolling.isKnown(tensor))
    return true;
  if (isa<BroadcastOp, SliceOp, ReshapeOp, StopGradientOp>(op)) {
    auto input = cast<RankedTensorType>(op->getOperand(0).getType());
    return input.hasStaticShape() || input.isDynamicDim(0);
  }
  if (context.place != Place::Row)
    return false;
  if (auto gather = dyn_cast<GatherOp>(op))
    return gather.getGraph() == graphOfRows(tensor) && gather.getAxis() == 0 &&
           gather.getInput().getType().isDynamicDim(0);
  return unrolling.isSparse(tensor) || unrolling.isScaled(tensor) ||
         (unrolling.isMember(tensor) && channels.stride != 0);
}

Value Scalars::element(Value tensor, Channels channels, Context context) {
  if (context.summedOver != 0 && !unrolling.isSummed(tensor)) {
    if (isZeros(tensor))
      return absent(computeTypeOf(tensor.getType()));
    context.summedOver = 0;
  }
  if (cast<RankedTensorType>(tensor.getType()).hasStaticShape())
    context.place = Place::All;
  Key key{tensor,          context.place,   context.summedOver,
          channels.offset, channels.stride, channels.count};
  if (Value found = elements.lookup(key))
    return found;
  if (depth > kMaxNesting || elements.size() > kMaxElements)
    return {};
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Value scalar = isInlined(tensor, channels, context)
                     ? compute(tensor.getDefiningOp(), channels, context)
                     : read(tensor, channels, context.place);
  if (scalar)
    elements[key] = scalar;
  return scalar;
}

Value Scalars::read(Value tensor, Channels channels, Place place) {
  DenseElementsAttr contents = contentsOf(tensor);
  if (contents && !channels.varies()) {
    double number = contents.getValues<APFloat>()[channels.offset].convertToDouble();
    Type type = computeTypeOf(tensor.getType());
    return number == 0 ? absent(type) : buildFloat(b, type, number);
  }
  std::optional<Point> point = locate(tensor, channels);
  if (point && contents && channels.count <= kMaxTableAxis)
    split = Split{Split::Interleave, channels.count};
  if (split)
    return {};
  reads.push_back({tensor, place, channels, *point});
  return block.addArgument(computeTypeOf(tensor.getType()), tensor.getLoc());
}

Value Scalars::compute(Operation *op, Channels channels, Context context) {
  Value result = op->getResult(0);
  if (op->hasAttr(kAbsentAttr) && isZeros(result))
    return absent(computeTypeOf(result.getType()));
  if (isa<ReshapeOp, StopGradientOp, CheckpointInputOp>(op))
    return element(op->getOperand(0), channels, context);
  if (auto gather = dyn_cast<GatherOp>(op))
    return element(gather.getInput(), channels, Context{placeOf(gather.getEnd())});
  if (unrolling.sumsChannels(result))
    return sumOverChannels(op, channels.offset, context.summedOver);

  std::optional<Point> point = locate(result, channels);
  if (!point)
    return {};
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return element(broadcast.getInput(),
                   beforeBroadcast(*point, broadcast.getInput(), broadcast.getAxes()), context);
  if (auto slice = dyn_cast<SliceOp>(op)) {
    point->index[slice.getAxis()] += static_cast<int64_t>(slice.getStart());
    return element(slice.getInput(), *point, context);
  }
  if (auto map = dyn_cast<MapOp>(op))
    return compute(map, *point, context);
  if (auto concat = dyn_cast<ConcatOp>(op))
    return compute(concat, *point, context);
  if (auto collapse = dyn_cast<CollapseOp>(op))
    return compute(collapse, *point, context);

  auto linear = cast<LinearOp>(op);
  Point input = *point;
  input.axis = point->axis == linear.getType().getRank() - 1 ? -1 : point->axis;
  Value total = absent(computeTypeOf(linear.getType()));
  for (int64_t position = 0; total && position < widthOf(linear.getInput()); ++position) {
    input.index.back() = position;
    total = add(total, product(linear, input, *point, context));
  }
  return total;
}

Value Scalars::product(LinearOp op, const Point &input, const Point &result, Context context) {
  int64_t last = op.getType().getRank() - 1, depthAxis = op.getTransposed();
  Point weight = input;
  weight.index = {input.index.back(), result.index.back()};
  if (op.getTransposed())
    std::swap(weight.index[0], weight.index[1]);
  weight.axis = input.axis == last ? depthAxis : result.axis == last ? 1 - depthAxis : -1;
  Value factor = element(op.getWeight(), weight, context);
  if (!factor || isAbsent(factor))
    return factor;
  Value row = element(op.getInput(), input, context);
  b.setLoc(op.getLoc());
  return multiply(row, factor);
}

Value Scalars::compute(MapOp op, const Point &point, Context context) {
  IRMapping mapping;
  for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments())) {
    auto axes = trailingAxes(std::ssize(shapeOf(input)), op.getType().getRank());
    Value scalar = element(input, beforeBroadcast(point, input, axes), context);
    if (!scalar)
      return {};
    mapping.map(argument, scalar);
  }
  b.setLoc(op.getLoc());
  for (Operation &inner : op.getBody()->without_terminator())
    mapping.map(
        inner.getResult(0),
        copy(inner,
             llvm::map_to_vector(inner.getOperands(), [&](Value v) { return mapping.lookup(v); }),
             context.summedOver != 0));
  return mapping.lookup(op.getBody()->back().getOperand(0));
}

Value Scalars::compute(ConcatOp op, Point point, Context context) {
  int64_t &position = point.index[op.getAxis()];
  const auto *part = op.getInputs().getBase();
  auto sizeOfPart = [&] { return shapeOf(part->get())[op.getAxis()].size; };
  for (; position >= sizeOfPart(); ++part)
    position -= sizeOfPart();
  if (point.axis == static_cast<int64_t>(op.getAxis())) {
    int64_t fitting = llvm::divideCeilSigned(sizeOfPart() - position, point.step);
    if (fitting < point.count) {
      split = Split{Split::Cut, fitting};
      return {};
    }
  }
  return element(part->get(), point, context);
}

Value Scalars::compute(CollapseOp op, const Point &point, Context context) {
  Value total = absent(computeTypeOf(op.getType()));
  for (const Point &term : termsAt(op, point))
    if (total)
      total = add(total, element(op.getInput(), term, context));
  return total;
}

Value Scalars::sumOverChannels(Operation *op, int64_t offset, int64_t count) {
  Value input = op->getOperand(0), result = op->getResult(0);
  Type type = computeTypeOf(result.getType());
  if (!sums.contains({op, offset})) {
    Point point = *locate(result, {offset});
    SmallVector<int64_t> sizes = sizesOf(input);
    auto collapse = dyn_cast<CollapseOp>(op);
    int64_t axis = collapse ? llvm::max_element(sizes) - sizes.begin() : std::ssize(sizes) - 1;
    Summands found;
    for (Point term : collapse ? termsAt(collapse, point, axis) : SmallVector<Point>{point}) {
      for (SmallVector<Channels> waiting = {{0, 1, sizes[axis]}}; !waiting.empty();) {
        Channels part = waiting.pop_back_val();
        term.index[axis] = part.offset;
        term = {term.index, part.varies() ? axis : -1, part.stride, part.count, true};
        Value scalar = collapse ? element(input, term, Context())
                                : product(cast<LinearOp>(op), term, point, Context());
        if (std::optional<Split> parts = scalar ? splitOffRemainder(part) : takeSplit())
          llvm::append_range(waiting, llvm::reverse(parts->partsOf(part)));
        else if (scalar)
          found.emplace_back(part.count, scalar);
        else
          return {};
      }
    }
    counts.insert_range(llvm::make_first_range(found));
    sums[{op, offset}] = std::move(found);
  }
  Value total = absent(type);
  for (auto [channels, scalar] : sums.at({op, offset}))
    total = channels == count ? add(total, scalar) : total;
  return total;
}

std::optional<Scalars::Summands> Scalars::summands(Value tensor, int64_t offset) {
  // The first pass visits every sum, and so finds all the numbers of channels.
  if (!element(tensor, Channels{offset}, Context{.summedOver = 1}))
    return std::nullopt;
  Summands all;
  for (int64_t count : counts) {
    Value scalar = element(tensor, Channels{offset}, Context{.summedOver = count});
    if (!scalar)
      return std::nullopt;
    if (!isAbsent(scalar))
      all.emplace_back(count, scalar);
  }
  return all;
}

SmallVector<Value> Scalars::termsOf(Value sum) {
  // A term comes with the uses, outermost first, by which it is scaled or negated.
  struct Term {
    Value value;
    SmallVector<OpOperand *, 2> scalings;
  };
  auto scaledUse = [](Operation *op) -> OpOperand * {
    auto isConstant = [&](unsigned side) {
      return matchPattern(op->getOperand(side), m_Constant());
    };
    if (isa_and_nonnull<arith::NegFOp>(op) ||
        (isa_and_nonnull<arith::MulFOp, arith::DivFOp>(op) && isConstant(1)))
      return &op->getOpOperand(0);
    return isa_and_nonnull<arith::MulFOp>(op) && isConstant(0) ? &op->getOpOperand(1) : nullptr;
  };
  SmallVector<Value> terms;
  std::deque<Term> waiting = {{sum}};
  for (; !waiting.empty(); waiting.pop_front()) {
    Term inner = waiting.front();
    while (OpOperand *use = scaledUse(inner.value.getDefiningOp())) {
      inner.scalings.push_back(use);
      inner.value = use->get();
    }
    auto addition = inner.value.getDefiningOp<arith::AddFOp>();
    if (addition && terms.size() + waiting.size() < kMostSharedTerms) {
      waiting.push_back({addition.getLhs(), inner.scalings});
      waiting.push_back({addition.getRhs(), inner.scalings});
      continue;
    }
    for (OpOperand *use : llvm::reverse(inner.scalings)) {
      SmallVector<Value> operands(use->getOwner()->getOperands());
      operands[use->getOperandNumber()] = inner.value;
      inner.value = copy(*use->getOwner(), operands);
    }
    terms.push_back(inner.value);
  }
  return terms;
}

Value Scalars::outerTerm(ArrayRef<OuterSumOp> ops, int64_t narrow, Channels channels) {
  Value total = absent(computeTypeOf(ops[0]->getResult(0).getType()));
  for (OuterSumOp op : ops) {
    Value wide = total ? element(op->getOperand(wideSideOf(op)), channels) : Value();
    Value factor = wide ? element(op->getOperand(1 - wideSideOf(op)), Channels{narrow}) : Value();
    b.setLoc(op.getLoc());
    total = add(total, multiply(factor, wide));
  }
  return total;
}

Value Scalars::absent(Type type) {
  Value &zero = absents[type];
  return zero = zero ? zero : buildFloat(b, type, 0);
}

Value Scalars::add(Value left, Value right) {
  if (!left || !right)
    return {};
  return isAbsent(left) ? right : isAbsent(right) ? left : arith::AddFOp::create(b, left, right);
}

Value Scalars::multiply(Value left, Value right) {
  if (!left || !right)
    return {};
  return isAbsent(left)    ? left
         : isAbsent(right) ? right
                           : b.createOrFold<arith::MulFOp>(left, right);
}

Value Scalars::copy(Operation &op, ArrayRef<Value> operands, bool isSummand) {
  if (isa<arith::AddFOp>(op))
    return add(operands[0], operands[1]);
  if (isa<arith::MulFOp>(op))
    return multiply(operands[0], operands[1]);
  if (isa<arith::NegFOp, arith::DivFOp>(op) && isAbsent(operands[0]))
    return operands[0];
  if (isa<arith::SubFOp>(op) && isAbsent(operands[1]))
    return operands[0];
  if (isa<arith::SubFOp>(op) && isSummand)
    return add(operands[0], arith::NegFOp::create(b, operands[1]));
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) && isAbsent(operands[0]))
    return absent(op.getResult(0).getType());
  Operation *copied = b.clone(op);
  copied->setOperands(operands);
  copied->setLoc(b.getLoc());
  return copied->getResult(0);
}

} // namespace mlir::gnn
