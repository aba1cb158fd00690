#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_SCALARS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_UNROLL_SCALARS_H

#include "../Builders.h"
#include "Unrolling.h"

namespace mlir::gnn {

/// One element for each of `count` channels. Positions count through all static axes of a row.
/// With a stride of 0, all channels share one element.
struct Channels {
  int64_t offset = 0, stride = 0, count = 1;

  bool varies() const { return count > 1; }
};

/// How to divide channels that no one formula serves.
struct Split {
  /// Into the first `size` and the rest, or into `size` sets that each take every `size`th.
  enum Kind : uint8_t { Cut, Interleave } kind;
  int64_t size;

  SmallVector<Channels> partsOf(Channels whole) const;
};

/// Channels as coordinates: `index` of the first, and a `step` along `axis` to each next one.
struct Point {
  SmallVector<int64_t> index;
  int64_t axis = -1, step = 0, count = 1;
  /// Whether the channels are the kernel's own, and not one element that they share.
  bool isWide = false;
};

/// An element that kernels load.
struct Read {
  Value tensor;
  Place place;
  Channels channels;
  Point point;
};

/// Writes the elements of unrolled ops as scalar ops, in a block of its own whose arguments are
/// `Read`s. Kernels copy from there what they need.
class Scalars {
public:
  Scalars(const Unrolling &unrolling, Location loc);

  /// These give null if the channels must be split, or else if the function cannot be unrolled.
  Value element(Value tensor, Channels channels);
  /// The product of one element from each operand of each outer sum, added up.
  Value outerTerm(ArrayRef<OuterSumOp> ops, int64_t narrow, Channels channels);
  std::optional<Split> takeSplit() { return std::exchange(split, std::nullopt); }

  /// For each number of channels, what is summed over them for one element of a summed tensor.
  using Summands = SmallVector<std::pair<int64_t, Value>>;
  std::optional<Summands> summands(Value tensor, int64_t offset);

  /// Scalars that add up to `sum`, so that different kernels may compute them.
  SmallVector<Value> termsOf(Value sum);

  bool isAbsent(Value value) const { return absents.lookup(value.getType()) == value; }
  const Read &readOf(BlockArgument argument) const { return reads[argument.getArgNumber()]; }

private:
  /// What a lookup asks for. If `summedOver` is not 0, a summand for that many channels.
  struct Context {
    Place place = Place::Row;
    int64_t summedOver = 0;
  };
  using Key = std::tuple<Value, Place, int64_t, int64_t, int64_t, int64_t>;

  Value element(Value tensor, Channels channels, Context context);
  Value element(Value tensor, const Point &point, Context context);
  bool isInlined(Value tensor, Channels channels, Context context) const;
  Value compute(Operation *op, Channels channels, Context context);
  Value compute(MapOp op, const Point &point, Context context);
  Value compute(ConcatOp op, Point point, Context context);
  Value compute(CollapseOp op, const Point &point, Context context);
  Value product(LinearOp op, const Point &input, const Point &result, Context context);
  Value sumOverChannels(Operation *op, int64_t offset, int64_t count);
  Value read(Value tensor, Channels channels, Place place);
  std::optional<Point> locate(Value tensor, Channels channels);

  /// A table's zero. Unlike another, it removes the terms in which it is a factor.
  Value absent(Type type);
  Value add(Value left, Value right);
  Value multiply(Value left, Value right);
  /// A summand has no differences, so that `termsOf` sees all its terms.
  Value copy(Operation &op, ArrayRef<Value> operands, bool isSummand = false);

  const Unrolling &unrolling;
  Block block;
  Builder b;
  SmallVector<Read> reads;
  DenseMap<Key, Value> elements;
  DenseMap<std::pair<Operation *, int64_t>, Summands> sums;
  DenseMap<Type, Value> absents;
  SetVector<int64_t> counts;
  std::optional<Split> split;
  unsigned depth = 0;
};

/// Warps take 32 channels at a time, so a last few get kernels of their own.
std::optional<Split> splitOffRemainder(Channels channels);

} // namespace mlir::gnn

#endif
