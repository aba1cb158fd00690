// What the passes over `gnn.scan` share.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_SCAN_SCANS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_SCAN_SCANS_H

#include "../Builders.h"

namespace mlir::gnn {

/// Whether a tensor can hold `part`, a value of the body, for every round.
bool canStack(ScanOp scan, Value part);

/// Makes the scan stack those of `parts` that it does not yet. Returns the op that replaces it.
ScanOp addStacks(ScanOp scan, ArrayRef<Value> parts);

/// What holds `part` for every round, outside the scan; or null.
Value findStack(ScanOp scan, Value part);

/// The terms of `sum`, through additions of its type that nothing else uses. Itself, if it is none.
SmallVector<Value> addendsOf(Value sum);
bool isAddition(Operation *op);
/// Whether it is an addition, and not among the `addendsOf` a later one.
bool isWholeSum(MapOp op);
/// The sum of each of `rows` times its weight, as one product. They come from `originals`.
Value buildJoinedProduct(Builder &b, ValueRange rows, ValueRange weights,
                         ArrayRef<LinearOp> originals);
/// Adds `terms`, which broadcast to `type`, from the left.
Value buildSum(Builder &b, Type type, ArrayRef<Value> terms);

/// What a value of a scan's body changes with.
enum class Varies : uint8_t { Never, WithTime, WithState };

class Variation {
public:
  explicit Variation(ScanOp scan);

  /// It may be of an op that was made later, if that op's operands have been asked about.
  Varies of(Value value);
  bool isStateful(Value value) { return of(value) == Varies::WithState; }

private:
  ScanOp scan;
  DenseMap<Value, Varies> known;
};

/// Splits each product of rows that join state and input into one product for each.
void splitMixedProducts(ScanOp scan);

} // namespace mlir::gnn

#endif
