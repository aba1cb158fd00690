#include "Memory.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

using gpugraph::Part;
using gpugraph::PortAttr;

static Value beforeReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

/// The one use of `value` by something other than a kernel, which can read any layout; or null.
static OpOperand *soleLayoutUse(Value value) {
  auto uses = llvm::make_filter_range(
      value.getUses(), [](OpOperand &use) { return !isa<AggregateOp, BlockOp>(use.getOwner()); });
  return llvm::hasSingleElement(uses) ? &*uses.begin() : nullptr;
}

static bool isConcatPart(Value value, uint64_t axis) {
  Value written = value;
  if (auto reshape = value.getDefiningOp<ReshapeOp>())
    written = reshape.getInput();
  Shape outer = shapeOf(value), inner = shapeOf(written);
  return soleLayoutUse(written) && (value == written || value.hasOneUse()) &&
         isa_and_nonnull<AggregateOp, BlockOp>(written.getDefiningOp()) && inner.size() >= axis &&
         std::equal(inner.begin(), inner.begin() + axis, outer.begin());
}

static bool isOutlined(Operation &op) {
  if (isa<AggregateOp>(op))
    return true;
  bool isEnd = op.hasTrait<OpTrait::IsTerminator>();
  if (!isEnd && !isCudnnCall(&op) && !isReadByScansInPlace(&op) &&
      !isa<DegreeOp, IotaOp, GatherOp, ResizeOp, ReshapeOp, RegroupOp, LinearOp, OuterSumOp,
           ConcatOp, ScanOp, SearchOp, BlockOp>(op))
    return false;
  DenseSet<Value> placed;
  return llvm::all_of(op.getOpOperands(), [&](OpOperand &use) {
    Value operand = use.get(), root = beforeReshapes(operand);
    auto concat = dyn_cast<ConcatOp>(op);
    return (!isa_and_nonnull<GatherOp, ResizeOp>(root.getDefiningOp()) ||
            takesPrefixInPlace(use)) &&
           (isa<GatherOp, ResizeOp>(op) || !root.getDefiningOp<IotaOp>()) &&
           (!concat || isConcatPart(operand, concat.getAxis())) &&
           (!isEnd || (isa<OpResult>(root) && !isa<DegreeOp, RegroupOp>(root.getDefiningOp()) &&
                       placed.insert(root).second));
  });
}

LogicalResult verifyOutlined(func::FuncOp function) {
  for (Block *block : blocksOf(function))
    for (Operation &op : *block)
      if (!isOutlined(op))
        return op.emitOpError("needs a kernel; run --gnn-outline-kernels first");
  return success();
}

Memory::Memory(func::FuncOp function, Block &body, ProgramBuilder &program)
    : function(function), body(body), program(program) {
  for (auto [index, value] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Value port = bufferOfPort(resultPort(index, cast<RankedTensorType>(value.getType())));
    writeAt(value, contiguous(port, value));
  }
}

Value Memory::bufferOfPort(PortAttr port) {
  if (const PortAttr *found = llvm::find(ports, port); found != ports.end())
    return body.getArgument(found - ports.begin());
  auto order = [](PortAttr p) {
    return std::tuple(p.getPart() == Part::Result, p.getIndex(), p.getReversed(), p.getPart());
  };
  PortAttr *next = llvm::find_if(ports, [&](PortAttr other) { return order(port) < order(other); });
  unsigned position = next - ports.begin();
  ports.insert(next, port);
  Builder &b = program.ops();
  Type type =
      port.getPart() == Part::Scalar ? Type(b.getF64Type()) : b.getType<gpugraph::BufferType>();
  return body.insertArgument(position, type, function.getLoc());
}

Layout Memory::contiguous(Value buffer, Value tensor) {
  return Layout::contiguous(program, buffer, shapeOf(tensor), getElementTypeOrSelf(tensor));
}

Layout Memory::reshaped(const Layout &layout, Value tensor) {
  Layout same = contiguous(layout.buffer, tensor);
  same.offset = layout.offset;
  same.alignment = std::min(same.alignment, layout.alignment);
  return same;
}

void Memory::writeAt(Value tensor, const Layout &destination) {
  assign(beforeReshapes(tensor), reshaped(destination, beforeReshapes(tensor)));
}

Index Memory::bytesOf(Value tensor) {
  return program.size(shapeOf(tensor)) * elementBytes(tensor.getType());
}

Value Memory::view(Value buffer, Index offset, Index bytes, DenseI64ArrayAttr columns) {
  Builder &b = program.ops();
  Value start = offset.value(b), length = bytes.value(b);
  return gpugraph::ViewOp::create(b, buffer.getType(), buffer, start, length, columns);
}

bool Memory::isContiguous(Value tensor) {
  Layout layout = layoutOf(tensor), plain = contiguous(layout.buffer, tensor);
  auto isSame = [](Index a, Index b) { return a.constant() && a.constant() == b.constant(); };
  return layout.buffer && !layout.detour && layout.alignment >= plain.alignment &&
         llvm::all_of_zip(layout.strides, plain.strides, isSame);
}

Value Memory::bufferOf(Value tensor) {
  Layout layout = layoutOf(tensor);
  if (layout.offset.constant() == 0 && !layout.detour)
    return layout.buffer;
  Index offset = layout.offset * elementBytes(layout.element);
  return view(layout.buffer, offset, bytesOf(tensor));
}

Layout Memory::layoutOfPort(PortAttr port) {
  Shape shape = shapeOf(port.getTensor());
  Layout layout =
      Layout::contiguous(program, bufferOfPort(port), shape, port.getTensor().getElementType());
  layout.alignment = port.getAlignment();
  Builder &b = program.ops();
  for (size_t axis = 0; port.getStrided() && axis < shape.size(); ++axis)
    if (llvm::any_of(llvm::drop_begin(shape, axis), std::mem_fn(&Extent::isDynamic)))
      layout.strides[axis] = {b,
                              gpugraph::StrideOp::create(b, b.getI64Type(), layout.buffer, axis)};
  return layout;
}

/// The function's argument that is `graph`, or holds it among its snapshots.
static BlockArgument argumentOf(Value graph) {
  auto argument = cast<BlockArgument>(outermost(graph));
  if (auto kernel = dyn_cast<BlockOp>(argument.getOwner()->getParentOp()))
    return argumentOf(kernel.getOperand(argument.getArgNumber()));
  auto scan = dyn_cast<ScanOp>(argument.getOwner()->getParentOp());
  return scan ? argumentOf(scan.getOuter(argument)) : argument;
}

Index Memory::lengthOfGraphPart(Value graph, End end, Part part) {
  if (hasEntryPerEdge(part))
    return program.size(shapeOf(graph)[kEdgeAxis]);
  BlockArgument argument = argumentOf(graph);
  Index whole = program.size(shapeOf(graphPort(argument, end, part).getTensor())[0]);
  auto found = snapshots.find(outermost(graph));
  if (found == snapshots.end())
    return whole;
  // An inner loop's temporaries are sized by this, and nothing would hoist a division out of it.
  Builder &b = program.ops();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(found->second.firstEdge.value(b));
  return ceilDiv(whole, max(program.size(shapeOf(argument)[kStepAxis]), 1));
}

Layout Memory::layoutOfGraphPart(Value graph, End end, Part part) {
  PortAttr port = graphPort(argumentOf(graph), end, part);
  Layout layout = layoutOfPort(port);
  if (auto found = snapshots.find(outermost(graph)); found != snapshots.end()) {
    auto [position, firstEdge] = found->second;
    Index length = lengthOfGraphPart(graph, end, part);
    int64_t entryBytes = staticElements(shapeOf(port.getTensor())) * elementBytes(layout.element);
    Index offset = (hasEntryPerEdge(part) ? firstEdge : position * length) * entryBytes;
    layout.buffer = view(layout.buffer, offset, length * entryBytes);
  }
  return layout;
}

Layout Memory::layoutOf(Value tensor) {
  if (auto found = layouts.find(tensor); found != layouts.end())
    return found->second;
  Layout layout = place(tensor);
  return layouts[tensor] = layout;
}

Layout Memory::place(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    bool strided = llvm::none_of(argument.getUses(), needsContiguity) &&
                   !isSet(function.getArgAttr(argument.getArgNumber(), kContiguousAttr));
    return layoutOfPort(tensorPort(argument, strided));
  }
  if (auto degree = tensor.getDefiningOp<DegreeOp>())
    return layoutOfGraphPart(degree.getGraph(), degree.getEnd(), Part::Degrees);
  if (tensor.getDefiningOp<IotaOp>())
    return {Value(), getElementTypeOrSelf(tensor), {1}};
  if (std::optional<Layout> view = placeView(tensor.getDefiningOp()))
    return *view;
  if (std::optional<Layout> part = placeInConcat(tensor))
    return *part;
  return contiguous(program.allocate(bytesOf(tensor)), tensor);
}

std::optional<Layout> Memory::placeView(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op)) {
    Layout table = layoutOf(gather.getInput());
    Layout ends =
        layoutOfGraphPart(gather.getGraph(), End::Dst,
                          gather.getEnd() == End::Src ? Part::Sources : Part::Destinations);
    table.detour = {static_cast<unsigned>(gather.getAxis()), ends.buffer, ends.element};
    return table;
  }
  if (auto resize = dyn_cast<ResizeOp>(op)) {
    Layout whole = layoutOf(resize.getInput());
    whole.detour = {static_cast<unsigned>(resize.getAxis()), Value(), Type(),
                    program.size(shapeOf(resize.getInput())[resize.getAxis()])};
    return whole;
  }
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return reshaped(layoutOf(reshape.getInput()), reshape);
  if (auto regroup = dyn_cast<RegroupOp>(op)) {
    // A view, since the runtime checks that it lies within its source.
    Layout same = reshaped(layoutOf(regroup.getInput()), regroup);
    Index offset = std::exchange(same.offset, 0) * elementBytes(same.element);
    same.buffer = view(same.buffer, offset, bytesOf(regroup));
    return same;
  }
  if (auto slice = dyn_cast<SliceOp>(op))
    return layoutOf(slice.getInput()).from(slice.getAxis(), static_cast<int64_t>(slice.getStart()));
  auto transpose = dyn_cast<BroadcastOp>(op);
  if (!transpose)
    return std::nullopt;
  Layout whole = layoutOf(transpose.getInput()), turned = whole;
  turned.strides.assign(transpose.getType().getRank(), 0);
  for (auto [axis, stride] : llvm::zip_equal(transpose.getAxes(), whole.strides))
    turned.strides[axis] = stride;
  return turned;
}

std::optional<Layout> Memory::placeInConcat(Value tensor) {
  OpOperand *use = soleLayoutUse(tensor);
  if (!use)
    return std::nullopt;
  if (isa<ReshapeOp>(use->getOwner()) && use->getOwner()->hasOneUse())
    use = &*use->getOwner()->use_begin();
  auto concat = dyn_cast<ConcatOp>(use->getOwner());
  if (!concat)
    return std::nullopt;
  int64_t start = 0;
  for (Value earlier : concat.getInputs().take_front(use->getOperandNumber()))
    start += shapeOf(earlier)[concat.getAxis()].size;
  Layout whole = layoutOf(concat.getResult());
  // Kernels that are known to fill different columns need not wait for each other.
  if (std::optional<int64_t> stride = whole.strides[concat.getAxis()].constant()) {
    int64_t bytes = elementBytes(whole.element), column = *stride * bytes;
    int64_t end = start + shapeOf(use->get())[concat.getAxis()].size;
    int64_t pitch = shapeOf(concat.getResult())[concat.getAxis()].size;
    Index offset = std::exchange(whole.offset, 0) * bytes;
    whole.buffer =
        view(whole.buffer, offset, bytesOf(concat.getResult()),
             program.ops().getDenseI64ArrayAttr({start * column, end * column, pitch * column}));
  }
  // From the joined axis on, a part is contiguous, and so may have any shape.
  Layout part = whole.from(concat.getAxis(), start);
  Layout own = contiguous(part.buffer, tensor);
  part.strides.truncate(concat.getAxis());
  llvm::append_range(part.strides, llvm::drop_begin(own.strides, concat.getAxis()));
  return part;
}

} // namespace mlir::gnn
