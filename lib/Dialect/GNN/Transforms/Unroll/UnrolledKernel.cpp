#include "UnrolledKernel.h"

#include "../Fusion/KernelDraft.h"

#include "gnnc/Dialect/GNN/IR/WalkForm.h"
#include "gnnc/Target/Device.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

#include <map>
#include <numeric>

namespace mlir::gnn {

Value buildFlattened(Builder &b, Value rows) {
  Shape shape = shapeOf(rows);
  return buildReshape(b, rows, {shape[0], Extent::fixed(staticElements(shape))});
}

Value buildTransposedRows(Builder &b, Value matrix, int64_t leading) {
  Extent rows = shapeOf(matrix)[0], first = Extent::fixed(leading),
         second = Extent::fixed(widthOf(matrix) / leading);
  if (first.isOne() || second.isOne())
    return matrix;
  Value split = buildReshape(b, matrix, {rows, first, second});
  return buildFlattened(
      b, BroadcastOp::create(b, tensorOf({rows, second, first}, getElementTypeOrSelf(matrix)),
                             split, ArrayRef<int64_t>{0, 2, 1}));
}

namespace {

/// The most channels that a thread takes at once.
constexpr int64_t kMaxChannels = 4;
/// The registers that a thread may fill with more channels or edges: three blocks still fit.
constexpr int64_t kSpareRegisters = 168;
/// A second channel is worth nearly all registers where it shares most of its loads with the first.
constexpr int64_t kRegistersIfShared = 240;
/// Left free when blocks are fitted to a multiprocessor, since the count is an estimate.
constexpr int64_t kRegisterMargin = 8;

class UnrolledKernel {
public:
  UnrolledKernel(Builder &b, const KernelSource &source, const Group &group)
      : b(b), source(source), group(group), first(source.outputs[group.outputs.front()]) {
    auto yielded =
        llvm::map_to_vector(group.outputs, [&](size_t at) { return outputAt(at).scalar; });
    ops = coneOf(yielded);
    auto note = [&](Value value) {
      if (auto argument = dyn_cast<BlockArgument>(value))
        arguments.insert(argument);
    };
    llvm::for_each(yielded, note);
    for (Operation *op : ops)
      llvm::for_each(op->getOperands(), note);
    chooseEnd();
    chooseThreads();
  }

  void build(Written &written) {
    Shape space = {first.rows};
    if (inner < first.count)
      space.push_back(Extent::fixed(first.count / inner));
    if (inner > 1)
      space.push_back(Extent::fixed(inner));
    KernelDraft kernel(b.getLoc(), space);
    if (end)
      kernel.walk(graph(), *end);
    for (BlockArgument argument : arguments)
      scalars.map(argument, read(kernel, source.scalars.readOf(argument)));
    for (Operation *op : ops)
      kernel.body().clone(*op, scalars);

    SmallVector<size_t> plain;
    std::map<size_t, SmallVector<Value>> sums;
    for (size_t index : group.outputs) {
      const Output &output = outputAt(index);
      if (outletOf(output).kind != Outlet::Summed) {
        writeChannels(kernel, output);
        plain.push_back(index);
        continue;
      }
      SmallVector<Value> &elements = sums[output.outlet];
      elements.resize(staticElements(shapeOf(outletOf(output).tensor)));
      Value &total = elements[output.element], term = scalars.lookup(output.scalar);
      total = total ? arith::AddFOp::create(kernel.body(), total, term) : term;
    }
    for (const auto &[outlet, elements] : sums)
      for (Value total : elements)
        writeSum(kernel, total, computeTypeOf(source.outlets[outlet].tensor.getType()));

    AggregateOp op = kernel.finish(b);
    op.setScheduleAttr(schedule());
    ValueRange results = op.getResults();
    for (auto [index, result] : llvm::zip(plain, results))
      written.channels[index] = buildFlattened(b, result);
    results = results.drop_front(plain.size());
    for (const auto &[outlet, elements] : sums) {
      Value parts = buildConcat(b, results.take_front(elements.size()), 2);
      written.terms[outlet].push_back(
          buildCollapse(b, Reducer::Sum, parts, {1}, getElementTypeOrSelf(parts)));
      results = results.drop_front(elements.size());
    }
  }

private:
  const Output &outputAt(size_t index) const { return source.outputs[index]; }
  const Outlet &outletOf(const Output &output) const { return source.outlets[output.outlet]; }
  Value graph() const { return graphOfRows(rowsOf(outletOf(first))); }

  /// Without a reduction, a walk holds the end from which it reads more.
  void chooseEnd() {
    auto readsAt = [&](Place place) {
      return llvm::sum_of(llvm::map_range(arguments, [&](BlockArgument argument) -> int64_t {
        const Read &read = source.scalars.readOf(argument);
        return read.place == place ? read.channels.count : 0;
      }));
    };
    int64_t sources = readsAt(Place::Src), destinations = readsAt(Place::Dst);
    end = group.end;
    bool hasTotal = llvm::any_of(
        group.outputs, [&](size_t at) { return outletOf(outputAt(at)).kind == Outlet::Total; });
    if (!end && (hasTotal || sources + destinations > 0))
      end = sources > destinations ? End::Src : End::Dst;
  }

  /// Lanes sum by shuffles, so with sums each warp takes its own part of the channels. A CPU takes
  /// one vector at a time, since it has too few registers even for that.
  void chooseThreads() {
    int64_t bytes = elementBytes(first.scalar.getType()), together = 0;
    if (source.target.hasGpuKernels()) {
      vector = std::gcd(first.count, std::min(Device::kAccessBytes / bytes, kMaxChannels));
      const RegisterCount &count = group.registers;
      bool sharesMost = count.loadedOnce > 2 * count.loadedOfEach;
      while (vector > 1 && count.with(vector, 1) >
                               (sharesMost && vector == 2 ? kRegistersIfShared : kSpareRegisters))
        vector /= 2;
      together = vector * kWarpThreads;
    } else {
      together = vector = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
          std::min(first.count, source.target.hostVectorBytes() / std::max<int64_t>(bytes, 4))));
    }
    hasSums = llvm::any_of(
        group.outputs, [&](size_t at) { return outletOf(outputAt(at)).kind == Outlet::Summed; });
    inner = hasSums && first.count > kWarpThreads ? std::gcd(first.count, together) : first.count;
  }

  ScheduleAttr schedule() const {
    if (!source.target.hasGpuKernels())
      return ScheduleAttr::get(b.getContext(), vector, 1, 1, 1, 1, 0, 0);
    int64_t vectors = first.count / vector, lanes = vectors;
    if (hasSums)
      lanes = static_cast<int64_t>(llvm::PowerOf2Ceil(inner / vector));
    else if (vectors > kWarpThreads)
      lanes = std::gcd(vectors, kWarpThreads);
    int64_t portions = hasSums ? first.count / inner : vectors / lanes;
    int64_t unroll = end && group.registers.with(vector, 2) <= kSpareRegisters ? 2 : 1;
    int64_t fitting = Device::kRegisters / kWalkBlockThreads /
                      (group.registers.with(vector, unroll) + kRegisterMargin);
    return ScheduleAttr::get(b.getContext(), vector, 1, lanes, portions, unroll,
                             std::clamp<int64_t>(fitting, 2, 8), 0);
  }

  AffineExpr dim(int64_t position) const { return b.getAffineDimExpr(position); }
  AffineExpr outerIndex() const {
    return inner < first.count ? dim(1) : b.getAffineConstantExpr(0);
  }
  AffineExpr innerIndex() const {
    return inner > 1 ? dim(inner < first.count ? 2 : 1) : b.getAffineConstantExpr(0);
  }
  AccessAttr at(Place place, ArrayRef<AffineExpr> indices) const {
    return AccessAttr::get(b.getContext(), place,
                           AffineMap::get(kMaxSpaceRank, 0, indices, b.getContext()));
  }

  Value read(KernelDraft &kernel, const Read &read) {
    AffineExpr channel = outerIndex() * inner + innerIndex();
    // The last channel's components may be cut short, as where a row is a part of a longer one.
    bool hasPlanes =
        read.channels.stride > 1 && read.channels.varies() &&
        read.channels.stride * read.channels.count <= staticElements(shapeOf(read.tensor));
    if (end && read.place == placeOf(opposite(*end)) && hasPlanes) {
      auto [planes, plane] = planesOf(read);
      return kernel.read(planes, at(read.place, {dim(0), channel + plane * first.count}));
    }
    SmallVector<AffineExpr> indices;
    for (auto [axis, extent] : llvm::enumerate(shapeOf(read.tensor))) {
      int64_t step = static_cast<int64_t>(axis) == read.point.axis ? read.point.step : 0;
      indices.push_back(extent.isDynamic() ? dim(0) : channel * step + read.point.index[axis]);
    }
    if (read.place != Place::All || !read.channels.varies() ||
        read.point.axis + 1 == std::ssize(indices))
      return kernel.read(read.tensor, at(read.place, indices));

    // Every node loads the weights again, so they are read from a copy with the channels last.
    Shape shape = shapeOf(read.tensor);
    SmallVector<int64_t> axes = llvm::to_vector(llvm::seq<int64_t>(std::ssize(shape)));
    std::swap(shape[read.point.axis], shape.back());
    std::swap(axes[read.point.axis], axes.back());
    std::swap(indices[read.point.axis], indices.back());
    Value &turned = copies[{read.tensor, read.point.axis, 0}];
    if (!turned)
      turned = BroadcastOp::create(b, tensorOf(shape, getElementTypeOrSelf(read.tensor)),
                                   read.tensor, axes);
    return kernel.read(turned, at(Place::All, indices));
  }

  /// Channels that lie apart are gathered from a copy in which they are adjacent. This gives the
  /// copy of all that are interleaved with those of `read`, and their place among those.
  std::pair<Value, int64_t> planesOf(const Read &read) {
    auto [offset, stride, count] = read.channels;
    // A copy begins at the first channels that this kernel reads.
    SmallVector<int64_t> offsets;
    for (BlockArgument argument : arguments)
      if (const Read &other = source.scalars.readOf(argument);
          other.tensor == read.tensor && other.channels.stride == stride)
        offsets.push_back(other.channels.offset);
    llvm::sort(offsets);
    int64_t start = offsets.front();
    for (int64_t next : offsets)
      start = next <= offset && next >= start + stride ? next : start;
    start = std::min(start, staticElements(shapeOf(read.tensor)) - stride * count);
    Value &planes = copies[{read.tensor, start, stride}];
    if (!planes)
      planes = buildTransposedRows(
          b, buildSlice(b, buildFlattened(b, read.tensor), 1, start, stride * count), count);
    return {planes, offset - start};
  }

  void writeChannels(KernelDraft &kernel, const Output &output) {
    const Outlet &outlet = outletOf(output);
    Value scalar = scalars.lookup(output.scalar);
    if (outlet.sumsEdges())
      scalar = AccumulateOp::create(kernel.body(), scalar.getType(), Type(), Reducer::Sum, scalar,
                                    Value())
                   .getResult();
    bool isOfAll = outlet.kind == Outlet::Total;
    // The mark keeps CSE from taking it for a node's sum of the same terms.
    if (isOfAll)
      scalar.getDefiningOp()->setAttr(kTotalAttr, b.getUnitAttr());
    Extent rows = isOfAll      ? Extent::fixed(1)
                  : output.end ? shapeOf(graph())[nodeAxis(*output.end)]
                               : output.rows;
    Place place = isOfAll ? Place::All : output.end ? placeOf(*output.end) : Place::Row;
    Shape shape = {rows, Extent::fixed(first.count / inner), Extent::fixed(inner)};
    kernel.write(
        scalar, tensorOf(shape, writtenTypeOf(outlet)),
        at(place, {isOfAll ? b.getAffineConstantExpr(0) : dim(0), outerIndex(), innerIndex()}));
  }

  void writeSum(KernelDraft &kernel, Value total, Type type) {
    total = total ? total : buildFloat(kernel.body(), type, 0);
    if (inner > 1)
      total = AcrossOp::create(kernel.body(), type, Reducer::Sum, total,
                               ArrayRef<int64_t>{std::ssize(kernel.space()) - 1});
    Shape shape = {first.rows, Extent::fixed(first.count / inner), Extent::fixed(1)};
    kernel.write(total, tensorOf(shape, type),
                 at(Place::Row, {dim(0), outerIndex(), b.getAffineConstantExpr(0)}));
  }

  Builder &b;
  const KernelSource &source;
  const Group &group;
  const Output &first;
  SmallVector<Operation *> ops;
  SetVector<BlockArgument> arguments;
  IRMapping scalars;
  DenseMap<std::tuple<Value, int64_t, int64_t>, Value> copies;
  std::optional<End> end;
  /// A thread's channels, and those of the threads that sum together.
  int64_t vector = 1, inner = 1;
  bool hasSums = false;
};

} // namespace

void buildUnrolledKernel(Builder &b, const KernelSource &source, const Group &group,
                         Written &written) {
  UnrolledKernel(b, source, group).build(written);
}

} // namespace mlir::gnn
