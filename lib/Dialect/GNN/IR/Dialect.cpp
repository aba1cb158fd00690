#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/Search.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::gnn;

#include "gnnc/Dialect/GNN/IR/GNNDialect.cpp.inc"
#include "gnnc/Dialect/GNN/IR/GNNEnums.cpp.inc"
#include "gnnc/Dialect/GNN/IR/GNNInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNTypes.cpp.inc"
#define GET_OP_CLASSES
#include "gnnc/Dialect/GNN/IR/GNNOps.cpp.inc"

void GNNDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "gnnc/Dialect/GNN/IR/GNNAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "gnnc/Dialect/GNN/IR/GNNTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "gnnc/Dialect/GNN/IR/GNNOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "gnnc/Dialect/GNN/IR/CudnnOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "gnnc/Dialect/GNN/IR/SearchOps.cpp.inc"
      >();
}

Type CscGraphType::parse(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  IntegerType indexType;
  if (parser.parseLess() || parser.parseType(indexType))
    return {};
  bool more = succeeded(parser.parseOptionalComma());
  bool mapped = more && succeeded(parser.parseOptionalKeyword("mapped"));
  bool lookup = more && !mapped && succeeded(parser.parseOptionalKeyword("lookup"));
  if (mapped || lookup)
    more = succeeded(parser.parseOptionalComma());
  ArrayAttr names;
  if ((more && parser.parseAttribute(names)) || parser.parseGreater())
    return {};
  return parser.getChecked<CscGraphType>(start, parser.getContext(), indexType, mapped, lookup,
                                         names);
}

void CscGraphType::print(AsmPrinter &printer) const {
  printer << '<' << getIndexType();
  if (getMapped())
    printer << ", mapped";
  if (getLookup())
    printer << ", lookup";
  if (getSizeNames())
    printer << ", " << getSizeNames();
  printer << '>';
}

LogicalResult CscGraphType::verify(function_ref<InFlightDiagnostic()> emitError,
                                   IntegerType indexType, bool mapped, bool lookup,
                                   ArrayAttr sizeNames) {
  if (!indexType.isSignlessInteger(32) && !indexType.isSignlessInteger(64))
    return emitError() << "a graph's index type must be i32 or i64, not " << indexType;
  if (mapped && lookup)
    return emitError() << "a lookup cannot be mapped";
  if (!sizeNames)
    return success();
  if ((sizeNames.size() != 3 && sizeNames.size() != 5) || !llvm::all_of(sizeNames, Extent::isValid))
    return emitError() << "a graph has three sizes or size names: its sources, destinations and "
                          "edges; snapshots also have their number, and the edges of one";
  if (sizeNames.size() == 5)
    for (GraphAxis axis : {kEdgeAxis, kSnapshotEdgeAxis})
      if (!isa<StringAttr>(sizeNames[axis]) || llvm::count(sizeNames, sizeNames[axis]) > 1)
        return emitError() << "snapshots need a name of its own for each count of edges";
  return success();
}

CscGraphType CscGraphType::getSnapshot() const {
  ArrayAttr counts = getSizeNames();
  return get(getContext(), getIndexType(), getMapped(), getLookup(),
             ArrayAttr::get(getContext(),
                            {counts[kSrcAxis], counts[kDstAxis], counts[kSnapshotEdgeAxis]}));
}

Attribute AccessAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  FailureOr<Place> place = FieldParser<Place>::parse(parser);
  AffineMap map;
  if (failed(place) || parser.parseComma() || parser.parseAffineMap(map) || parser.parseGreater())
    return {};
  return get(parser.getContext(), *place, map);
}

void AccessAttr::print(AsmPrinter &printer) const {
  printer << '<' << stringifyPlace(getPlace()) << ", " << getMap() << '>';
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t vector,
                                   int64_t repeats, int64_t lanes, int64_t tile, int64_t unroll,
                                   int64_t blocks, int64_t tiledFrom) {
  auto within = [](int64_t value, int64_t most) { return value >= 1 && value <= most; };
  if (!within(vector, 256) || !within(unroll, 32) || !within(repeats, kMaxCombinedElements))
    return emitError() << "vector must be 1 to 256, unroll 1 to 32 and repeats 1 to "
                       << kMaxCombinedElements;
  if (blocks < 0 || blocks > 16)
    return emitError() << "blocks must be 0 to 16";
  if (tiledFrom < 0 || tiledFrom > 1024)
    return emitError() << "tiled_from must be 0 to 1024";
  if (!within(lanes, kMaxStaticElements) || !within(tile, kMaxStaticElements / lanes))
    return emitError() << "a tile must have 1 to 2^31 threads";
  return success();
}

LogicalResult ExternOp::verify() {
  auto isIdentifier = [](StringRef name) {
    return !name.empty() && !llvm::isDigit(name.front()) &&
           llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
  };
  if (!isIdentifier(getCallee()))
    return emitOpError("(C1) needs an identifier for the function's name");
  auto isPartial = [&](StringRef name) { return name.empty() || isIdentifier(name); };
  if (ArrayAttr partials = getPartialsAttr();
      partials && (partials.size() != getNumOperands() ||
                   !llvm::all_of(partials.getAsValueRange<StringAttr>(), isPartial)))
    return emitOpError(R"((C1) needs an identifier or "" for each operand's derivative)");
  return success();
}

Value gnn::buildCombination(ImplicitLocOpBuilder &b, Reducer reducer, Value left, Value right) {
  if (!isFloat(left))
    return reducer == Reducer::Max   ? Value(arith::MaxSIOp::create(b, left, right))
           : reducer == Reducer::Min ? Value(arith::MinSIOp::create(b, left, right))
                                     : arith::AddIOp::create(b, left, right);
  return reducer == Reducer::Max   ? Value(arith::MaximumFOp::create(b, left, right))
         : reducer == Reducer::Min ? Value(arith::MinimumFOp::create(b, left, right))
                                   : arith::AddFOp::create(b, left, right);
}

Value gnn::buildEquality(ImplicitLocOpBuilder &b, Value left, Value right) {
  if (isFloat(left))
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, left, right);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, left, right);
}

bool gnn::isScalarOp(Operation *op) {
  auto isComputeType = [](Type type) {
    return type.isF32() || type.isF64() || type.isSignlessInteger(1) ||
           type.isSignlessInteger(32) || type.isSignlessInteger(64);
  };
  return llvm::all_of(op->getResultTypes(), isComputeType) && isScalarKind(op);
}

bool gnn::isScalarKind(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<FloatAttr, IntegerAttr>(constant.getValue());
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    return !truncate.getRoundingmode();
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
             arith::MaximumFOp, arith::MinimumFOp, arith::CmpFOp, arith::SelectOp, arith::ExtFOp,
             arith::SIToFPOp, arith::UIToFPOp, arith::FPToSIOp, arith::AddIOp, arith::SubIOp,
             arith::MulIOp, arith::MaxSIOp, arith::MinSIOp, arith::AndIOp, arith::OrIOp,
             arith::XOrIOp, arith::CmpIOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
             arith::ShRUIOp, math::CtPopOp, math::SqrtOp, math::AbsFOp, math::FloorOp, math::CeilOp,
             math::RoundEvenOp, math::ExpOp, math::ExpM1Op, math::LogOp, math::Log1pOp,
             math::Log2Op, math::Log10Op, math::SinOp, math::CosOp, math::AcosOp, math::Atan2Op,
             math::TanhOp, math::ErfOp, math::PowFOp, LogisticOp, SoftplusOp, arith::RemFOp,
             arith::MaxNumFOp, arith::MinNumFOp, arith::DivSIOp, arith::RemSIOp, math::FmaOp,
             SingularOp, InfluenceOp, ExternOp>(op);
}

bool gnn::hasSimplerForm(Operation *op) {
  return isa<math::RsqrtOp, math::Exp2Op, math::TanOp>(op);
}

Value gnn::buildSimplerForm(ImplicitLocOpBuilder &b, Operation *op, Value x) {
  auto number = [&](double value) {
    auto scalar = b.getFloatAttr(getElementTypeOrSelf(x), value);
    return createScalarOrSplatConstant(b, b.getLoc(), x.getType(), scalar.getValue());
  };
  if (isa<math::Exp2Op>(op))
    return math::PowFOp::create(b, number(2), x);
  if (isa<math::TanOp>(op)) {
    Value sine = math::SinOp::create(b, x);
    return arith::DivFOp::create(b, sine, math::CosOp::create(b, x));
  }
  Value one = number(1);
  return arith::DivFOp::create(b, one, math::SqrtOp::create(b, x));
}

LogicalResult gnn::verifyScalarSignature(Operation *op, Block &body, TypeRange inputs,
                                         TypeRange results, StringRef constraint) {
  SmallVector<Type> takes = llvm::map_to_vector(inputs, computeTypeOf);
  SmallVector<Type> yields = llvm::map_to_vector(results, computeTypeOf);
  if (!llvm::equal(body.getArgumentTypes(), takes))
    return op->emitOpError() << constraint << " body must take (" << takes << ")";
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), yields))
    return op->emitOpError() << constraint << " body must yield (" << yields << ")";
  return success();
}
