// Plans a `gnn.block`: divides its body into sweeps, chooses which values stay in registers, lays
// out shared memory, and estimates the registers that a thread needs.

#include "gnnc/Dialect/GNN/Transforms/BlockPlan.h"
#include "gnnc/Target/Device.h"

#include <bit>
#include <map>

namespace mlir::gnn {

/// Addresses, counters and the pieces in flight take about this many of a thread's registers.
constexpr int64_t kWorkingRegisters = 48;
/// The estimate of registers is rough, and spilling this many costs less than another kernel does.
constexpr int64_t kToleratedSpills = 16;
/// A set of sweeps has a bit for each.
using SweepSet = uint64_t;
constexpr size_t kMaxSweeps = 32;

bool isRowReduction(Operation *op) {
  auto collapse = dyn_cast_or_null<CollapseOp>(op);
  return collapse && collapse.getAxes() == ArrayRef<int64_t>{1} &&
         columnsOf(collapse.getInput()) > 1;
}

OuterTiling OuterTiling::of(int64_t rows, int64_t columns) {
  auto along = [](int64_t length, int64_t warps) {
    return llvm::divideCeilSigned(length, kSide * warps);
  };
  SmallVector<OuterTiling> choices;
  for (int64_t down = 1; down <= TileShape::kWarps; down *= 2)
    for (int64_t across = 1; down * across <= TileShape::kWarps; across *= 2)
      choices.push_back({{down, across},
                         {along(rows, down), along(columns, across)},
                         TileShape::kWarps / down / across});
  // The fewest registers, then the most warps at work, then the fewest loads.
  return *llvm::min_element(choices, [](const OuterTiling &a, const OuterTiling &b) {
    return std::tuple(a.registers(), -a.slices, a.units[0] + a.units[1]) <
           std::tuple(b.registers(), -b.slices, b.units[0] + b.units[1]);
  });
}

static int64_t weightBytes(TileShape tile, int64_t rows, int64_t columns) {
  return tile.groupsOf(rows) * tile.groupColumns() * tile.groupsOf(columns) *
         TileShape::kGroupBytes * tile.factorParts();
}

static int64_t slotBytes(TileShape tile, int64_t columns) {
  return TileShape::kRows * llvm::alignTo(columns, OuterTiling::kSide) * elementBytes(tile.element);
}

/// The registers that a thread needs for its pieces of a value's two rows.
static int64_t registersFor(TileShape tile, int64_t columns, int64_t bytesOfElement) {
  return tile.groupsOf(columns) * tile.pieceColumns() * bytesOfElement / 2;
}

static int64_t factorRegisters(TileShape tile, int64_t columns) {
  return registersFor(tile, columns, elementBytes(tile.element)) * tile.factorParts();
}

static int64_t outerRegisters(TileShape tile, int64_t rows, int64_t columns) {
  return OuterTiling::of(rows, columns).registers() * tile.factorParts();
}

bool BlockPlan::has(Room room, TileShape tile, int64_t depth, int64_t columns,
                    int64_t sharedBytes) {
  int64_t bytes = 0, registers = kWorkingRegisters;
  if (room != Room::Gradient) {
    bytes += weightBytes(tile, depth, columns);
    // A matmul alone needs extra registers for its sums and loads. Beside its gradient, it reads
    // its input from the gradient's slots instead.
    registers += room == Room::Both ? factorRegisters(tile, std::min(depth, columns))
                                    : factorRegisters(tile, depth) + kWorkingRegisters;
  }
  if (room != Room::Product) {
    bytes += slotBytes(tile, depth) + slotBytes(tile, columns);
    registers += outerRegisters(tile, depth, columns);
  }
  return bytes <= sharedBytes && registers <= Device::kThreadRegisters;
}

int64_t Sweep::groups(TileShape tile) const {
  int64_t most = 0;
  for (const Sink &sink : sinks)
    most = std::max(most, tile.groupsOf(columnsOf(sink.value)));
  return most;
}

bool BlockPlan::isReordered() const {
  return rows.lookup || (graph && cast<CscGraphType>(graph.getType()).getMapped());
}

std::optional<int64_t> BlockPlan::placeOfWeight(LinearOp product) const {
  // A weight and its transpose can share one copy only with 16-bit elements, which `ldmatrix` can
  // transpose as it loads.
  for (auto [first, offset] : weights)
    if (first.getWeight() == product.getWeight() &&
        (!rows.tile.isTf32() || first.getTransposed() == product.getTransposed()))
      return offset;
  return std::nullopt;
}

bool BlockPlan::canStage(Value value) const {
  return isInMemory(value) && rows.spans(value) && columnsOf(value) > 1 &&
         getElementTypeOrSelf(value) == rows.tile.element;
}

namespace {

size_t firstOf(SweepSet set) { return std::countr_zero(set); }
size_t lastOf(SweepSet set) { return std::bit_width(set) - 1; }

/// Sorts by descending worth. Values of equal worth keep their order.
template <typename Worth>
SmallVector<Value> bestFirst(ArrayRef<Value> values, Worth worth) {
  std::multimap<decltype(worth(Value())), Value, std::greater<>> sorted;
  for (Value value : values)
    sorted.emplace(worth(value), value);
  return llvm::to_vector(llvm::make_second_range(sorted));
}

class Planner {
public:
  /// With `inTurn`, each matmul is finished before the next one's left operand is computed. That
  /// takes more sweeps, but fewer registers.
  Planner(BlockOp op, int64_t sharedLimit, bool inTurn)
      : op(op), body(*op.getBody()), sharedLimit(sharedLimit), plan{BlockRows::of(op)},
        tile(plan.rows.tile), inTurn(inTurn) {}

  std::optional<BlockPlan> run() {
    if (!placeSinks())
      return std::nullopt;
    findUses();
    chooseHeld();
    findUses();
    if (!placeWhatMustBeShared())
      return std::nullopt;
    stageInputs();
    int64_t registers = peakRegisters();
    if (registers > Device::kThreadRegisters + kToleratedSpills)
      return std::nullopt;
    for (Value input : plan.inputs)
      if (!plan.isStaged(input) && isWide(input) && std::popcount(uses[input]) > 1)
        tryToHold(input);
    // Run two thread blocks on each multiprocessor if both fit. The driver reserves 1 KiB of shared
    // memory for each.
    if (peakRegisters() <= Device::kThreadRegisters / 2 &&
        2 * plan.sharedBytes + 1024 <= sharedLimit)
      plan.blocksPerMultiprocessor = 2;
    for (auto [sweep, used] : llvm::zip_equal(plan.sweeps, registersOfSweeps()))
      sweep.spareRegisters = Device::kThreadRegisters / plan.blocksPerMultiprocessor - used;
    return std::move(plan);
  }

private:
  bool isWide(Value value) const { return plan.rows.spans(value) && columnsOf(value) > 1; }

  void add(size_t sweep, Sink sink) {
    plan.sweeps.resize(std::max(plan.sweeps.size(), sweep + 1));
    SmallVector<Sink> &sinks = plan.sweeps[sweep].sinks;
    if (sink.result || llvm::none_of(sinks, [&](Sink other) {
          return other.kind == sink.kind && other.value == sink.value;
        }))
      sinks.push_back(sink);
  }

  /// Puts each sink in the first sweep that can compute its value. Slots and column sums, which no
  /// later op waits for, may go to a later sweep. Fails if there would be too many sweeps.
  bool placeSinks() {
    plan.sweeps.resize(1);
    DenseMap<Value, size_t> ready;
    SmallVector<Sink> movable;
    size_t nextTurn = 0;
    for (Operation &inner : body.without_terminator()) {
      size_t sweep = 0;
      for (Value operand : inner.getOperands())
        sweep = std::max(sweep, ready.lookup(operand));
      Value input = inner.getNumOperands() > 0 ? inner.getOperand(0) : Value(),
            result = inner.getResult(0);
      if (isa<OuterSumOp, ReduceOp>(inner)) {
        for (Value operand : inner.getOperands())
          if (plan.rows.spans(operand) && !plan.canStage(operand))
            movable.push_back({Sink::Kind::Slot, operand});
      } else if (plan.rows.isColumnSum(&inner)) {
        movable.push_back({Sink::Kind::ColumnSum, input, result});
      } else if (isa<LinearOp>(inner)) {
        sweep = std::max(sweep, nextTurn);
        add(sweep++, {Sink::Kind::Factor, input});
        nextTurn = inTurn ? sweep + 1 : 0;
      } else if (isRowReduction(&inner)) {
        add(sweep++, {Sink::Kind::RowReduction, input, result});
      }
      ready[result] = sweep;
      if (sweep >= kMaxSweeps)
        return false;
    }
    for (Operation &inner : body.without_terminator()) {
      Value result = inner.getResult(0);
      size_t sweep = ready.lookup(result);
      auto comesLater = [&](Operation *user) {
        return isa<MapOp>(user) && ready.lookup(user->getResult(0)) > sweep;
      };
      if (inTurn && sweep > 0 && isa<LinearOp, MapOp>(inner) && isWide(result) &&
          llvm::any_of(result.getUsers(), comesLater)) {
        add(sweep, {Sink::Kind::Hold, result});
        plan.held.insert(result);
      }
    }
    for (auto [yielded, result] : llvm::zip_equal(op.getYielded(), op.getResults()))
      if (plan.rows.spans(yielded))
        add(ready.lookup(yielded), {Sink::Kind::Store, yielded, result});

    DenseMap<Value, size_t> filled;
    for (Sink sink : movable) {
      if (sink.kind == Sink::Kind::Slot && filled.contains(sink.value))
        continue;
      size_t sweep = cheapestSweep(sink.value, ready.lookup(sink.value));
      add(sweep, sink);
      if (sink.kind == Sink::Kind::Slot)
        filled[sink.value] = sweep;
    }
    for (OuterSumOp outer : body.getOps<OuterSumOp>())
      plan.sweeps[std::max(filled.lookup(outer.getLhs()), filled.lookup(outer.getRhs()))]
          .outers.push_back(outer);
    for (ReduceOp reduce : body.getOps<ReduceOp>()) {
      if (plan.rows.isSegmentReduction(reduce)) {
        plan.sweeps[filled.lookup(reduce.getInput())].reductions.push_back(reduce);
        plan.graph = reduce.getGraph();
      }
    }
    return true;
  }

  /// The sweep, from `first` on, that already computes the most of what `value` is made from. This
  /// puts an activation in the same sweep as its derivative, with which it shares most
  /// instructions. A value made from a matmul's result is not delayed, since that result would
  /// occupy registers meanwhile.
  size_t cheapestSweep(Value value, size_t first) {
    findUses();
    SetVector<Value> cone;
    cone.insert(value);
    SmallVector<int64_t> shared(std::max(plan.sweeps.size(), first + 1));
    for (size_t next = 0; next < cone.size(); ++next) {
      Operation *source = cone[next].getDefiningOp();
      if (isa_and_nonnull<LinearOp>(source))
        return first;
      if (source && passesPieces(source))
        cone.insert(source->operand_begin(), source->operand_end());
      for (size_t sweep = first; sweep < shared.size() && isWide(cone[next]); ++sweep)
        shared[sweep] += static_cast<int64_t>(uses.lookup(cone[next]) >> sweep & 1);
    }
    return std::max_element(shared.begin() + first, shared.end()) - shared.begin();
  }

  /// Finds, for each value, the sweeps that need its pieces.
  void findUses() {
    uses.clear();
    for (auto [number, sweep] : llvm::enumerate(plan.sweeps))
      for (const Sink &sink : sweep.sinks)
        uses[sink.value] |= SweepSet{1} << number;
    sinkUses = uses;
    for (Operation &inner : llvm::reverse(body.without_terminator())) {
      Value result = inner.getResult(0);
      if (!passesPieces(&inner) || !uses.lookup(result))
        continue;
      SweepSet computed =
          plan.held.contains(result) ? SweepSet{1} << firstOf(uses[result]) : uses[result];
      for (Value operand : inner.getOperands())
        uses[operand] |= computed;
    }
  }

  bool passesPieces(Operation *inner) const {
    return plan.rows.isLocal(inner) && !isRowReduction(inner) && !isInMemory(inner->getResult(0));
  }

  /// Chooses the values that stay in registers between sweeps. A matmul's result does. So does a
  /// map that is the last user of a held operand, since it can take over that operand's registers.
  void chooseHeld() {
    for (Operation &inner : body.without_terminator()) {
      Value result = inner.getResult(0);
      SweepSet own = uses.lookup(result);
      auto takesOver = [&](Value operand) {
        SweepSet others = sinkUses.lookup(operand);
        for (Operation *user : operand.getUsers())
          if (user != &inner && passesPieces(user))
            others |= uses.lookup(user->getResult(0));
        return plan.held.contains(operand) && (!others || lastOf(others) <= firstOf(own));
      };
      if (isa<LinearOp>(inner) || (isa<MapOp>(inner) && own && isWide(result) &&
                                   llvm::any_of(inner.getOperands(), takesOver)))
        plan.held.insert(result);
    }
  }

  int64_t reserve(int64_t bytes) {
    return std::exchange(plan.sharedBytes, plan.sharedBytes + bytes);
  }

  bool placeWhatMustBeShared() {
    for (LinearOp linear : body.getOps<LinearOp>()) {
      ArrayRef<int64_t> shape = linear.getWeight().getType().getShape().take_back(2);
      if (!plan.placeOfWeight(linear))
        plan.weights.push_back({linear, reserve(weightBytes(tile, shape[0], shape[1]))});
    }
    for (Value value : valuesInMemory())
      if (!plan.rows.spans(value) && uses.lookup(value) && columnsOf(value) > 1 &&
          computeTypeOf(value.getType()).isF32())
        plan.vectors[value] =
            reserve(llvm::alignTo(columnsOf(value), OuterTiling::kSide) * sizeof(float));
    if (plan.graph)
      plan.destinations = reserve(TileShape::kRows * sizeof(int64_t));
    for (auto [number, sweep] : llvm::enumerate(plan.sweeps)) {
      auto readAfterSweep = [&](Value value) {
        Slot &slot = slotOf(value);
        slot.lastSweep = std::max(slot.lastSweep, number);
      };
      for (OuterSumOp outer : sweep.outers)
        llvm::for_each(outer->getOperands(), readAfterSweep);
      for (ReduceOp reduce : sweep.reductions)
        readAfterSweep(reduce.getInput());
    }
    return plan.sharedBytes <= sharedLimit;
  }

  SmallVector<Value> valuesInMemory() const {
    SmallVector<Value> values(body.getArguments());
    for (Operation &inner : body.without_terminator())
      if (isInMemory(inner.getResult(0)))
        values.push_back(inner.getResult(0));
    return values;
  }

  Slot &slotOf(Value value) {
    if (!plan.slots.contains(value)) {
      int64_t bytes = slotBytes(tile, columnsOf(value));
      plan.slots[value] = {reserve(bytes), bytes, 1, lastOf(uses.lookup(value) | 1)};
    }
    return plan.slots[value];
  }

  /// Spends what is left of the shared memory on hiding the latency of loads.
  void stageInputs() {
    plan.inputs = llvm::filter_to_vector(valuesInMemory(), [&](Value value) {
      return plan.rows.spans(value) && (uses.lookup(value) || plan.slots.contains(value));
    });
    // Prefer the inputs that the most sweeps read. In a tie gathers come last, since a cache serves
    // most of them.
    auto worth = [&](Value input) {
      return std::pair(std::popcount(uses.lookup(input)), !input.getDefiningOp<GatherOp>());
    };
    plan.inputs = bestFirst(plan.inputs, worth);
    auto hasRoomFor = [&](Value input) {
      return plan.sharedBytes + slotBytes(tile, columnsOf(input)) <= sharedLimit;
    };
    for (Value input : plan.inputs)
      if (plan.canStage(input) && hasRoomFor(input))
        slotOf(input);

    // Double-buffer slots while memory lasts. That helps most for a slot that is read until late in
    // a tile, since a single buffer can be refilled only after that.
    auto staged =
        llvm::filter_to_vector(plan.inputs, [&](Value input) { return plan.isStaged(input); });
    for (Value input : bestFirst(staged, [&](Value each) { return plan.slots[each].lastSweep; })) {
      if (hasRoomFor(input)) {
        plan.slots[input].copies = 2;
        plan.sharedBytes += plan.slots[input].bytes;
      }
    }
    int64_t end = plan.sharedBytes;
    for (Slot &slot : llvm::make_second_range(plan.slots))
      slot.offset = end -= slot.bytes * slot.copies;
  }

  void tryToHold(Value input) {
    plan.held.insert(input);
    if (peakRegisters() > Device::kThreadRegisters)
      plan.held.erase(input);
  }

  int64_t peakRegisters() const { return *llvm::max_element(registersOfSweeps()); }

  SmallVector<int64_t> registersOfSweeps() const {
    int64_t lasting = kWorkingRegisters;
    // For each sweep: the registers that only it uses, those that are live on entry, and those that
    // are live on exit.
    size_t count = plan.sweeps.size();
    SmallVector<int64_t> during(count), taken(count), left(count);
    auto keep = [&](size_t first, size_t last, int64_t registers) {
      for (size_t sweep = first; sweep < last; ++sweep) {
        left[sweep] += registers;
        taken[sweep + 1] += registers;
      }
    };
    auto atOnce = [&](Value value, int64_t bytes) {
      return registersFor(
          tile, std::min(columnsOf(value), TileShape::kGroupsAtOnce * tile.groupColumns()), bytes);
    };

    for (auto [value, sweeps] : uses) {
      if (!isWide(value) || !sweeps)
        continue;
      bool isRead = isInMemory(value);
      int64_t bytes =
          isRead ? elementBytes(value.getType()) : elementBytes(computeTypeOf(value.getType()));
      if (plan.held.contains(value))
        keep(firstOf(sweeps), lastOf(sweeps), registersFor(tile, columnsOf(value), bytes));
      else if (isRead && !plan.isStaged(value))
        for (size_t sweep = 0; sweep < count; ++sweep)
          during[sweep] += (sweeps >> sweep & 1) * atOnce(value, bytes);
    }
    for (auto [number, sweep] : llvm::enumerate(plan.sweeps)) {
      for (OuterSumOp outer : sweep.outers)
        lasting += outerRegisters(tile, columnsOf(outer.getLhs()), columnsOf(outer.getRhs()));
      for (const Sink &sink : sweep.sinks) {
        if (sink.kind == Sink::Kind::ColumnSum)
          lasting += tile.groupsOf(columnsOf(sink.value));
        if (sink.kind != Sink::Kind::Factor)
          continue;
        size_t last = number + 1;
        for (Operation *user : sink.value.getUsers()) {
          if (SweepSet sweeps = isa<LinearOp>(user) ? uses.lookup(user->getResult(0)) : 0) {
            last = std::max(last, firstOf(sweeps));
            during[firstOf(sweeps)] +=
                atOnce(user->getResult(0), sizeof(float)) * tile.factorParts();
          }
        }
        // Each group of a matmul's result needs the whole left operand, so that stays live until
        // the end of the sweep that computes the result.
        int64_t registers = factorRegisters(tile, columnsOf(sink.value));
        last = std::min(last, count - 1);
        keep(number, last, registers);
        left[last] += registers;
      }
    }
    return llvm::map_to_vector(llvm::seq(count), [&](size_t sweep) {
      return lasting + during[sweep] + std::max(taken[sweep], left[sweep]);
    });
  }

  BlockOp op;
  Block &body;
  int64_t sharedLimit;
  BlockPlan plan;
  TileShape tile;
  bool inTurn;
  DenseMap<Value, SweepSet> uses, sinkUses;
};

} // namespace

std::optional<BlockPlan> BlockPlan::of(BlockOp op, int64_t sharedBytes) {
  std::optional<BlockPlan> plan = Planner(op, sharedBytes, /*inTurn=*/false).run();
  // Split operands take twice the registers, so those of a sum of matmuls seldom fit all at once.
  // Try again with the matmuls in turn.
  bool mayTakeTurns = op.getSplit() && llvm::all_of(op.getOps<LinearOp>(), [](LinearOp product) {
                        return isInMemory(product.getInput());
                      });
  return !plan && mayTakeTurns ? Planner(op, sharedBytes, /*inTurn=*/true).run() : plan;
}

} // namespace mlir::gnn
