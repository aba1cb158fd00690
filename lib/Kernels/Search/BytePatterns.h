// Recognises sums over bytes in a search's body that have packed instructions: int8 dot products
// and Hamming distances.

#ifndef GNNC_LIB_KERNELS_SEARCH_BYTEPATTERNS_H
#define GNNC_LIB_KERNELS_SEARCH_BYTEPATTERNS_H

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

struct Bounds {
  int64_t least = INT64_MIN, most = INT64_MAX;
};

/// The known range of an integer value of a body.
Bounds boundsOf(Value integer);

/// Matches a sum of products of 16-bit integers and loaded bytes. Returns the two operands, or
/// nulls.
std::pair<Value, ReadOp> matchByteProduct(AlongOp op, const PairAnalysis &analysis);
bool canMultiplyBytes(KernelBuilder &k, int64_t width);
/// On a GPU: `total` plus all the products, by `dp2a`.
Value addByteProducts(KernelBuilder &k, Value total, Value factors, Value bytes, bool isSigned);
/// On a CPU: the sums of adjacent pairs of products, by `pmaddwd`.
Value pairwiseByteProducts(KernelBuilder &k, Value factors, Value bytes, bool isSigned);

/// Matches a Hamming distance, the sum of `popcount(a ^ b)` over unsigned bytes. Returns the two
/// reads, or nulls.
std::pair<ReadOp, ReadOp> matchDifferingBits(AlongOp op, const PairAnalysis &analysis);
/// The number of differing bits in each 32-bit word of two vectors of bytes.
Value differingBitsOfWords(KernelBuilder &k, Value a, Value b);

} // namespace mlir::gnn

#endif
