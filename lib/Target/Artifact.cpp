#include "gnnc/Target/Artifact.h"

#include "FunctionWriter.h"

#include "format/Packing.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Pass/PassInstrumentation.h"

namespace mlir::gnn {

namespace format = gnnc::format;

namespace {

/// A function as its caller sees it. Lowering replaces that with ports, which tell neither of
/// unused arguments nor of a graph's counts.
struct Interface {
  FunctionType type;
  SmallVector<std::string> names;
  SmallVector<DictionaryAttr> argumentMarks;
  DictionaryAttr marks;
};
using Interfaces = llvm::StringMap<Interface>;

/// Keeps the last interface that each function had.
struct InterfaceRecorder : PassInstrumentation {
  void runAfterPass(Pass *, Operation *op) override {
    if (auto module = dyn_cast<ModuleOp>(op))
      for (func::FuncOp function : module.getOps<func::FuncOp>())
        record(function);
  }

  void record(func::FuncOp function) {
    if (function.getNumResults() == 0 ||
        !llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<RankedTensorType, CscGraphType>))
      return;
    Interface interface{function.getFunctionType(), {}, {}, function->getAttrDictionary()};
    function.getAllArgAttrs(interface.argumentMarks);
    for (unsigned index : llvm::seq(function.getNumArguments()))
      interface.names.push_back(argumentName(function, index));
    interfaces[function.getName()] = std::move(interface);
  }

  Interfaces interfaces;
};

/// Writes the entry that takes a function's arguments from the caller, but for the lookups that
/// the program says how to make.
class EntryWriter {
public:
  explicit EntryWriter(const format::FunctionT &function) : function(function) {
    entry.name = function.name;
    entry.sizes = function.sizes;
  }

  void addArguments(const Interface &interface) {
    entry.tf32 = interface.marks.contains(kTf32Attr);
    for (auto [type, name, marks] :
         llvm::zip(interface.type.getInputs(), interface.names, interface.argumentMarks)) {
      auto graph = dyn_cast<CscGraphType>(type);
      bool isNumber = marks.contains(kByValueAttr);
      format::ValueT &value = addValue(name, graph      ? format::Kind::Graph
                                             : isNumber ? format::Kind::Number
                                                        : format::Kind::Array);
      value.element =
          elementOf(graph ? graph.getIndexType() : cast<TensorType>(type).getElementType());
      value.mapped = graph && graph.getMapped();
      for (Extent extent : shapeOf(type))
        value.shape.push_back(extent.isDynamic() ? extentOf(extent.name.str()) : extent.size);
      if (auto stage = marks.getAs<StringAttr>(kMadeByAttr)) {
        value.origin = format::Origin::Lookup;
        value.function = stage.str();
      } else if (auto source = marks.getAs<IntegerAttr>(kSourceArgumentAttr)) {
        value.origin = format::Origin::Lookup;
        value.source = source.getValue().getLimitedValue(UINT32_MAX);
      }
    }
  }

  void addChecks(const Interface &interface, const Interfaces &others) {
    auto checks = interface.marks.getAs<ArrayAttr>(kChecksAttr);
    for (Attribute check : checks ? checks.getValue() : ArrayRef<Attribute>()) {
      auto name = dyn_cast<StringAttr>(check);
      auto stage = name ? others.find(name) : others.end();
      auto message =
          stage == others.end() ? StringAttr() : stage->second.marks.getAs<StringAttr>(kCheckAttr);
      if (!message)
        continue;
      format::ValueT &value = addValue("check", format::Kind::Number);
      value.origin = format::Origin::Check;
      value.element = format::Element::F64;
      value.function = name.str();
      value.message = message.str();
    }
  }

  /// For a function that was written with ports. Fails unless each is a whole argument, in order.
  LogicalResult addPorts() {
    for (const auto &port : function.inputs) {
      if (port->part > format::Part::Scalar || port->index != entry.values.size())
        return failure();
      format::ValueT &value =
          addValue(port->name,
                   port->part == format::Part::Data ? format::Kind::Array : format::Kind::Number);
      value.element = port->element;
      value.shape = port->shape;
    }
    return success();
  }

  /// A size that no argument tells, such as a loop's count, becomes a parameter.
  std::unique_ptr<format::EntryT> finish() {
    for (auto [number, name] : llvm::enumerate(function.sizes)) {
      int64_t extent = -1 - static_cast<int64_t>(number);
      auto tells = [&](const auto &each) { return llvm::is_contained(each->shape, extent); };
      if (llvm::any_of(entry.values, tells) || llvm::any_of(function.inputs, tells))
        continue;
      format::ValueT &value = addValue(name, format::Kind::Number);
      value.element = format::Element::I64;
      value.extent = extent;
    }
    entry.fixed.assign(entry.sizes.size(), -1);
    return std::make_unique<format::EntryT>(std::move(entry));
  }

private:
  format::ValueT &addValue(const std::string &name, format::Kind kind) {
    format::ValueT &value = *entry.values.emplace_back(std::make_unique<format::ValueT>());
    value.name = name;
    value.kind = kind;
    return value;
  }

  int64_t extentOf(const std::string &size) {
    int64_t number = llvm::find(entry.sizes, size) - entry.sizes.begin();
    if (number == std::ssize(entry.sizes))
      entry.sizes.push_back(size);
    return -1 - number;
  }

  const format::FunctionT &function;
  format::EntryT entry;
};

} // namespace

ArtifactWriter::ArtifactWriter() : artifact(std::make_unique<format::ArtifactT>()) {}
ArtifactWriter::~ArtifactWriter() = default;

LogicalResult ArtifactWriter::add(ModuleOp module, PassManager &passes, const Target &target,
                                  StringRef key) {
  auto recorder = std::make_unique<InterfaceRecorder>();
  const Interfaces &interfaces = recorder->interfaces;
  passes.addInstrumentation(std::move(recorder));
  auto variant = std::make_unique<format::VariantT>();
  variant->key = key.str();
  if (failed(passes.run(module)) || failed(writeVariant(module, target, *variant)))
    return failure();

  for (const auto &function : variant->functions) {
    auto found = interfaces.find(function->name);
    // An entry cannot describe snapshots, so such a function is called by its ports alone.
    if (found != interfaces.end() && llvm::any_of(found->second.type.getInputs(), isSnapshots))
      continue;
    if (found != interfaces.end() && found->second.marks.contains(kRunsFirstAttr))
      continue;
    EntryWriter writer(*function);
    if (found != interfaces.end()) {
      writer.addArguments(found->second);
      writer.addChecks(found->second, interfaces);
    } else if (failed(writer.addPorts())) {
      continue;
    }
    variant->entries.push_back(writer.finish());
  }
  artifact->variants.push_back(std::move(variant));
  return success();
}

std::string ArtifactWriter::bytes() const { return format::pack(*artifact); }

} // namespace mlir::gnn
