// Integers and conditions with C++ operators, which fold constants and otherwise emit `arith` ops.

#ifndef GNNC_KERNELS_INDEX_H
#define GNNC_KERNELS_INDEX_H

#include "mlir/IR/Builders.h"

#include <optional>

namespace mlir::gnn {

using Builder = ImplicitLocOpBuilder;

/// A condition, which may be known while generating.
class Flag {
public:
  Flag(bool known = true) : known(known) {}
  Flag(Builder &b, Value value) : b(&b), ssa(value) {}

  bool isAlways() const { return !ssa && known; }
  bool isNever() const { return !ssa && !known; }
  /// Null if the condition is known.
  Value value() const { return ssa; }
  Value value(Builder &builder) const;

  Flag operator&(Flag other) const;
  Flag operator|(Flag other) const;
  Flag operator!() const;
  /// `yes` where the condition holds, and `no` elsewhere.
  Value select(Value yes, Value no) const;

private:
  Builder *b = nullptr;
  Value ssa;
  bool known = true;
};

/// A 64-bit integer, which may be known while generating. Division and remainder require operands
/// that are not negative. C++ does not fix the order in which operands are evaluated, so if both
/// emit ops, put one in a local first.
class Index {
public:
  Index(int64_t known = 0) : known(known) {}
  Index(Builder &b, Value value) : b(&b), ssa(value) {}

  std::optional<int64_t> constant() const { return ssa ? std::nullopt : std::optional(known); }
  Value value(Builder &builder) const;

  friend Index operator+(Index a, Index b);
  friend Index operator-(Index a, Index b);
  friend Index operator*(Index a, Index b);
  friend Index operator/(Index a, Index b);
  friend Index operator%(Index a, Index b);
  friend Index operator&(Index a, Index b);
  friend Index operator^(Index a, Index b);
  friend Index ceilDiv(Index a, Index b);
  friend Index min(Index a, Index b);
  friend Index max(Index a, Index b);
  friend Flag operator<(Index a, Index b);
  friend Flag equal(Index a, Index b);
  friend Index select(Flag condition, Index yes, Index no, Builder &builder);

private:
  template <typename Op>
  static Index emit(Index a, Index b);

  Builder *b = nullptr;
  Value ssa;
  int64_t known = 0;
};

} // namespace mlir::gnn

#endif
