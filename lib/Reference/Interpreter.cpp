#include "gnnc/Reference/Interpreter.h"

#include "Search.h"

#include "base/Stopping.h"
#include "gnnc/Dialect/GNN/IR/Cudnn.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <map>

namespace mlir::gnn::reference {
namespace {

using Point = SmallVector<int64_t, kMaxRank>;

Point with(Point point, uint64_t axis, int64_t coordinate) {
  point[axis] = coordinate;
  return point;
}

int64_t endOf(const Edge &edge, End end) { return end == End::Src ? edge.src : edge.dst; }

struct Array {
  Point shape;
  Tensor elements;

  Scalar &operator[](ArrayRef<int64_t> point) {
    int64_t position = 0;
    for (auto [coordinate, size] : llvm::zip_equal(point, shape))
      position = position * size + coordinate;
    return elements[position];
  }

  /// The array as a matrix, whose rows are all axes but the last.
  int64_t rows() const { return llvm::product_of(ArrayRef(shape).drop_back()); }
  Scalar &at(int64_t row, int64_t column) { return elements[row * shape.back() + column]; }

  /// The element that broadcasting along `axes` puts at `point`.
  Scalar broadcastTo(ArrayRef<int64_t> point, ArrayRef<int64_t> axes) {
    int64_t position = 0;
    for (auto [size, axis] : llvm::zip_equal(shape, axes))
      position = position * size + (size == 1 ? 0 : point[axis]);
    return elements[position];
  }
};

void forEachPoint(const Point &shape, function_ref<void(const Point &)> visit) {
  Point point(shape.size(), 0);
  for (int64_t remaining = llvm::product_of(shape); remaining > 0 && !gnnc::shouldStop();
       --remaining) {
    visit(point);
    for (size_t axis : llvm::reverse(llvm::seq(shape.size()))) {
      if (++point[axis] < shape[axis])
        break;
      point[axis] = 0;
    }
  }
}

/// The sum or the extreme of the terms that it has been given, which starts as 0.
class Reduction {
public:
  Reduction(Reducer reducer, Value result)
      : reducer(reducer), type(getElementTypeOrSelf(result)), isReal(isFloat(result)) {}

  /// Returns whether `term` is the new extreme.
  bool absorb(Scalar &total, Scalar term, bool isFirst) const {
    if (picksOne(reducer)) {
      bool wins =
          isFirst || (isReal ? beats(term.real, total.real) : beats(term.integer, total.integer));
      total = wins ? term : total;
      return wins;
    }
    if (isReal)
      total.real += term.real;
    else
      total.integer = llvm::SignExtend64(static_cast<uint64_t>(total.integer) + term.integer,
                                         type.getIntOrFloatBitWidth());
    return false;
  }

  void addProduct(Scalar &total, Scalar a, Scalar b) const {
    Scalar term =
        isReal
            ? Scalar{.real = a.real * b.real}
            : Scalar{.integer = static_cast<int64_t>(static_cast<uint64_t>(a.integer) * b.integer)};
    absorb(total, term, /*isFirst=*/false);
  }

  bool ties(Scalar a, Scalar b) const { return isReal ? a.real == b.real : a.integer == b.integer; }

private:
  template <typename Number>
  bool beats(Number challenger, Number holder) const {
    return (reducer == Reducer::Max ? challenger > holder : challenger < holder) ||
           (std::isnan(challenger) && !std::isnan(holder));
  }

  Reducer reducer;
  Type type;
  bool isReal;
};

class Interpreter {
public:
  explicit Interpreter(llvm::StringMap<int64_t> sizes) : sizes(std::move(sizes)) {}

  void bind(Value value, Argument argument) {
    if (auto *graph = std::get_if<Graph>(&argument))
      graphs[value] = std::move(*graph);
    else
      at(value).elements = std::get<Tensor>(std::move(argument));
  }

  /// A result starts as zeros.
  Array &at(Value value) {
    auto [entry, isNew] = arrays.try_emplace(value.getAsOpaquePointer());
    Array &array = entry->second;
    if (isNew) {
      for (Extent extent : shapeOf(value))
        array.shape.push_back(sizeOf(extent));
      array.elements.resize(llvm::product_of(array.shape));
    }
    return array;
  }

  void run(GatherOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    for (const Edge &edge : graphs[op.getGraph()])
      forEachPoint(with(result.shape, op.getAxis(), 1), [&](const Point &point) {
        result[with(point, op.getAxis(), edge.id)] =
            input[with(point, op.getAxis(), endOf(edge, op.getEnd()))];
      });
  }

  void run(ReduceOp op) {
    Array &input = at(op.getInput()), &result = at(op.getResult());
    uint64_t axis = op.getAxis();
    auto edgesOf = edgesByNode(op.getGraph(), op.getEnd());
    Reduction reduction(op.getReducer(), op.getResult());
    forEachPoint(result.shape, [&](const Point &point) {
      const std::vector<int64_t> &edges = edgesOf[point[axis]];
      auto message = [&](int64_t edge) { return input[with(point, axis, edge)]; };
      Scalar &total = result[point];
      int64_t winner = -1;
      for (int64_t edge : edges)
        if (reduction.absorb(total, message(edge), winner < 0))
          winner = edge;
      if (op.getReducer() == Reducer::Mean && !edges.empty())
        total.real /= static_cast<double>(edges.size());
      if (op.getSharing())
        winner = llvm::count_if(edges,
                                [&](int64_t edge) { return reduction.ties(message(edge), total); });
      if (op.getWinners())
        at(op.getWinners())[point].integer = winner;
    });
  }

  void run(EdgeSoftmaxOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    uint64_t axis = op.getAxis();
    for (const auto &[node, edges] : edgesByNode(op.getGraph(), op.getEnd()))
      forEachPoint(with(result.shape, axis, 1), [&](const Point &point) {
        auto score = [&](int64_t edge) { return input[with(point, axis, edge)].real; };
        double peak = std::numeric_limits<double>::lowest(), total = 0;
        for (int64_t edge : edges)
          peak = std::max(peak, score(edge));
        for (int64_t edge : edges)
          total += std::exp(score(edge) - peak);
        for (int64_t edge : edges)
          result[with(point, axis, edge)].real =
              total == 0 ? 0 : std::exp(score(edge) - peak) / total;
      });
  }

  void run(DegreeOp op) {
    for (const Edge &edge : graphs[op.getGraph()])
      ++at(op)[endOf(edge, op.getEnd())].integer;
  }

  void run(IotaOp op) {
    for (auto [position, element] : llvm::enumerate(at(op).elements))
      element.integer = static_cast<int64_t>(position);
  }

  /// For the ops that change no element, nor their order.
  void copy(Operation *op) { at(op->getResult(0)).elements = at(op->getOperand(0)).elements; }

  void run(RegroupOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    std::copy_n(input.elements.begin(), std::min(input.elements.size(), result.elements.size()),
                result.elements.begin());
  }

  void run(ResizeOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    forEachPoint(result.shape, [&](const Point &point) {
      if (point[op.getAxis()] < input.shape[op.getAxis()])
        result[point] = input[point];
    });
  }

  void run(MapOp op) {
    Array &result = at(op);
    auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value operand) {
      return std::pair(&at(operand),
                       trailingAxes(std::ssize(at(operand).shape), std::ssize(result.shape)));
    });
    forEachPoint(result.shape, [&](const Point &point) {
      SmallVector<Scalar> elements;
      for (const auto &[input, axes] : inputs)
        elements.push_back(input->broadcastTo(point, axes));
      result[point] = evaluateBody(*op.getBody(), elements);
    });
  }

  void run(BroadcastOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    forEachPoint(result.shape, [&](const Point &point) {
      result[point] = input.broadcastTo(point, op.getAxes());
    });
  }

  void run(CollapseOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    Reduction reduction(op.getReducer(), op);
    forEachPoint(input.shape, [&](const Point &point) {
      Point kept = point;
      for (int64_t axis : llvm::reverse(op.getAxes()))
        kept.erase(kept.begin() + axis);
      bool isFirst = llvm::all_of(op.getAxes(), [&](int64_t axis) { return point[axis] == 0; });
      reduction.absorb(result[kept], input[point], isFirst);
    });
  }

  void run(SliceOp op) {
    Array &input = at(op.getInput()), &result = at(op);
    auto start = static_cast<int64_t>(op.getStart());
    forEachPoint(result.shape, [&](const Point &point) {
      result[point] = input[with(point, op.getAxis(), start + point[op.getAxis()])];
    });
  }

  void run(ConcatOp op) {
    Array &result = at(op);
    int64_t start = 0;
    for (Value operand : op.getInputs()) {
      Array &input = at(operand);
      forEachPoint(input.shape, [&](const Point &point) {
        result[with(point, op.getAxis(), start + point[op.getAxis()])] = input[point];
      });
      start += input.shape[op.getAxis()];
    }
  }

  void run(LinearOp op) {
    Array &input = at(op.getInput()), &weight = at(op.getWeight()), &result = at(op);
    int64_t depth = input.shape.back(), columns = result.shape.back();
    bool transposed = op.getTransposed();
    Reduction sum(Reducer::Sum, op);
    for (int64_t row = 0; row < input.rows() && !gnnc::shouldStop(); ++row)
      for (int64_t m : llvm::seq(columns))
        for (int64_t k : llvm::seq(depth))
          sum.addProduct(result.at(row, m), input.at(row, k),
                         transposed ? weight.at(m, k) : weight.at(k, m));
  }

  void run(OuterSumOp op) {
    Array &lhs = at(op.getLhs()), &rhs = at(op.getRhs()), &result = at(op);
    Reduction sum(Reducer::Sum, op);
    for (int64_t row = 0; row < lhs.rows() && !gnnc::shouldStop(); ++row)
      for (int64_t k : llvm::seq(lhs.shape.back()))
        for (int64_t m : llvm::seq(rhs.shape.back()))
          sum.addProduct(result.at(k, m), lhs.at(row, k), rhs.at(row, m));
  }

  void run(SearchOp op) {
    interpretSearch(op, sizeOf(op.getRowCount()),
                    [&](Value tensor) { return Operand{at(tensor).shape, at(tensor).elements}; });
  }

  void run(ScanOp op) {
    int64_t steps = sizeOf(Extent::of(op.getLength())), rounds = sizeOf(op.getRounds());
    int64_t longestRun = op.getRun() && rounds > 0 ? llvm::divideCeilSigned(steps, rounds) : 1;
    for (auto [initial, last] : llvm::zip(op.getCarries(), op.getResults()))
      at(last).elements = at(initial).elements;

    for (int64_t round = 0; round < rounds && !gnnc::shouldStop(); ++round) {
      int64_t position = op.getReverse() ? rounds - 1 - round : round;
      int64_t first = std::min(position * longestRun, steps);
      Interpreter body(sizes);
      if (op.getRun())
        body.sizes[op.getRunAttr()] = std::min(longestRun, steps - first);
      DenseMap<Value, int64_t> firstEdges;
      for (BlockArgument slice : op.getSliceArguments())
        if (Value whole = op.getOuter(slice); isSnapshots(whole.getType()))
          firstEdges[whole] = body.takeSnapshot(slice, graphs[whole], position);
      auto startOf = [&](Value part, Value whole) {
        Array &array = at(whole);
        bool isRun = shapeOf(part).size() == array.shape.size();
        Value packing = op.getPacking(whole.getType());
        int64_t row = packing ? firstEdges[packing] : isRun ? first : position;
        return array.elements.begin() + row * llvm::product_of(ArrayRef(array.shape).drop_front());
      };

      for (BlockArgument argument : op.getBody()->getArguments()) {
        Value outer =
            op.isCarry(argument) ? op.getResult(argument.getArgNumber()) : op.getOuter(argument);
        if (isa<CscGraphType>(outer.getType())) {
          if (op.isInvariant(argument))
            body.graphs[argument] = graphs[outer];
          continue;
        }
        Tensor &elements = body.at(argument).elements;
        std::copy_n(op.isSlice(argument) ? startOf(argument, outer) : at(outer).elements.begin(),
                    elements.size(), elements.begin());
      }
      body.run(*op.getBody());
      for (auto [next, last] : llvm::zip(op.getNext(), op.getResults()))
        at(last).elements = body.at(next).elements;
      for (auto [part, stack] : llvm::zip_equal(op.getStacked(), op.getStacks()))
        llvm::copy(body.at(part).elements, startOf(part, stack));
    }
  }

  void run(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (gnnc::shouldStop())
        return;
      TypeSwitch<Operation *>(&op)
          .Case<GatherOp, ReduceOp, EdgeSoftmaxOp, DegreeOp, IotaOp, MapOp, BroadcastOp, CollapseOp,
                RegroupOp, ResizeOp, SliceOp, ConcatOp, LinearOp, OuterSumOp, ScanOp, SearchOp>(
              [&](auto op) { run(op); })
          .Case<ReshapeOp, StopGradientOp, VariableOp>([&](auto op) { copy(op); });
    }
  }

private:
  int64_t sizeOf(Extent extent) const {
    return extent.isDynamic() ? sizes.lookup(extent.name) : extent.size;
  }

  /// Binds `graph` to one of `snapshots`, and returns how many edges those before it have.
  int64_t takeSnapshot(Value graph, const Graph &snapshots, int64_t position) {
    Shape counts = shapeOf(graph);
    int64_t offsets = sizeOf(counts[kDstAxis]) + 1;
    auto startOf = [&](int64_t step) {
      return llvm::partition_point(snapshots, [&](Edge edge) { return edge.dst < step * offsets; });
    };
    Graph &edges = graphs[graph] = Graph(startOf(position), startOf(position + 1));
    for (Edge &edge : edges)
      edge.dst %= offsets;
    sizes[counts[kEdgeAxis].name] = std::ssize(edges);
    return startOf(position) - snapshots.begin();
  }

  std::map<int64_t, std::vector<int64_t>> edgesByNode(Value graph, End end) {
    std::map<int64_t, std::vector<int64_t>> edgesOf;
    for (const Edge &edge : graphs[graph])
      edgesOf[endOf(edge, end)].push_back(edge.id);
    return edgesOf;
  }

  llvm::StringMap<int64_t> sizes;
  /// A map that never moves its entries.
  std::map<void *, Array> arrays;
  DenseMap<Value, Graph> graphs;
};

} // namespace

FailureOr<std::vector<Tensor>> interpret(func::FuncOp function,
                                         const llvm::StringMap<int64_t> &sizes,
                                         std::vector<Argument> arguments) {
  Interpreter interpreter(sizes);
  for (auto [value, argument] : llvm::zip_equal(function.getArguments(), arguments))
    if (!value.use_empty())
      interpreter.bind(value, std::move(argument));

  for (Block *block : blocksOf(function))
    for (Operation &op : block->without_terminator())
      if (!isa<TiedAxesOpInterface>(op) || isa<GradientOp>(op) || isCudnnCall(&op))
        return op.emitOpError("cannot be interpreted; the reference runs only unfused ops");
  WalkResult externs = function.walk([](ExternOp op) -> WalkResult {
    return op.emitError() << "the CUDA function " << op.getCallee() << " cannot be interpreted";
  });
  if (externs.wasInterrupted())
    return failure();
  interpreter.run(function.front());
  if (gnnc::shouldStop())
    return failure();

  std::vector<Tensor> results;
  for (Value result : function.front().getTerminator()->getOperands())
    results.push_back(interpreter.at(result).elements);
  return results;
}

} // namespace mlir::gnn::reference
