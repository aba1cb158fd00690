#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_NAMESIZESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

bool hasAxes(Value value) {
  return isSupportedTensor(value.getType()) || isa<CscGraphType>(value.getType());
}

/// The dynamic axes of one program, in classes of equal size.
class SizeClasses {
public:
  explicit SizeClasses(func::FuncOp function) : function(function) {}

  LogicalResult infer(ArrayRef<std::pair<Axis, Axis>> ties) {
    SmallVector<Block *> blocks = blocksOf(function);
    for (Block *block : llvm::reverse(blocks))
      if (failed(infer(*block)))
        return failure();
    for (auto [a, b] : ties) {
      Operation *op = b.value.getDefiningOp();
      if (a.extent().isDynamic() && failed(join(op ? op : function, a, b)))
        return failure();
    }
    nameFromArguments();
    return success();
  }

  Type namedType(Value value) {
    Shape shape = shapeOf(value);
    for (auto [index, extent] : llvm::enumerate(shape))
      if (extent.isDynamic())
        extent.name = names.lookup(leader({value, index}));
    auto graph = dyn_cast<CscGraphType>(value.getType());
    if (!graph)
      return tensorOf(shape, getElementTypeOrSelf(value));
    MLIRContext *context = graph.getContext();
    auto counts =
        llvm::map_to_vector(shape, [&](Extent count) { return count.attribute(context); });
    return CscGraphType::get(context, graph.getIndexType(), graph.getMapped(), graph.getLookup(),
                             ArrayAttr::get(context, counts));
  }

private:
  using Key = std::pair<Value, uint64_t>;

  LogicalResult infer(Block &block) {
    for (Value argument : block.getArguments())
      add(argument);
    for (Operation &op : block) {
      for (Value result : op.getResults())
        add(result);
      LogicalResult status = success();
      if (auto tied = dyn_cast<TiedAxesOpInterface>(op))
        tied.tieAxes([&](Axis a, Axis b) {
          if (succeeded(status) && a.extent().isDynamic())
            status = join(&op, a, b);
        });
      if (failed(status))
        return failure();
    }
    return success();
  }

  Key leader(Axis axis) { return classes.getOrInsertLeaderValue({axis.value, axis.index}); }

  void add(Value value) {
    if (!hasAxes(value))
      return;
    for (auto [index, extent] : llvm::enumerate(shapeOf(value))) {
      if (!extent.name)
        continue;
      Key key{value, index};
      Key first = firstWithName.try_emplace(extent.name, key).first->second;
      names[*classes.unionSets(first, key)] = extent.name;
    }
  }

  LogicalResult join(Operation *op, Axis a, Axis b) {
    StringAttr left = names.lookup(leader(a)), right = names.lookup(leader(b));
    if (left && right && left != right)
      return op->emitOpError() << "needs the sizes " << left << " and " << right << " to be equal";
    names[*classes.unionSets(leader(a), leader(b))] = left ? left : right;

    for (BlockArgument graph : function.getArguments()) {
      // Whoever names a graph's counts may say that its edges are also nodes, as in pooling.
      auto type = dyn_cast<CscGraphType>(graph.getType());
      if (!type || type.getSizeNames() || type.getLookup())
        continue;
      Key edges = leader({graph, kEdgeAxis});
      if (edges == leader({graph, kSrcAxis}) || edges == leader({graph, kDstAxis}))
        return op->emitOpError() << "mixes the nodes and the edges of "
                                 << argumentName(function, graph.getArgNumber())
                                 << "; go between them with gnn.gather and gnn.reduce";
    }
    return success();
  }

  /// Names each class after the first argument axis in it, graphs first.
  void nameFromArguments() {
    auto isGraph = [](Value value) { return isa<CscGraphType>(value.getType()); };
    SmallVector<BlockArgument> arguments = llvm::filter_to_vector(function.getArguments(), isGraph);
    llvm::copy_if(function.getArguments(), std::back_inserter(arguments), std::not_fn(isGraph));
    for (BlockArgument argument : llvm::make_filter_range(arguments, hasAxes)) {
      for (auto [index, extent] : llvm::enumerate(shapeOf(argument))) {
        Key key = leader({argument, index});
        if (!extent.isDynamic() || names.lookup(key))
          continue;
        constexpr std::array counts = {"src", "dst", "edges"};
        std::string name = argumentName(function, argument.getArgNumber()) + ".";
        name += isa<CscGraphType>(argument.getType()) ? counts[index] : std::to_string(index);
        while (!firstWithName.try_emplace(StringAttr::get(function.getContext(), name), key).second)
          name += "'";
        names[key] = StringAttr::get(function.getContext(), name);
      }
    }
  }

  func::FuncOp function;
  llvm::EquivalenceClasses<Key> classes;
  DenseMap<Key, StringAttr> names;
  DenseMap<StringAttr, Key> firstWithName;
};

struct NameSizes : impl::NameSizesPassBase<NameSizes> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyProgram(function)) || failed(nameSizes(function)) ||
        failed(verifyNamedProgram(function)))
      signalPassFailure();
  }
};

} // namespace

LogicalResult nameSizes(func::FuncOp function, ArrayRef<std::pair<Axis, Axis>> ties) {
  SizeClasses sizes(function);
  if (failed(sizes.infer(ties)))
    return failure();
  auto rename = [&](ValueRange values) {
    for (Value value : llvm::make_filter_range(values, hasAxes))
      value.setType(sizes.namedType(value));
  };
  for (Block *block : blocksOf(function)) {
    rename(block->getArguments());
    for (Operation &op : *block)
      rename(op.getResults());
  }
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
  return success();
}

} // namespace mlir::gnn
