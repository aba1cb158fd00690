// Emits a kernel's parameters, control flow and vector helpers, and wraps its body in an
// `llvm.func`.

#include "gnnc/Kernels/KernelBuilder.h"

#include "Warp.h"

#include "gnnc/Dialect/GPUGraph/IR/KernelModule.h"

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::gnn {

void registerKernelDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, gpugraph::GPUGraphDialect, LLVM::LLVMDialect,
                  NVVM::NVVMDialect, scf::SCFDialect>();
}

constexpr unsigned kGlobalAddressSpace = 1;

KernelBuilder::KernelBuilder(ProgramBuilder &program, StringRef kind, bool onGpu)
    : program(program), name(program.uniqueKernelName(kind)), gpu(onGpu),
      entry(std::make_unique<Block>()),
      builder(program.ops().getLoc(), program.ops().getContext()) {
  builder.setInsertionPointToEnd(entry.get());
  if (!gpu)
    entry->addArgument(builder.getI64Type(), builder.getLoc());
}

Value KernelBuilder::bind(Group group, Value hostValue, Type type) {
  size_t position = 0;
  for (size_t earlier = 0; earlier < group; ++earlier)
    position += arguments[earlier].size();
  Values &bound = arguments[group];
  if (const Value *found = llvm::find(bound, hostValue); found != bound.end())
    return entry->getArgument(position + (found - bound.begin()));
  bound.push_back(hostValue);
  return entry->insertArgument(position + bound.size() - 1, type, builder.getLoc());
}

Index KernelBuilder::parameter(Index hostValue) {
  if (hostValue.constant())
    return hostValue;
  return {builder, scalarParameter(hostValue.value(program.ops()))};
}

Value KernelBuilder::scalarParameter(Value hostValue) {
  return bind(kScalars, hostValue, hostValue.getType());
}

Value KernelBuilder::readOnlyPointer(Value buffer) {
  return bind(kReads, buffer,
              builder.getType<LLVM::LLVMPointerType>(gpu ? kGlobalAddressSpace : 0));
}

Value KernelBuilder::writablePointer(Value buffer) {
  return bind(kWrites, buffer,
              builder.getType<LLVM::LLVMPointerType>(gpu ? kGlobalAddressSpace : 0));
}

Value KernelBuilder::stackMemory(Type element, int64_t count) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(entry.get());
  return LLVM::AllocaOp::create(builder, builder.getType<LLVM::LLVMPointerType>(),
                                LLVM::LLVMArrayType::get(element, count), Index(1).value(builder));
}

Value KernelBuilder::sharedMemory(Type element, int64_t count) {
  auto inModule = OpBuilder::atBlockEnd(program.kernelModule(gpu).getBody());
  auto array = LLVM::GlobalOp::create(
      inModule, builder.getLoc(), LLVM::LLVMArrayType::get(element, count), /*isConstant=*/false,
      LLVM::Linkage::Internal, name + "_shared" + std::to_string(sharedArrays++), Attribute(),
      /*alignment=*/16, gpugraph::kSharedAddressSpace);
  return LLVM::AddressOfOp::create(builder, array);
}

Index KernelBuilder::blockId() {
  if (!gpu)
    return {builder, entry->getArguments().back()};
  return toIndex(NVVM::BlockIdXOp::create(builder, builder.getI32Type()));
}

Index KernelBuilder::threadId() {
  return toIndex(NVVM::ThreadIdXOp::create(builder, builder.getI32Type()));
}

Index KernelBuilder::toIndex(Value integer) {
  if (!integer.getType().isInteger(64))
    integer = arith::ExtSIOp::create(builder, builder.getI64Type(), integer);
  return {builder, integer};
}

Value KernelBuilder::fromIndex(Index index, Type integerType) {
  Value wide = index.value(builder);
  return integerType.isInteger(64) ? wide : arith::TruncIOp::create(builder, integerType, wide);
}

Type KernelBuilder::vectorOf(Type element, int64_t width) {
  return width == 1 ? element : VectorType::get({width}, element);
}

Value KernelBuilder::constant(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr scalar = isa<FloatType>(element)
                         ? TypedAttr(builder.getFloatAttr(element, value))
                         : builder.getIntegerAttr(element, static_cast<int64_t>(value));
  auto vector = dyn_cast<VectorType>(type);
  return arith::ConstantOp::create(builder,
                                   vector ? DenseElementsAttr::get(vector, scalar) : scalar);
}

Value KernelBuilder::splat(Value value, int64_t width) {
  if (width == 1 || isa<VectorType>(value.getType()))
    return value;
  Value blank = LLVM::PoisonOp::create(builder, vectorOf(value.getType(), width));
  Value first = LLVM::InsertElementOp::create(builder, blank, value, Index(0).value(builder));
  return LLVM::ShuffleVectorOp::create(builder, first, blank, SmallVector<int32_t>(width, 0));
}

Value KernelBuilder::extract(Value vector, int64_t position) {
  return LLVM::ExtractElementOp::create(builder, vector, Index(position).value(builder));
}

Value KernelBuilder::add(Value a, Value b) {
  if (!isFloat(a))
    return arith::AddIOp::create(builder, a, b);
  return arith::AddFOp::create(builder, a, b, arith::FastMathFlags::contract);
}

Value KernelBuilder::multiplyAdd(Value a, Value b, Value addend) {
  if (!isFloat(a))
    return add(addend, arith::MulIOp::create(builder, a, b));
  return add(addend, arith::MulFOp::create(builder, a, b, arith::FastMathFlags::contract));
}

Values KernelBuilder::elementsOf(Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return {vector};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()),
                             [&](int64_t at) { return extract(vector, at); });
}

Value KernelBuilder::vectorFrom(ArrayRef<Value> elements) {
  if (elements.size() == 1)
    return elements[0];
  Value vector =
      LLVM::PoisonOp::create(builder, vectorOf(elements[0].getType(), std::ssize(elements)));
  for (auto [position, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(builder, vector, element,
                                           Index(static_cast<int64_t>(position)).value(builder));
  return vector;
}

Value KernelBuilder::forEachElement(Value vector, function_ref<Value(Value)> scalar) {
  return vectorFrom(llvm::map_to_vector(elementsOf(vector), scalar));
}

Value KernelBuilder::callIntrinsic(StringRef intrinsic, Type result, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(builder, result, builder.getStringAttr(intrinsic), operands)
      .getResult(0);
}

Value KernelBuilder::combine(Reducer reducer, Value a, Value b) {
  return reducer == Reducer::Sum ? add(a, b) : buildCombination(builder, reducer, a, b);
}

Value KernelBuilder::identity(Reducer reducer, Type type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  if (!integer || reducer == Reducer::Sum)
    return constant(type, reducer == Reducer::Sum   ? 0
                          : reducer == Reducer::Max ? -kInfinity
                                                    : kInfinity);
  Value limit = fromIndex(reducer == Reducer::Max ? llvm::minIntN(integer.getWidth())
                                                  : llvm::maxIntN(integer.getWidth()),
                          integer);
  auto vector = dyn_cast<VectorType>(type);
  return splat(limit, vector ? vector.getNumElements() : 1);
}

Flag KernelBuilder::any(Value conditions) {
  auto vector = dyn_cast<VectorType>(conditions.getType());
  if (!vector)
    return {builder, conditions};
  Value ones = arith::ExtUIOp::create(builder, vector.clone(builder.getI32Type()), conditions);
  return Index(0) < toIndex(combineElements(Reducer::Max, ones));
}

Value KernelBuilder::combineElements(Reducer reducer, Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return vector;
  auto run = [&](int32_t begin, int32_t end) -> Value {
    if (end - begin == 1)
      return extract(vector, begin);
    return LLVM::ShuffleVectorOp::create(builder, vector, vector,
                                         llvm::to_vector(llvm::seq(begin, end)));
  };
  auto width = static_cast<int32_t>(type.getNumElements());
  auto half = static_cast<int32_t>(llvm::bit_floor<uint32_t>(width) / 2);
  Value low = run(0, half), high = run(half, 2 * half);
  Value total = combineElements(reducer, combine(reducer, low, high));
  return width == 2 * half
             ? total
             : combine(reducer, total, combineElements(reducer, run(2 * half, width)));
}

Value KernelBuilder::combineLanes(Reducer reducer, Value value, int64_t lanes) {
  if (lanes == 1)
    return value;
  // The groups of one warp may diverge, since their nodes differ in degree. So each group's
  // shuffles name only its own lanes.
  Value members = membersOfGroup(*this, lanes);
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(reducer, value, shuffleXor(value, members, distance));
  return value;
}

void KernelBuilder::barrier(Flag wholeTeam) {
  // Arriving releases this thread's writes, and waiting acquires the others'.
  auto inCluster = [&] {
    NVVM::ClusterArriveOp::create(builder, UnitAttr());
    NVVM::ClusterWaitOp::create(builder, UnitAttr());
  };
  when(wholeTeam, inCluster, [&] { NVVM::Barrier0Op::create(builder); });
}

void KernelBuilder::when(Flag condition, function_ref<void()> then,
                         function_ref<void()> otherwise) {
  if (!condition.value()) {
    if (function_ref<void()> taken = condition.isAlways() ? then : otherwise)
      taken();
    return;
  }
  auto branch = scf::IfOp::create(builder, condition.value(), static_cast<bool>(otherwise));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  then();
  if (otherwise) {
    builder.setInsertionPointToStart(branch.elseBlock());
    otherwise();
  }
}

Values KernelBuilder::choose(Flag condition, function_ref<Values()> then,
                             ArrayRef<Value> fallback) {
  if (condition.isAlways())
    return then();
  Value test = condition.value(builder);

  // The result types of the `scf.if` are known only after `then` has run, so emit into a detached
  // block.
  auto taken = std::make_unique<Block>();
  OpBuilder::InsertPoint here = builder.saveInsertionPoint();
  builder.setInsertionPointToEnd(taken.get());
  Values results = then();
  scf::YieldOp::create(builder, results);
  builder.restoreInsertionPoint(here);

  auto branch = scf::IfOp::create(builder, TypeRange(results), test, false, true);
  branch.getThenRegion().push_back(taken.release());
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.elseBlock());
  Values others(fallback);
  for (Value result : llvm::drop_begin(results, fallback.size()))
    others.push_back(constant(result.getType(), 0));
  scf::YieldOp::create(builder, others);
  return branch.getResults();
}

void KernelBuilder::forEach(Index begin, Index end, function_ref<void(Index)> body) {
  if (begin.constant() && end.constant() == *begin.constant() + 1)
    return body(begin);
  fold(begin, end, 1, {}, [&](Index position, ArrayRef<Value>) {
    body(position);
    return Values();
  });
}

void KernelBuilder::loopWhile(function_ref<Flag()> condition, function_ref<void()> body) {
  auto loop = scf::WhileOp::create(builder, TypeRange(), ValueRange());
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&loop.getBefore());
  scf::ConditionOp::create(builder, condition().value(builder), ValueRange());
  builder.createBlock(&loop.getAfter());
  body();
  scf::YieldOp::create(builder);
}

Values KernelBuilder::fold(Index begin, Index end, Index step, ArrayRef<Value> initial,
                           function_ref<Values(Index, ArrayRef<Value>)> body) {
  Value from = begin.value(builder), to = end.value(builder), by = step.value(builder);
  auto loop = scf::ForOp::create(builder, from, to, by, initial,
                                 [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  Values carried(loop.getRegionIterArgs().begin(), loop.getRegionIterArgs().end());
  scf::YieldOp::create(builder, body({builder, loop.getInductionVar()}, carried));
  return loop.getResults();
}

Values KernelBuilder::foldCompactly(Index begin, Index end, ArrayRef<Value> initial,
                                    function_ref<Values(Index, ArrayRef<Value>)> body) {
  Values results = fold(begin, end, 1, initial, body);
  MLIRContext *context = builder.getContext();
  auto never = LLVM::LoopUnrollAttr::get(context, /*disable=*/builder.getBoolAttr(true), {}, {}, {},
                                         {}, {}, {});
  results[0].getDefiningOp()->setAttr(
      "loop_annotation", LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {}, {},
                                                       {}, {}, {}, {}, {}, {}, {}));
  return results;
}

void KernelBuilder::launch(Index blocks, const Twine &summary) {
  LLVM::ReturnOp::create(builder, ValueRange());
  ModuleOp kernels = program.kernelModule(gpu);
  builder.setInsertionPointToEnd(kernels.getBody());
  auto type = LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                          llvm::to_vector(entry->getArgumentTypes()));
  auto kernel = LLVM::LLVMFuncOp::create(builder, name, type);
  kernel.getBody().push_back(entry.release());
  for (size_t index : llvm::seq(arguments[kReads].size() + (team ? 0 : arguments[kWrites].size())))
    kernel.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
  auto threads = static_cast<int32_t>(team ? team->threads : blockThreads);
  if (gpu) {
    kernel->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), builder.getUnitAttr());
    kernel->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    builder.getDenseI32ArrayAttr({threads, 1, 1}));
    if (team)
      kernel->setAttr(gpugraph::kOnDemandAttr, builder.getUnitAttr());
    if (team && team->blocks > 1)
      kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      builder.getDenseI32ArrayAttr({static_cast<int32_t>(team->blocks), 1, 1}));
    if (residentBlocks > 0)
      kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                      builder.getI32IntegerAttr(static_cast<int32_t>(residentBlocks)));
  }

  Builder &b = program.ops();
  auto symbol = SymbolRefAttr::get(kernels.getSymNameAttr(), FlatSymbolRefAttr::get(kernel));
  gpugraph::LaunchOp::create(b, symbol, blocks.value(b),
                             gpu ? b.getI32IntegerAttr(threads) : IntegerAttr(), arguments[kReads],
                             arguments[kWrites], arguments[kScalars], b.getStringAttr(summary));
}

} // namespace mlir::gnn
