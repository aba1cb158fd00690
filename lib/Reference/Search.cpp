// `gnn.search`, as its description reads.

#include "Search.h"

#include "base/Stopping.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace mlir::gnn::reference {
namespace {

/// A distance and a row, in the order of ranking.
using Ranking = std::set<std::pair<float, int64_t>>;
using Listed = std::vector<Ranking::value_type>;

class Searcher {
public:
  Searcher(SearchOp op, int64_t rows, function_ref<Operand(Value)> at, int64_t query)
      : op(op), rows(std::min(rows, kMaxSearchRows)), at(at), query(query) {}

  Ranking search() {
    for (int64_t size : op.getListSizes()) {
      Listed passed = walk(size, op.getGuide().empty() ? op.getDistance() : op.getGuide());
      auto ranked = ArrayRef(passed).take_front(op.getReranked(size));
      if (op.getCareful() && passed.size() >= op.getQuorum() && !separates(ranked)) {
        if (!separates(passed))
          passed = walk(size, op.getDistance());
        ranked = passed;
      }
      if (passed.size() < op.getQuorum())
        continue;
      Ranking best;
      for (auto [guide, row] : ranked)
        meet(best, op.getWanted(), op.getDistance(), row);
      return best;
    }
    int64_t begin = 0, end = rows;
    if (op.getRanges()) {
      begin = std::max(begin, rowOf(op.getRanges(), query)[0].integer);
      end = std::min(end, rowOf(op.getRanges(), query)[1].integer);
    }
    Ranking best;
    for (int64_t row = begin; row < end; ++row)
      if (passes(row))
        meet(best, op.getWanted(), op.getDistance(), row);
    return best;
  }

private:
  /// A value of a body: one element, or all of a line.
  using Elements = SmallVector<Scalar, 1>;

  static Scalar elementOf(const Elements &value, size_t at) { return value[at % value.size()]; }

  ArrayRef<Scalar> rowOf(Value matrix, int64_t row) {
    Operand whole = at(matrix);
    return whole.shape.size() == 1 ? whole.elements
                                   : whole.elements.slice(row * whole.shape[1], whole.shape[1]);
  }

  Scalar read(ReadOp read, ArrayRef<Scalar> indices, int64_t position) {
    unsigned input = cast<BlockArgument>(read.getTable()).getArgNumber() - kFirstInputArgument;
    Operand table = at(op.getInputs()[input]);
    int64_t flat = 0;
    for (auto [axis, size] : llvm::enumerate(table.shape)) {
      int64_t index = axis < indices.size() ? indices[axis].integer : position;
      if (index < -size || index >= size)
        return {};
      flat = flat * size + (index < 0 ? index + size : index);
    }
    return table.elements[flat];
  }

  static Scalar combine(AlongOp along, const Elements &line) {
    auto fold = [&](auto member) {
      auto total = line[0].*member;
      for (size_t at = 1; at < along.getLength(); ++at) {
        auto term = elementOf(line, at).*member;
        if (along.getReducer() == Reducer::Sum)
          total = plus(total, term);
        else if (std::isnan(term) ||
                 (along.getReducer() == Reducer::Max ? term > total : term < total))
          total = term;
      }
      return total;
    };
    if (isFloat(along))
      return {.real = fold(&Scalar::real)};
    int64_t total = fold(&Scalar::integer);
    return {.integer = llvm::SignExtend64(total, along.getType().getIntOrFloatBitWidth())};
  }

  static double plus(double a, double b) { return a + b; }
  static int64_t plus(int64_t a, int64_t b) {
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  }

  Scalar evaluate(Region &region, int64_t row) {
    Block &body = region.front();
    DenseMap<Value, Elements> values = {{body.getArgument(kQueryArgument), {{.integer = query}}},
                                        {body.getArgument(kRowArgument), {{.integer = row}}}};
    for (Operation &inner : body.without_terminator()) {
      Elements result;
      auto reading = dyn_cast<ReadOp>(inner);
      auto operands = llvm::map_to_vector(inner.getOperands().drop_front(reading ? 1 : 0),
                                          [&](Value operand) { return &values.at(operand); });
      size_t length = PairAnalysis::lengthOf(&inner).value_or(1);
      for (const Elements *operand : operands)
        length = std::max(length, operand->size());
      if (auto along = dyn_cast<AlongOp>(inner))
        result = {combine(along, *operands[0])};
      while (!isa<AlongOp>(inner) && result.size() < length) {
        auto in = llvm::map_to_vector<3>(
            operands, [&](const Elements *operand) { return elementOf(*operand, result.size()); });
        result.push_back(reading ? read(reading, in, std::ssize(result))
                                 : evaluateScalar(&inner, in));
      }
      values[inner.getResult(0)] = std::move(result);
    }
    return values.at(body.back().getOperand(0))[0];
  }

  bool passes(int64_t row) {
    return op.getFilter().empty() || evaluate(op.getFilter(), row).integer;
  }

  void meet(Ranking &best, size_t size, Region &measure, int64_t row) {
    if (row < 0 || row >= rows || gnnc::shouldStop())
      return;
    if (auto distance = static_cast<float>(evaluate(measure, row).real); !std::isnan(distance))
      best.emplace(distance, row);
    if (best.size() > size)
      best.erase(std::prev(best.end()));
  }

  bool separates(ArrayRef<Ranking::value_type> ranked) {
    if (std::ssize(ranked) < op.getWanted())
      return true;
    std::vector<float> errors;
    for (auto [guide, row] : ranked)
      errors.push_back(static_cast<float>(evaluate(op.getDistance(), row).real) - guide);
    if (llvm::any_of(errors, [](float error) { return std::isnan(error); }))
      return false;
    auto [least, most] = std::ranges::minmax(errors);
    return ranked.back().first - ranked[op.getWanted() - 1].first > most - least;
  }

  /// The rows of its last list that pass.
  Listed walk(size_t size, Region &measure) {
    Ranking list;
    for (Scalar entry : rowOf(op.getEntries(), query))
      meet(list, size, measure, entry.integer);
    std::set<int64_t> expanded;
    for (uint64_t round = 0; round < op.getRounds().value_or(kMaxSearchRows); ++round) {
      std::vector<int64_t> parents;
      for (auto [distance, row] : list)
        if (parents.size() < op.getWidth() && expanded.insert(row).second)
          parents.push_back(row);
      if (parents.empty())
        break;
      for (int64_t parent : parents)
        for (Scalar neighbour : rowOf(op.getNeighbours(), parent))
          meet(list, size, measure, neighbour.integer);
    }
    Listed passed;
    llvm::copy_if(list, std::back_inserter(passed), [&](auto each) { return passes(each.second); });
    return passed;
  }

  SearchOp op;
  int64_t rows;
  function_ref<Operand(Value)> at;
  int64_t query;
};

} // namespace

void interpretSearch(SearchOp op, int64_t rows, function_ref<Operand(Value)> at) {
  Operand distances = at(op.getDistances()), found = at(op.getFound());
  llvm::fill(distances.elements, Scalar{.real = std::numeric_limits<double>::infinity()});
  llvm::fill(found.elements, Scalar{.integer = -1});
  for (int64_t query = 0; query < found.shape[0] && !gnnc::shouldStop(); ++query) {
    int64_t place = query * op.getWanted();
    for (auto [distance, row] : Searcher(op, rows, at, query).search()) {
      distances.elements[place].real = distance;
      found.elements[place++] =
          op.getIds() ? at(op.getIds()).elements[row] : Scalar{.integer = row};
    }
  }
}

} // namespace mlir::gnn::reference
