#include "gnnc/Dialect/GNN/IR/Search.h"

#include "gnnc/Target/Target.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::gnn;

#define GET_OP_CLASSES
#include "gnnc/Dialect/GNN/IR/SearchOps.cpp.inc"

std::optional<int64_t> PairAnalysis::lengthOf(Operation *op) {
  if (auto along = dyn_cast<AlongOp>(op))
    return along.getLength();
  if (auto read = dyn_cast<ReadOp>(op); read && read.readsLine())
    return read.getTable().getType().getShape().back();
  return std::nullopt;
}

PairAnalysis::PairAnalysis(Block &body) : ofRows{body.getArgument(kRowArgument)} {
  for (Operation &op : body.without_terminator()) {
    auto inherits = [&](const DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(), [&](Value each) { return values.contains(each); });
    };
    length = length ? length : lengthOf(&op);
    if (!isa<AlongOp>(op) && (lengthOf(&op) || inherits(lines)))
      lines.insert(op.getResult(0));
    if (inherits(ofRows))
      ofRows.insert(op.getResult(0));
  }
}

int64_t SearchOp::getReranked(int64_t list) {
  return std::clamp<int64_t>(static_cast<int64_t>(getRerank().value_or(list)), getWanted(), list);
}

void SearchOp::tieAxes(TieFn tie) { tie({getDistances(), 0}, {getFound(), 0}); }

static bool isWithin(uint64_t value, uint64_t least, uint64_t most) {
  return least <= value && value <= most;
}

static bool hasRowForEach(Value tensor, Extent count, size_t rank) {
  return shapeOf(tensor).size() == rank && shapeOf(tensor)[0] == count;
}

static LogicalResult verifyWalk(SearchOp op) {
  ArrayRef<int64_t> lists = op.getListSizes();
  if (op.getCareful() && op.getGuide().empty())
    return op.emitOpError("(C4) is careful, but has no guide to check");
  if (!op.getNeighbours()) {
    if (op.getEntries() || op.getLists() || !op.getGuide().empty())
      return op.emitOpError("(C4) has entries, lists or a guide, but no walk");
    return success();
  }
  if (!hasRowForEach(op.getNeighbours(), op.getRowCount(), 2) ||
      shapeOf(op.getNeighbours())[1].isDynamic() ||
      !isWithin(shapeOf(op.getNeighbours())[1].size, 1, kMaxListSize))
    return op.emitOpError() << "(C3) needs 1 to " << kMaxListSize << " neighbours for each of "
                            << op.getRowCount().str() << " rows";
  Value entries = op.getEntries();
  if (!entries || (shapeOf(entries).size() != 1 && !hasRowForEach(entries, op.getQueryCount(), 2)))
    return op.emitOpError("(C3) needs a vector of entries, or a row of them for each query");
  auto fits = [&](int64_t list) { return isWithin(list, op.getWanted(), kMaxListSize); };
  if (!isWithin(lists.size(), 1, 4) || !llvm::all_of(lists, fits))
    return op.emitOpError() << "(C4) needs one to four lists of " << op.getWanted() << " to "
                            << kMaxListSize << " rows";
  if (!isWithin(op.getWidth(), 1, kMaxSearchWidth) || op.getRanges())
    return op.emitOpError() << "(C4) a walk needs a width of 1 to " << kMaxSearchWidth
                            << ", and no ranges";
  if (op.getQuorum() > kMaxListSize || op.getRerank().value_or(0) > kMaxListSize ||
      op.getRounds().value_or(0) > kMaxSearchRows)
    return op.emitOpError() << "(C4) needs a quorum and a rerank of 0 to " << kMaxListSize
                            << ", and 0 to " << kMaxSearchRows << " rounds";
  return success();
}

LogicalResult SearchOp::verify() {
  auto isNamed = [](Type type) {
    return llvm::all_of(shapeOf(type), [](Extent each) { return !each.isDynamic() || each.name; });
  };
  if (!Extent::isValid(getAmong()) || !llvm::all_of(getOperandTypes(), isNamed) ||
      !llvm::all_of(getResultTypes(), isNamed))
    return emitOpError("(C1) needs a name or a number for every size");
  Shape shape = shapeOf(getFound());
  if (shape.size() != 2 || shape[1].isDynamic() || !isWithin(shape[1].size, 1, kMaxListSize) ||
      shapeOf(getDistances()) != shape || !getElementTypeOrSelf(getDistances()).isF32())
    return emitOpError() << "(C2) must return f32 distances and rows, both in 1 to " << kMaxListSize
                         << " columns";
  if (getIds() && !hasRowForEach(getIds(), getRowCount(), 1))
    return emitOpError() << "(C3) needs an id for each of " << getRowCount().str() << " rows";
  if (getRanges() && shapeOf(getRanges()) != Shape{getQueryCount(), Extent::fixed(2)})
    return emitOpError("(C3) needs a range of two numbers for each query");
  if (uint64_t lanes = getLanes().value_or(1); !llvm::has_single_bit(lanes) || lanes > kWarpThreads)
    return emitOpError("lanes must be 1, 2, 4, 8, 16 or 32");
  if (!llvm::is_contained({"auto", "warp", "block"}, getTeam()))
    return emitOpError(R"(team must be "auto", "warp" or "block")");
  return verifyWalk(*this);
}

static LogicalResult verifyBody(SearchOp op, Block &body, StringRef name, Type yielded) {
  SmallVector<Type> takes(kFirstInputArgument, IntegerType::get(op.getContext(), 64));
  llvm::append_range(takes, op.getInputs().getTypes());
  if (!llvm::equal(body.getArgumentTypes(), takes) || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), TypeRange(yielded)))
    return op.emitOpError() << "(C5) " << name << " must take (" << takes << ") and yield "
                            << yielded;
  for (Operation &inner : body.without_terminator())
    if (!isa<ReadOp, AlongOp>(inner) && !isScalarOp(&inner))
      return inner.emitOpError("(C6) cannot be part of a search");
  PairAnalysis analysis(body);
  for (Operation &inner : body)
    if (auto length = PairAnalysis::lengthOf(&inner); length && length != analysis.lineLength())
      return inner.emitOpError() << "(C7) has a line of " << *length << " elements, beside one of "
                                 << analysis.lineLength();
  if (analysis.isLine(body.back().getOperand(0)))
    return op.emitOpError() << "(C7) " << name << " yields a line; combine it with gnn.along";
  return success();
}

LogicalResult SearchOp::verifyRegions() {
  mlir::Builder b(getContext());
  auto verify = [&](Region &region, StringRef name, Type yielded) {
    return region.empty() || succeeded(verifyBody(*this, region.front(), name, yielded));
  };
  return success(verify(getDistance(), "distance", b.getF32Type()) &&
                 verify(getGuide(), "guide", b.getF32Type()) &&
                 verify(getFilter(), "filter", b.getI1Type()));
}

LogicalResult FetchOp::verify() {
  Shape shape = shapeOf(getTable());
  if (getAxis() >= shape.size())
    return emitOpError() << "(C1) axis " << getAxis() << " is not an axis of the table";
  Shape ids = shapeOf(getIds());
  shape.insert(shape.erase(shape.begin() + getAxis()), ids.begin(), ids.end());
  Type wanted = tensorOf(shape, getElementTypeOrSelf(getTable()));
  return getType() == wanted ? success() : emitOpError() << "(C1) must return " << wanted;
}

LogicalResult ReadOp::verify() {
  ArrayRef<int64_t> shape = getTable().getType().getShape();
  size_t indices = getIndices().size();
  if (indices != shape.size() && (indices + 1 != shape.size() || shape.back() < 1))
    return emitOpError("(C1) needs an index for each axis, or for all but a last, static one");
  if (getType() != computeTypeOf(getTable().getType()))
    return emitOpError() << "(C2) must return " << computeTypeOf(getTable().getType());
  return success();
}

LogicalResult AlongOp::verify() {
  if (getReducer() == Reducer::Mean || !isWithin(getLength(), 1, kMaxStaticElements))
    return emitOpError("(C1) needs a length of 1 to 2^31, and cannot take a mean");
  return success();
}
