// Emits the operators of `Word`, and the loads and stores of `WordArray`.

#include "Word.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {

static Value valueOf(Builder &b, Word::Operand operand, Type type) {
  return operand.value ? operand.value : arith::ConstantIntOp::create(b, type, operand.number);
}

Word::Word(Builder &b, Index index, unsigned bits) : Word(Word(b, index.value(b)).to(bits)) {}

Word Word::to(unsigned bits) const {
  unsigned own = ssa.getType().getIntOrFloatBitWidth();
  if (bits == own)
    return *this;
  Type type = b->getIntegerType(bits);
  return {*b, bits < own ? Value(arith::TruncIOp::create(*b, type, ssa))
                         : arith::ExtUIOp::create(*b, type, ssa)};
}

Word Word::like(Operand other) const { return {*b, valueOf(*b, other, ssa.getType())}; }

template <typename Op>
Word Word::emit(Operand other) const {
  return {*b, Op::create(*b, ssa, like(other).ssa)};
}

Word Word::operator+(Operand other) const { return emit<arith::AddIOp>(other); }
Word Word::operator-(Operand other) const { return emit<arith::SubIOp>(other); }
Word Word::operator*(Operand other) const { return emit<arith::MulIOp>(other); }
Word Word::operator/(Operand other) const { return emit<arith::DivUIOp>(other); }
Word Word::operator%(Operand other) const { return emit<arith::RemUIOp>(other); }
Word Word::operator&(Operand other) const { return emit<arith::AndIOp>(other); }
Word Word::operator|(Operand other) const { return emit<arith::OrIOp>(other); }
Word Word::operator^(Operand other) const { return emit<arith::XOrIOp>(other); }
Word Word::operator<<(Operand other) const { return emit<arith::ShLIOp>(other); }
Word Word::operator>>(Operand other) const { return emit<arith::ShRUIOp>(other); }
Word Word::atMost(Operand other) const { return emit<arith::MinUIOp>(other); }

Flag Word::operator<(Operand other) const {
  return {*b, arith::CmpIOp::create(*b, arith::CmpIPredicate::ult, ssa, like(other).ssa)};
}

Flag Word::is(Operand other) const {
  return {*b, arith::CmpIOp::create(*b, arith::CmpIPredicate::eq, ssa, like(other).ssa)};
}

Flag Word::isNot(Operand other) const { return !is(other); }

Word Word::unless(Flag condition, Operand other) const {
  return {*b, condition.select(like(other).ssa, ssa)};
}

Word Word::countOnes() const { return {*b, LLVM::CtPopOp::create(*b, ssa)}; }

Word Word::lowestOne() const {
  return {*b, LLVM::CountTrailingZerosOp::create(*b, ssa.getType(), ssa, /*is_zero_poison=*/true)};
}

WordArray WordArray::onStack(KernelBuilder &k, unsigned bits, int64_t count) {
  IntegerType element = k.ops().getIntegerType(bits);
  return {k.ops(), k.stackMemory(element, count), element};
}

WordArray WordArray::shared(KernelBuilder &k, unsigned bits, int64_t count) {
  IntegerType element = k.ops().getIntegerType(bits);
  return {k.ops(), k.sharedMemory(element, count), element};
}

WordArray WordArray::from(Index position) const {
  if (position.constant() == 0)
    return *this;
  Value offset = position.value(*b);
  return {*b, LLVM::GEPOp::create(*b, base.getType(), element, base, ValueRange(offset)), element};
}

void WordArray::set(Index position, Word::Operand word) const {
  store(position, valueOf(*b, word, element));
}

Value WordArray::load(Index position, int64_t width) const {
  return LLVM::LoadOp::create(*b, KernelBuilder::vectorOf(element, width), from(position).base,
                              element.getWidth() / 8);
}

void WordArray::store(Index position, Value words) const {
  LLVM::StoreOp::create(*b, words, from(position).base, element.getWidth() / 8);
}

} // namespace mlir::gnn
