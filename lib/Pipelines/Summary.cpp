// Tells a caller, in JSON, what it must know of a program before any of it is compiled.

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Pipelines/Pipelines.h"

#include "mlir/IR/AsmState.h"
#include "llvm/Support/JSON.h"

namespace mlir::gnn {

namespace json = llvm::json;

static std::string textOf(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static json::Value describeMark(Attribute mark) {
  if (auto number = dyn_cast_or_null<IntegerAttr>(mark))
    return static_cast<int64_t>(number.getValue().getLimitedValue(INT64_MAX));
  if (auto name = dyn_cast_or_null<StringAttr>(mark))
    return textOf(name);
  return nullptr;
}

static json::Array findArguments(func::FuncOp function, function_ref<bool(unsigned)> holds) {
  json::Array positions;
  for (unsigned index : llvm::make_filter_range(llvm::seq(function.getNumArguments()), holds))
    positions.push_back(index);
  return positions;
}

static json::Array findMarked(func::FuncOp function, StringRef mark) {
  return findArguments(function, [&](unsigned at) { return !!function.getArgAttr(at, mark); });
}

static json::Array describeLookups(func::FuncOp function) {
  json::Array lookups;
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    auto mark = [&](StringRef name) { return function.getArgAttr(index, name); };
    if (mark(kSourceArgumentAttr) || mark(kMadeByAttr))
      lookups.push_back(json::Object{{"argument", index},
                                     {"source", describeMark(mark(kSourceArgumentAttr))},
                                     {"row", describeMark(mark(kSourceRowAttr))},
                                     {"function", describeMark(mark(kMadeByAttr))}});
  }
  return lookups;
}

static json::Object describeProgram(func::FuncOp function) {
  json::Array varies, checks;
  for (unsigned index : llvm::seq(function.getNumResults()))
    varies.push_back(!!function.getResultAttr(index, kVariesAttr));
  if (auto names = function->getAttrOfType<ArrayAttr>(kChecksAttr))
    for (Attribute name : names)
      checks.push_back(describeMark(name));
  bool hasProduct = false, hasScan = false, needsGpu = false;
  function.walk([&](Operation *op) {
    hasProduct |= isa<LinearOp, OuterSumOp>(op) && getElementTypeOrSelf(op->getResult(0)).isF32();
    hasScan |= isa<ScanOp>(op);
    auto backend = op->getAttrOfType<StringAttr>(kBackendAttr);
    needsGpu |= isa<ExternOp>(op) || (backend && backend == "cudnn");
  });
  auto isRead = [&](unsigned index) { return !function.getArgument(index).use_empty(); };
  return json::Object{{"name", textOf(function.getName())},
                      {"read", findArguments(function, isRead)},
                      {"reaching", findMarked(function, kReachesResultsAttr)},
                      {"shaping", findMarked(function, kShapesGradientAttr)},
                      {"is_varying", std::move(varies)},
                      {"lookups", describeLookups(function)},
                      {"checks", std::move(checks)},
                      {"has_float32_product", hasProduct},
                      {"has_scan", hasScan},
                      {"needs_gpu", needsGpu}};
}

static json::Object describeType(Type type) {
  json::Array shape;
  for (Extent extent : shapeOf(type))
    shape.push_back(extent.isDynamic() ? describeMark(extent.name) : json::Value(extent.size));
  auto graph = dyn_cast<CscGraphType>(type);
  std::string element;
  llvm::raw_string_ostream(element) << (graph ? graph.getIndexType() : getElementTypeOrSelf(type));
  return json::Object{{"shape", std::move(shape)}, {"element", element}};
}

/// The lines of its body, and the names that they give its results.
static void describeBody(func::FuncOp stage, json::Object &step) {
  AsmState state(stage, OpPrintingFlags().enableDebugInfo().useLocalScope().assumeVerified());
  std::string body;
  llvm::raw_string_ostream lines(body);
  for (Operation &op : stage.front().without_terminator()) {
    op.print(lines << "  ", state);
    lines << "\n";
  }
  json::Array names;
  for (Value result : stage.front().getTerminator()->getOperands()) {
    std::string name;
    llvm::raw_string_ostream stream(name);
    result.printAsOperand(stream, state);
    names.push_back(name);
  }
  step["body"] = textOf(body);
  step["names"] = std::move(names);
}

/// Values are numbered: the program's arguments, and then the results of each step in turn.
static json::Object describeSteps(func::FuncOp program, SymbolTable &symbols) {
  DenseMap<Value, int64_t> numbers;
  json::Array types, steps, ids;
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      numbers.try_emplace(value, std::ssize(types));
      types.push_back(describeType(value.getType()));
    }
  };
  auto numbered = [&](ValueRange values) {
    return json::Array(llvm::map_range(values, [&](Value value) { return numbers.at(value); }));
  };
  define(program.getArguments());
  for (unsigned index : llvm::seq(program.getNumArguments()))
    if (Attribute part = program.getArgAttr(index, kIdsOfAttr))
      ids.push_back(
          json::Array{index, describeMark(part), !!program.getArgAttr(index, kOfEdgesAttr)});
  for (Operation &op : program.front().without_terminator()) {
    define(op.getResults());
    json::Object step{{"operands", numbered(op.getOperands())},
                      {"results", numbered(op.getResults())}};
    if (auto exchange = dyn_cast<ExchangeOp>(op)) {
      step["kind"] = stringifyExchangeKind(exchange.getKind());
      step["axis"] = exchange.getAxis();
      step["part"] = exchange.getPart();
    } else {
      auto stage = symbols.lookup<func::FuncOp>(cast<func::CallOp>(op).getCallee());
      step["name"] = textOf(stage.getName());
      describeBody(stage, step);
    }
    steps.push_back(std::move(step));
  }
  return json::Object{{"types", std::move(types)},
                      {"ids", std::move(ids)},
                      {"steps", std::move(steps)},
                      {"results", numbered(program.front().getTerminator()->getOperands())}};
}

std::string writeSummary(ModuleOp module) {
  SymbolTable symbols(module);
  json::Array functions;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    json::Object described = describeProgram(function);
    if (!function.getOps<func::CallOp>().empty() || !function.getOps<ExchangeOp>().empty())
      described["stages"] = describeSteps(function, symbols);
    functions.push_back(std::move(described));
  }
  return llvm::formatv("{0}\n", json::Value(std::move(functions)));
}

} // namespace mlir::gnn
