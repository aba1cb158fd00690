// Chooses which inputs of a walk to stage, and emits their stores to and loads from shared memory.

#include "EdgeScalars.h"

#include "../Builder/Warp.h"

#include "gnnc/Target/Device.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::gnn {

constexpr size_t kLeastStagedScalars = 8;
constexpr int64_t kLeastStagingLanes = 8;
/// The limit on one edge's staged scalars. With padding, the records of a thread block then fit the
/// 48 KiB of shared memory that every kernel may have.
constexpr int64_t kMaxRecordBytes = 336;

/// The column that an access of one element reads, if its row's last index is a constant.
static std::optional<int64_t> columnOf(AccessAttr at) {
  ArrayRef<AffineExpr> indices = at.getMap().getResults();
  auto last = indices.empty() ? nullptr : dyn_cast<AffineConstantExpr>(indices.back());
  return last ? std::optional(last.getValue()) : std::nullopt;
}

std::optional<EdgeScalars> EdgeScalars::of(KernelBuilder &k, AggregateOp op,
                                           const BodyAnalysis &analysis,
                                           const AggregateMemory &memory) {
  ScheduleAttr schedule = op.getScheduleAttr();
  int64_t lanes = schedule.getLanes();
  Shape space = op.getSpaceShape();
  // Every lane must stay to stage an edge, but a lane that holds no columns exits early. All stay
  // if the kernel reduces across lanes, or if the columns divide evenly among them.
  bool lanesStay = !analysis.combinedSets().empty() ||
                   (space.size() == 2 &&
                    space[1].size % (lanes * schedule.getRepeats() * schedule.getVector()) == 0);
  auto isPlainSum = [](AccumulateOp each) { return each.getReducer() == Reducer::Sum; };
  if (!k.onGpu() || !memory.graph || isa<ScanOp>(op->getParentOp()) || analysis.hasProducts() ||
      lanes < kLeastStagingLanes || kWarpThreads % lanes != 0 || !lanesStay ||
      !llvm::all_of(op.getOps<AccumulateOp>(), isPlainSum))
    return std::nullopt;

  EdgeScalars scalars(k, op, memory);
  DenseMap<Value, size_t> tensors;
  for (BlockArgument input : op.getBody()->getArguments()) {
    Type type = input.getType();
    if (analysis.phase(input) != Phase::During || analysis.axes(input) != 0 ||
        !isa<FloatType>(type) || memory.inputs[input.getArgNumber()].element != type ||
        (scalars.element && scalars.element != type) ||
        std::ssize(scalars.inputs) * elementBytes(type) == kMaxRecordBytes)
      continue;
    scalars.element = type;
    scalars.inputs.push_back(input);
    tensors.try_emplace(op.getInputs()[input.getArgNumber()], tensors.size());
  }
  if (scalars.inputs.size() < kLeastStagedScalars)
    return std::nullopt;

  auto order = [&](BlockArgument input) {
    AccessAttr at = op.getRead(input.getArgNumber());
    return std::tuple(tensors.at(op.getInputs()[input.getArgNumber()]), at.getPlace(), columnOf(at),
                      input.getArgNumber());
  };
  llvm::sort(scalars.inputs, [&](auto a, auto b) { return order(a) < order(b); });
  scalars.width = Device::kAccessBytes / elementBytes(scalars.element);
  // With an odd pitch, adjacent lanes write to different banks of shared memory.
  scalars.pitch = llvm::divideCeilSigned(std::ssize(scalars.inputs), scalars.width) | 1;
  scalars.records =
      k.sharedMemory(scalars.element, KernelBuilder::kBlockThreads * scalars.pitch * scalars.width);
  scalars.pairs = k.sharedMemory(scalars.indexType(), KernelBuilder::kBlockThreads * 2);
  return scalars;
}

Type EdgeScalars::indexType() const { return AggregateOp(op).getGraph().getType().getIndexType(); }

Value EdgeScalars::addressOfPair(Index thread) const {
  Builder &b = k->ops();
  return LLVM::GEPOp::create(b, pairs.getType(), indexType(), pairs,
                             ValueRange((thread * 2).value(b)));
}

/// How many inputs, from `first` on, one load can fetch: `width` if they are aligned adjacent
/// columns of one row, and otherwise 1.
int64_t EdgeScalars::adjacentFrom(size_t first) const {
  AggregateOp kernel = op;
  unsigned number = inputs[first].getArgNumber();
  AccessAttr start = kernel.getRead(number);
  std::optional<int64_t> column = columnOf(start);
  auto follows = [&](int64_t distance) {
    unsigned other = inputs[first + distance].getArgNumber();
    AccessAttr at = kernel.getRead(other);
    return kernel.getInputs()[other] == kernel.getInputs()[number] &&
           at.getPlace() == start.getPlace() && columnOf(at) == *column + distance &&
           at.getMap().getResults().drop_back() == start.getMap().getResults().drop_back();
  };
  bool isWhole = column && *column % width == 0 && first + width <= inputs.size() &&
                 llvm::all_of(llvm::seq(width), follows);
  return isWhole ? width : 1;
}

Value EdgeScalars::addressOf(Index thread, int64_t vector) const {
  Builder &b = k->ops();
  Value position = ((thread * pitch + vector) * width).value(b);
  return LLVM::GEPOp::create(b, records.getType(), element, records, ValueRange(position));
}

void EdgeScalars::sync() const {
  NVVM::SyncWarpOp::create(k->ops(),
                           membersOfGroup(*k, AggregateOp(op).getScheduleAttr().getLanes()));
}

void EdgeScalars::stage(Index first, Index id, Index neighbour) {
  batchBegin = first;
  Values record;
  while (record.size() < inputs.size()) {
    unsigned number = inputs[record.size()].getArgNumber();
    int64_t count = adjacentFrom(record.size());
    AccessAttr at = op.getRead(number);
    SmallVector<AffineExpr> indices(at.getMap().getResults());
    if (count > 1)
      indices.back() = indices.back() + k->ops().getAffineDimExpr(1);
    Buffer buffer(*k, memory->inputs[number], AffineMap::get(2, 0, indices, op.getContext()),
                  /*writable=*/false);
    Index row = at.getPlace() == Place::Edge ? id : neighbour;
    record.append(k->elementsOf(buffer.load({{row, 0}, count, count})));
  }
  record.resize(llvm::alignTo(record.size(), width), record.back());

  sync();
  Index thread = k->threadId();
  for (int64_t vector : llvm::seq(std::ssize(record) / width)) {
    Value contents = k->vectorFrom(ArrayRef(record).slice(vector * width, width));
    LLVM::StoreOp::create(k->ops(), contents, addressOf(thread, vector), Device::kAccessBytes);
  }
  Value pair = k->vectorFrom({k->fromIndex(id, indexType()), k->fromIndex(neighbour, indexType())});
  LLVM::StoreOp::create(k->ops(), pair, addressOfPair(thread), 2 * elementBytes(indexType()));
  sync();
}

Edge EdgeScalars::load(Index position) const {
  int64_t lanes = AggregateOp(op).getScheduleAttr().getLanes();
  Index firstLane = k->threadId() / lanes * lanes;
  Index thread = firstLane + (position - batchBegin);
  Values record;
  for (int64_t vector = 0; record.size() < inputs.size(); ++vector)
    record.append(
        k->elementsOf(LLVM::LoadOp::create(k->ops(), KernelBuilder::vectorOf(element, width),
                                           addressOf(thread, vector), Device::kAccessBytes)));
  Value pair = LLVM::LoadOp::create(k->ops(), KernelBuilder::vectorOf(indexType(), 2),
                                    addressOfPair(thread), 2 * elementBytes(indexType()));
  Edge edge;
  edge.id = k->toIndex(k->extract(pair, 0));
  edge.neighbour = k->toIndex(k->extract(pair, 1));
  for (auto [input, scalar] : llvm::zip(inputs, record))
    edge.values[input] = {scalar};
  return edge;
}

} // namespace mlir::gnn
