#include "CudnnCalls.h"
#include "Epilogue.h"
#include "ScanLoop.h"
#include "StorageNotes.h"

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Ports.h"
#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Kernels/Generators.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_CONVERTTOGPUGRAPHPASS
#include "gnnc/Conversion/Passes.h.inc"

using gpugraph::Part;
using gpugraph::PortAttr;

namespace {

/// cuBLASLt's manual recommends 32 MiB for Hopper; with less, it cannot split long sums.
constexpr int64_t kLibraryScratchBytes = int64_t{32} << 20;

/// Builds the launches of one function in a new body.
class ProgramConverter {
public:
  ProgramConverter(func::FuncOp function, const Target &target)
      : function(function), body(std::make_unique<Block>()),
        program(function->getParentOfType<ModuleOp>(), *body, function.getName(), target),
        memory(function, *body, program) {}

  LogicalResult run() {
    function->setAttr(gpugraph::kNotesAttr, describeStoredEdges(function));
    if (failed(convert(function.front())))
      return failure();
    func::ReturnOp::create(program.ops());
    replaceBody();
    return success();
  }

private:
  LogicalResult convert(Block &block) {
    for (Operation &op : block) {
      program.ops().setLoc(op.getLoc());
      if (auto kernel = dyn_cast<AggregateOp>(op); kernel && failed(convert(kernel)))
        return failure();
      if (auto kernel = dyn_cast<BlockOp>(op); kernel && failed(convert(kernel)))
        return failure();
      if (auto scan = dyn_cast<ScanOp>(op); scan && failed(convert(scan)))
        return failure();
      TypeSwitch<Operation *>(&op).Case<LinearOp, OuterSumOp, SearchOp>(
          [&](auto each) { convert(each); });
      if (isCudnnCall(&op) && failed(convertCudnnCall(&op)))
        return failure();
    }
    return success();
  }

  LogicalResult convert(ScanOp op) {
    auto loop = emitScanLoop(op, program, memory, [&] { return convert(*op.getBody()); });
    if (!loop || program.target().kind != Target::Kind::Simt)
      return success(loop != nullptr);
    // Emulation has no library. These products were left only for the persistent form to see.
    Builder &b = program.ops();
    OpBuilder::InsertionGuard guard(b);
    for (auto product : llvm::to_vector(loop.getOps<gpugraph::MatmulOp>())) {
      b.setInsertionPoint(product);
      b.setLoc(product.getLoc());
      emitHostMatmul(program, Matmul::of(b, product));
      product.erase();
    }
    return success();
  }

  WalkArrays walkArrays(AggregateOp op, End end) {
    Value graph = op.getGraph();
    auto length = [&](Part part) { return memory.lengthOfGraphPart(graph, end, part); };
    WalkArrays arrays{.items = memory.layoutOfGraphPart(graph, end, Part::Items),
                      .itemCount = length(Part::Items)};
    if (op.writesFixedPlace()) {
      arrays.splits = memory.layoutOfGraphPart(graph, end, Part::Splits);
      arrays.splitCount = length(Part::Splits);
    }
    if (op.readsNeighbours())
      arrays.neighbours = memory.layoutOfGraphPart(graph, end, Part::Neighbours);
    if (op.readsEdgeIds() && (end == End::Src || op.getGraph().getType().getMapped()))
      arrays.edgeIds = memory.layoutOfGraphPart(graph, end, Part::EdgeIds);
    if (program.target().hasGpuKernels() && WinnerSum::of(op)) {
      bool isMapped = op.getGraph().getType().getMapped();
      arrays.sources = memory.layoutOfGraphPart(graph, End::Dst, Part::Sources);
      arrays.ends =
          memory.layoutOfGraphPart(graph, End::Dst, isMapped ? Part::Destinations : Part::Offsets);
    }
    return arrays;
  }

  std::optional<Epilogue> epilogueOf(Operation *op) const {
    auto kernel = dyn_cast<AggregateOp>(op);
    return kernel && program.target().kind == Target::Kind::Cuda ? Epilogue::of(kernel)
                                                                 : std::nullopt;
  }

  /// Emits the product, with the work of `kernel` if all its tensors are contiguous. Says if they
  /// are.
  bool convertWithEpilogue(AggregateOp kernel, Epilogue epilogue) {
    Matmul product = matmulOf(epilogue.product);
    auto isPlain = [&](Value tensor) { return !tensor || memory.isContiguous(tensor); };
    if (!isPlain(kernel.getResult(0)) || !isPlain(epilogue.addend) || !isPlain(epilogue.bias)) {
      emitProduct(epilogue.product, product, epilogue.product);
      return false;
    }
    product.addend = epilogue.addend ? memory.bufferOf(epilogue.addend) : Value();
    product.bias = epilogue.bias ? memory.bufferOf(epilogue.bias) : Value();
    program.ops().setLoc(epilogue.product.getLoc());
    emitProduct(epilogue.product, product, kernel.getResult(0));
    return true;
  }

  LogicalResult convert(AggregateOp op) {
    if (std::optional<Epilogue> epilogue = epilogueOf(op);
        epilogue && convertWithEpilogue(op, *epilogue))
      return success();
    AggregateMemory operands;
    for (Value input : op.getInputs())
      operands.inputs.push_back(memory.layoutOf(input));
    for (Value result : op.getResults())
      operands.results.push_back(memory.layoutOf(result));
    if (std::optional<End> end = op.getEnd())
      operands.graph = walkArrays(op, *end);
    return emitAggregate(program, op, operands);
  }

  LogicalResult convert(BlockOp op) {
    for (auto [argument, input] : llvm::zip_equal(op.getBody()->getArguments(), op.getInputs())) {
      if (isa<CscGraphType>(input.getType()))
        continue;
      // Only the first rows of a longer tensor are read, so none needs a test.
      Layout layout = memory.layoutOf(input);
      layout.detour.reset();
      memory.assign(argument, layout);
    }
    auto layoutOf = [&](Value tensor) { return memory.layoutOf(tensor); };
    auto graphPart = [&](Value graph, End end, Part part) {
      return memory.layoutOfGraphPart(graph, end, part);
    };
    return emitBlock(program, op, {layoutOf, graphPart});
  }

  void convert(SearchOp op) {
    auto place = [&](Value tensor) { return tensor ? memory.layoutOf(tensor) : Layout(); };
    emitSearch(program, op,
               {place(op.getNeighbours()), place(op.getEntries()), place(op.getRanges()),
                place(op.getIds()), place(op.getDistances()), place(op.getFound()),
                llvm::map_to_vector(op.getInputs(), place)});
  }

  Matmul matmulOf(LinearOp op) {
    Shape shape = shapeOf(op.getInput());
    int64_t depth = shape.pop_back_val().size;
    return {.rows = program.size(shape), .depth = depth, .transposeRhs = op.getTransposed()};
  }

  void convert(LinearOp op) {
    // A product with an epilogue waits for what that adds.
    std::optional<Epilogue> epilogue =
        op->hasOneUse() ? epilogueOf(*op->user_begin()) : std::nullopt;
    if (!epilogue || epilogue->product != op)
      emitProduct(op, matmulOf(op), op);
  }

  void convert(OuterSumOp op) {
    Shape shape = shapeOf(op.getLhs());
    int64_t rows = shape.pop_back_val().size;
    emitProduct(op, {.rows = rows, .depth = program.size(shape), .transposeLhs = true}, op);
  }

  void emitProduct(Operation *op, Matmul product, Value result) {
    auto type = cast<RankedTensorType>(op->getResult(0).getType());
    product.lhs = memory.bufferOf(op->getOperand(0));
    product.rhs = memory.bufferOf(op->getOperand(1));
    product.out = memory.bufferOf(result);
    product.element = type.getElementType();
    product.columns = type.getShape().back();
    if (staticElements(shapeOf(type)) == 0)
      return;
    bool mayPersist = program.target().hasGpuKernels() && isa<ScanOp>(op->getParentOp());
    Blanks blanks = isa<OuterSumOp>(op) ? Blanks::of(op) : Blanks();
    if (!blanks)
      return emitMatmul(product, mayPersist);
    Value out =
        std::exchange(product.out, program.allocate(type.getNumElements() * elementBytes(type)));
    emitMatmul(product, mayPersist);
    emitWithoutBlankTerms(program, product, blanks, out);
  }

  void emitMatmul(const Matmul &product, bool mayPersist) {
    if (program.target().hasGpuKernels() && !isa<FloatType>(product.element))
      return emitGpuMatmul(program, product);
    if (program.target().kind != Target::Kind::Cuda && !mayPersist)
      return emitHostMatmul(program, product);

    Builder &b = program.ops();
    Value scratch = program.allocate(kLibraryScratchBytes);
    Value rows = product.rows.value(b), columns = Index(product.columns).value(b),
          depth = product.depth.value(b);
    gpugraph::MatmulOp::create(b, b.getType<gpugraph::TokenType>(), product.lhs, product.rhs,
                               product.addend, product.bias, product.out, scratch, rows, columns,
                               depth, cast<FloatType>(product.element), product.transposeLhs,
                               product.transposeRhs, ValueRange());
  }

  LogicalResult convertCudnnCall(Operation *op) {
    if (!program.target().hasGpuKernels())
      return op->emitOpError("runs only on a GPU");
    auto tensor = [&](Value value) { return memory.bufferOf(value); };
    auto graphPart = [&](Part part) {
      return memory.layoutOfGraphPart(op->getOperand(0), End::Dst, part).buffer;
    };
    emitCudnnCall(program, op, {tensor, graphPart});
    return success();
  }

  void replaceBody() {
    Builder &b = program.ops();
    function->setAttr(kSignatureAttr, signatureOf(function));
    function.front().dropAllDefinedValueUses();
    function.front().erase();
    function.setFunctionType(b.getFunctionType(body->getArgumentTypes(), {}));
    function.getBody().push_back(body.release());
    function.removeResAttrsAttr();
    function->removeAttr(kDerivedAttr);
    function.setArgAttrsAttr(
        b.getArrayAttr(llvm::map_to_vector(memory.getPorts(), [&](PortAttr port) -> Attribute {
          return b.getDictionaryAttr(b.getNamedAttr(gpugraph::kPortAttr, port));
        })));
  }

  func::FuncOp function;
  std::unique_ptr<Block> body;
  ProgramBuilder program;
  Memory memory;
};

LogicalResult verifyExterns(ModuleOp module, const Target &target) {
  WalkResult walk = module.walk([&](ExternOp op) -> WalkResult {
    if (op.getMissing())
      return op.emitError() << "the gradient needs a derivative of the CUDA function "
                            << op.getCallee() << ", which was not given";
    if (target.kind != Target::Kind::Cuda)
      return op.emitError() << "the CUDA function " << op.getCallee() << " needs a GPU, not "
                            << target.name();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult verifyModule(ModuleOp module) {
  for (Operation &op : *module.getBody()) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitOpError("cannot be compiled; a module holds only functions");
    if (llvm::is_contained({gpugraph::kGpuKernels, gpugraph::kHostKernels}, function.getName()))
      return function.emitError() << "the name @" << function.getName() << " is reserved";
    if (failed(verifyNamedProgram(function)) || failed(verifyOutlined(function)))
      return failure();
  }
  return success();
}

struct ConvertToGPUGraph : impl::ConvertToGPUGraphPassBase<ConvertToGPUGraph> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerKernelDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    std::optional<Target> machine = Target::parse(target, module.getLoc());
    if (!machine || failed(verifyModule(module)) || failed(verifyExterns(module, *machine)))
      return signalPassFailure();
    if (machine->kind == Target::Kind::Reference) {
      module.emitError("the reference target interprets the unfused ops, and has no kernels");
      return signalPassFailure();
    }
    for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (failed(ProgramConverter(function, *machine).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
