// Chooses a CPU kernel's schedule: a thread holds as much of a row as its vector registers allow.

#include "KernelSpace.h"

namespace mlir::gnn::schedule {

Choice chooseForCpu(const KernelSpace &kernel, const Target &target, const Request &request) {
  // Accumulators stay in registers for a whole walk; other values need only a few at a time.
  int64_t accumulators = 0, bytes = 4;
  for (AccumulateOp accumulate : kernel.op.getOps<AccumulateOp>()) {
    accumulators += accumulate.getReducer() == Reducer::Sum ? 1 : 2 * accumulate->getNumResults();
    bytes = std::max(bytes, elementBytes(accumulate.getValue().getType()));
  }
  int64_t registers =
      accumulators ? std::max<int64_t>(target.hostVectorRegisters() / accumulators, 2) : 4;
  int64_t lanes = target.hostVectorBytes() / bytes,
          most = std::min<int64_t>(registers * lanes, 256);

  // LLVM keeps a vector in registers across a loop only if its width is a power of two. If that
  // width does not divide the axis, the last vector overlaps the one before. So narrow the vector,
  // down to one register, until the overlap adds at most a seventh to the work.
  auto vectorFor = [&](AxisSet axes) {
    int64_t width = kernel.lastSizeOf(axes);
    int64_t vector = llvm::bit_floor<uint64_t>(std::min(width, most));
    while (vector > lanes && llvm::alignTo(width, vector) * 7 > width * 8ULL)
      vector /= 2;
    return vector;
  };
  Choice choice;
  AxisSet open = kernel.analysis.openAxes();
  int64_t width = kernel.lastSizeOf(open), openVector = choice.vector = vectorFor(open);
  // An open axis that is shorter than a register, such as a position's, caps its own vector anyway.
  for (AxisSet axes : kernel.analysis.combinedSets())
    choice.vector = width < lanes ? std::max(choice.vector, vectorFor(axes)) : choice.vector;
  if (open)
    choice.repeats =
        evenPart(kernel.points(open) / width * divideUp(width, openVector),
                 request.repeats ? request.repeats : most / std::max(openVector, lanes));
  return choice;
}

} // namespace mlir::gnn::schedule
