#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "gnnc/Dialect/GNN/IR/Shapes.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::gpugraph;

#define GET_OP_CLASSES
#include "gnnc/Dialect/GPUGraph/IR/GPUGraphOps.cpp.inc"

//--- Buffers ---

LogicalResult StrideOp::verify() {
  PortAttr port = portOf(getPort());
  if (!port || port.getPart() == Part::Result || getAxis() >= port.getTensor().getShape().size())
    return emitOpError("(C1) needs an input port that has this axis");
  return success();
}

LogicalResult EntryOp::verify() {
  PortAttr port = portOf(getTable());
  if (!port || port.getPart() != Part::Table)
    return emitOpError("(C1) needs a port whose part is table");
  if (!(*this)->getParentOfType<LoopOp>())
    return emitOpError("(C2) must stand in a loop");
  return success();
}

LogicalResult ArenaOp::verify() {
  if (!isa_and_nonnull<FunctionOpInterface>((*this)->getParentOp()) ||
      *(*this)->getParentRegion()->getOps<ArenaOp>().begin() != *this)
    return emitOpError("(C1) must stand directly in a function that has no other");
  return success();
}

LogicalResult ViewOp::verify() {
  // Planning turns a temporary into a view of the arena, and must leave a valid program valid.
  Value buffer = getResult();
  for (unsigned depth = 0; depth < kMaxDepth && buffer.getDefiningOp<ViewOp>(); ++depth)
    if (Operation *view = buffer.getDefiningOp(); view->getNumOperands() > 0)
      buffer = view->getOperand(0);
  if (buffer.getDefiningOp<ViewOp>() && !rootOf(getResult()).getDefiningOp<ArenaOp>())
    return emitOpError() << "(C1) is nested in more than " << kMaxDepth << " views";
  std::optional<ArrayRef<int64_t>> columns = getColumns();
  if (columns && (columns->size() != 3 || columns->front() < 0 || !llvm::is_sorted(*columns)))
    return emitOpError("(C2) needs columns [begin, end, pitch], with 0 <= begin <= end <= pitch");
  return success();
}

//--- Steps ---

LogicalResult gpugraph::detail::verifyStep(Operation *op) {
  auto step = cast<StepOpInterface>(op);
  if (!isa_and_nonnull<FunctionOpInterface, GraphOp, LoopOp>(op->getParentOp()))
    return op->emitOpError("(S1) must stand directly in a function, a graph or a loop");
  for (Value token : step.getAfter())
    if (!token.getDefiningOp<StepOpInterface>() || token.getParentBlock() != op->getBlock())
      return op->emitOpError("(S2) can wait only for steps of its own block");

  for (Value buffer : step.getWrittenBuffers()) {
    auto root = dyn_cast<BlockArgument>(rootOf(buffer));
    if (!root)
      continue;
    if (PortAttr port = portOf(root); port && port.getPart() != Part::Result)
      return op->emitOpError() << "(S3) writes the input port " << port.getName();
    auto graph = dyn_cast<GraphOp>(root.getOwner()->getParentOp());
    if (graph && root.getArgNumber() < graph.getNumReads())
      return op->emitOpError() << "(S3) writes a buffer that @" << graph.getName() << " only reads";
  }
  return success();
}

LogicalResult LaunchOp::verify() {
  uint32_t threads = getThreads().value_or(32);
  if (threads == 0 || threads > 1024 || threads % 32 != 0)
    return emitOpError("(C1) needs threads that are a multiple of 32, from 32 to 1024");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(*this, getKernel());
  auto type = kernel ? dyn_cast<LLVM::LLVMFunctionType>(kernel.getFunctionType()) : nullptr;
  if (!type || type.isVarArg() || !isa<LLVM::LLVMVoidType>(type.getReturnType()))
    return emitOpError() << "(C2) needs " << getKernel()
                         << " to be an llvm.func that returns nothing";

  SmallVector<Type> passed(getArguments().getTypes());
  if (!getThreads())
    passed.push_back(getBlocks().getType());
  if (type.getNumParams() != passed.size())
    return emitOpError() << "(C3) passes " << passed.size() << " arguments"
                         << (getThreads() ? "" : ", counting the block's number,") << " to "
                         << getKernel() << ", which has " << type.getNumParams() << " parameters";
  for (auto [index, argument, parameter] : llvm::enumerate(passed, type.getParams())) {
    // A GPU's global memory is address space 1, which generic pointers reach too.
    auto pointer = dyn_cast<LLVM::LLVMPointerType>(parameter);
    if (isa<BufferType>(argument) ? !pointer || pointer.getAddressSpace() > (getThreads() ? 1 : 0)
                                  : argument != parameter)
      return emitOpError() << "(C3) passes " << argument << " for parameter " << index << " of "
                           << getKernel() << ", which is " << parameter;
  }
  return success();
}

LogicalResult MatmulOp::verify() {
  if (!isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(getElement()))
    return emitOpError("(C1) multiplies only f16, bf16, f32 and f64");
  if (getElement().isF64() && getBias())
    return emitOpError("(C2) has no bias in f64");
  return success();
}

APInt FillOp::getBits() {
  if (auto real = dyn_cast<FloatAttr>(getValue()))
    return real.getValue().bitcastToAPInt();
  return cast<IntegerAttr>(getValue()).getValue();
}

LogicalResult FillOp::verify() {
  if (!isa<IntegerAttr, FloatAttr>(getValue()) ||
      !llvm::is_contained({8U, 16U, 32U}, getBits().getBitWidth()))
    return emitOpError("(C1) needs an integer or a float of 8, 16 or 32 bits");
  return success();
}

LogicalResult LoadOp::verify() {
  auto row = cast<RankedTensorType>(getRow());
  if (!gnn::isSupportedTensor(row) || row.getRank() >= gnn::kMaxRank)
    return emitOpError("(C1) needs a row of at most 7 axes, with elements that a port may have");
  return success();
}

//--- Loops ---

void LoopOp::build(OpBuilder &b, OperationState &state, Value count) {
  state.addOperands(count);
  state.addTypes(b.getType<TokenType>());
  state.addRegion()->emplaceBlock().addArgument(b.getI64Type(), state.location);
}

static ParseResult parseBody(OpAsmParser &parser, OperationState &state,
                             ArrayRef<OpAsmParser::Argument> arguments) {
  Region &body = *state.addRegion();
  if (parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.parseRegion(body, arguments))
    return failure();
  if (body.empty())
    body.emplaceBlock();
  return success();
}

ParseResult LoopOp::parse(OpAsmParser &parser, OperationState &state) {
  Type token = parser.getBuilder().getType<TokenType>();
  OpAsmParser::Argument round;
  round.type = parser.getBuilder().getI64Type();
  OpAsmParser::UnresolvedOperand count;
  SmallVector<OpAsmParser::UnresolvedOperand> after;
  state.addTypes(token);
  return failure(
      parser.parseArgument(round) || parser.parseKeyword("to") || parser.parseOperand(count) ||
      (succeeded(parser.parseOptionalKeyword("after")) &&
       parser.parseOperandList(after, OpAsmParser::Delimiter::Paren)) ||
      parser.resolveOperand(count, round.type, state.operands) ||
      parser.resolveOperands(after, token, state.operands) || parseBody(parser, state, round));
}

void LoopOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getRound() << " to " << getCount();
  if (!getAfter().empty())
    printer << " after(" << getAfter() << ')';
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

LogicalResult LoopOp::verify() {
  if (getBody()->getNumArguments() != 1 || getRound().getType() != getCount().getType())
    return emitOpError("(C1) needs a body with one argument, an i64");
  unsigned depth = 0;
  for (LoopOp loop = *this; loop; loop = loop->getParentOfType<LoopOp>())
    ++depth;
  if (depth > kMaxDepth)
    return emitOpError() << "(C2) is nested more than " << kMaxDepth << " deep";
  return success();
}

//--- Children ---

ParseResult GraphOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder &b = parser.getBuilder();
  SmallVector<OpAsmParser::Argument> arguments;
  auto parseBuffers = [&](StringRef keyword) {
    auto parseOne = [&] {
      arguments.emplace_back().type = b.getType<BufferType>();
      return parser.parseArgument(arguments.back());
    };
    return parser.parseKeyword(keyword) ||
           parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren, parseOne);
  };
  auto &properties = state.getOrAddProperties<Properties>();
  if (parser.parseSymbolName(properties.sym_name) || parseBuffers("reads"))
    return failure();
  properties.num_reads = b.getI32IntegerAttr(static_cast<int32_t>(arguments.size()));
  return failure(parseBuffers("writes") ||
                 (succeeded(parser.parseOptionalKeyword("scalars")) &&
                  parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren,
                                           /*allowType=*/true)) ||
                 parseBody(parser, state, arguments));
}

static ValueRange buffersOf(GraphOp graph) {
  return graph.getBody()->getArguments().take_while(
      [](Value argument) { return isa<BufferType>(argument.getType()); });
}

void GraphOp::print(OpAsmPrinter &printer) {
  ValueRange buffers = buffersOf(*this);
  printer << ' ';
  printer.printSymbolName(getSymName());
  printer << " reads(" << buffers.take_front(getNumReads()) << ") writes("
          << buffers.drop_front(getNumReads()) << ')';
  if (auto scalars = getBody()->getArguments().drop_front(buffers.size()); !scalars.empty()) {
    printer << " scalars(";
    llvm::interleaveComma(scalars, printer,
                          [&](BlockArgument scalar) { printer.printRegionArgument(scalar); });
    printer << ')';
  }
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(),
                                           {getSymNameAttrName(), getNumReadsAttrName()});
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

LogicalResult GraphOp::verify() {
  size_t buffers = buffersOf(*this).size();
  auto isScalar = [](Value v) { return v.getType().isSignlessInteger(64) || v.getType().isF64(); };
  if (getNumReads() > buffers ||
      !llvm::all_of(getBody()->getArguments().drop_front(buffers), isScalar))
    return emitOpError("(C1) takes buffers, and then scalars of type i64 or f64");
  return success();
}

LogicalResult ChildOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto graph = symbols.lookupNearestSymbolFrom<GraphOp>(*this, getGraphAttr());
  if (!graph)
    return emitOpError() << "(C1) needs " << getGraphAttr() << " to be a gpugraph.graph";
  if (getReads().size() != graph.getNumReads() ||
      !llvm::equal(getArguments().getTypes(), graph.getBody()->getArgumentTypes()))
    return emitOpError("(C1) must pass the reads, writes and scalars that its graph takes")
               .attachNote(graph.getLoc())
           << "the graph is here";
  return success();
}
