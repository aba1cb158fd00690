// Generates the kernel of a `gnn.block`, following its `BlockPlan`.
//
// Each thread block loads the weights into shared memory once, and then takes its share of the
// tiles through the plan's sweeps. While it works on one tile, the next tile's inputs are loaded
// into slots of shared memory or into spare registers.
//
// `TileShape` defines pieces and groups, and BlockPlan.h defines sweeps, sinks and slots.

#include "LoadQueue.h"
#include "Segments.h"
#include "Sweeps.h"
#include "TileRows.h"

#include "../Builder/Warp.h"

#include "gnnc/Kernels/Generators.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::gnn {
namespace {

using gpugraph::Part;

class BlockKernel {
public:
  BlockKernel(ProgramBuilder &program, BlockOp op, BlockPlan planned, const BlockMemory &memory)
      : program(program), op(op), plan(std::move(planned)), memory(memory),
        k(program, "block", /*onGpu=*/true), thread(k, plan.rows.tile), loads(plan),
        shares(program, plan,
               plan.rows.lookup ? std::optional(partOfOrder(Part::Offsets)) : std::nullopt) {
    auto place = [&](Value value) {
      if (!isa<CscGraphType>(value.getType()) && isInMemory(value))
        layouts[value] = memory.layoutOf(value);
    };
    llvm::for_each(op.getBody()->getArguments(), place);
    for (Operation &inner : op.getBody()->without_terminator())
      place(inner.getResult(0));
    for (Value input : plan.inputs)
      if (const std::optional<Layout::Detour> &detour = layouts[input].detour)
        gathers[detour->indices] = {
            detour->indices, detour->indexType, {1}, 0, elementBytes(detour->indexType)};
    if (plan.graph) {
      destinationArray = partOfOrder(Part::Destinations);
      gathers[destinationArray.buffer] = destinationArray;
    }
    for (auto [yielded, result] : llvm::zip_equal(op.getYielded(), op.getResults())) {
      Layout layout = layouts[result] = memory.layoutOf(result);
      if (auto reduce = yielded.getDefiningOp<ReduceOp>(); reduce && plan.graph)
        reductions[reduce] = std::make_unique<SegmentReduction>(thread, reduce, layout);
      else if (!plan.rows.spans(yielded))
        totals[yielded] = std::make_unique<Total>(thread, yielded, layout, shares);
    }
  }

  void emit() {
    k.setBlockThreads(TileShape::kWarps * kWarpThreads);
    k.fitBlocks(plan.blocksPerMultiprocessor);
    k.avoidCalls();
    shared = k.sharedMemory(k.ops().getI8Type(), plan.sharedBytes);
    if (plan.rows.tile.isSplit && !plan.weights.empty())
      thread.stash = SharedWeight::makeStash(thread, op);
    shares.forEach(k, [&](const Share &share) { emitShare(share); });
    k.launch(shares.blocks, summary());

    if (!totals.empty())
      Total::join(program, llvm::map_to_vector(totals, [](auto &entry) -> const Total * {
                    return entry.second.get();
                  }));
    for (auto &[reduce, reduction] : reductions)
      reduction->join(program, partOfOrder(Part::Offsets));
  }

private:
  /// An array of the graph that orders the rows. They are sorted by the lookup's source (their
  /// type), or else by the graph's destination.
  Layout partOfOrder(Part part) const {
    return plan.rows.lookup ? memory.graphPart(plan.rows.lookup, End::Src, part)
                            : memory.graphPart(plan.graph, End::Dst, part);
  }

  std::string summary() {
    auto count = [](auto ops) { return std::distance(ops.begin(), ops.end()); };
    return llvm::formatv("tiles of {0}{1}{2}, products: {3}, weight gradients: {4}, reductions: "
                         "{5}, {6} KiB shared{7}",
                         plan.rows.count.str(),
                         plan.rows.lookup      ? " by type"
                         : plan.rows.heads > 0 ? " by head"
                                               : "",
                         plan.rows.tile.isSplit ? " in split float32" : "",
                         count(op.getOps<LinearOp>()), count(op.getOps<OuterSumOp>()),
                         reductions.size(), plan.sharedBytes >> 10, describeSource(op));
  }

  Value sharedAt(Index offset) { return advanced(k, shared, thread.zero + offset); }

  RowAccess access(Value tensor, int64_t half, bool isOfNextTile = false) {
    const Layout &layout = layouts.at(tensor);
    Index row =
        plan.rows.spans(tensor)
            ? rows->rowOf(half, isOfNextTile, layout.detour ? layout.detour->indices : Value())
            : 0;
    return {thread, tensor, layout, row,
            tensor.getDefiningOp() == op ? RowAccess::kResult : RowAccess::kInput};
  }

  /// A caching `access` for `LoadQueue`, so that all loads of a row share one address computation.
  auto rowsOfStep() {
    return [this, known = std::map<std::tuple<void *, int64_t, bool>, RowAccess>()](
               Value input, int64_t half, bool isOfNextTile) mutable {
      std::tuple key(input.getAsOpaquePointer(), half, isOfNextTile);
      if (!known.contains(key))
        known.emplace(key, access(input, half, isOfNextTile));
      return known.at(key);
    };
  }

  SharedRows slotOf(Value value, Index parity) {
    const Slot &slot = plan.slots.find(value)->second;
    Index copy = parity * (slot.copies == 2 ? slot.bytes : 0);
    return {thread, columnsOf(value), sharedAt(copy + slot.offset)};
  }

  /// Starts the asynchronous copies of those staged inputs whose slot `isDue`.
  void fillSlots(bool isOfNextTile, Index parity, function_ref<bool(const Slot &)> isDue) {
    for (auto &[value, slot] : plan.slots) {
      if (!plan.isStaged(value) || !isDue(slot))
        continue;
      SharedRows to = slotOf(value, parity);
      for (int64_t half : {0, 1}) {
        RowAccess from = access(value, half, isOfNextTile);
        Flag isReal = rows->isReal(half, isOfNextTile);
        if (from.isCopiedByWarp()) {
          from.beginCopyByWarp(
              isReal, [&](int64_t quad, Index byte) { return to.addressOf(half, quad, byte); });
          continue;
        }
        for (int64_t group : llvm::seq(thread.tile.groupsOf(columnsOf(value))))
          from.beginCopy(to.addressOf(half, group), group, isReal);
      }
    }
  }

  void waitForSlots() {
    if (llvm::none_of(plan.inputs, [&](Value input) { return plan.isStaged(input); }))
      return;
    finishCopies(k);
    Warp(k).sync();
  }

  void emitShare(const Share &share) {
    Builder &b = k.ops();
    thread.matrix = share.matrix;
    rows.emplace(thread, share,
                 plan.isReordered() ? std::optional(partOfOrder(Part::EdgeIds)) : std::nullopt,
                 llvm::to_vector(llvm::make_second_range(gathers)));
    fillSlots(/*isOfNextTile=*/false, 0, [](const Slot &) { return true; });
    loads.prime(rowsOfStep());
    for (auto [vector, offset] : plan.vectors)
      SharedVector(thread, vector, sharedAt(offset)).fill(layouts[vector]);
    for (auto [product, offset] : plan.weights)
      SharedWeight(thread, product, sharedAt(offset)).fill(layouts[product.getWeight()]);
    if (program.target().hasWarpgroups() && !plan.weights.empty())
      publishToWarpgroups(k);
    k.barrier(false);

    Value parity = Index(0).value(b);
    auto state = [&] {
      SmallVector<Value *> all = {&parity};
      all.append(rows->carried());
      all.append(loads.carried());
      for (auto &[sum, total] : totals)
        llvm::append_range(all, llvm::make_pointer_range(total->sums));
      return all;
    };
    auto save = [&] { return llvm::to_vector(llvm::make_pointee_range(state())); };
    auto restore = [&](ArrayRef<Value> saved) {
      for (auto [place, value] : llvm::zip_equal(state(), saved))
        *place = value;
    };
    restore(k.fold(share.begin, share.end, share.step, save(),
                   [&](Index position, ArrayRef<Value> saved) {
                     restore(saved);
                     rows->enter(position);
                     emitTile(position, {b, parity});
                     rows->leave();
                     parity = (Index(b, parity) ^ 1).value(b);
                     return save();
                   }));
    thread.zero = 0;
    waitForSlots();
    for (auto &[sum, total] : totals)
      total->storePartialSums(share);
  }

  /// A value for `TileThread::zero`. It is always 0, but LLVM and ptxas see an unknown multiple of
  /// 16 that differs for each tile and sweep.
  static Index zeroFor(Index position, size_t sweep) {
    constexpr int64_t kBeyondAllRows = int64_t{1} << 48;
    return position / kBeyondAllRows * (2 * static_cast<int64_t>(sweep) + 1) & 16 * 7;
  }

  void emitTile(Index position, Index parity) {
    thread.zero = zeroFor(position, 0);
    waitForSlots();
    fillSlots(/*isOfNextTile=*/true, parity ^ 1, [](const Slot &slot) { return slot.copies == 2; });

    std::array<Flag, 2> areReal = {rows->isReal(0), rows->isReal(1)};
    TileValues values(thread, plan, areReal);
    auto row = [&](Value result, int64_t half) { return access(result, half); };
    auto slot = [&](Value tensor) { return slotOf(tensor, parity); };
    auto vector = [&](Value tensor) {
      return SharedVector(thread, tensor, sharedAt(plan.vectors.lookup(tensor)));
    };
    auto weight = [&](LinearOp product) {
      return SharedWeight(thread, product, sharedAt(*plan.placeOfWeight(product)));
    };
    auto total = [&](Value sum) -> Total & { return *totals[sum]; };
    for (auto [number, sweep] : llvm::enumerate(plan.sweeps)) {
      thread.zero = zeroFor(position, number);
      values.beginSweep({slot, vector, weight});
      auto rowsOfSweep = rowsOfStep();
      emitSweep(thread, sweep, values, {row, slot, total, areReal},
                [&] { loads.advance(rowsOfSweep, values); });
      combineRows(sweep, position, slot);
      fillSlots(/*isOfNextTile=*/true, 0,
                [&](const Slot &each) { return each.copies == 1 && each.lastSweep == number; });
    }
  }

  /// Emits the work after a sweep in which a warp reads other warps' rows from shared memory:
  /// reductions by destination, and weights' gradients.
  void combineRows(const Sweep &sweep, Index position, function_ref<SharedRows(Value)> slot) {
    if (sweep.outers.empty() && sweep.reductions.empty())
      return;
    Destinations destinations(thread, sharedAt(plan.destinations), destinationArray.element);
    for (int64_t half = 0; !sweep.reductions.empty() && half < 2; ++half) {
      Index destination = rows->rowOf(half, /*isOfNextTile=*/false, destinationArray.buffer);
      destinations.store(half, destination, rows->isReal(half));
    }
    k.barrier(false);
    for (ReduceOp reduce : sweep.reductions) {
      SharedRows input = slot(reduce.getInput());
      reductions[reduce]->reduceTile(input, destinations, position / TileShape::kRows);
    }
    for (OuterSumOp outer : sweep.outers) {
      SharedRows left = slot(outer.getLhs()), right = slot(outer.getRhs());
      totals[totalOf(outer)]->addOuterProducts(left, right);
    }
    k.barrier(false);
  }

  ProgramBuilder &program;
  BlockOp op;
  BlockPlan plan;
  const BlockMemory &memory;
  KernelBuilder k;
  TileThread thread;
  LoadQueue loads;
  Shares shares;
  std::optional<TileRows> rows;
  DenseMap<Value, Layout> layouts;
  /// The index arrays that the kernel gathers through, keyed by their buffers.
  llvm::MapVector<Value, Layout> gathers;
  Layout destinationArray;
  llvm::MapVector<Value, std::unique_ptr<Total>> totals;
  llvm::MapVector<Operation *, std::unique_ptr<SegmentReduction>> reductions;
  Value shared;
};

} // namespace

LogicalResult emitBlock(ProgramBuilder &program, BlockOp op, const BlockMemory &memory) {
  std::optional<BlockPlan> plan = BlockPlan::of(op, program.target().sharedBytes());
  if (!plan)
    return op.emitOpError() << "does not fit the registers and shared memory of "
                            << program.target().name();
  BlockKernel(program, op, std::move(*plan), memory).emit();
  return success();
}

} // namespace mlir::gnn
