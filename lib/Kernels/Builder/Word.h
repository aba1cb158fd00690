// Integers of any width with operators, and arrays of them that a kernel keeps for itself.

#ifndef GNNC_LIB_KERNELS_BUILDER_WORD_H
#define GNNC_LIB_KERNELS_BUILDER_WORD_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// An unsigned integer in a kernel. A C++ number as an operand becomes a constant of the same
/// width.
class Word {
public:
  Word(Builder &b, Value value) : b(&b), ssa(value) {}
  Word(Builder &b, Index index, unsigned bits);

  /// An operator's right side: a word, or a C++ number.
  struct Operand {
    Operand(Word word) : value(word.ssa) {}
    Operand(int64_t number) : number(number) {}
    Value value;
    int64_t number = 0;
  };

  Value value() const { return ssa; }
  Index index() const { return {*b, to(64).ssa}; }
  /// Truncates or zero-extends.
  Word to(unsigned bits) const;
  /// `other`, at this word's width.
  Word like(Operand other) const;

  Word operator+(Operand other) const;
  Word operator-(Operand other) const;
  Word operator*(Operand other) const;
  Word operator/(Operand other) const;
  Word operator%(Operand other) const;
  Word operator&(Operand other) const;
  Word operator|(Operand other) const;
  Word operator^(Operand other) const;
  Word operator<<(Operand other) const;
  Word operator>>(Operand other) const;
  Flag operator<(Operand other) const;
  Flag is(Operand other) const;
  Flag isNot(Operand other) const;

  Word atMost(Operand other) const;
  /// `other` where the condition holds, and this word elsewhere.
  Word unless(Flag condition, Operand other) const;
  /// This word where the condition holds, and all ones elsewhere.
  Word onlyIf(Flag condition) const { return like(-1).unless(condition, *this); }
  Word countOnes() const;
  /// The position of the lowest set bit. The word must not be 0.
  Word lowestOne() const;

private:
  template <typename Op>
  Word emit(Operand other) const;

  Builder *b;
  Value ssa;
};

/// Words on a thread's stack, or in the shared memory of a GPU's block. A stack array whose indices
/// are all constants ends up in registers.
class WordArray {
public:
  static WordArray onStack(KernelBuilder &k, unsigned bits, int64_t count);
  static WordArray shared(KernelBuilder &k, unsigned bits, int64_t count);

  /// The same memory from `position` on.
  WordArray from(Index position) const;
  Word operator[](Index position) const { return {*b, load(position, 1)}; }
  void set(Index position, Word::Operand word) const;
  /// A vector of adjacent words, or one alone.
  Value load(Index position, int64_t width) const;
  void store(Index position, Value words) const;

private:
  WordArray(Builder &b, Value base, IntegerType element) : b(&b), base(base), element(element) {}

  Builder *b;
  Value base;
  IntegerType element;
};

/// A word that a kernel may assign to.
class Variable {
public:
  Variable(KernelBuilder &k, unsigned bits, Word::Operand initial)
      : word(WordArray::onStack(k, bits, 1)) {
    set(initial);
  }

  Word operator*() const { return word[0]; }
  void set(Word::Operand next) const { word.set(0, next); }

private:
  WordArray word;
};

} // namespace mlir::gnn

#endif
