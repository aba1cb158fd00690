// A lookup is a graph, which is made before its program runs. So is the verdict of a check.

#include "../Builders.h"
#include "../Slices.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_STAGEINDICESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// The slice that takes `ids` from an argument, if they are like `edge_index[0]`.
SliceOp findRowOfArgument(Value ids) {
  auto reshape = ids.getDefiningOp<ReshapeOp>();
  auto cut = reshape ? reshape.getInput().getDefiningOp<SliceOp>() : SliceOp();
  bool isRow = cut && isa<BlockArgument>(cut.getInput()) && cut.getAxis() == 0 &&
               cut.getType().getRank() == 2 && cut.getType().getDimSize(0) == 1;
  return isRow ? cut : SliceOp();
}

class IndexStaging {
public:
  IndexStaging(func::FuncOp program, SymbolTable &symbols)
      : program(program), symbols(symbols), b(program.getContext()), last(program) {
    program.getAllArgAttrs(argumentMarks);
  }

  LogicalResult run() {
    Operation *end = program.front().getTerminator();
    BitVector staged(program.getNumResults());
    for (auto [index, value] : llvm::enumerate(end->getOperands())) {
      Attribute lookup = program.getResultAttr(index, kIndicesOfAttr);
      Attribute message = program.getResultAttr(index, kCheckAttr);
      if ((lookup && failed(stageLookup(value, lookup))) ||
          (message && failed(stageCheck(value, message))))
        return failure();
      staged[index] = lookup || message;
    }
    if (staged.all()) {
      symbols.erase(program);
      return success();
    }
    for (auto [repeated, first] : repeats)
      repeated.replaceAllUsesWith(first);
    program.setAllArgAttrs(argumentMarks);
    if (!checks.empty())
      program->setAttr(kChecksAttr, b.getArrayAttr(checks));
    end->eraseOperands(staged);
    LogicalResult erased = program.eraseResults(staged);
    eraseDeadOps(program.front());
    return erased;
  }

private:
  LogicalResult stageLookup(Value ids, Attribute mark) {
    auto number = dyn_cast<IntegerAttr>(mark);
    uint64_t position = number ? number.getValue().getLimitedValue() : UINT64_MAX;
    auto graph = position < program.getNumArguments()
                     ? dyn_cast<CscGraphType>(program.getArgument(position).getType())
                     : CscGraphType();
    if (!graph || !graph.getLookup() || !made.insert(position).second)
      return program.emitError() << kIndicesOfAttr << " = " << mark
                                 << " must be the position of a lookup that has no other indices";
    // Indices with several axes are taken in row-major order, and their number is then dynamic.
    Extent count = shapeOf(graph)[kEdgeAxis];
    Shape shape = shapeOf(ids).size() > 1 && count.isDynamic() ? shapeOf(ids) : Shape{count};
    if (Type wanted = tensorOf(shape, graph.getIndexType()); ids.getType() != wanted)
      return program.emitError() << "the indices of " << argumentName(program, position)
                                 << " must be a " << wanted << ", not a " << ids.getType();
    ProgramSlice slice = sliceFor(ids);
    for (Value input : slice.inputs)
      if (unsigned read = cast<BlockArgument>(input).getArgNumber(); read >= position)
        return program.emitError()
               << "the indices of " << argumentName(program, position) << " depend on "
               << argumentName(program, read) << ", which must then be an earlier argument";

    Value lookup = program.getArgument(position);
    if (auto [first, isNew] = lookups.try_emplace({ids, graph}, lookup); !isNew)
      repeats.emplace_back(lookup, first->second);

    NamedAttrList marks(argumentMarks[position]);
    SliceOp row = findRowOfArgument(ids);
    if (auto source = dyn_cast<BlockArgument>(row ? row.getInput() : ids))
      marks.set(kSourceArgumentAttr, b.getI64IntegerAttr(source.getArgNumber()));
    if (row)
      marks.set(kSourceRowAttr, row.getStartAttr());
    if (!isa<BlockArgument>(ids))
      marks.set(kMadeByAttr, outline(slice, position, ids).getNameAttr());
    argumentMarks[position] = marks.getDictionary(b.getContext());
    return isa<BlockArgument>(ids) ? success() : verifyNamedProgram(last);
  }

  LogicalResult stageCheck(Value faults, Attribute message) {
    Type element = getElementTypeOrSelf(faults);
    if (!isa<StringAttr>(message) || shapeOf(faults) != Shape{Extent::fixed(1)} ||
        !(element.isSignlessInteger(32) || element.isSignlessInteger(64)))
      return program.emitError() << kCheckAttr << " must be a message, on a vector of one index";
    func::FuncOp stage = outline(sliceFor(faults), program.getNumArguments(), faults);
    stage->setAttr(kCheckAttr, message);
    checks.push_back(stage.getNameAttr());
    return success();
  }

  /// Indices must not depend on how products round, so the stage does not inherit `gnn.tf32`.
  func::FuncOp outline(const ProgramSlice &slice, unsigned count, Value result) {
    func::FuncOp stage = outlineSlice(program, program.getName() + "_indices" + Twine(stages++),
                                      slice.ops, count, {}, result);
    removeArgumentMarks(stage, {kDifferentiableAttr, kPairsAttr});
    stage->setAttr(kRunsFirstAttr, b.getUnitAttr());
    if (Attribute divided = program->getAttr(kDividedAttr))
      stage->setAttr(kDividedAttr, divided);
    symbols.insert(stage, std::next(last->getIterator()));
    return last = stage;
  }

  func::FuncOp program;
  SymbolTable &symbols;
  OpBuilder b;
  func::FuncOp last;
  unsigned stages = 0;
  SmallVector<DictionaryAttr> argumentMarks;
  SmallVector<Attribute> checks;
  DenseSet<uint64_t> made;
  /// By indices and type. Later lookups of the same are `repeats`, each listed with the first.
  DenseMap<std::pair<Value, Type>, Value> lookups;
  SmallVector<std::pair<Value, Value>> repeats;
};

bool hasStagedResults(func::FuncOp function) {
  return llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned index) {
    return function.getResultAttr(index, kIndicesOfAttr) ||
           function.getResultAttr(index, kCheckAttr);
  });
}

struct StageIndices : impl::StageIndicesPassBase<StageIndices> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp program :
         llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), hasStagedResults))
      if (failed(verifyNamedProgram(program)) || failed(IndexStaging(program, symbols).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
