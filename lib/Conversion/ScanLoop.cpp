#include "ScanLoop.h"

#include "ScanBatch.h"
#include "ScanForms.h"

#include <numeric>

namespace mlir::gnn {
namespace {

/// Two places for a carry. A round reads one and writes the other.
struct DoubleBuffer {
  Value buffer;
  Index bytes, pitch;
};

/// 0 or 1. Size rules can round up, but have no remainder.
Index parityOf(Index count) { return ceilDiv(count, 2) * 2 - count; }

class ScanLoop {
public:
  ScanLoop(ScanOp scan, ProgramBuilder &program, Memory &memory)
      : scan(scan), program(program), memory(memory), b(program.ops()),
        rounds(program.size(scan.getRounds())) {}

  gpugraph::LoopOp emit(function_ref<LogicalResult()> emitBody) {
    // What outlives a round has to be placed before the loop.
    for (Value value : llvm::concat<Value>(scan.getOperands(), scan.getStacks()))
      if (isa<TensorType>(value.getType()))
        memory.layoutOf(value);
    for (Value initial : scan.getCarries())
      pairs.push_back(begin(initial));
    if (scan.getRun())
      runLength = ceilDiv(program.size(Extent::of(scan.getLength())), rounds);

    auto loop = gpugraph::LoopOp::create(b, rounds.value(b));
    b.setInsertionPointToEnd(loop.getBody());
    bool mayPersist = program.target().hasGpuKernels();
    if (mayPersist && (batch = unlessVarying(findBatch(scan))))
      takeSomeSamples(*loop.getBody());
    placeRound({b, loop.getRound()});
    if (failed(emitBody()) ||
        (mayPersist && failed(addPersistentForm(scan, loop, samples, program))))
      return nullptr;
    b.setInsertionPoint(loop);
    if (batch)
      takeAllSamples(*loop.getBody());
    b.setInsertionPointAfter(loop);
    b.setLoc(scan.getLoc());

    for (auto [pair, last] : llvm::zip(pairs, scan.getResults())) {
      Value written = half(pair, parityOf(rounds));
      if (memory.isPlaced(last))
        copy(written, memory.bufferOf(last), pair.bytes);
      else
        memory.assign(last, memory.contiguous(written, last));
    }
    return loop;
  }

private:
  /// The edges of a snapshot are no batch, since temporaries are sized for the most of them.
  StringAttr unlessVarying(StringAttr name) {
    if (!name)
      return {};
    Index size = program.size(Extent::named(name));
    return program.atMost(size).value(b) == size.value(b) ? name : StringAttr();
  }

  void takeSomeSamples(Block &body) {
    samples.first = body.addArgument(b.getI64Type(), scan.getLoc());
    samples.count = body.addArgument(b.getI64Type(), scan.getLoc());
    samples.total = {b, program.rebind(batch, samples.count)};
  }

  void takeAllSamples(Block &body) {
    program.rebind(batch, samples.total.value(b));
    samples.first.replaceAllUsesWith(Index(0).value(b));
    samples.count.replaceAllUsesWith(samples.total.value(b));
    body.eraseArguments(1, 2);
  }

  /// The samples of `tensor` that the steps work on.
  Layout narrowed(Layout layout, Value tensor) {
    Shape shape = shapeOf(tensor);
    if (batch && !shape.empty() && shape[0].name == batch)
      skip(layout, {b, samples.first});
    return layout;
  }

  static void skip(Layout &layout, Index rows) {
    Index stride = layout.strides[0];
    layout.offset = layout.offset + rows * stride;
    layout.alignment =
        std::gcd(layout.alignment, stride.constant().value_or(0) * elementBytes(layout.element));
  }

  Value half(const DoubleBuffer &pair, Index which) {
    return memory.view(pair.buffer, which * pair.pitch, pair.bytes);
  }

  void copy(Value from, Value to, Index bytes) {
    gpugraph::CopyOp::create(b, from, to, bytes.value(b));
  }

  DoubleBuffer begin(Value initial) {
    Index bytes = memory.bytesOf(initial);
    Index pitch = ceilDiv(bytes, gpugraph::kArenaAlignment) * gpugraph::kArenaAlignment;
    DoubleBuffer pair{program.allocate(pitch * 2), bytes, pitch};
    Value source = memory.bufferOf(initial);
    copy(source, half(pair, 0), bytes);
    return pair;
  }

  void placeRound(Index round) {
    position = scan.getReverse() ? rounds - 1 - round : round;
    if (scan.getRun()) {
      Index steps = program.size(Extent::of(scan.getLength()));
      runStart = min(position * runLength, steps);
      program.vary(scan.getRunAttr(), min(runLength, steps - runStart), runLength);
    }
    for (BlockArgument slice : scan.getSliceArguments())
      if (isa<CscGraphType>(slice.getType()))
        memory.chooseSnapshot(slice, position, firstEdgeOf(scan.getOuter(slice)));

    Index parity = parityOf(round);
    for (auto [pair, current, next] : llvm::zip_equal(pairs, scan.getCurrent(), scan.getNext())) {
      memory.assign(current, narrowed(memory.contiguous(half(pair, parity), current), current));
      memory.writeAt(next, narrowed(memory.contiguous(half(pair, 1 - parity), next), next));
    }
    for (BlockArgument slice : scan.getSliceArguments())
      if (isa<TensorType>(slice.getType()))
        memory.assign(slice, partOf(scan.getOuter(slice), slice));
    for (BlockArgument invariant : scan.getInvariantArguments())
      if (isa<TensorType>(invariant.getType()))
        memory.assign(invariant, narrowed(memory.layoutOf(scan.getOuter(invariant)), invariant));
    for (auto [part, stack] : llvm::zip_equal(scan.getStacked(), scan.getStacks()))
      memory.writeAt(part, partOf(stack, part));
  }

  /// Where this round's edges begin among those of all `snapshots`. It also sets their count.
  Index firstEdgeOf(Value snapshots) {
    Shape counts = shapeOf(snapshots);
    StringAttr name = counts[kSnapshotEdgeAxis].name;
    if (auto found = firstEdges.find(name); found != firstEdges.end())
      return found->second;

    Value table = memory.layoutOfGraphPart(snapshots, End::Dst, gpugraph::Part::Table).buffer;
    auto entry = [&](Index at, Index least, Index most) -> Index {
      Value index = at.value(b), low = least.value(b), high = most.value(b);
      return {b, gpugraph::EntryOp::create(b, b.getI64Type(), table, index, low, high)};
    };
    Index total = program.size(counts[kEdgeAxis]);
    Index most{b, gpugraph::SizeOp::create(b, b.getI64Type(), name)};
    Index first = entry(position, 0, total);
    Index next = position + 1;
    Index end = entry(next, first, min(first + most, total));
    program.vary(name, end - first, most);
    return firstEdges[name] = first;
  }

  /// This round's `part` of `whole`, in place.
  Layout partOf(Value whole, Value part) {
    Layout layout = memory.layoutOf(whole);
    bool isRun = shapeOf(part).size() == shapeOf(whole).size();
    Value packing = scan.getPacking(whole.getType());
    skip(layout, packing ? firstEdgeOf(packing) : isRun ? runStart : position);
    if (!isRun)
      layout.strides.erase(layout.strides.begin());
    return narrowed(layout, part);
  }

  ScanOp scan;
  ProgramBuilder &program;
  Memory &memory;
  Builder &b;
  Index rounds, position, runLength, runStart;
  StringAttr batch;
  Samples samples;
  SmallVector<DoubleBuffer> pairs;
  DenseMap<StringAttr, Index> firstEdges;
};

} // namespace

gpugraph::LoopOp emitScanLoop(ScanOp scan, ProgramBuilder &program, Memory &memory,
                              function_ref<LogicalResult()> emitBody) {
  return ScanLoop(scan, program, memory).emit(emitBody);
}

} // namespace mlir::gnn
