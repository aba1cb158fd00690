// Lets a generator read like the kernel it emits. C++ `if` and `for` run while generating, whereas
// `when`, `choose`, `forEach` and `fold` run in the kernel.

#ifndef GNNC_KERNELS_KERNELBUILDER_H
#define GNNC_KERNELS_KERNELBUILDER_H

#include "gnnc/Dialect/GNN/IR/Shapes.h"
#include "gnnc/Target/Target.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::gnn {

using Builder = ImplicitLocOpBuilder;
using Values = SmallVector<Value>;

/// Registers the dialects that programs and kernels are written in.
void registerKernelDialects(DialectRegistry &registry);

/// A condition, which may be known while generating.
class Flag {
public:
  Flag(bool known = true) : known(known) {}
  Flag(Builder &b, Value value) : b(&b), ssa(value) {}

  bool isAlways() const { return !ssa && known; }
  bool isNever() const { return !ssa && !known; }
  /// Null if the condition is known.
  Value value() const { return ssa; }

  Flag operator&(Flag other) const;
  /// `yes` where the condition holds, and `no` elsewhere.
  Value select(Value yes, Value no) const;

private:
  Builder *b = nullptr;
  Value ssa;
  bool known = true;
};

/// A 64-bit integer, which may be known while generating. Division is for values that are not
/// negative. C++ leaves the order of two operands open, so if both emit ops, name one first.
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

/// Emits the host side of a program: size rules, temporaries and launches.
class ProgramBuilder {
public:
  /// Kernels go into modules nested in `module`, and are named after `name`.
  ProgramBuilder(ModuleOp module, Block &body, StringRef name, const Target &target);

  Builder &ops() { return builder; }
  const Target &target() const { return machine; }

  Index size(Extent extent);
  /// The product of the sizes.
  Index size(ArrayRef<Extent> shape);
  Value allocate(Index bytes);

private:
  friend class KernelBuilder;
  std::string uniqueKernelName(StringRef kind);
  ModuleOp kernelModule(bool onGpu);

  ModuleOp module;
  Builder builder;
  std::string prefix;
  Target machine;
  DenseMap<StringAttr, Value> sizes;
  unsigned kernels = 0;
};

/// Emits one kernel and its launch. Whatever the kernel takes from the host becomes a parameter.
class KernelBuilder {
public:
  /// Threads in each block of a GPU kernel.
  static constexpr int64_t kBlockThreads = 128;

  KernelBuilder(ProgramBuilder &program, StringRef kind, bool onGpu);

  Builder &ops() { return builder; }
  ProgramBuilder &host() { return program; }
  bool onGpu() const { return gpu; }

  Index parameter(Index hostValue);
  Value scalarParameter(Value hostValue);
  Value readOnlyPointer(Value buffer);
  Value writablePointer(Value buffer);

  Index blockId();
  Index threadId();

  Index toIndex(Value integer);
  Value fromIndex(Index index, Type integerType);
  /// `element` for a width of 1, and otherwise a vector.
  static Type vectorOf(Type element, int64_t width);
  /// A scalar or vector constant.
  Value constant(Type type, double value);
  /// Repeats a scalar; a vector is returned as it is.
  Value splat(Value value, int64_t width);
  Value extract(Value vector, int64_t position);
  Value add(Value a, Value b);
  Value multiplyAdd(Value a, Value b, Value addend);
  /// Sums the elements of a vector, in a fixed order.
  Value sumElements(Value vector);
  /// Sums `value` over each aligned group of `lanes` threads. All of them get the same bits.
  Value sumLanes(Value value, int64_t lanes);

  void when(Flag condition, function_ref<void()> then, function_ref<void()> otherwise = nullptr);
  /// The values of `then` where the condition holds, and otherwise `fallback`, or zeros without
  /// one.
  Values choose(Flag condition, function_ref<Values()> then, ArrayRef<Value> fallback = {});
  void forEach(Index begin, Index end, function_ref<void(Index)> body);
  Values fold(Index begin, Index end, Index step, ArrayRef<Value> initial,
              function_ref<Values(Index, ArrayRef<Value>)> body);

  /// Completes the kernel, and launches `blocks` (a host value) of it.
  void launch(Index blocks, const Twine &summary);

private:
  enum Group : uint8_t { kReads, kWrites, kScalars };
  Value bind(Group group, Value hostValue, Type type);
  Value shuffleXor(Value value, Value members, int64_t distance);

  ProgramBuilder &program;
  std::string name;
  bool gpu;
  /// The body waits here until its parameters are known.
  std::unique_ptr<Block> entry;
  Builder builder;
  std::array<Values, 3> arguments;
};

} // namespace mlir::gnn

#endif
