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
  /// `threads` counts those of one block.
  int64_t threads, blocks;
};

/// Emits one kernel and its launch. Each host value that the kernel uses becomes a parameter.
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

  /// Allocates an array that is private to a thread, or shared by a GPU's thread block.
  Value stackMemory(Type element, int64_t count);
  Value sharedMemory(Type element, int64_t count);

  /// On the CPU, where a kernel is a function that is called once for each task, the task's number.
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
  /// Splits a vector into its elements, and builds one from them. A scalar counts as a vector of
  /// one.
  Values elementsOf(Value vector);
  Value vectorFrom(ArrayRef<Value> elements);
  Value forEachElement(Value vector, function_ref<Value(Value)> scalar);
  Value callIntrinsic(StringRef intrinsic, Type result, ValueRange operands);

  /// `operands` are scalars, or pointers for the op's tensors.
  Value callExtern(ExternOp op, ValueRange operands);

  /// The sum, maximum or minimum of two scalars or vectors.
  Value combine(Reducer reducer, Value a, Value b);
  /// The identity element of `combine`.
  Value identity(Reducer reducer, Type type);
  /// Whether any element of an `i1` vector, or a scalar `i1`, is true.
  Flag any(Value conditions);
  /// Combines the elements of a vector, in a fixed order.
  Value combineElements(Reducer reducer, Value vector);
  /// Combines `value` over each aligned group of `lanes` threads. All of them get the same bits.
  Value combineLanes(Reducer reducer, Value value, int64_t lanes);
  /// Reads the scalar `value` from lane `own ^ distance`. `members` masks the lanes that take part.
  Value shuffleXor(Value value, Value members, int64_t distance);

  /// Launches the kernel in teams of this shape. Its writable pointers are then not `noalias`, so
  /// the kernel may read back what it wrote through any of them.
  void formTeam(Team shape) { team = shape; }
  /// Synchronises the thread block, or the whole cluster if `wholeTeam`, and makes their writes
  /// visible.
  void barrier(Flag wholeTeam);

  void when(Flag condition, function_ref<void()> then, function_ref<void()> otherwise = nullptr);
  /// An `if` with results: the values of `then` where the condition holds, and otherwise
  /// `fallback`, which defaults to zeros.
  Values choose(Flag condition, function_ref<Values()> then, ArrayRef<Value> fallback = {});
  void forEach(Index begin, Index end, function_ref<void(Index)> body);
  void loopWhile(function_ref<Flag()> condition, function_ref<void()> body);
  /// A loop with carried values, like `scf.for`. Returns their values after the last iteration.
  Values fold(Index begin, Index end, Index step, ArrayRef<Value> initial,
              function_ref<Values(Index, ArrayRef<Value>)> body);
  /// A `fold` for a path that is seldom taken, which ptxas is told not to unroll.
  Values foldCompactly(Index begin, Index end, ArrayRef<Value> initial,
                       function_ref<Values(Index, ArrayRef<Value>)> body);

  void setBlockThreads(int64_t threads) { blockThreads = threads; }
  /// Limits a GPU kernel's registers, so that a multiprocessor holds this many thread blocks. 0
  /// means no limit.
  void fitBlocks(int64_t blocks) { residentBlocks = blocks; }
  /// Emits float32 divisions and square roots inline, without the subroutines that round them
  /// correctly. ptxas serialises the `wgmma` instructions of any kernel that calls a subroutine.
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
  /// The kernel's body. It stays detached until `launch`, when the function's signature is known.
  std::unique_ptr<Block> entry;
  Builder builder;
  std::array<Values, 3> arguments;
};

} // namespace mlir::gnn

#endif
