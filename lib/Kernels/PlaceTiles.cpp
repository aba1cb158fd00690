// Generates the kernels that finish loading a file on a GPU. Each checks that a tile was decoded,
// and then byte-swaps its elements, converts them, and stores them in the destination array.

#include "gnnc/Kernels/PlaceTiles.h"

#include "Builder/Word.h"
#include "format/Tiles.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::gnn {
namespace {

using gnnc::format::Box;
using gnnc::format::ElementType;
using gnnc::format::kElementTypes;

constexpr int64_t kWordBytes = sizeof(int64_t), kBoxWords = sizeof(Box) / kWordBytes;

/// The MLIR type that a program's port uses for `type`.
Type typeOf(const ElementType &type, OpBuilder &b) {
  if (type.kind == ElementType::Float)
    return type.name == "bfloat16" ? b.getBF16Type()
           : type.bytes == 2       ? b.getF16Type()
           : type.bytes == 4       ? b.getF32Type()
                                   : b.getF64Type();
  if (type.kind == ElementType::Bool)
    return b.getI1Type();
  return type.bytes == 1 ? b.getIntegerType(8, type.kind == ElementType::Signed)
                         : b.getIntegerType(8 * type.bytes);
}

/// A converted element's bits, and whether the stored number was within the new type's range.
struct Converted {
  Word bits;
  Flag fits;
};

class PlacingKernel {
public:
  PlacingKernel(ProgramBuilder &program, Block &ports, const ElementType &to)
      : k(program, "tiles", /*onGpu=*/true), b(k.ops()), to(to),
        boxes(k.readOnlyPointer(ports.getArgument(0))),
        statuses(k.readOnlyPointer(ports.getArgument(1))),
        sizes(k.readOnlyPointer(ports.getArgument(2))),
        staged(k.readOnlyPointer(ports.getArgument(3))),
        destination(k.writablePointer(ports.getArgument(4))),
        misfits(k.writablePointer(ports.getArgument(5))) {}

  void emit(Index tiles, Index partsOfTile) {
    Index parts = k.parameter(partsOfTile), block = k.blockId();
    tile = block / parts;
    Index first = block % parts * KernelBuilder::kBlockThreads;
    first = first + k.threadId();
    Flag isDecoded = load(statuses, tile * 4, 4).is(0);
    Index size = load(sizes, tile * kWordBytes, kWordBytes).index();
    k.when(isDecoded & equal(size, field(offsetof(Box, decodedBytes))), [&] {
      Index elements = field(offsetof(Box, elements));
      k.fold(first, elements, parts * KernelBuilder::kBlockThreads, {}, [&](Index element, auto) {
        move(element);
        return Values();
      });
    });
    k.launch(tiles * partsOfTile, "check and place tiles");
  }

private:
  Value addressOf(Value base, Index byte) {
    return LLVM::GEPOp::create(b, base.getType(), b.getI8Type(), base, ValueRange(byte.value(b)));
  }
  Word load(Value base, Index byte, int64_t bytes) {
    return {b, LLVM::LoadOp::create(b, b.getIntegerType(8 * bytes), addressOf(base, byte), bytes)};
  }
  void store(Word word, Value base, Index position, int64_t bytes) {
    LLVM::StoreOp::create(b, word.value(), addressOf(base, position * bytes), bytes);
  }
  Index field(Index byte) { return load(boxes, tile * sizeof(Box) + byte, kWordBytes).index(); }

  /// The offsets of `element` from its box's first element: in the decoded tile, and in the
  /// destination.
  std::pair<Index, Index> locate(Index element) {
    Variable rest(k, 64, Word(b, element, 64)), from(k, 64, 0), to(k, 64, 0);
    Index rank = field(offsetof(Box, rank));
    k.forEach(0, rank, [&](Index axis) {
      Index start = axis * sizeof(Box::Axis) + offsetof(Box, axes);
      auto part = [&](size_t byte) { return Word(b, field(start + byte), 64); };
      // The last axis needs no division, and most boxes have only one axis.
      Variable position(k, 64, *rest);
      k.when(axis + 1 < rank, [&] {
        Word size = part(offsetof(Box::Axis, size));
        position.set(*position % size);
        rest.set(*rest / size);
      });
      auto advance = [&](Variable &total, Word stride) {
        Word step = *position * stride;
        total.set(*total + step);
      };
      advance(from, part(offsetof(Box::Axis, from)));
      advance(to, part(offsetof(Box::Axis, to)));
    });
    return {(*from).index(), (*to).index()};
  }

  void move(Index element) {
    auto [position, place] = locate(element);
    Index type = field(offsetof(Box, type)), start = field(offsetof(Box, from)),
          target = field(offsetof(Box, to)) + place;
    Flag isSwapped = !equal(field(offsetof(Box, isSwapped)), 0);
    for (auto [code, from] : llvm::enumerate(kElementTypes)) {
      if (!isConvertible(from, to))
        continue;
      k.when(equal(type, code), [&] {
        Word bits = load(staged, start + position * from.bytes, from.bytes);
        if (from.bytes > 1)
          bits = bits.unless(isSwapped, Word(b, LLVM::ByteSwapOp::create(b, bits.value())));
        if (from.kind == ElementType::Bool)
          bits = bits.atMost(1);
        Converted result = &from == &to                    ? Converted{bits}
                           : to.kind == ElementType::Float ? toFloat(bits, from)
                                                           : toInteger(bits, from);
        store(result.bits, destination, target, to.bytes);
        k.when(!result.fits, [&] { store(Word(b, 1, 32), misfits, tile, 4); });
      });
    }
  }

  Word widened(Word bits, const ElementType &type) {
    return type.kind == ElementType::Signed ? Word(b, k.toIndex(bits.value()), 64) : bits.to(64);
  }

  Converted toInteger(Word bits, const ElementType &from) {
    Word wide = widened(bits, from), narrow = wide.to(8 * to.bytes);
    Flag fits = wide.is(widened(narrow, to));
    if (from.kind != ElementType::Signed)
      fits = fits & !(wide.index() < 0);
    return {narrow, fits};
  }

  Value toDouble(Word bits, const ElementType &from) {
    Type wide = b.getF64Type();
    if (from.kind == ElementType::Signed)
      return arith::SIToFPOp::create(b, wide, bits.value());
    if (from.kind != ElementType::Float)
      return arith::UIToFPOp::create(b, wide, bits.value());
    Type type = typeOf(from, b);
    if (type.isBF16())
      std::tie(bits, type) = std::pair(bits.to(32) << 16, b.getF32Type());
    Value number = arith::BitcastOp::create(b, type, bits.value());
    return type == wide ? number : arith::ExtFOp::create(b, wide, number);
  }

  Flag isInfinite(Value number) {
    Word bits(b, arith::BitcastOp::create(
                     b, b.getIntegerType(number.getType().getIntOrFloatBitWidth()), number));
    APInt infinity =
        APFloat::getInf(cast<FloatType>(number.getType()).getFloatSemantics()).bitcastToAPInt();
    return (bits << 1).is(infinity.shl(1).getSExtValue());
  }

  Converted toFloat(Word bits, const ElementType &from) {
    Value wide = toDouble(bits, from), number = wide;
    // As in torch, 16-bit floats are rounded from float32.
    if (to.bytes < 8)
      number = arith::TruncFOp::create(b, b.getF32Type(), number);
    if (to.bytes < 4)
      number = arith::TruncFOp::create(b, typeOf(to, b), number);
    Flag wasInfinite = isInfinite(wide);
    return {Word(b, arith::BitcastOp::create(b, b.getIntegerType(8 * to.bytes), number)),
            wasInfinite | !isInfinite(number)};
  }

  KernelBuilder k;
  Builder &b;
  const ElementType &to;
  Value boxes, statuses, sizes, staged, destination, misfits;
  Index tile;
};

void emitProgram(ModuleOp module, const ElementType &to) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto named = [&](StringRef name) { return Extent::named(b.getStringAttr(name)); };
  auto function =
      func::FuncOp::create(b, "place_" + std::string(to.name), b.getFunctionType({}, {}));
  Block &body = *function.addEntryBlock();
  auto addPort = [&](StringRef name, gpugraph::Part part, unsigned index, ArrayRef<Extent> shape,
                     Type element, int64_t alignment) {
    auto port = gpugraph::PortAttr::get(b.getContext(), b.getStringAttr(name), part, index,
                                        tensorOf(shape, element), alignment, false, false);
    (void)function.insertArgument(body.getNumArguments(), b.getType<gpugraph::BufferType>(),
                                  b.getDictionaryAttr(b.getNamedAttr(gpugraph::kPortAttr, port)),
                                  b.getLoc());
  };
  using enum gpugraph::Part;
  addPort("boxes", Data, 0, {named("tiles"), Extent::fixed(kBoxWords)}, b.getI64Type(), 8);
  addPort("statuses", Data, 1, named("tiles"), b.getI32Type(), 4);
  addPort("sizes", Data, 2, named("tiles"), b.getI64Type(), 8);
  addPort("staged", Data, 3, named("staged"), b.getIntegerType(8, false), 8);
  addPort("destination", Result, 0, named("span"), typeOf(to, b), to.bytes);
  addPort("misfits", Result, 1, named("tiles"), b.getI32Type(), 4);

  ProgramBuilder program(module, body, function.getName(), {Target::Kind::Cuda, 80});
  Index tiles = program.size(named("tiles"));
  PlacingKernel(program, body, to).emit(tiles, program.size(named("parts")));
  func::ReturnOp::create(program.ops());
}

} // namespace

std::string printTileKernels() {
  DialectRegistry registry;
  registry.insert<func::FuncDialect>();
  registerKernelDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  for (const ElementType &to : ArrayRef(kElementTypes).take_front(gnnc::format::kTypesInMemory))
    emitProgram(*module, to);
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

} // namespace mlir::gnn
