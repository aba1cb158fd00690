// Arranges a thread's pieces as `mma` operands, and the results as pieces again.

#include "WarpProduct.h"

#include "../Builder/TensorCores.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

/// The elements of `pieces` in order, as TF32 operands in i32, padded with 0 to an even number.
static Values toFragments(KernelBuilder &k, ArrayRef<Value> pieces) {
  Type i32 = k.ops().getI32Type();
  Values fragments;
  for (Value piece : pieces)
    for (Value element : k.elementsOf(roundForTf32(k, piece)))
      fragments.push_back(LLVM::BitcastOp::create(k.ops(), i32, element));
  if (fragments.size() % 2)
    fragments.push_back(k.constant(i32, 0));
  return fragments;
}

SmallVector<Values> WarpProduct::emit(KernelBuilder &k, ArrayRef<Values> rows) const {
  Builder &b = k.ops();
  Type f32 = b.getF32Type();
  auto blanked = [&](const Piece &piece, Value contents) {
    return piece.valid.isAlways() ? contents
                                  : piece.valid.select(contents, k.constant(contents.getType(), 0));
  };
  auto left = llvm::map_to_vector(rows, [&](const Values &row) {
    Values pieces;
    for (auto [piece, contents] : llvm::zip_equal(depth.pieces, row))
      pieces.push_back(blanked(piece, contents));
    return toFragments(k, pieces);
  });

  // One `mma` computes eight columns. Each lane of a group receives two of them, and each of the
  // warp's eight groups loads one column of the matrix.
  Run vectors = columns.pieces[0].run;
  int64_t held = std::ssize(columns.pieces) * vectors.width;
  Index group = k.threadId() % kWarpThreads / kProductLanes;
  Index owner = columns.firstVector + group / 2, parity = group % 2;
  SmallVector<Values> sums(rows.size());
  for (int64_t pair = 0; pair < held; pair += 2) {
    bool splitsPair = vectors.width % 2 != 0;
    Index element = splitsPair ? parity + pair : pair;
    Index vector = owner + element / vectors.width * kProductLanes;
    Index within = splitsPair ? element % vectors.width : parity + pair % vectors.width;
    Index column = vector * vectors.width + within;
    if (!columns.pieces.back().valid.isAlways() || held % 2)
      column = min(column, columnCount - 1);
    column = column + barrier;
    Values right = toFragments(k, llvm::map_to_vector(depth.pieces, [&](const Piece &piece) {
                                 Run run = piece.run;
                                 run.point[vectors.vectorAxis()] = column;
                                 return blanked(piece, matrix.load(run));
                               }));

    for (size_t row = 0; row < rows.size(); row += 2) {
      const Values &upper = left[row], &lower = left[row + 1];
      Values total(4, k.constant(f32, 0));
      for (size_t at = 0; at < right.size(); at += 2)
        total = multiplyFragments(
            k, f32, {upper[at], lower[at], upper[at + 1], lower[at + 1], right[at], right[at + 1]},
            total);
      sums[row].append({total[0], total[1]});
      sums[row + 1].append({total[2], total[3]});
    }
  }
  return llvm::map_to_vector(sums, [&](ArrayRef<Value> elements) {
    return llvm::map_to_vector(llvm::seq(columns.pieces.size()), [&](size_t piece) {
      return k.vectorFrom(elements.slice(piece * vectors.width, vectors.width));
    });
  });
}

} // namespace mlir::gnn
