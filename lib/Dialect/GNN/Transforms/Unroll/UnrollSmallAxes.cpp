// Replaces the outlets of unrolled ops with kernels in which a thread has one channel of
// everything.

#include "UnrolledKernel.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_UNROLLSMALLAXESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Grouping compares outputs pairwise.
constexpr size_t kMaxOutputs = 8192;
/// With more outputs of one channel, or more ops for them, no channels were found. Grouping and
/// compiling those outputs would take minutes.
constexpr size_t kMaxLoneOutputs = 1024, kMaxLoneOps = 20000;

/// How channels of an outlet come from outputs: from one, from the parts of a split, or from none.
struct Assembly {
  int64_t count = 0;
  std::optional<size_t> output;
  std::optional<Split> split;
  std::vector<Assembly> parts;
};

/// Moves ops up, where that is needed to put each after its operands.
void restoreOrder(Block &block) {
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(block));
  DenseSet<Operation *> seen;
  SmallVector<std::pair<Operation *, unsigned>> path;
  for (Operation *root : ops) {
    if (seen.insert(root).second)
      path.push_back({root, 0});
    while (!path.empty()) {
      auto &[op, next] = path.back();
      if (next == op->getNumOperands()) {
        op->moveBefore(&block, block.end());
        path.pop_back();
      } else if (Operation *source = op->getOperand(next++).getDefiningOp();
                 source && seen.insert(source).second) {
        path.push_back({source, 0});
      }
    }
  }
}

class Unroller {
public:
  Unroller(func::FuncOp function, const Target &target, DenseSet<Value> &givenUp)
      : function(function), givenUp(givenUp), unrolling(function, givenUp),
        outlets(unrolling.outlets()), scalars(unrolling, function.getLoc()),
        assemblies(outlets.size()), target(target) {}

  /// If it fails, it changes nothing but adds to `givenUp`.
  LogicalResult run() {
    if (outlets.empty())
      return success();
    for (size_t outlet : llvm::seq(outlets.size()))
      if (failed(listOutputs(outlet)) || loneOutputs > kMaxLoneOutputs || loneOps > kMaxLoneOps)
        return giveUp(outlets[outlet]);
    auto groups = groupOutputs(outputs, outlets, scalars);
    if (const size_t *tooLarge = std::get_if<size_t>(&groups))
      return giveUp(outlets[outputs[*tooLarge].outlet]);

    for (const Group &group : std::get<SmallVector<Group>>(groups)) {
      Builder b = builderAt(outputs[group.outputs.front()].outlet);
      buildUnrolledKernel(b, {outlets, outputs, scalars, target}, group, written);
    }
    for (size_t outlet : llvm::seq(outlets.size())) {
      Builder b = builderAt(outlet);
      Value old = outlets[outlet].tensor;
      old.replaceAllUsesWith(rebuildOutlet(b, outlet));
    }
    restoreOrder(function.front());
    eraseDeadOps(function.front());
    return success();
  }

private:
  LogicalResult giveUp(const Outlet &outlet) {
    emitRemark(outlet.tensor.getLoc(), "has too many components for its small axes to be unrolled");
    for (OuterSumOp outer : outlet.outers)
      givenUp.insert(outer.getResult());
    // A linear function of sums over channels belongs to no group, but those sums do.
    SetVector<Value> tensors;
    tensors.insert(outlet.tensor);
    for (size_t next = 0; next < tensors.size() && outlet.kind == Outlet::Summed; ++next)
      for (Value operand : tensors[next].getDefiningOp()->getOperands())
        if (unrolling.isSummed(operand))
          tensors.insert(operand);
    givenUp.insert_range(tensors);
    return failure();
  }

  Builder builderAt(size_t outlet) const {
    Operation *op = outlets[outlet].tensor.getDefiningOp();
    return {op->getLoc(), op};
  }

  size_t addOutput(size_t index, Value scalar, int64_t count, int64_t element = 0) {
    const Outlet &outlet = outlets[index];
    auto reduce = outlet.tensor.getDefiningOp<ReduceOp>();
    outputs.push_back({index, scalar, count, element, shapeOf(rowsOf(outlet))[0],
                       reduce ? std::optional(reduce.getEnd()) : std::nullopt});
    if (count == 1) {
      ++loneOutputs;
      loneOps += coneOf(scalar).size();
    }
    return outputs.size() - 1;
  }

  LogicalResult listOutputs(size_t index) {
    const Outlet &outlet = outlets[index];
    Value rows = rowsOf(outlet);
    Channels all{0, 1, staticElements(shapeOf(rows))};
    if (outlet.kind == Outlet::Summed)
      return listTerms(index, all.count);
    OuterSumOp outer = outlet.outers.empty() ? nullptr : outlet.outers.front();
    for (int64_t row : llvm::seq(outer ? widthOf(outer->getOperand(1 - wideSideOf(outer))) : 1)) {
      auto elementAt = [&](Channels channels) {
        return outer ? scalars.outerTerm(outlet.outers, row, channels)
                     : scalars.element(rows, channels);
      };
      if (failed(divide(index, all, elementAt, assemblies[index].emplace_back())))
        return failure();
    }
    return success();
  }

  /// Splits `channels` until one formula serves each part.
  LogicalResult divide(size_t outlet, Channels channels, function_ref<Value(Channels)> elementAt,
                       Assembly &assembly) {
    Value scalar = elementAt(channels);
    assembly.split = scalar ? splitOffRemainder(channels) : scalars.takeSplit();
    if (!assembly.split) {
      assembly.count = channels.count;
      if (scalar && !scalars.isAbsent(scalar))
        assembly.output = addOutput(outlet, scalar, channels.count);
      return success(scalar && outputs.size() <= kMaxOutputs);
    }
    for (Channels part : assembly.split->partsOf(channels))
      if (failed(divide(outlet, part, elementAt, assembly.parts.emplace_back())))
        return failure();
    return success();
  }

  LogicalResult listTerms(size_t outlet, int64_t elements) {
    for (int64_t element : llvm::seq(elements)) {
      std::optional<Scalars::Summands> summands = scalars.summands(outlets[outlet].tensor, element);
      if (!summands || outputs.size() > kMaxOutputs)
        return failure();
      for (auto [count, summand] : *summands)
        for (Value term : scalars.termsOf(summand))
          addOutput(outlet, term, count, element);
    }
    return success();
  }

  /// Adds matrices whose concatenation has the channels in order.
  void assemble(Builder &b, const Outlet &outlet, const Assembly &assembly,
                SmallVectorImpl<Value> &matrices) {
    if (assembly.output)
      return matrices.push_back(written.channels.at(*assembly.output));
    if (!assembly.split) {
      Extent rows = outlet.kind == Outlet::Total ? Extent::fixed(1) : shapeOf(outlet.tensor)[0];
      return matrices.push_back(
          buildZeros(b, tensorOf({rows, Extent::fixed(assembly.count)}, writtenTypeOf(outlet))));
    }
    SmallVector<Value> parts;
    for (const Assembly &part : assembly.parts)
      assemble(b, outlet, part, parts);
    int64_t columns = llvm::sum_of(llvm::map_range(parts, widthOf));
    if (assembly.split->kind == Split::Interleave && columns > assembly.split->size)
      parts = {buildTransposedRows(b, buildConcat(b, parts, 1), assembly.split->size)};
    matrices.append(parts);
  }

  Value rebuildOutlet(Builder &b, size_t index) {
    const Outlet &outlet = outlets[index];
    auto type = cast<RankedTensorType>(outlet.tensor.getType());
    Shape shape = shapeOf(rowsOf(outlet));
    if (outlet.kind == Outlet::Summed) {
      Value total;
      for (Value term : written.terms[index])
        total = total ? buildAddition(b, total, term) : term;
      if (total)
        total.getDefiningOp()->setAttr(kStoredAttr,
                                       b.getStringAttr("joins partial sums over channels"));
      return total ? buildConversion(b, buildReshape(b, total, shape), type) : buildZeros(b, type);
    }

    SmallVector<Value> matrices;
    for (const Assembly &assembly : assemblies[index])
      assemble(b, outlet, assembly, matrices);
    Value matrix = buildConcat(b, matrices, 1);
    // A block kernel must read this from memory, and not join its parts again.
    matrix.getDefiningOp()->setAttr(kStoredAttr, b.getStringAttr("a walk writes it for a product"));
    shape[0] = shapeOf(matrix)[0];
    if (!outlet.outers.empty()) {
      Extent depth = Extent::fixed(std::ssize(assemblies[index]));
      Value total = buildConversion(b, buildReshape(b, matrix, {depth, shape[1]}),
                                    tensorOf({depth, shape[1]}, type.getElementType()));
      return wideSideOf(outlet.outers.front())
                 ? total
                 : BroadcastOp::create(b, type, total, ArrayRef<int64_t>{1, 0});
    }
    Value rows = buildReshape(b, matrix, shape);
    if (outlet.kind == Outlet::Total)
      return buildCollapse(b, Reducer::Sum, rows,
                           outlet.tensor.getDefiningOp<CollapseOp>().getAxes(),
                           type.getElementType());
    auto reduce = outlet.tensor.getDefiningOp<ReduceOp>();
    return reduce && reduce.getReducer() == Reducer::Mean ? buildDivisionByDegree(b, reduce, rows)
                                                          : rows;
  }

  func::FuncOp function;
  DenseSet<Value> &givenUp;
  Unrolling unrolling;
  ArrayRef<Outlet> outlets;
  Scalars scalars;
  /// In the order of their outlets.
  SmallVector<Output> outputs;
  size_t loneOutputs = 0, loneOps = 0;
  /// For each outlet: one, or one for each row of an outer sum.
  SmallVector<std::vector<Assembly>> assemblies;
  Written written;
  const Target &target;
};

struct UnrollSmallAxes : impl::UnrollSmallAxesPassBase<UnrollSmallAxes> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    std::optional<Target> machine = Target::parse(target, function.getLoc());
    if (!machine || failed(verifyNamedProgram(function)))
      return signalPassFailure();
    // Each failure takes one group out, and leaves the others to the next try.
    DenseSet<Value> givenUp;
    while (failed(Unroller(function, *machine, givenUp).run()))
      ;
  }
};

} // namespace
} // namespace mlir::gnn
