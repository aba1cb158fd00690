#include "FunctionWriter.h"

#include "gnnc/Conversion/Ports.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

namespace mlir::gnn {

namespace format = gnnc::format;
using format::Opcode;
using gpugraph::Part;
using gpugraph::PortAttr;
using gpugraph::StepOpInterface;

namespace {

using Steps = std::vector<std::unique_ptr<format::StepT>>;

/// What `step` runs, what it is for, and where it came from.
std::string describe(Operation *step, const Twine &what, std::optional<StringRef> summary = {}) {
  std::string text = what.str() + (summary ? ": " + summary->str() : "");
  auto place = step->getLoc()->findInstanceOf<FileLineColLoc>();
  // A generated kernel's summary lists all its lines already.
  if (place && !(summary && summary->contains(", from ")))
    text += llvm::formatv(", from {0}:{1}", llvm::sys::path::filename(place.getFilename()),
                          place.getLine());
  return text;
}

class FunctionWriter {
public:
  FunctionWriter(func::FuncOp source, format::FunctionT &function)
      : source(source), function(function) {
    function.name = source.getName().str();
    function.workspace = constant(0);
  }

  void writeInterpreted() {
    for (BlockArgument argument : source.getArguments()) {
      auto graph = dyn_cast<CscGraphType>(argument.getType());
      for (Extent extent : shapeOf(argument))
        if (extent.isDynamic())
          sizeNumber(extent.name);
      if (argument.use_empty())
        continue;
      if (!graph) {
        addPort(tensorPort(argument, /*strided=*/false));
        continue;
      }
      for (Part part : {Part::Offsets, Part::Neighbours, Part::EdgeIds})
        if (part != Part::EdgeIds || graph.getMapped())
          addPort(graphPort(argument, End::Dst, part));
    }
    for (auto [index, type] : llvm::enumerate(source.getResultTypes()))
      addPort(resultPort(index, cast<RankedTensorType>(type)));
  }

  LogicalResult writeProgram(const format::VariantT &variant) {
    for (const auto *kernels : {&variant.gpu_kernels, &variant.host_kernels})
      for (auto [number, kernel] : llvm::enumerate(*kernels))
        kernelNumbers[kernel->name] = number;
    if (auto notes = source->getAttrOfType<ArrayAttr>(gpugraph::kNotesAttr))
      for (Attribute note : notes)
        if (auto text = dyn_cast<StringAttr>(note))
          function.notes.push_back(text.str());
    for (BlockArgument argument : source.getArguments())
      operands[argument] = addPort(gpugraph::portOf(argument));
    return writeBlock(source.front(), function.steps);
  }

private:
  int64_t sizeNumber(StringRef name) {
    auto found = llvm::find(function.sizes, name);
    if (found != function.sizes.end())
      return found - function.sizes.begin();
    function.sizes.push_back(name.str());
    return std::ssize(function.sizes) - 1;
  }

  format::Operand addPort(PortAttr attr) {
    bool isOutput = attr.getPart() == Part::Result;
    auto &ports = isOutput ? function.outputs : function.inputs;
    format::PortT &port = *ports.emplace_back(std::make_unique<format::PortT>());
    port.name = attr.getName().str();
    port.part = static_cast<format::Part>(attr.getPart());
    port.index = attr.getIndex();
    port.reversed = attr.getReversed();
    port.element = elementOf(attr.getTensor().getElementType());
    port.alignment = attr.getAlignment();
    port.strided = attr.getStrided();
    for (Extent extent : shapeOf(attr.getTensor()))
      port.shape.push_back(extent.isDynamic() ? -1 - sizeNumber(extent.name) : extent.size);
    return {isOutput ? format::Source::Output : format::Source::Input, false,
            static_cast<uint32_t>(ports.size() - 1), 0, 0};
  }

  uint32_t addRule(Opcode opcode, int64_t a, int64_t b = 0) {
    function.rules.emplace_back(opcode, a, b);
    return function.rules.size() - 1;
  }

  uint32_t indexOf(Value value) { return operands.at(value).index(); }

  uint32_t constant(int64_t value) { return addRule(Opcode::Constant, value); }

  void define(Value value, uint32_t rule) {
    operands[value] = {format::Source::Rule, false, rule, 0, 0};
  }

  /// The same value, by a rule that fails the call if it is negative.
  uint32_t natural(uint32_t rule) { return addRule(Opcode::CeilDiv, rule, constant(1)); }

  uint32_t quotient(uint32_t a, uint32_t b) {
    uint32_t one = constant(1);
    uint32_t above = addRule(Opcode::CeilDiv, addRule(Opcode::Add, natural(a), one), b);
    return addRule(Opcode::Sub, above, one);
  }

  std::optional<uint32_t> writeRule(Operation &op) {
    if (op.getNumResults() != 1)
      return std::nullopt;
    Type type = op.getResult(0).getType();
    if (auto real = dyn_cast<arith::ConstantFloatOp>(op); real && type.isF64())
      return constant(real.value().bitcastToAPInt().getSExtValue());
    if (!type.isSignlessInteger(64))
      return std::nullopt;

    auto operand = [&](unsigned index) { return indexOf(op.getOperand(index)); };
    auto computed = [&](Opcode opcode) {
      return [&, opcode](Operation *) { return addRule(opcode, operand(0), operand(1)); };
    };
    return TypeSwitch<Operation *, std::optional<uint32_t>>(&op)
        .Case([&](arith::ConstantIntOp op) { return constant(op.value()); })
        .Case([&](gpugraph::SizeOp op) { return addRule(Opcode::Size, sizeNumber(op.getName())); })
        .Case([&](gpugraph::ClusterBlocksOp) { return addRule(Opcode::ClusterBlocks, 0); })
        .Case([&](gpugraph::MultiprocessorsOp) { return addRule(Opcode::Multiprocessors, 0); })
        .Case([&](gpugraph::StrideOp op) {
          return addRule(Opcode::Stride, operand(0), static_cast<int64_t>(op.getAxis()));
        })
        .Case([&](gpugraph::EntryOp) {
          uint32_t entry = addRule(Opcode::Entry, operand(0), operand(1));
          natural(addRule(Opcode::Sub, entry, operand(2)));
          natural(addRule(Opcode::Sub, operand(3), entry));
          return entry;
        })
        .Case<arith::AddIOp>(computed(Opcode::Add))
        .Case<arith::SubIOp>(computed(Opcode::Sub))
        .Case<arith::MulIOp>(computed(Opcode::Mul))
        .Case<arith::CeilDivUIOp>(computed(Opcode::CeilDiv))
        .Case<arith::MinSIOp>(computed(Opcode::Min))
        .Case<arith::MaxSIOp>(computed(Opcode::Max))
        .Case([&](arith::DivUIOp) { return quotient(operand(0), operand(1)); })
        .Case([&](arith::RemUIOp) {
          uint32_t whole = addRule(Opcode::Mul, quotient(operand(0), operand(1)), operand(1));
          return addRule(Opcode::Sub, operand(0), whole);
        })
        .Default(std::nullopt);
  }

  /// The runtime checks a range against its port or the workspace, and these rules check it against
  /// the view between them. Without that, it could reach a neighbour that no edge protects.
  void writeView(gpugraph::ViewOp view) {
    format::Operand outer = operands.at(view.getSource());
    uint32_t offset = indexOf(view.getOffset()), bytes = indexOf(view.getBytes());
    if (view.getSource().getDefiningOp<gpugraph::ViewOp>()) {
      natural(addRule(Opcode::Sub, outer.bytes(), addRule(Opcode::Add, offset, bytes)));
      offset = addRule(Opcode::Add, outer.offset(), natural(offset));
    }
    operands[view] = {outer.source(), true, outer.index(), offset, bytes};
  }

  template <typename Action>
  void setAction(format::StepT &step, Action action, ValueRange values) {
    for (Value value : values)
      action.operands.push_back(operands.at(value));
    step.action.Set(std::move(action));
  }

  void write(gpugraph::LaunchOp op, format::StepT &step) {
    StringRef name = op.getKernel().getLeafReference();
    format::LaunchT launch;
    launch.kernel = kernelNumbers.at(name);
    launch.blocks = indexOf(op.getBlocks());
    launch.threads = op.getThreads().value_or(0);
    setAction(step, std::move(launch), op.getArguments());
    step.summary = describe(op, name, op.getSummary());
  }

  void write(gpugraph::MatmulOp op, format::StepT &step) {
    format::MatmulT product;
    product.element = elementOf(op.getElement());
    product.rows = indexOf(op.getRows());
    product.columns = indexOf(op.getColumns());
    product.depth = indexOf(op.getDepth());
    product.transpose_lhs = op.getTransposeLhs();
    product.transpose_rhs = op.getTransposeRhs();
    product.has_addend = op.getAddend() != nullptr;
    product.has_bias = op.getBias() != nullptr;
    step.summary =
        describe(op, std::string("cuBLASLt: matrix product") + (product.has_addend ? ", add" : "") +
                         (product.has_bias ? ", bias" : ""));
    setAction(step, std::move(product),
              op->getOperands().take_front(op.getReadBuffers().size() + 2));
  }

  void write(gpugraph::CallOp op, format::StepT &step) {
    format::CallT call;
    call.routine = op.getRoutine().str();
    setAction(step, std::move(call), op.getArguments());
    step.summary = describe(op, op.getRoutine(), op.getSummary());
  }

  void write(gpugraph::CopyOp op, format::StepT &step) {
    format::CopyT copy;
    copy.bytes = indexOf(op.getBytes());
    setAction(step, std::move(copy), {op.getSource(), op.getDestination()});
    step.summary = describe(op, "copy");
  }

  void write(gpugraph::FillOp op, format::StepT &step) {
    APInt bits = op.getBits();
    format::FillT fill;
    fill.count = indexOf(op.getCount());
    fill.value = bits.getZExtValue();
    fill.element_bytes = bits.getBitWidth() / 8;
    setAction(step, std::move(fill), op.getDestination());
    step.summary = describe(op, "fill");
  }

  void write(gpugraph::LoadOp op, format::StepT &step) {
    auto row = cast<RankedTensorType>(op.getRow());
    format::LoadT load;
    load.name = op.getName().str();
    load.first_row = indexOf(op.getFirstRow());
    load.rows = indexOf(op.getRows());
    load.element = elementOf(row.getElementType());
    load.row_shape = row.getShape().vec();
    setAction(step, std::move(load), op.getDestination());
    step.summary = describe(op, "load " + op.getName());
  }

  void write(gpugraph::HostCallOp op, format::StepT &step) {
    format::HostCallT call;
    call.name = op.getName().str();
    setAction(step, std::move(call), op.getArguments());
    step.summary = describe(op, "host call " + op.getName(), op.getSummary());
  }

  template <typename Op>
    requires llvm::is_one_of<Op, gpugraph::RecordOp, gpugraph::WaitOp>::value
  void write(Op op, format::StepT &step) {
    format::EventT event;
    event.name = op.getEvent().str();
    event.waits = std::is_same_v<Op, gpugraph::WaitOp>;
    step.summary = describe(op, (event.waits ? "wait for " : "record ") + op.getEvent());
    step.action.Set(std::move(event));
  }

  void write(gpugraph::JoinOp op, format::StepT &step) {
    step.action.Set(format::JoinT());
    step.summary = describe(op, "join");
  }

  LogicalResult writeLoop(gpugraph::LoopOp op, format::StepT &step) {
    format::LoopT loop;
    loop.count = indexOf(op.getCount());
    loop.iteration = addRule(Opcode::Iteration, 0);
    define(op.getRound(), loop.iteration);
    if (failed(writeBlock(*op.getBody(), loop.steps)))
      return failure();
    function.rules[loop.iteration] = {Opcode::Iteration, std::ssize(function.rules), 0};
    step.action.Set(std::move(loop));
    auto summary = op->getAttrOfType<StringAttr>("summary");
    step.summary = describe(op, "loop", summary ? std::optional(summary.getValue()) : std::nullopt);
    return success();
  }

  LogicalResult writeStep(StepOpInterface op, Steps &steps) {
    using namespace gpugraph;
    uint32_t number = stepNumbers[op.getToken()] = steps.size();
    format::StepT &step = *steps.emplace_back(std::make_unique<format::StepT>());
    if (source->hasAttr(kConcurrentAttr))
      for (Value token : op.getAfter())
        step.after.push_back(stepNumbers.at(token));
    else if (number > 0)
      step.after.push_back(number - 1);
    llvm::sort(step.after);
    step.after.erase(llvm::unique(step.after), step.after.end());

    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<LaunchOp, MatmulOp, CallOp, CopyOp, FillOp, LoadOp, HostCallOp, RecordOp, WaitOp,
              JoinOp>([&](auto simple) {
          write(simple, step);
          return success();
        })
        .Case([&](LoopOp loop) { return writeLoop(loop, step); })
        .Default([](Operation *child) { return child->emitOpError("has not been inlined"); });
  }

  LogicalResult writeBlock(Block &block, Steps &steps) {
    for (Operation &op : block) {
      if (auto step = dyn_cast<StepOpInterface>(op)) {
        if (failed(writeStep(step, steps)))
          return failure();
      } else if (auto arena = dyn_cast<gpugraph::ArenaOp>(op)) {
        function.workspace = indexOf(arena.getBytes());
        operands[arena] = {format::Source::Arena, true, 0, constant(0), function.workspace};
      } else if (auto view = dyn_cast<gpugraph::ViewOp>(op)) {
        writeView(view);
      } else if (std::optional<uint32_t> rule = writeRule(op)) {
        define(op.getResult(0), *rule);
      } else if (!isa<func::ReturnOp>(op)) {
        return op.emitOpError("is not a step, a buffer or a rule; rules are gpugraph.size, "
                              "gpugraph.stride, gpugraph.entry, and on i64 arith's constant, addi, "
                              "subi, muli, minsi, maxsi, divui, ceildivui and remui");
      }
    }
    return success();
  }

  func::FuncOp source;
  format::FunctionT &function;
  DenseMap<Value, format::Operand> operands;
  DenseMap<Value, uint32_t> stepNumbers;
  llvm::StringMap<uint32_t> kernelNumbers;
};

} // namespace

format::Element elementOf(Type type) {
  using enum format::Element;
  if (type.isInteger(8))
    return type.isSignedInteger() ? I8 : U8;
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() == 1 ? Bool : integer.getWidth() == 32 ? I32 : I64;
  return type.isF16() ? F16 : type.isBF16() ? BF16 : type.isF32() ? F32 : F64;
}

void writeInterpreted(func::FuncOp source, format::FunctionT &function) {
  FunctionWriter(source, function).writeInterpreted();
}

LogicalResult writeProgram(func::FuncOp source, const format::VariantT &variant,
                           format::FunctionT &function) {
  return FunctionWriter(source, function).writeProgram(variant);
}

} // namespace mlir::gnn
