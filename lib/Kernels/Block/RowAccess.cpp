#include "RowAccess.h"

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

/// From (row, column) to an element.
static Buffer bufferOf(KernelBuilder &k, Value tensor, Layout layout, bool writable) {
  MLIRContext *context = tensor.getContext();
  SmallVector<AffineExpr> indices;
  Shape shape = shapeOf(tensor);
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    bool isColumns = axis + 1 == shape.size() && !extent.isDynamic();
    indices.push_back(extent.isOne() ? getAffineConstantExpr(0, context)
                                     : getAffineDimExpr(isColumns, context));
  }
  layout.detour.reset();
  return {k, layout, AffineMap::get(2, 0, indices, context), writable};
}

RowAccess::RowAccess(const TileThread &thread, Value tensor, Layout layout, Index row,
                     bool writable)
    : thread(thread), columns(columnsOf(tensor)), bytesOfElement(elementBytes(tensor.getType())),
      row(row), buffer(bufferOf(thread.k, tensor, std::move(layout), writable)) {
  if (columns > 1) {
    buffer = buffer.from({{row, thread.columnIn(0)}});
    this->row = 0;
  }
}

void RowAccess::shift(Index by) {
  if (by.constant() != 0)
    buffer = buffer.from({{0, by}});
}

void RowAccess::forEachRun(int64_t group,
                           function_ref<void(const Run &, int64_t, Flag)> visit) const {
  int64_t width = thread.tile.pieceColumns(), start = group * thread.tile.groupColumns();
  if (columns == 1)
    return visit({{row, 0}}, 0, true);
  if (start + thread.tile.groupColumns() <= columns)
    return visit({{row, start}, width, width}, 0, true);
  int64_t length = std::gcd(columns, width);
  Index own = thread.columnIn(0), last = Index(columns - length) - own;
  for (int64_t first = 0; first < width; first += length)
    visit({{row, min(start + first, last)}, length, length}, first,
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

void RowAccess::beginCopy(Value to, int64_t group, Flag isReal) const {
  constexpr int64_t kShortestCopy = 4;
  KernelBuilder &k = thread.k;
  Builder &b = k.ops();
  bool canCopy = true;
  forEachRun(group, [&](const Run &run, int64_t, Flag) {
    canCopy &= buffer.isContiguous(run) && buffer.alignmentOf(run) >= kShortestCopy;
  });
  if (!canCopy) {
    Value words = thread.asWords(loadBits(group));
    LLVM::StoreOp::create(b, isReal.select(words, k.constant(words.getType(), 0)), to,
                          TileShape::kPieceBytes);
    return;
  }
  forEachRun(group, [&](const Run &run, int64_t first, Flag isInRow) {
    if (isInRow.isNever())
      return;
    int64_t bytes = buffer.alignmentOf(run);
    Value from = buffer.addressOf(run),
          given = k.fromIndex(select(isReal, Index(bytes), Index(0), b), b.getI32Type());
    // Only whole pieces can pass by the L1 cache.
    StringRef cache = bytes == TileShape::kPieceBytes ? "cg" : "ca";
    for (int64_t done = 0; done < run.width * bytesOfElement; done += bytes) {
      Value target = advanced(k, to, first * bytesOfElement + done),
            source = advanced(k, from, done);
      callForEffect(k, "llvm.nvvm.cp.async." + cache + ".shared.global." + Twine(bytes) + ".s",
                    {target, source, given});
    }
  });
}

void RowAccess::prefetch() const {
  constexpr int64_t kSectorBytes = 32;
  constexpr uint32_t kRead = 0, kKeepClose = 3, kData = 1;
  int64_t sector = kSectorBytes / bytesOfElement;
  Index own = columns == 1 ? 0 : thread.columnIn(0);
  for (int64_t first = 0; first < columns; first += kQuadLanes * sector) {
    Index column = thread.laneInQuad * sector + first;
    if (first + kQuadLanes * sector > columns)
      column = min(column, columns - 1);
    LLVM::Prefetch::create(thread.k.ops(), buffer.addressOf({{row, column - own}}), kRead,
                           kKeepClose, kData);
  }
}

} // namespace mlir::gnn
