// The kernel of a `gnn.block`. Each thread block stays on its multiprocessor with the weights in
// shared memory, and takes every so-manyth tile through the plan's sweeps. While it works on one
// tile, the next one's inputs arrive in their slots or in L2.

#include "TileValues.h"
#include "Totals.h"

#include "gnnc/Kernels/Generators.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gnn {
namespace {

/// Partial sums are allocated before the device is known, so only this many are used.
constexpr int64_t kMaxMultiprocessors = 192;
/// Tiles of longer rows, from all multiprocessors, push each other out of L2 before their use.
constexpr int64_t kMaxPrefetchedRowBytes = 256;

/// A thread's two rows of one tile. A row past the end repeats the last one, and is not real.
struct TileRows {
  std::array<Index, 2> numbers;
  std::array<Flag, 2> areReal;
  /// For each array of indices that the kernel gathers by, its entries for the two rows.
  Values indices;
};

class BlockKernel {
public:
  BlockKernel(ProgramBuilder &program, BlockOp op, BlockPlan planned,
              function_ref<Layout(Value)> layoutOf)
      : program(program), op(op), plan(std::move(planned)), k(program, "block", /*onGpu=*/true),
        thread(k, plan.rows.tile) {
    auto place = [&](Value value) {
      if (!isa<CscGraphType>(value.getType()) && isInMemory(value))
        layouts[value] = layoutOf(value);
    };
    llvm::for_each(op.getBody()->getArguments(), place);
    for (Operation &inner : op.getBody()->without_terminator())
      place(inner.getResult(0));
    for (Value result : op.getResults())
      layouts[result] = layoutOf(result);
    for (Value input : plan.inputs)
      if (const std::optional<Layout::Detour> &detour = layouts[input].detour)
        indexArrays.try_emplace(detour->indices, detour->indexType);
  }

  void emit() {
    Builder &host = program.ops();
    Index hostRows = program.size(plan.rows.count);
    Index mostBlocks = min(ceilDiv(hostRows, TileShape::kRows),
                           kMaxMultiprocessors * plan.blocksPerMultiprocessor);
    Index multiprocessors(host, gpugraph::MultiprocessorsOp::create(host, host.getI64Type()));
    Index blocks = min(mostBlocks, multiprocessors * plan.blocksPerMultiprocessor);
    for (auto [yielded, result] : llvm::zip_equal(op.getYielded(), op.getResults()))
      if (!plan.rows.spans(yielded))
        totals[yielded] = std::make_unique<Total>(thread, yielded, layouts[result], mostBlocks);

    k.setBlockThreads(TileShape::kWarps * kWarpThreads);
    k.fitBlocks(plan.blocksPerMultiprocessor);
    shared = k.sharedMemory(k.ops().getI8Type(), plan.sharedBytes);
    rowCount = k.parameter(hostRows);
    emitTiles(k.parameter(blocks));
    for (auto &[sum, total] : totals)
      total->storePartialSums();
    k.launch(blocks, summary());

    if (!totals.empty())
      Total::join(program,
                  llvm::map_to_vector(
                      totals, [](auto &entry) -> const Total * { return entry.second.get(); }),
                  blocks);
  }

private:
  std::string summary() {
    auto count = [](auto ops) { return std::distance(ops.begin(), ops.end()); };
    return llvm::formatv("tiles of {0}, products: {1}, weight gradients: {2}, {3} KiB shared{4}",
                         plan.rows.count.str(), count(op.getOps<LinearOp>()),
                         count(op.getOps<OuterSumOp>()), plan.sharedBytes >> 10,
                         describeSource(op));
  }

  /// Loads the tile's indices unless they are `known`.
  TileRows rowsOf(Index tile, std::optional<ArrayRef<Value>> known = std::nullopt) {
    TileRows rows;
    Index ofTile = tile * TileShape::kRows, ofWarp = ofTile + thread.warp * TileShape::kWarpRows;
    for (int64_t half : {0, 1}) {
      Index number = ofWarp + thread.quad + half * kOctetRows;
      rows.areReal[half] = number < rowCount;
      rows.numbers[half] = min(number, rowCount - 1);
    }
    if (known) {
      rows.indices.assign(known->begin(), known->end());
      return rows;
    }
    for (auto [array, type] : indexArrays) {
      Buffer indices(k, {array, type, {1}, 0, elementBytes(type)},
                     AffineMap::getMultiDimIdentityMap(1, op.getContext()), /*writable=*/false);
      for (Index number : rows.numbers)
        rows.indices.push_back(indices.load({{number}}));
    }
    return rows;
  }

  RowAccess access(Value tensor, const TileRows &rows, int64_t half, Index zero = 0) {
    Layout layout = layouts.at(tensor);
    Index row = rows.numbers[half];
    if (layout.detour)
      row = k.toIndex(
          rows.indices[2 * (indexArrays.find(layout.detour->indices) - indexArrays.begin()) +
                       half]);
    RowAccess found(thread, tensor, layout, row, /*writable=*/tensor.getDefiningOp() == op);
    found.shift(zero);
    return found;
  }

  SharedRows slotOf(Value value, Index parity, Index zero = 0) {
    const Slot &slot = plan.slots.find(value)->second;
    Index copy = parity * (slot.copies == 2 ? slot.bytes : 0);
    return {thread, columnsOf(value), advanced(k, shared, copy + zero + slot.offset)};
  }

  /// Begins to fill the slots of those inputs that `isDue`.
  void fillSlots(const TileRows &rows, Index parity, function_ref<bool(const Slot &)> isDue) {
    for (auto &[value, slot] : plan.slots) {
      if (!plan.isStaged(value) || !isDue(slot))
        continue;
      SharedRows to = slotOf(value, parity);
      for (int64_t half : {0, 1}) {
        RowAccess from = access(value, rows, half);
        for (int64_t group : llvm::seq(thread.tile.groupsOf(columnsOf(value))))
          from.beginCopy(to.addressOf(half, group), group, rows.areReal[half]);
      }
    }
  }

  void emitTiles(Index blocks) {
    Builder &b = k.ops();
    Index first = k.blockId();
    TileRows current = rowsOf(first), next = rowsOf(first + blocks);
    fillSlots(current, 0, [](const Slot &) { return true; });
    for (auto [product, offset] : plan.weights)
      SharedWeight(thread, product, advanced(k, shared, offset)).fill(layouts[product.getWeight()]);
    k.barrier(false);

    // Indices are loaded two tiles ahead, since the loads that they steer are one tile ahead.
    auto carry = [&](Index parity, const TileRows &now, const TileRows &then) {
      Values carried = {parity.value(b)};
      carried.append(now.indices);
      carried.append(then.indices);
      for (auto &[sum, total] : totals)
        carried.append(total->sums);
      return carried;
    };
    size_t indexCount = current.indices.size();
    auto restoreSums = [&](ArrayRef<Value> carried) {
      carried = carried.drop_front(1 + 2 * indexCount);
      for (auto &[sum, total] : totals)
        for (Value &each : total->sums)
          each = carried.consume_front();
    };
    Values initial = carry(0, current, next);
    restoreSums(k.fold(first, ceilDiv(rowCount, TileShape::kRows), blocks, initial,
                       [&](Index tile, ArrayRef<Value> carried) {
                         restoreSums(carried);
                         Index parity(b, carried[0]), following = tile + blocks;
                         TileRows now = rowsOf(tile, carried.slice(1, indexCount));
                         TileRows then =
                             rowsOf(following, carried.slice(1 + indexCount, indexCount));
                         TileRows later = rowsOf(following + blocks);
                         emitTile(tile, now, then, parity);
                         return carry(parity ^ 1, then, later);
                       }));
    finishCopies(k);
  }

  void emitTile(Index tile, const TileRows &rows, const TileRows &next, Index parity) {
    finishCopies(k);
    fillSlots(next, parity ^ 1, [](const Slot &slot) { return slot.copies == 2; });
    for (Value input : plan.inputs)
      if (plan.slots.lookup(input).copies == 1 && !layouts[input].detour &&
          columnsOf(input) * elementBytes(input.getType()) <= kMaxPrefetchedRowBytes)
        for (int64_t half : {0, 1})
          access(input, next, half).prefetch();

    TileValues values(thread, plan);
    for (auto [number, sweep] : llvm::enumerate(plan.sweeps)) {
      // LLVM and ptxas cannot tell that this is 0. Without it they would keep in registers, for as
      // long as any sweep needs it, what the plan means to be read again.
      Index zero = min(tile + static_cast<int64_t>(number), 0) * TileShape::kPieceBytes;
      auto row = [&](Value tensor, int64_t half) {
        return access(tensor, rows, half, columnsOf(tensor) > 1 ? zero : 0);
      };
      auto slot = [&](Value tensor) { return slotOf(tensor, parity, zero); };
      auto weight = [&](LinearOp product) {
        return SharedWeight(thread, product,
                            advanced(k, shared, zero + *plan.placeOfWeight(product)));
      };
      values.beginSweep({row, slot, weight});
      emitSweep(sweep, values, rows, slot, zero);
      if (!sweep.outers.empty()) {
        k.barrier(false);
        for (OuterSumOp outer : sweep.outers) {
          SharedRows left = slot(outer.getLhs()), right = slot(outer.getRhs());
          totals[outer]->addOuterProducts(left, right);
        }
        k.barrier(false);
      }
      fillSlots(next, 0,
                [&](const Slot &each) { return each.copies == 1 && each.lastSweep == number; });
    }
  }

  void emitSweep(const Sweep &sweep, TileValues &values, const TileRows &rows,
                 function_ref<SharedRows(Value)> slot, Index zero) {
    auto groupsOf = [&](const Sink &sink) { return thread.tile.groupsOf(columnsOf(sink.value)); };
    int64_t groups = 0;
    std::vector<Progress> progress(sweep.sinks.size());
    for (auto [sink, state] : llvm::zip_equal(sweep.sinks, progress)) {
      groups = std::max(groups, groupsOf(sink));
      if (sink.kind == Sink::Kind::Slot)
        state.slot.emplace(slot(sink.value));
      for (int64_t half = 0; sink.kind == Sink::Kind::Store && half < 2; ++half)
        state.rows.push_back(access(sink.result, rows, half));
    }
    for (int64_t group : llvm::seq(groups)) {
      for (const Sink &sink : sweep.sinks)
        for (int64_t ahead = group;
             group % TileShape::kGroupsAtOnce == 0 &&
             ahead < std::min(group + TileShape::kGroupsAtOnce, groupsOf(sink));
             ++ahead)
          values.loadAhead(sink.value, ahead);
      for (auto [sink, state] : llvm::zip_equal(sweep.sinks, progress))
        if (group < groupsOf(sink))
          feed(sink, state, group, values, rows, zero);
    }
    for (auto [sink, state] : llvm::zip_equal(sweep.sinks, progress)) {
      for (int64_t half = 0; sink.kind == Sink::Kind::RowReduction && half < 2; ++half) {
        Reducer reducer = sink.result.getDefiningOp<CollapseOp>().getReducer();
        Value total = k.combineElements(reducer, state.reduced[half]);
        for (int64_t distance : {2, 1})
          total = k.combine(reducer, total, thread.exchange(total, distance));
        values.defineReduction(sink.result, half, total);
      }
    }
  }

  /// What a sink keeps from group to group.
  struct Progress {
    SmallVector<RowAccess, 2> rows;
    std::optional<SharedRows> slot;
    std::array<Value, 2> reduced;
  };

  void feed(const Sink &sink, Progress &state, int64_t group, TileValues &values,
            const TileRows &rows, Index zero) {
    int64_t columns = columnsOf(sink.value);
    auto piece = [&](int64_t half) {
      return k.splat(values.piece(sink.value, half, group),
                     columns == 1 ? 1 : thread.tile.pieceColumns());
    };
    auto ifReal = [&](Value contents, int64_t half) {
      return rows.areReal[half].select(contents, k.constant(contents.getType(), 0));
    };
    std::array<Value, 2> pair;
    for (int64_t half : {0, 1}) {
      switch (sink.kind) {
      case Sink::Kind::Store:
        state.rows[half].store(piece(half), group, rows.areReal[half]);
        break;
      case Sink::Kind::ColumnSum:
        pair[half] = half == 0 ? ifReal(piece(0), 0)
                               : rows.areReal[1].select(k.add(pair[0], piece(1)), pair[0]);
        break;
      case Sink::Kind::RowReduction: {
        Reducer reducer = sink.result.getDefiningOp<CollapseOp>().getReducer();
        Value terms = piece(half), &total = state.reduced[half];
        terms = thread.padded(terms, group, columns, k.identity(reducer, k.ops().getF32Type()));
        total = total ? k.combine(reducer, total, terms) : terms;
        break;
      }
      case Sink::Kind::Factor:
        pair[half] =
            thread.asFactor(values.words(sink.value, half, group, /*padsWithZeros=*/true), zero);
        break;
      case Sink::Kind::Slot:
        state.slot->storeWords(
            ifReal(values.words(sink.value, half, group, /*padsWithZeros=*/false), half), half,
            group);
      }
    }
    if (sink.kind == Sink::Kind::ColumnSum)
      totals[sink.result]->addColumns(pair[1], group);
    if (sink.kind == Sink::Kind::Factor)
      values.appendToFactor(sink.value, pair);
  }

  ProgramBuilder &program;
  BlockOp op;
  BlockPlan plan;
  KernelBuilder k;
  TileThread thread;
  DenseMap<Value, Layout> layouts;
  llvm::MapVector<Value, Type> indexArrays;
  llvm::MapVector<Value, std::unique_ptr<Total>> totals;
  Value shared;
  Index rowCount;
};

} // namespace

LogicalResult emitBlock(ProgramBuilder &program, BlockOp op, function_ref<Layout(Value)> layoutOf) {
  std::optional<BlockPlan> plan = BlockPlan::of(op, program.target().sharedBytes());
  if (!plan)
    return op.emitOpError() << "does not fit the registers and shared memory of "
                            << program.target().name();
  BlockKernel(program, op, std::move(*plan), layoutOf).emit();
  return success();
}

} // namespace mlir::gnn
