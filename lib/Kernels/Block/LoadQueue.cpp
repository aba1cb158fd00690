// Lists the loads of each step, and moves them as early as the spare registers allow.

#include "LoadQueue.h"

namespace mlir::gnn {

/// The most registers that a thread spends on loads in flight. More would not arrive any sooner.
constexpr int64_t kMostRegisters = 64;

LoadQueue::LoadQueue(const BlockPlan &plan) : plan(plan) {
  listSteps();
  chooseLeads();
}

void LoadQueue::listSteps() {
  TileShape tile = plan.rows.tile;
  DenseSet<std::pair<Value, int64_t>> kept, passing;
  auto visit = [&](auto &self, Value given, int64_t givenGroup) -> void {
    auto [value, group] = findPiece(tile, given, givenGroup);
    if (!(plan.keeps(value) ? kept : passing).insert({value, group}).second)
      return;
    if (auto map = value.getDefiningOp<MapOp>())
      for (Value input : map.getInputs())
        self(self, input, group);
    if (!isInMemory(value) || plan.isStaged(value) || plan.vectors.contains(value))
      return;
    int64_t bytes =
        (columnsOf(value) > 1 ? tile.pieceColumns() : 1) * elementBytes(value.getType());
    steps.back().pieces.push_back({value, group});
    steps.back().registers += halvesOf(value) * llvm::divideCeilSigned(bytes, 4);
  };
  for (auto [number, sweep] : llvm::enumerate(plan.sweeps)) {
    passing.clear();
    for (int64_t group : llvm::seq(sweep.groups(tile))) {
      if (group % TileShape::kGroupsAtOnce == 0)
        steps.push_back({number});
      for (const Sink &sink : sweep.sinks)
        if (group < tile.groupsOf(columnsOf(sink.value)))
          visit(visit, sink.value, group);
    }
  }
}

void LoadQueue::chooseLeads() {
  // Loads are issued in the order of their steps. Simulate two tiles, since a tile's first loads
  // are issued during the tile before.
  size_t count = steps.size(), earliest = 0;
  SmallVector<int64_t> inFlight(2 * count);
  for (size_t use : llvm::seq(2 * count)) {
    Step &step = steps[use % count];
    auto hasRoomAt = [&](size_t at) {
      return inFlight[at] + step.registers <=
             std::min(kMostRegisters, plan.sweeps[steps[at % count].sweep].spareRegisters);
    };
    size_t issued = use;
    while (step.registers > 0 && issued > earliest && use - issued + 1 < count &&
           hasRoomAt(issued - 1))
      inFlight[--issued] += step.registers;
    step.lead = use - issued;
    earliest = step.registers > 0 ? issued : earliest;
  }
}

void LoadQueue::issue(Step &step, RowOf row, bool isOfNextTile) const {
  step.bits.clear();
  for (auto [input, group] : step.pieces)
    for (int64_t half : llvm::seq(halvesOf(input)))
      step.bits.push_back(row(input, half, isOfNextTile).loadBits(group));
}

void LoadQueue::prime(RowOf row) {
  for (auto [number, step] : llvm::enumerate(steps))
    if (step.lead > number)
      issue(step, row, /*isOfNextTile=*/false);
}

void LoadQueue::advance(RowOf row, TileValues &values) {
  for (size_t lead : llvm::seq(steps.size()))
    if (Step &step = steps[(next + lead) % steps.size()]; step.lead == lead)
      issue(step, row, next + lead >= steps.size());
  ArrayRef<Value> bits = steps[next].bits;
  for (auto [input, group] : steps[next].pieces)
    for (int64_t half : llvm::seq(halvesOf(input)))
      values.defineBits(input, half, group, bits.consume_front());
  ++next;
}

SmallVector<Value *> LoadQueue::carried() {
  SmallVector<Value *> all;
  for (auto [number, step] : llvm::enumerate(steps))
    if (step.lead > number)
      llvm::append_range(all, llvm::make_pointer_range(step.bits));
  return all;
}

} // namespace mlir::gnn
