#include "gnnc/Kernels/KernelBuilder.h"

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

//===------------------------------------------------------------------------------------------===//
// Flag and Index
//===------------------------------------------------------------------------------------------===//

Flag Flag::operator&(Flag other) const {
  if (isAlways() || other.isNever())
    return other;
  if (isNever() || other.isAlways())
    return *this;
  return {*b, arith::AndIOp::create(*b, ssa, other.ssa)};
}

Value Flag::select(Value yes, Value no) const {
  if (!ssa)
    return known ? yes : no;
  return arith::SelectOp::create(*b, ssa, yes, no);
}

Value Index::value(Builder &builder) const {
  return ssa ? ssa : arith::ConstantIntOp::create(builder, known, 64);
}

template <typename Op>
Index Index::emit(Index a, Index b) {
  Builder &builder = a.ssa ? *a.b : *b.b;
  Value left = a.value(builder), right = b.value(builder);
  return {builder, Op::create(builder, left, right)};
}

Index operator+(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known + b.known;
  if (a.constant() == 0 || b.constant() == 0)
    return a.ssa ? a : b;
  return Index::emit<arith::AddIOp>(a, b);
}

Index operator-(Index a, Index b) {
  return b.ssa ? Index::emit<arith::SubIOp>(a, b) : a + -b.known;
}

Index operator*(Index a, Index b) {
  if ((!a.ssa && !b.ssa) || a.constant() == 0 || b.constant() == 0)
    return a.known * b.known;
  if (a.constant() == 1 || b.constant() == 1)
    return a.ssa ? a : b;
  return Index::emit<arith::MulIOp>(a, b);
}

// A divisor that is known to be 0 belongs to an empty launch, whose kernel never runs.
Index operator/(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? a : a.known / b.known;
  return Index::emit<arith::DivUIOp>(a, b);
}

Index operator%(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? 0 : a.known % b.known;
  return Index::emit<arith::RemUIOp>(a, b);
}

Index ceilDiv(Index a, Index b) {
  if (!b.ssa && (b.known <= 1 || !a.ssa))
    return b.known <= 1 ? a : llvm::divideCeilSigned(a.known, b.known);
  return Index::emit<arith::CeilDivUIOp>(a, b);
}

Index min(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::MinSIOp>(a, b) : std::min(a.known, b.known);
}

Index max(Index a, Index b) {
  return a.ssa || b.ssa ? Index::emit<arith::MaxSIOp>(a, b) : std::max(a.known, b.known);
}

static Flag compare(Builder &builder, arith::CmpIPredicate predicate, Index a, Index b) {
  Value left = a.value(builder), right = b.value(builder);
  return {builder, arith::CmpIOp::create(builder, predicate, left, right)};
}

Flag operator<(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known < b.known;
  return compare(a.ssa ? *a.b : *b.b, arith::CmpIPredicate::slt, a, b);
}

Flag equal(Index a, Index b) {
  if (!a.ssa && !b.ssa)
    return a.known == b.known;
  return compare(a.ssa ? *a.b : *b.b, arith::CmpIPredicate::eq, a, b);
}

Index select(Flag condition, Index yes, Index no, Builder &builder) {
  if (!condition.value() || (yes.constant() && yes.constant() == no.constant()))
    return condition.isNever() ? no : yes;
  Value first = yes.value(builder), second = no.value(builder);
  return {builder, condition.select(first, second)};
}

//===------------------------------------------------------------------------------------------===//
// ProgramBuilder
//===------------------------------------------------------------------------------------------===//

ProgramBuilder::ProgramBuilder(ModuleOp module, Block &body, StringRef name, const Target &target)
    : module(module), builder(module.getLoc(), module.getContext()), machine(target) {
  builder.setInsertionPointToEnd(&body);
  // The name is the user's text, and has to be an identifier in PTX.
  prefix = "gnn_";
  for (char character : name.take_front(64))
    prefix += llvm::isAlnum(character) ? character : '_';
}

Index ProgramBuilder::size(Extent extent) {
  if (!extent.isDynamic())
    return extent.size;
  Value &known = sizes[extent.name];
  if (!known)
    known = gpugraph::SizeOp::create(builder, builder.getI64Type(), extent.name);
  return {builder, known};
}

Index ProgramBuilder::size(ArrayRef<Extent> shape) {
  Index product = staticElements(shape);
  for (Extent extent : shape)
    if (extent.isDynamic())
      product = product * size(extent);
  return product;
}

Value ProgramBuilder::allocate(Index bytes) {
  return gpugraph::AllocOp::create(builder, builder.getType<gpugraph::BufferType>(),
                                   bytes.value(builder));
}

ModuleOp ProgramBuilder::kernelModule(bool onGpu) {
  StringRef name = onGpu ? gpugraph::kGpuKernels : gpugraph::kHostKernels;
  if (auto existing = module.lookupSymbol<ModuleOp>(name))
    return existing;
  auto end = OpBuilder::atBlockEnd(module.getBody());
  return ModuleOp::create(end, module.getLoc(), name);
}

std::string ProgramBuilder::uniqueKernelName(StringRef kind) {
  // Two programs' names may differ only in characters that the prefix has lost.
  auto isTaken = [&](StringRef name) {
    return llvm::any_of(module.getOps<ModuleOp>(),
                        [&](ModuleOp nested) { return nested.lookupSymbol(name) != nullptr; });
  };
  std::string name;
  while (name.empty() || isTaken(name))
    name = prefix + "_" + std::to_string(kernels++) + "_" + kind.str();
  return name;
}

//===------------------------------------------------------------------------------------------===//
// KernelBuilder
//===------------------------------------------------------------------------------------------===//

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
  return arith::AddFOp::create(builder, a, b, arith::FastMathFlags::contract);
}

Value KernelBuilder::multiplyAdd(Value a, Value b, Value addend) {
  return add(addend, arith::MulFOp::create(builder, a, b, arith::FastMathFlags::contract));
}

Value KernelBuilder::sumElements(Value vector) {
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
  Value total = sumElements(add(low, high));
  return width == 2 * half ? total : add(total, sumElements(run(2 * half, width)));
}

Value KernelBuilder::shuffleXor(Value value, Value members, int64_t distance) {
  Type i32 = builder.getI32Type();
  if (value.getType().isF64()) {
    Value words = LLVM::BitcastOp::create(builder, vectorOf(i32, 2), value);
    for (int64_t word : {0, 1}) {
      Value position = Index(word).value(builder);
      Value mine = LLVM::ExtractElementOp::create(builder, words, position);
      words = LLVM::InsertElementOp::create(builder, words, shuffleXor(mine, members, distance),
                                            position);
    }
    return LLVM::BitcastOp::create(builder, value.getType(), words);
  }
  Value offset = fromIndex(distance, i32), lastLane = fromIndex(31, i32);
  return NVVM::ShflOp::create(builder, value.getType(), members, value, offset, lastLane,
                              NVVM::ShflKind::bfly, UnitAttr());
}

Value KernelBuilder::sumLanes(Value value, int64_t lanes) {
  if (lanes == 1)
    return value;
  // Groups of one warp walk rows of different lengths, so each names only its own lanes.
  Type i32 = builder.getI32Type();
  Value members = fromIndex((int64_t{1} << lanes) - 1, i32);
  if (lanes < 32)
    members =
        arith::ShLIOp::create(builder, members, fromIndex(threadId() % 32 / lanes * lanes, i32));
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2)
    value = add(value, shuffleXor(value, members, distance));
  return value;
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
  Value test = condition.value() ? condition.value() : constant(builder.getI1Type(), 0);

  // The branch's types are known only once it has been emitted.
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

void KernelBuilder::launch(Index blocks, const Twine &summary) {
  LLVM::ReturnOp::create(builder, ValueRange());
  ModuleOp kernels = program.kernelModule(gpu);
  builder.setInsertionPointToEnd(kernels.getBody());
  auto type = LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                          llvm::to_vector(entry->getArgumentTypes()));
  auto kernel = LLVM::LLVMFuncOp::create(builder, name, type);
  kernel.getBody().push_back(entry.release());
  for (size_t index : llvm::seq(arguments[kReads].size() + arguments[kWrites].size()))
    kernel.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
  if (gpu) {
    kernel->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), builder.getUnitAttr());
    kernel->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    builder.getDenseI32ArrayAttr({kBlockThreads, 1, 1}));
  }

  Builder &b = program.ops();
  auto symbol = SymbolRefAttr::get(kernels.getSymNameAttr(), FlatSymbolRefAttr::get(kernel));
  gpugraph::LaunchOp::create(
      b, symbol, blocks.value(b), gpu ? b.getI32IntegerAttr(kBlockThreads) : IntegerAttr(),
      arguments[kReads], arguments[kWrites], arguments[kScalars], b.getStringAttr(summary));
}

} // namespace mlir::gnn
