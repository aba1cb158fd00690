// Emits what each kind of `Sink` does with the pieces that a sweep feeds it.

#include "Sweeps.h"

namespace mlir::gnn {
namespace {

/// A sink during its sweep, with the state that it keeps from one group to the next.
class OpenSink {
public:
  OpenSink(const TileThread &thread, Sink sink, TileValues &values, const SinkMemory &memory)
      : thread(thread), k(thread.k), sink(sink), columns(columnsOf(sink.value)), values(values),
        memory(memory) {
    if (sink.kind == Sink::Kind::Slot)
      slot.emplace(memory.slot(sink.value));
    for (int64_t half = 0; sink.kind == Sink::Kind::Store && half < 2; ++half)
      rows.push_back(memory.row(sink.result, half));
  }

  void feed(int64_t group) {
    if (group >= thread.tile.groupsOf(columns))
      return;
    if (sink.kind == Sink::Kind::ColumnSum) {
      Value upper = ifReal(piece(0, group), 0), both = k.add(upper, piece(1, group));
      return memory.total(sink.result).addColumns(memory.areReal[1].select(both, upper), group);
    }
    if (sink.kind == Sink::Kind::Factor)
      return values.appendToFactor(sink.value, group);
    for (int64_t half : {0, 1}) {
      if (sink.kind == Sink::Kind::RowReduction) {
        Value terms = piece(half, group), &total = reduced[half];
        terms = thread.padded(terms, group, columns, k.identity(reducer(), k.ops().getF32Type()));
        total = total ? k.combine(reducer(), total, terms) : terms;
      } else if (sink.kind == Sink::Kind::Hold) {
        piece(half, group);
      } else if (slot) {
        slot->storeWords(
            ifReal(values.words(sink.value, half, group, /*padsWithZeros=*/false), half), half,
            group);
      } else {
        rows[half].store(piece(half, group), group, memory.areReal[half]);
      }
    }
  }

  void close() {
    for (int64_t half = 0; sink.kind == Sink::Kind::RowReduction && half < 2; ++half) {
      Value total = k.combineElements(reducer(), reduced[half]);
      for (int64_t distance : {2, 1})
        total = k.combine(reducer(), total, thread.exchange(total, distance));
      values.defineReduction(sink.result, half, total);
    }
  }

private:
  Reducer reducer() const { return sink.result.getDefiningOp<CollapseOp>().getReducer(); }
  Value piece(int64_t half, int64_t group) {
    return k.splat(values.piece(sink.value, half, group),
                   columns == 1 ? 1 : thread.tile.pieceColumns());
  }
  Value ifReal(Value contents, int64_t half) {
    return memory.areReal[half].select(contents, k.constant(contents.getType(), 0));
  }

  const TileThread &thread;
  KernelBuilder &k;
  Sink sink;
  int64_t columns;
  TileValues &values;
  const SinkMemory &memory;
  std::optional<SharedRows> slot;
  std::vector<RowAccess> rows;
  std::array<Value, 2> reduced;
};

} // namespace

void emitSweep(const TileThread &thread, const Sweep &sweep, TileValues &values,
               const SinkMemory &memory, function_ref<void()> beginStep) {
  std::vector<OpenSink> sinks;
  sinks.reserve(sweep.sinks.size());
  for (Sink sink : sweep.sinks)
    sinks.emplace_back(thread, sink, values, memory);
  for (int64_t group : llvm::seq(sweep.groups(thread.tile))) {
    if (group % TileShape::kGroupsAtOnce == 0)
      beginStep();
    for (OpenSink &sink : sinks)
      sink.feed(group);
  }
  for (OpenSink &sink : sinks)
    sink.close();
}

} // namespace mlir::gnn
