// Lets a generator read like the kernel it emits. C++ `if` and `for` run while generating, whereas
// `when`, `choose`, `forEach`, `loopWhile` and `fold` run in the kernel.

#ifndef GNNC_KERNELS_KERNELBUILDER_H
#define GNNC_KERNELS_KERNELBUILDER_H

#include "gnnc/Dialect/GNN/IR/GNN.h"
#include "gnnc/Kernels/ProgramBuilder.h"

namespace mlir::gnn {

using Values = SmallVector<Value>;

/// Registers the dialects that programs and kernels are written in.
void registerKernelDialects(DialectRegistry &registry);

/// Replaces `math.exp` and its kin in a module of kernels with sequences of simpler ops.
LogicalResult expandElementaryFunctions(ModuleOp kernels, bool onGpu);

/// GPU threads that can all meet at a barrier: one block, or a cluster of several.
struct Team {
  /// In each block.
  int64_t threads, blocks;
};

/// Emits one kernel and its launch. Whatever the kernel takes from the host becomes a parameter.
class KernelBuilder {
public:
  /// Threads in each block of a GPU kernel, unless it sets another number.
  static constexpr int64_t kBlockThreads = 128;

  KernelBuilder(ProgramBuilder &program, StringRef kind, bool onGpu);

  Builder &ops() { return builder; }
  ProgramBuilder &host() { return program; }
  bool onGpu() const { return gpu; }

  Index parameter(Index hostValue);
  Value scalarParameter(Value hostValue);
  Value readOnlyPointer(Value buffer);
  Value writablePointer(Value buffer);

  /// Pointers to arrays that last as long as a thread, or as a GPU's block.
  Value stackMemory(Type element, int64_t count);
  Value sharedMemory(Type element, int64_t count);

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
  /// The elements of a vector, or a scalar alone; and the reverse.
  Values elementsOf(Value vector);
  Value vectorFrom(ArrayRef<Value> elements);
  Value forEachElement(Value vector, function_ref<Value(Value)> scalar);
  Value callIntrinsic(StringRef intrinsic, Type result, ValueRange operands);

  /// `operands` are scalars, or pointers for the op's tensors.
  Value callExtern(ExternOp op, ValueRange operands);

  /// The sum, maximum or minimum of two scalars or vectors.
  Value combine(Reducer reducer, Value a, Value b);
  /// What `combine` ignores.
  Value identity(Reducer reducer, Type type);
  /// Whether a condition, or one in a vector of them, holds.
  Flag any(Value conditions);
  /// Combines the elements of a vector, in a fixed order.
  Value combineElements(Reducer reducer, Value vector);
  /// Combines `value` over each aligned group of `lanes` threads. All of them get the same bits.
  Value combineLanes(Reducer reducer, Value value, int64_t lanes);
  /// The scalar `value` of the lane whose number differs by the bits of `distance`.
  Value shuffleXor(Value value, Value members, int64_t distance);

  /// Has the kernel launched in teams. What it writes, it may then read through any pointer.
  void formTeam(Team shape) { team = shape; }
  /// Waits for all threads of the block, or of the team, and sees what they have written.
  void barrier(Flag wholeTeam);

  void when(Flag condition, function_ref<void()> then, function_ref<void()> otherwise = nullptr);
  /// The values of `then` where the condition holds, and otherwise `fallback`, or zeros without
  /// one.
  Values choose(Flag condition, function_ref<Values()> then, ArrayRef<Value> fallback = {});
  void forEach(Index begin, Index end, function_ref<void(Index)> body);
  void loopWhile(function_ref<Flag()> condition, function_ref<void()> body);
  Values fold(Index begin, Index end, Index step, ArrayRef<Value> initial,
              function_ref<Values(Index, ArrayRef<Value>)> body);
  /// A `fold` for a path that is seldom taken, which ptxas is told not to unroll.
  Values foldCompactly(Index begin, Index end, ArrayRef<Value> initial,
                       function_ref<Values(Index, ArrayRef<Value>)> body);

  void setBlockThreads(int64_t threads) { blockThreads = threads; }
  /// Limits a GPU kernel's registers, so that a multiprocessor holds this many blocks. 0 is no
  /// limit.
  void fitBlocks(int64_t blocks) { residentBlocks = blocks; }
  /// Has float32 divisions and roots emitted without the subroutines that round them correctly. In
  /// a kernel that calls one, ptxas waits for each of a warpgroup's products before the next.
  void avoidCalls() { calls = false; }
  bool mayCall() const { return calls; }
  /// Whether the parameters so far fit the 4 KiB that every CUDA driver takes.
  bool fitsParameters() const { return entry->getNumArguments() * sizeof(int64_t) <= 4096; }
  /// Completes the kernel, and launches `blocks` (a host value) of it.
  void launch(Index blocks, const Twine &summary);

private:
  enum Group : uint8_t { kReads, kWrites, kScalars };
  Value bind(Group group, Value hostValue, Type type);

  ProgramBuilder &program;
  std::string name;
  bool gpu, calls = true;
  int64_t blockThreads = kBlockThreads, residentBlocks = 0, sharedArrays = 0;
  std::optional<Team> team;
  /// The body waits here until its parameters are known.
  std::unique_ptr<Block> entry;
  Builder builder;
  std::array<Values, 3> arguments;
};

} // namespace mlir::gnn

#endif
