// Emits accesses to a row's pieces, with the cases of short, strided and poorly aligned rows.

#include "RowAccess.h"

#include "../Builder/Warp.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

namespace mlir::gnn {

Value advanced(KernelBuilder &k, Value pointer, Index bytes) {
  Builder &b = k.ops();
  return bytes.constant() == 0 ? pointer
                               : LLVM::GEPOp::create(b, pointer.getType(), b.getI8Type(), pointer,
                                                     ValueRange(bytes.value(b)));
}

static void callForEffect(KernelBuilder &k, const Twine &intrinsic, ValueRange operands) {
  LLVM::CallIntrinsicOp::create(k.ops(), k.ops().getStringAttr(intrinsic), operands);
}

void finishCopies(KernelBuilder &k) { callForEffect(k, "llvm.nvvm.cp.async.wait.all", {}); }

/// A buffer for `tensor` that is indexed by (matrix, row, column), whatever the tensor's rank.
static Buffer bufferOf(KernelBuilder &k, Value tensor, Layout layout, RowAccess::Role role) {
  MLIRContext *context = tensor.getContext();
  SmallVector<AffineExpr> indices;
  Shape shape = shapeOf(tensor);
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    size_t following = shape.size() - 1 - axis;
    bool isRows = role == RowAccess::kWeight ? following == 1 : extent.isDynamic();
    indices.push_back(extent.isOne() ? getAffineConstantExpr(0, context)
                                     : getAffineDimExpr(isRows           ? 1
                                                        : following == 0 ? 2
                                                                         : 0,
                                                        context));
  }
  layout.detour.reset();
  return {k, layout, AffineMap::get(3, 0, indices, context), role == RowAccess::kResult};
}

RowAccess::RowAccess(const TileThread &thread, Value tensor, Layout layout, Index row, Role role)
    : thread(thread), columns(columnsOf(tensor)), bytesOfElement(elementBytes(tensor.getType())),
      matrix(thread.matrix), row(row), buffer(bufferOf(thread.k, tensor, std::move(layout), role)) {
  if (columns > 1) {
    buffer = buffer.from({{matrix, row, thread.columnIn(0) ^ thread.zero}});
    this->row = matrix = 0;
  }
}

void RowAccess::forEachRun(int64_t group,
                           function_ref<void(const Run &, int64_t, Flag)> visit) const {
  int64_t width = thread.tile.pieceColumns(), start = group * thread.tile.groupColumns();
  if (columns == 1)
    return visit({{matrix, row, 0}}, 0, true);
  if (start + thread.tile.groupColumns() <= columns)
    return visit({{matrix, row, start}, width, width}, 0, true);
  int64_t length = std::gcd(columns, width);
  Index own = thread.columnIn(0), last = Index(columns - length) - own;
  for (int64_t first = 0; first < width; first += length)
    visit({{matrix, row, min(start + first, last)}, length, length}, first,
          start + first < columns ? own < columns - start - first : Flag(false));
}

Value RowAccess::loadBits(int64_t group) const {
  Values runs, elements;
  forEachRun(group, [&](const Run &run, int64_t, Flag isInRow) {
    runs.push_back(isInRow.isNever() ? runs.back() : buffer.loadBits(run));
  });
  if (runs.size() == 1)
    return runs[0];
  for (Value run : runs)
    elements.append(thread.k.elementsOf(run));
  return thread.k.vectorFrom(elements);
}

void RowAccess::store(Value piece, int64_t group, Flag isReal) const {
  KernelBuilder &k = thread.k;
  Flag owns = columns == 1 ? isReal & equal(thread.laneInQuad, 0) : isReal;
  forEachRun(group, [&](const Run &run, int64_t first, Flag isInRow) {
    k.when(owns & isInRow, [&] {
      bool isWhole = columns == 1 || run.width == thread.tile.pieceColumns();
      buffer.store(isWhole ? piece
                           : k.vectorFrom(ArrayRef(k.elementsOf(piece)).slice(first, run.width)),
                   run);
    });
  });
}

int64_t RowAccess::unitBytes() const {
  int64_t length = std::gcd(columns, thread.tile.pieceColumns());
  Run run{{matrix, row, 0}, length, length};
  return buffer.isContiguous(run) ? buffer.alignmentOf(run) : 0;
}

static void beginCopyOf(KernelBuilder &k, int64_t bytes, Value to, Value from, Flag isReal) {
  Value given = k.fromIndex(select(isReal, Index(bytes), Index(0), k.ops()), k.ops().getI32Type());
  // Only 16-byte copies may bypass L1, with `cp.async.cg`.
  StringRef cache = bytes == TileShape::kPieceBytes ? "cg" : "ca";
  callForEffect(k, "llvm.nvvm.cp.async." + cache + ".shared.global." + Twine(bytes) + ".s",
                {to, from, given});
}

void RowAccess::beginCopy(Value to, int64_t group, Flag isReal) const {
  KernelBuilder &k = thread.k;
  if (unitBytes() == TileShape::kPieceBytes)
    return forEachRun(group, [&](const Run &run, int64_t, Flag) {
      beginCopyOf(k, TileShape::kPieceBytes, to, buffer.addressOf(run), isReal);
    });
  Value words = thread.asWords(loadBits(group));
  LLVM::StoreOp::create(k.ops(), isReal.select(words, k.constant(words.getType(), 0)), to,
                        TileShape::kPieceBytes);
}

bool RowAccess::isCopiedByWarp() const {
  constexpr int64_t kShortestCopy = 4;
  return unitBytes() >= kShortestCopy && unitBytes() < TileShape::kPieceBytes;
}

void RowAccess::beginCopyByWarp(Flag isReal, function_ref<Value(int64_t, Index)> to) const {
  KernelBuilder &k = thread.k;
  Builder &b = k.ops();
  Warp warp(k);
  int64_t unit = unitBytes(), rowBytes = columns * bytesOfElement;
  // The address of a quad's first lane is the start of the quad's row. Each lane gets that address
  // by a shuffle, and reaches it as an offset from its own pointer.
  Value own = buffer.addressOf({{matrix, row, 0}});
  Index address(b, LLVM::PtrToIntOp::create(b, b.getI64Type(), own));
  Index areReal = warp.ballot(isReal).index(), ofLane = (thread.lane ^ thread.zero) * unit;
  warp.sync();
  for (int64_t quad : llvm::seq(kOctetRows)) {
    Index other = warp.broadcast(Word(b, address.value(b)), quad * kQuadLanes).index();
    Index distance = other - address;
    Value start = advanced(k, own, distance + ofLane);
    Flag isOtherReal = Index(0) < (areReal & (int64_t{1} << (quad * kQuadLanes)));
    for (int64_t first = 0; first < rowBytes; first += kWarpThreads * unit)
      k.when(first + kWarpThreads * unit <= rowBytes ? Flag() : ofLane < rowBytes - first, [&] {
        Value target = to(quad, ofLane + first);
        beginCopyOf(k, unit, target, advanced(k, start, first), isOtherReal);
      });
  }
}

} // namespace mlir::gnn
