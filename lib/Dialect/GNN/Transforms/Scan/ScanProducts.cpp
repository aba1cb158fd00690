// Regroups the dense products of a scan's body, so that each step has few, and those only of state.

#include "Scans.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_JOINSUMSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

using Parts = SmallVector<Value>;

uint64_t lastAxis(Value tensor) { return shapeOf(tensor).size() - 1; }

/// Whether the op's weight is the same at every step, so that rearranging it is done once.
bool hasFixedWeight(LinearOp op, Variation &variation) {
  return op && !isPinned(op) && !isOnEdges(op) && widthOf(op.getInput()) > 0 &&
         variation.of(op.getWeight()) == Varies::Never;
}

/// The inputs of those of `parts` that are themselves joined along their last axis, and the others.
Parts flattened(ArrayRef<Value> parts) {
  Parts flat;
  for (Value part : parts) {
    auto concat = part.getDefiningOp<ConcatOp>();
    bool isJoined = concat && concat.getAxis() == lastAxis(part);
    flat.append(isJoined ? flattened(Parts(concat.getInputs())) : Parts{part});
  }
  return flat;
}

int64_t totalWidth(ArrayRef<Value> parts) { return llvm::sum_of(llvm::map_range(parts, widthOf)); }

/// Computes values column block by column block, where only some blocks depend on the state.
class Splitter {
public:
  explicit Splitter(ScanOp scan) : scan(scan), variation(scan), b(scan.getLoc(), scan) {}

  void run() {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*scan.getBody()))) {
      if (isa<YieldOp>(op) || isPinned(op) || !variation.isStateful(op->getResult(0)) ||
          widthOf(op->getResult(0)) < 1)
        continue;
      b.setLoc(op->getLoc());
      b.setInsertionPoint(op);
      Parts parts = TypeSwitch<Operation *, Parts>(op)
                        .Case<ConcatOp, GatherOp, ReduceOp, MapOp, LinearOp>(
                            [&](auto op) { return split(op); })
                        .Default(Parts());
      if (!llvm::all_of(parts, [&](Value part) { return variation.isStateful(part); }))
        mixed[op->getResult(0)] = parts;
    }
    eraseDeadOps(*scan.getBody());
  }

private:
  Value applyTo(Operation *op, ValueRange operands, int64_t width) {
    Shape shape = shapeOf(op->getResult(0));
    shape.back() = Extent::fixed(width);
    return rebuild(b, op, operands, shape)->getResult(0);
  }

  Parts split(ConcatOp op) {
    Parts parts;
    if (op.getAxis() == lastAxis(op))
      for (Value input : op.getInputs())
        if (widthOf(input) > 0)
          parts.append(mixed.contains(input) ? mixed[input] : Parts{input});
    return parts;
  }

  template <typename Op>
  Parts split(Op op) {
    if (op->getNumResults() != 1 || op.getAxis() == lastAxis(op.getInput()))
      return {};
    return llvm::map_to_vector<6>(mixed.lookup(op.getInput()), [&](Value part) {
      return applyTo(op, {op.getGraph(), part}, widthOf(part));
    });
  }

  Parts split(MapOp op) {
    // All stateful inputs must be cut alike, and the others are cut to match.
    auto widthsOf = [&](Value input) { return llvm::map_to_vector(mixed.lookup(input), widthOf); };
    SmallVector<int64_t> widths;
    for (Value input : op.getInputs()) {
      if (!variation.isStateful(input))
        continue;
      if (!mixed.contains(input) || (!widths.empty() && widths != widthsOf(input)))
        return {};
      widths = widthsOf(input);
    }
    Parts parts;
    int64_t start = 0;
    for (int64_t width : widths) {
      auto operands = llvm::map_to_vector(op.getInputs(), [&](Value input) {
        return mixed.contains(input) ? mixed[input][parts.size()]
               : widthOf(input) == 1 ? input
                                     : buildSlice(b, input, lastAxis(input), start, width);
      });
      parts.push_back(applyTo(op, operands, width));
      start += width;
    }
    return parts;
  }

  Parts split(LinearOp op) {
    if (!mixed.contains(op.getInput()) || !hasFixedWeight(op, variation))
      return {};
    std::array<Parts, 2> rows, weights;
    int64_t start = 0;
    for (Value part : mixed[op.getInput()]) {
      bool isStateful = variation.isStateful(part);
      rows.at(isStateful).push_back(part);
      weights.at(isStateful)
          .push_back(buildSlice(b, op.getWeight(), op.getTransposed(), start, widthOf(part)));
      start += widthOf(part);
    }
    if (std::optional<int64_t> padding = paddingIfNarrow(op, rows[0], rows[1])) {
      bool isInOrder =
          *padding == 0 && rows[0].size() == 1 && rows[0][0] == mixed[op.getInput()].back();
      if (!isInOrder)
        op.getResult().replaceAllUsesWith(buildWithInputLast(op, rows, weights, *padding));
      return {};
    }
    Parts terms;
    for (bool isStateful : {true, false})
      if (!rows.at(isStateful).empty())
        terms.push_back(buildJoinedProduct(b, rows.at(isStateful), weights.at(isStateful), op));
    op.getResult().replaceAllUsesWith(buildSum(b, op.getType(), terms));
    return {};
  }

  /// A few more terms in a deep product cost less than storing a wide one for every step. If
  /// `input` is that narrow, gives the columns of zeros that keep the rows whole cache lines.
  static std::optional<int64_t> paddingIfNarrow(LinearOp op, ArrayRef<Value> input,
                                                ArrayRef<Value> state) {
    constexpr int64_t kLineBytes = 128, kLeastDepthRatio = 6, kLeastWidthRatio = 2;
    int64_t width = totalWidth(input);
    int64_t padded = llvm::alignTo(width, kLineBytes / elementBytes(op.getType()));
    bool isNarrow = padded > 0 && padded * kLeastDepthRatio <= totalWidth(state) &&
                    padded * kLeastWidthRatio <= widthOf(op.getResult());
    // Rows that are not joined yet would have to be copied.
    return isNarrow && flattened(state).size() > 1 ? std::optional(padded - width) : std::nullopt;
  }

  Value buildWithInputLast(LinearOp op, const std::array<Parts, 2> &rows,
                           const std::array<Parts, 2> &weights, int64_t padding) {
    Parts input = flattened(rows[0]), allRows = flattened(rows[1]), allWeights = weights[1];
    allWeights.append(weights[0]);
    if (padding > 0) {
      auto zerosLike = [&](Value tensor, uint64_t axis) {
        return buildZeros(b, withExtent(tensor.getType(), axis, Extent::fixed(padding)));
      };
      input.push_back(zerosLike(op.getInput(), lastAxis(op.getInput())));
      allWeights.push_back(zerosLike(op.getWeight(), op.getTransposed()));
    }
    allRows.push_back(buildConcat(b, input, lastAxis(op.getInput())));
    return buildJoinedProduct(b, allRows, allWeights, op);
  }

  ScanOp scan;
  Variation variation;
  Builder b;
  /// The column blocks of each stateful value of which some block is not stateful.
  DenseMap<Value, Parts> mixed;
};

void joinSum(Value sum, Variation &variation) {
  SmallVector<LinearOp> products;
  Parts terms = {Value()};
  for (Value term : addendsOf(sum)) {
    auto product = term.getDefiningOp<LinearOp>();
    if (term.hasOneUse() && term.getType() == sum.getType() && hasFixedWeight(product, variation) &&
        (products.empty() || product.getTransposed() == products[0].getTransposed()))
      products.push_back(product);
    else
      terms.push_back(term);
  }
  if (products.size() < 2)
    return;
  Builder b(sum.getLoc(), sum.getDefiningOp());
  auto operands = [&](unsigned index) {
    return llvm::map_to_vector(products, [&](LinearOp op) { return op->getOperand(index); });
  };
  terms[0] = buildJoinedProduct(b, operands(0), operands(1), products);
  sum.replaceAllUsesWith(buildSum(b, sum.getType(), terms));
}

struct JoinSums : impl::JoinSumsPassBase<JoinSums> {
  void runOnOperation() override {
    SmallVector<ScanOp> scans = opsOf<ScanOp>(getOperation());
    if (scans.empty())
      return markAllAnalysesPreserved();
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (ScanOp scan : scans) {
      Variation variation(scan);
      for (MapOp sum : llvm::filter_to_vector(scan.getOps<MapOp>(), isWholeSum))
        joinSum(sum, variation);
      eraseDeadOps(*scan.getBody());
    }
  }
};

} // namespace

Value buildJoinedProduct(Builder &b, ValueRange rows, ValueRange weights,
                         ArrayRef<LinearOp> originals) {
  bool transposed = LinearOp(originals.front()).getTransposed();
  Value joined = buildConcat(b, rows, lastAxis(rows[0]));
  Value product = buildLinear(b, joined, buildConcat(b, weights, transposed), transposed);
  for (LinearOp original : originals)
    inheritBlanks(product, original);
  return product;
}

void splitMixedProducts(ScanOp scan) { Splitter(scan).run(); }

} // namespace mlir::gnn
