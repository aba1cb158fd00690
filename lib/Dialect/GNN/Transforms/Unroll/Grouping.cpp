#include "Grouping.h"

#include <queue>

namespace mlir::gnn {

using llvm::BitVector;

/// For indices, addresses and the values between a load and a sum.
constexpr int64_t kOwnRegisters = 28, kTemporariesOfEach = 6;
/// Longer kernels take long to assemble, and overflow the instruction cache.
constexpr size_t kMaxOps = 3000;
/// A launch takes 512 arrays and strides. The rest is for the graph, sizes and reordered copies.
constexpr int64_t kMaxParameters = 256;
/// What a load of every edge's channels costs, beside one that is shared or is made once for a
/// node.
constexpr int64_t kCostOfRow = 8;

int64_t RegisterCount::with(int64_t vector, int64_t unroll) const {
  // The assembler moves the loads of shared elements to their uses, so not all are held at once.
  return kOwnRegisters + vector * (heldOfEach + kTemporariesOfEach) +
         unroll * (vector * loadedOfEach + loadedOnce / 2);
}

SmallVector<Operation *> coneOf(ArrayRef<Value> scalars) {
  SetVector<Operation *> cone;
  auto add = [&](Value value) {
    if (Operation *op = value.getDefiningOp())
      cone.insert(op);
  };
  llvm::for_each(scalars, add);
  for (size_t next = 0; next < cone.size(); ++next)
    llvm::for_each(cone[next]->getOperands(), add);
  SmallVector<Operation *> ops = llvm::to_vector(cone);
  llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ops;
}

namespace {

class Grouper {
public:
  Grouper(ArrayRef<Output> outputs, ArrayRef<Outlet> outlets, const Scalars &scalars)
      : outputs(outputs), outlets(outlets), scalars(scalars) {}

  std::variant<SmallVector<Group>, size_t> run() {
    traceOutlets();
    for (size_t index : llvm::seq(outputs.size())) {
      drafts.push_back(draftOf(index));
      if (drafts.back().ops > kMaxOps || parametersOf(drafts.back()) > kMaxParameters)
        return index;
    }
    findWaits();
    // Rows of channels cost the most to load, so the outputs that share those join first.
    for (bool phase : {true, false}) {
      needsCommonRow = phase;
      joinAll();
    }
    SmallVector<Group> groups;
    for (Draft &draft : drafts) {
      llvm::sort(draft.outputs);
      if (!draft.outputs.empty())
        groups.push_back({draft.outputs, draft.end, registersOf(draft)});
    }
    return groups;
  }

private:
  struct Draft {
    /// Empty once the draft has joined another.
    SmallVector<size_t> outputs;
    std::optional<End> end;
    /// Positions in `reads`: all of them, and those that are rows of channels.
    BitVector reads, rows;
    /// The outlets that its reads come from, and the drafts that must run before it.
    BitVector needs, waits;
    /// At least as many as its kernel would have.
    size_t ops;
  };
  struct Offer {
    double likeness;
    size_t first, second, firstSize, secondSize;

    bool operator<(const Offer &other) const {
      return std::tie(likeness, other.first, other.second) <
             std::tie(other.likeness, first, second);
    }
  };

  void joinAll() {
    for (size_t second : llvm::seq(drafts.size()))
      for (size_t first : llvm::seq(drafts[second].outputs.empty() ? 0 : second))
        offer(first, second);
    while (!offers.empty()) {
      Offer best = offers.top();
      offers.pop();
      if (drafts[best.first].outputs.size() == best.firstSize &&
          drafts[best.second].outputs.size() == best.secondSize)
        tryJoin(best.first, best.second);
    }
  }

  /// Finds, for each tensor, the outlets that it is computed from.
  void traceOutlets() {
    DenseMap<Value, size_t> positions;
    for (auto [position, outlet] : llvm::enumerate(outlets))
      positions[outlet.tensor] = position;
    Value any = outlets.front().tensor;
    for (Operation &op : *any.getParentBlock()) {
      BitVector sources(outlets.size());
      for (Value operand : op.getOperands())
        sources |= outletsBefore.lookup(operand);
      for (Value result : op.getResults()) {
        outletsBefore[result] = sources;
        if (auto found = positions.find(result); found != positions.end())
          outletsBefore[result].set(found->second);
      }
    }
  }

  Draft draftOf(size_t index) {
    const Output &output = outputs[index];
    SmallVector<Operation *> cone = coneOf(output.scalar);
    Draft draft{{index}, output.end, {}, {}, BitVector(outlets.size()), {}, cone.size() + 1};
    auto note = [&](Value value) {
      auto argument = dyn_cast<BlockArgument>(value);
      if (!argument)
        return;
      const Read &read = scalars.readOf(argument);
      reads.insert({argument, reads.size()});
      draft.reads.resize(reads.size());
      draft.rows.resize(reads.size());
      draft.reads.set(reads.lookup(argument));
      draft.rows[reads.lookup(argument)] = read.channels.varies() && read.place != Place::All;
      draft.needs |= outletsBefore.lookup(read.tensor);
    };
    note(output.scalar);
    for (Operation *op : cone)
      llvm::for_each(op->getOperands(), note);
    return draft;
  }

  /// An outlet needs only earlier ones, so one pass makes this transitive.
  void findWaits() {
    SmallVector<BitVector> before(outlets.size(), BitVector(drafts.size()));
    for (auto [index, draft] : llvm::enumerate(drafts)) {
      draft.reads.resize(reads.size());
      draft.rows.resize(reads.size());
      draft.waits.resize(drafts.size());
      for (size_t outlet : draft.needs.set_bits())
        draft.waits |= before[outlet];
      before[outputs[index].outlet] |= draft.waits;
      before[outputs[index].outlet].set(index);
    }
  }

  RegisterCount registersOf(const Draft &draft) const {
    RegisterCount count;
    auto words = [](Value scalar) {
      return llvm::divideCeilSigned(elementBytes(scalar.getType()), 4);
    };
    for (size_t position : draft.reads.set_bits()) {
      BlockArgument argument = reads.begin()[position].first;
      const Read &read = scalars.readOf(argument);
      bool isHeld = read.place == Place::All || (draft.end && read.place == placeOf(*draft.end));
      (!read.channels.varies() ? count.loadedOnce
       : isHeld                ? count.heldOfEach
                               : count.loadedOfEach) += words(argument);
    }
    DenseSet<std::pair<size_t, int64_t>> sums;
    for (size_t index : draft.outputs) {
      const Output &output = outputs[index];
      if (outlets[output.outlet].sumsEdges())
        count.heldOfEach += words(output.scalar);
      else if (outlets[output.outlet].kind == Outlet::Summed &&
               sums.insert({output.outlet, output.element}).second)
        count.loadedOnce += 2 * words(output.scalar);
    }
    return count;
  }

  /// A kernel writes every element of a sum over channels, even those that it has no terms for.
  int64_t parametersOf(const Draft &draft) const {
    DenseSet<Value> tensors, sums;
    for (size_t position : draft.reads.set_bits())
      tensors.insert(scalars.readOf(reads.begin()[position].first).tensor);
    int64_t count = 2 * static_cast<int64_t>(tensors.size());
    for (size_t index : draft.outputs) {
      const Outlet &outlet = outlets[outputs[index].outlet];
      if (outlet.kind != Outlet::Summed)
        ++count;
      else if (sums.insert(outlet.tensor).second)
        count += staticElements(shapeOf(outlet.tensor));
    }
    return count;
  }

  bool mayJoin(size_t first, size_t second) const {
    const Draft &a = drafts[first], &b = drafts[second];
    const Output &ours = outputs[first], &theirs = outputs[second];
    return ours.rows == theirs.rows && ours.count == theirs.count &&
           (!a.end || !b.end || a.end == b.end) && !a.waits[second] && !b.waits[first];
  }

  /// Likeness is the share of the loads that both make. So a large draft does not attract all.
  void offer(size_t first, size_t second) {
    const Draft &a = drafts[first], &b = drafts[second];
    if (a.outputs.empty() || b.outputs.empty() || !mayJoin(first, second))
      return;
    bool isRelated = needsCommonRow ? a.rows.anyCommon(b.rows)
                                    : a.reads.anyCommon(b.reads) ||
                                          outputs[first].outlet == outputs[second].outlet;
    if (!isRelated)
      return;
    auto costOf = [](const BitVector &all, const BitVector &rows) {
      return static_cast<double>(all.count() + (kCostOfRow - 1) * rows.count());
    };
    commonReads = a.reads;
    commonRows = a.rows;
    double common = costOf(commonReads &= b.reads, commonRows &= b.rows);
    double likeness = common / (costOf(a.reads, a.rows) + costOf(b.reads, b.rows) - common + 1);
    offers.push({likeness, first, second, a.outputs.size(), b.outputs.size()});
  }

  void tryJoin(size_t first, size_t second) {
    if (!mayJoin(first, second))
      return;
    Draft both = drafts[first];
    const Draft &other = drafts[second];
    both.outputs.append(other.outputs);
    both.end = both.end ? both.end : other.end;
    both.reads |= other.reads;
    both.rows |= other.rows;
    both.waits |= other.waits;
    both.ops += other.ops;
    // Without a row in common little is saved, which must not cost a thread its second channel.
    if (registersOf(both).with(needsCommonRow ? 1 : 2, 1) > kRegisterBudget ||
        parametersOf(both) > kMaxParameters)
      return;
    if (both.ops > kMaxOps)
      both.ops = both.outputs.size() + coneOf(llvm::map_to_vector(both.outputs, [&](size_t index) {
                                         return outputs[index].scalar;
                                       })).size();
    if (both.ops > kMaxOps)
      return;

    drafts[first] = std::move(both);
    drafts[second].outputs.clear();
    for (Draft &later : drafts) {
      if (later.waits[first] || later.waits[second]) {
        later.waits |= drafts[first].waits;
        later.waits.set(first);
      }
    }
    for (size_t index : llvm::seq(drafts.size()))
      if (index != first)
        offer(std::min(index, first), std::max(index, first));
  }

  ArrayRef<Output> outputs;
  ArrayRef<Outlet> outlets;
  const Scalars &scalars;
  DenseMap<Value, BitVector> outletsBefore;
  llvm::MapVector<BlockArgument, size_t> reads;
  /// Each begins with the output of its own position.
  std::vector<Draft> drafts;
  std::priority_queue<Offer> offers;
  BitVector commonReads, commonRows;
  bool needsCommonRow = true;
};

} // namespace

std::variant<SmallVector<Group>, size_t>
groupOutputs(ArrayRef<Output> outputs, ArrayRef<Outlet> outlets, const Scalars &scalars) {
  return Grouper(outputs, outlets, scalars).run();
}

} // namespace mlir::gnn
