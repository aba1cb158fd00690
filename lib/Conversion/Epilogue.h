#ifndef GNNC_LIB_CONVERSION_EPILOGUE_H
#define GNNC_LIB_CONVERSION_EPILOGUE_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// A kernel that only adds to a product's result, as cuBLASLt can before it stores that.
struct Epilogue {
  LinearOp product;
  /// A tensor like the result, and one row. Either may be null.
  Value addend, bias;

  /// Nothing unless `kernel` is such a one, and nothing else reads that product.
  static std::optional<Epilogue> of(AggregateOp kernel);
};

} // namespace mlir::gnn

#endif
