// Upstream ops pass sizes as values, and gnn ops name them. So this notes which axes have one size
// while it converts, and names them all at the end.

#include "FromLinalg.h"
#include "Programs.h"

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_CONVERTFROMUPSTREAMPASS
#include "gnnc/Conversion/Passes.h.inc"

namespace {

class Importer {
public:
  explicit Importer(func::FuncOp function)
      : function(function), b(function.getLoc(), function.getContext()) {}

  LogicalResult run() {
    convert(function.front());
    if (failed(nameSizes(function, ties)))
      return failure();
    for (auto [scan, counted] : countedScans)
      if (StringAttr name = counted.extent().name)
        scan.setLengthAttr(name);
    for (Block *block : blocksOf(function)) {
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
        if (isOpTriviallyDead(&op))
          op.erase();
      if (auto scan = dyn_cast<ScanOp>(block->getParentOp()))
        passInvariants(scan);
    }
    return success();
  }

private:
  void tie(Axis a, Axis b) { ties.emplace_back(a, b); }

  /// Ties the axes of two tensors, of which `whole` may have one more in front.
  void tieAll(Value part, Value whole) {
    uint64_t rank = shapeOf(part).size(), skipped = shapeOf(whole).size() - rank;
    for (uint64_t axis : llvm::seq(rank))
      tie({part, axis}, {whole, axis + skipped});
  }

  Value withSizes(Value tensor, ValueRange dynamicSizes) {
    auto size = dynamicSizes.begin();
    for (auto [axis, extent] : llvm::enumerate(shapeOf(tensor)))
      if (extent.isDynamic())
        tie({tensor, axis}, *measuredAxis(*size++));
    return tensor;
  }

  static RankedTensorType withoutFirstAxis(Value tensor) {
    return tensorOf(ArrayRef(shapeOf(tensor)).drop_front(), getElementTypeOrSelf(tensor));
  }

  void convert(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
      if (auto scan = dyn_cast<ScanOp>(op))
        convert(*scan.getBody());
      if (isGnnOp(&op) || !isa<TensorType>(op.getResult(0).getType()))
        continue;
      b.setLoc(op.getLoc());
      b.setInsertionPoint(&op);
      if (auto loop = dyn_cast<scf::ForOp>(op))
        op.replaceAllUsesWith(convertLoop(loop));
      else if (auto structured = dyn_cast<linalg::LinalgOp>(op))
        op.replaceAllUsesWith(buildFromLinalg(b, structured, [&](Axis x, Axis y) { tie(x, y); }));
      else
        op.getResult(0).replaceAllUsesWith(convertSimple(&op, op.getResult(0).getType()));
      op.erase();
    }
  }

  Value convertSimple(Operation *op, Type type) {
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](arith::ConstantOp op) { return convertConstant(elementsOf(op)); })
        .Case([&](tensor::EmptyOp op) { return withSizes(buildZeros(b, type), op->getOperands()); })
        .Case([&](tensor::SplatOp op) {
          TypedAttr number = op.getInput().getDefiningOp<arith::ConstantOp>().getValue();
          return withSizes(fill(type, number), op.getDynamicSizes());
        })
        .Case<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
            [&](Operation *) { return b.createOrFold<ReshapeOp>(type, op->getOperand(0)); })
        .Case([&](tensor::ExtractSliceOp op) { return convertSlice(op); })
        // Only a loop's row gets here. What the loop yielded is now the row, to be stacked.
        .Case([&](tensor::InsertSliceOp op) {
          return b.createOrFold<ReshapeOp>(withoutFirstAxis(op), op.getSource());
        })
        .Case([&](tensor::ConcatOp op) {
          return ConcatOp::create(b, type, op.getInputs(), op.getDim());
        })
        .Default([&](Operation *) { return convertElementwise(op, type); });
  }

  Value fill(Type type, TypedAttr number) {
    return buildMap(b, type, {}, [&](ValueRange) { return buildScalarConstant(b, number); });
  }

  Value convertConstant(DenseElementsAttr elements) {
    if (elements.empty())
      return buildZeros(b, elements.getType());
    if (elements.isSplat())
      return fill(elements.getType(), cast<TypedAttr>(elements.getSplatValue<Attribute>()));
    auto [known, isNew] = constants.try_emplace(elements);
    if (isNew) {
      unsigned position = function.getNumArguments();
      DictionaryAttr marks = b.getDictionaryAttr(
          {b.getNamedAttr(kConstantAttr, elements),
           b.getNamedAttr(kNameAttr, b.getStringAttr("constant" + Twine(constants.size() - 1)))});
      (void)function.insertArgument(position, elements.getType(), marks, b.getLoc());
      known->second = function.getArgument(position);
    }
    return known->second;
  }

  Value convertElementwise(Operation *op, Type type) {
    auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
    SmallVector<Value> tensors = llvm::filter_to_vector(op->getOperands(), isTensor);
    return buildMap(b, type, tensors, [&](ValueRange elements) {
      auto next = elements.begin();
      return buildScalarForm(b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                               return isTensor(operand)
                                          ? *next++
                                          : buildScalarForm(b, operand.getDefiningOp(), {});
                             }));
    });
  }

  /// The start of `axis`, as long as `size`, which is static unless `measured` gives it.
  Value takePrefix(Value tensor, uint64_t axis, int64_t size, std::optional<Axis> measured) {
    Value prefix = ResizeOp::create(b, withExtent(tensor.getType(), axis, Extent{size}), tensor,
                                    axis, /*shortens=*/true);
    if (measured)
      tie({prefix, axis}, *measured);
    return prefix;
  }

  Value convertSlice(tensor::ExtractSliceOp op) {
    Value row = rowsOfLoops.lookup(op), cut = row ? row : op.getSource();
    rowsOfLoops.erase(op);
    uint64_t skipped = row ? 1 : 0;
    for (auto [axis, extent] : llvm::enumerate(shapeOf(cut))) {
      int64_t size = op.getStaticSizes()[axis + skipped];
      cut = extent.isDynamic() || ShapedType::isDynamic(size)
                ? takePrefix(cut, axis, size, measuredAxis(op.getMixedSizes()[axis + skipped]))
                : buildSlice(b, cut, axis, op.getStaticOffsets()[axis + skipped], size);
    }
    return b.createOrFold<ReshapeOp>(op.getType(), cut);
  }

  SmallVector<Value> convertLoop(scf::ForOp loop) {
    LoopForm form = *LoopForm::of(loop);
    // A scan's results are its carries, and then its stacks.
    auto positions = llvm::seq(loop.getNumResults());
    auto isStack = [&](unsigned at) { return form.writes[at] != nullptr; };
    SmallVector<unsigned> order = llvm::filter_to_vector(positions, std::not_fn(isStack));
    size_t carried = order.size();
    llvm::copy_if(positions, std::back_inserter(order), isStack);
    auto inOrder = [&](ValueRange values) {
      return llvm::map_to_vector(order, [&](unsigned at) { return values[at]; });
    };
    SmallVector<Value> inits = inOrder(loop.getInitArgs()),
                       current = inOrder(loop.getRegionIterArgs());
    auto sequences = llvm::map_to_vector(form.reads, [&](tensor::ExtractSliceOp read) {
      return takePrefix(read.getSource(), 0, form.steps.size, form.counted);
    });
    auto scan = ScanOp::create(b, ValueRange(inits).getTypes(), ArrayRef(inits).take_front(carried),
                               sequences, ValueRange(), b.getI64IntegerAttr(form.steps.size),
                               /*reverse=*/false, Attribute(), StringAttr());
    if (form.counted)
      countedScans.emplace_back(scan, *form.counted);

    Block &body = scan.getRegion().emplaceBlock();
    for (size_t carry : llvm::seq(carried)) {
      current[carry].replaceAllUsesWith(body.addArgument(inits[carry].getType(), loop.getLoc()));
      tieAll(body.getArgument(carry), inits[carry]);
    }
    for (auto [read, sequence] : llvm::zip_equal(form.reads, sequences))
      tieAll(rowsOfLoops[read] = body.addArgument(withoutFirstAxis(sequence), read.getLoc()),
             sequence);
    body.getOperations().splice(body.end(), loop.getBody()->getOperations());
    convert(body);

    Operation *end = &body.back();
    SmallVector<Value> yielded = inOrder(end->getOperands()), results(order.size());
    b.setInsertionPoint(end);
    YieldOp::create(b, end->getLoc(), yielded);
    end->erase();
    for (auto [position, result] : llvm::enumerate(scan.getResults())) {
      tieAll(result, inits[position]);
      tieAll(yielded[position], result);
      if (position >= carried && form.counted)
        tie({result, 0}, *form.counted);
      results[order[position]] = result;
    }
    return results;
  }

  static void passInvariants(ScanOp scan) {
    DenseMap<Value, Value> passed;
    for (Operation &op : *scan.getBody()) {
      for (OpOperand &use : op.getOpOperands()) {
        if (use.get().getParentBlock() == scan.getBody())
          continue;
        Value &argument = passed[use.get()];
        argument = argument ? argument : scan.addInvariant(use.get());
        use.set(argument);
      }
    }
  }

  func::FuncOp function;
  Builder b;
  SmallVector<std::pair<Axis, Axis>> ties;
  SmallVector<std::pair<ScanOp, Axis>> countedScans;
  DenseMap<Attribute, Value> constants;
  /// For a slice at a loop's counter, the argument of the scan's body that has that row.
  DenseMap<Operation *, Value> rowsOfLoops;
};

bool hasUpstreamOps(func::FuncOp function) {
  return llvm::any_of(blocksOf(function), [](Block *block) {
    return !llvm::all_of(llvm::make_pointer_range(block->without_terminator()), isGnnOp);
  });
}

LogicalResult verifyConvertible(func::FuncOp program, ProgramFinder &finder) {
  Operation *obstacle = finder.obstacleOf(program);
  if (!obstacle)
    return success();
  StringRef why = obstacle == program ? "a program must have a body of one block"
                  : isa<func::CallOp>(obstacle)
                      ? "a callee must be one block from graphs and tensors to tensors, with no "
                        "marks on its results, no recursion, and at most 100,000 ops once inlined"
                      : "it has no form in the gnn dialect";
  InFlightDiagnostic error = obstacle->emitOpError("cannot be compiled; ") << why;
  error.attachNote(program.getLoc())
      << "--gnn-outline moves what gnnc can compile out of @" << program.getName();
  return error;
}

struct ConvertFromUpstream : impl::ConvertFromUpstreamPassBase<ConvertFromUpstream> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<GNNDialect>();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    ProgramFinder finder(module);
    auto mixed = llvm::filter_to_vector(module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
      return finder.isProgram(function) && hasUpstreamOps(function);
    });
    if (mixed.empty())
      return markAllAnalysesPreserved();
    SetVector<Operation *> inlined;
    for (func::FuncOp program : mixed)
      if (failed(verifyConvertible(program, finder)))
        return signalPassFailure();
    for (func::FuncOp program : mixed)
      inlineCalls(program, finder, inlined);
    auto eraseIfUnused = [&](Operation *callee) {
      if (!cast<func::FuncOp>(callee).isPrivate() ||
          !SymbolTable::symbolKnownUseEmpty(callee, module))
        return false;
      llvm::erase(mixed, callee);
      callee->erase();
      return true;
    };
    // Each that goes may have held the last call of another.
    for (SmallVector<Operation *> left = inlined.takeVector();;) {
      size_t before = left.size();
      llvm::erase_if(left, eraseIfUnused);
      if (left.size() == before)
        break;
    }
    // A program gains arguments for its constants, which the host's calls must not see.
    OwningOpRef<ModuleOp> host = takeHostCode(module);
    if (!host)
      return signalPassFailure();
    for (func::FuncOp program : mixed)
      if (program->getParentOp() == module && failed(Importer(program).run()))
        signalPassFailure();
    returnHostCode(std::move(host), module);
  }
};

} // namespace
} // namespace mlir::gnn
