// Address arithmetic, alignment, and conversion between stored and compute types.

#include "gnnc/Kernels/Buffer.h"
#include "gnnc/Target/Device.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

namespace mlir::gnn {

constexpr int64_t kWidestAlignment = 16;
constexpr int64_t kCacheLineBytes = 64;

int64_t Layout::naturalAlignment(ArrayRef<Extent> shape, Type element) {
  int64_t bytes = elementBytes(element);
  for (Extent extent : llvm::reverse(shape)) {
    if (extent.isDynamic())
      break;
    bytes *= std::max<int64_t>(extent.size, 1);
  }
  return std::gcd(bytes, kWidestAlignment);
}

Layout Layout::contiguous(ProgramBuilder &program, Value buffer, ArrayRef<Extent> shape,
                          Type element) {
  Layout layout{buffer, element, {}, 0, naturalAlignment(shape, element)};
  for (size_t axis : llvm::seq(shape.size()))
    layout.strides.push_back(program.size(shape.drop_front(axis + 1)));
  return layout;
}

Layout Layout::temporaryRows(ProgramBuilder &program, Index rows, ArrayRef<Extent> shape,
                             Type element) {
  Index rowElements = program.size(shape);
  Value buffer = program.allocate(rows * rowElements * elementBytes(element));
  Layout layout = contiguous(program, buffer, shape, element);
  layout.strides.insert(layout.strides.begin(), rowElements);
  return layout;
}

Layout Layout::from(unsigned axis, int64_t start) const {
  Layout view = *this;
  Index skipped = strides[axis] * start;
  view.offset = offset + skipped;
  view.alignment = std::gcd(alignment, skipped.constant().value_or(0) * elementBytes(element));
  return view;
}

Buffer::Buffer(KernelBuilder &k, const Layout &layout, AffineMap map, bool writable)
    : k(&k), element(layout.element), writable(writable), alignment(layout.alignment),
      steps(map.getNumDims()), stepAlignments(map.getNumDims(), 0), detour(layout.detour),
      detourForm{SmallVector<int64_t>(map.getNumDims(), 0)} {
  if (layout.buffer && layout.buffer.getType().isF64()) {
    base = k.scalarParameter(layout.buffer);
    return;
  }
  if (layout.buffer)
    base = writable ? k.writablePointer(layout.buffer) : k.readOnlyPointer(layout.buffer);
  if (detour) {
    detour->indices = detour->indices ? k.readOnlyPointer(detour->indices) : Value();
    detour->limit = k.parameter(detour->limit);
  }
  offset = k.parameter(layout.offset);
  for (auto [position, index, hostStride] : llvm::enumerate(map.getResults(), layout.strides)) {
    LinearForm form = LinearForm::of(index, map.getNumDims()).value_or(LinearForm());
    Index stride = k.parameter(hostStride);
    int64_t strideBytes = stride.constant().value_or(0) * elementBytes(element);
    if (!base || (detour && detour->axis == position)) {
      detourForm = form;
      detourStride = stride;
      alignment = std::gcd(alignment, strideBytes);
      continue;
    }
    offset = offset + stride * form.constant;
    alignment = std::gcd(alignment, strideBytes * form.constant);
    for (auto [axis, coefficient] : llvm::enumerate(form.coefficients)) {
      steps[axis] = steps[axis] + stride * coefficient;
      stepAlignments[axis] = std::gcd(stepAlignments[axis], strideBytes * coefficient);
    }
  }
}

Value Buffer::start(KernelBuilder &k, const Layout &layout) {
  Builder &b = k.ops();
  Value base = k.readOnlyPointer(layout.buffer);
  Value bytes = (k.parameter(layout.offset) * elementBytes(layout.element)).value(b);
  return LLVM::GEPOp::create(b, base.getType(), b.getI8Type(), base, ValueRange(bytes));
}

Buffer Buffer::from(const Run &run) const {
  Buffer moved = *this;
  moved.base = address(run, 0);
  moved.offset = 0;
  return moved;
}

static Type bitsOf(Type element) {
  if (element == computeTypeOf(element) && !element.isInteger(1))
    return element;
  return IntegerType::get(element.getContext(), 8 * elementBytes(element));
}

int64_t Buffer::widthOf(const Run &run) const {
  size_t axis = run.vectorAxis();
  return steps[axis].constant() == 0 && detourForm.coefficients[axis] == 0 ? 1 : run.width;
}

bool Buffer::isContiguous(const Run &run) const {
  return steps[run.vectorAxis()].constant() == 1 && detourForm.coefficients[run.vectorAxis()] == 0;
}

unsigned Buffer::alignmentOf(const Run &run) const {
  int64_t bytes =
      std::gcd(alignment, (isContiguous(run) ? run.granule : 1) * elementBytes(element));
  for (auto [axis, stepAlignment] : llvm::enumerate(stepAlignments))
    bytes = axis == run.vectorAxis() ? bytes : std::gcd(bytes, stepAlignment);
  return bytes;
}

Index Buffer::detouredPosition(const Run &run, int64_t position) const {
  Index at = detourForm.constant + detourForm.coefficients[run.vectorAxis()] * position;
  for (auto [coordinate, coefficient] : llvm::zip_equal(run.point, detourForm.coefficients))
    at = at + coordinate * coefficient;
  if (!detour || !detour->indices)
    return at;
  Builder &b = k->ops();
  Value entry = LLVM::GEPOp::create(b, detour->indices.getType(), detour->indexType,
                                    detour->indices, ValueRange(at.value(b)));
  return k->toIndex(
      LLVM::LoadOp::create(b, detour->indexType, entry, elementBytes(detour->indexType),
                           /*isVolatile=*/false, /*isNonTemporal=*/false, /*isInvariant=*/true));
}

Value Buffer::address(const Run &run, int64_t position, Index detoured) const {
  Index at = offset + steps[run.vectorAxis()] * position;
  // Add the term of axis 0 last, so that the sum of the others is invariant in the loop over edges.
  for (auto [coordinate, step] : llvm::reverse(llvm::zip_equal(run.point, steps)))
    at = at + coordinate * step;
  at = at + detoured * detourStride;
  Builder &b = k->ops();
  return LLVM::GEPOp::create(b, base.getType(), bitsOf(element), base, ValueRange(at.value(b)));
}

Value Buffer::loadAdjacent(const Run &run, int64_t position, int64_t width) const {
  Index detoured = detouredPosition(run, position);
  Flag isInside = detour && !detour->indices ? detoured < detour->limit : Flag();
  return k->choose(isInside, [&]() -> Values {
    if (!base)
      return {k->fromIndex(detoured, element)};
    return {LLVM::LoadOp::create(k->ops(), KernelBuilder::vectorOf(bitsOf(element), width),
                                 address(run, position, detoured), alignmentOf(run),
                                 /*isVolatile=*/false, /*isNonTemporal=*/streams,
                                 /*isInvariant=*/!writable)};
  })[0];
}

Value Buffer::loadBits(const Run &run) const {
  if (base && base.getType().isF64())
    return base;
  int64_t width = widthOf(run);
  if (width == 1 || isContiguous(run))
    return loadAdjacent(run, 0, width);
  return k->vectorFrom(llvm::map_to_vector(
      llvm::seq(width), [&](int64_t position) { return loadAdjacent(run, position, 1); }));
}

/// `element`, or a vector of it as wide as `value`.
static Type shapedAs(Value value, Type element) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.clone(element) : element;
}

Value widenBits(KernelBuilder &k, Type element, Value bits) {
  Builder &b = k.ops();
  Type result = shapedAs(bits, computeTypeOf(element));
  if (element.isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, bits, k.constant(bits.getType(), 0));
  if (element.isInteger(8))
    return element.isSignedInteger() ? Value(arith::ExtSIOp::create(b, result, bits))
                                     : arith::ExtUIOp::create(b, result, bits);
  if (element.isF16())
    return arith::ExtFOp::create(
        b, result, arith::BitcastOp::create(b, shapedAs(bits, element), bits).getResult());
  if (!element.isBF16())
    return bits;
  if (auto vector = dyn_cast<VectorType>(bits.getType());
      vector && vector.getNumElements() % 2 == 0 && k.onGpu()) {
    // A register holds two bf16, and a shift and a mask widen both. Extracting the halves first
    // would cost a third instruction.
    Type i32 = b.getI32Type();
    Value low = k.constant(i32, 16), high = k.constant(i32, -0x10000);
    Value words =
        LLVM::BitcastOp::create(b, KernelBuilder::vectorOf(i32, vector.getNumElements() / 2), bits);
    Values halves;
    for (Value word : k.elementsOf(words))
      halves.append({arith::ShLIOp::create(b, word, low), arith::AndIOp::create(b, word, high)});
    return arith::BitcastOp::create(b, result, k.vectorFrom(halves));
  }
  Value wide = arith::ExtUIOp::create(b, shapedAs(bits, b.getI32Type()), bits);
  Value shifted = arith::ShLIOp::create(b, wide, k.constant(wide.getType(), 16));
  return arith::BitcastOp::create(b, result, shifted);
}

static Value narrowToBits(KernelBuilder &k, Type element, Value value) {
  Builder &b = k.ops();
  if (element.isInteger(1))
    return arith::ExtUIOp::create(b, shapedAs(value, bitsOf(element)), value);
  if (element.isInteger(8))
    return arith::TruncIOp::create(b, shapedAs(value, bitsOf(element)), value);
  if (element == bitsOf(element))
    return value;
  Value rounded = arith::TruncFOp::create(b, shapedAs(value, element), value);
  return arith::BitcastOp::create(b, shapedAs(value, bitsOf(element)), rounded);
}

void Buffer::store(Value value, const Run &run) const {
  Builder &b = k->ops();
  int64_t width = widthOf(run);
  Value bits = k->splat(narrowToBits(*k, element, value), width);
  auto store = [&](Value part, int64_t position) {
    LLVM::StoreOp::create(b, part, address(run, position), alignmentOf(run), /*isVolatile=*/false,
                          /*isNonTemporal=*/streams);
  };
  if (width == 1 || isContiguous(run))
    return store(bits, 0);
  for (int64_t position : llvm::seq(width))
    store(k->extract(bits, position), position);
}

void Buffer::prefetch(const Run &run) const {
  constexpr uint32_t kRead = 0, kKeepClose = 3, kData = 1;
  if (!base || detour)
    return;
  int64_t width = isContiguous(run) ? run.width : 1;
  int64_t lineElements =
      (k->onGpu() ? Device::kSectorBytes : kCacheLineBytes) / elementBytes(element);
  // The run need not start on a cache line, so its last element may lie on one more.
  for (int64_t position = 0; position < width + lineElements - 1; position += lineElements)
    LLVM::Prefetch::create(k->ops(), address(run, std::min(position, width - 1)), kRead, kKeepClose,
                           kData);
}

} // namespace mlir::gnn
