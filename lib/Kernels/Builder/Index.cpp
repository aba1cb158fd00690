// The operators of `Index` and `Flag`, with their constant folding.

#include "gnnc/Kernels/Index.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

Flag Flag::operator&(Flag other) const {
  if (isAlways() || other.isNever())
    return other;
  if (isNever() || other.isAlways())
    return *this;
  return {*b, arith::AndIOp::create(*b, ssa, other.ssa)};
}

Flag Flag::operator|(Flag other) const {
  if (isNever() || other.isAlways())
    return other;
  if (isAlways() || other.isNever())
    return *this;
  return {*b, arith::OrIOp::create(*b, ssa, other.ssa)};
}

Flag Flag::operator!() const {
  return ssa ? Flag(*b, arith::XOrIOp::create(*b, ssa, Flag().value(*b))) : Flag(!known);
}

Value Flag::value(Builder &builder) const {
  return ssa ? ssa : arith::ConstantOp::create(builder, builder.getBoolAttr(known));
}

Value Flag::select(Value yes, Value no) const {
  if (!ssa)
    return known ? yes : no;
  return arith::SelectOp::create(*b, ssa, yes, no);
}

Value Index::value(Builder &builder) const {
  return ssa ? ssa : arith::ConstantIntOp::create(builder, known, 64);
}

template <typename Op>
Index Index::emit(Index a, Index b) {
  Builder &builder = a.ssa ? *a.b : *b.b;
  Value left = a.value(builder), right = b.value(builder);
  return {builder, Op::create(builder, left, right)};
}

Index operator+(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known + b.known;
  if (a.constant() == 0 || b.constant() == 0)
    return a.ssa ? a : b;
  return Index::emit<arith::AddIOp>(a, b);
}

Index operator-(Index a, Index b) {
  return b.ssa ? Index::emit<arith::SubIOp>(a, b) : a + -b.known;
}

Index operator*(Index a, Index b) {
  if ((!a.ssa && !b.ssa) || a.constant() == 0 || b.constant() == 0)
    return a.known * b.known;
  if (a.constant() == 1 || b.constant() == 1)
    return a.ssa ? a : b;
  return Index::emit<arith::MulIOp>(a, b);
}

// A divisor that is known to be 0 belongs to an empty launch, whose kernel never runs.
Index operator/(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? a : a.known / b.known;
  return Index::emit<arith::DivUIOp>(a, b);
}

Index operator%(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? 0 : a.known % b.known;
  return Index::emit<arith::RemUIOp>(a, b);
}

Index operator&(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::AndIOp>(a, b) : a.known & b.known;
}

Index operator^(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::XOrIOp>(a, b) : a.known ^ b.known;
}

Index ceilDiv(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? a : llvm::divideCeilSigned(a.known, b.known);
  return Index::emit<arith::CeilDivUIOp>(a, b);
}

Index min(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::MinSIOp>(a, b) : std::min(a.known, b.known);
}

Index max(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::MaxSIOp>(a, b) : std::max(a.known, b.known);
}

static Flag compare(Builder &builder, arith::CmpIPredicate predicate, Index a, Index b) {
  Value left = a.value(builder), right = b.value(builder);
  return {builder, arith::CmpIOp::create(builder, predicate, left, right)};
}

Flag operator<(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known < b.known;
  return compare(a.ssa ? *a.b : *b.b, arith::CmpIPredicate::slt, a, b);
}

Flag equal(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known == b.known;
  return compare(a.ssa ? *a.b : *b.b, arith::CmpIPredicate::eq, a, b);
}

Index select(Flag condition, Index yes, Index no, Builder &builder) {
  if (!condition.value() || (yes.constant() && yes.constant() == no.constant()))
    return condition.isNever() ? no : yes;
  Value first = yes.value(builder), second = no.value(builder);
  return {builder, condition.select(first, second)};
}

} // namespace mlir::gnn
