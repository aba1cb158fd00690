#include "gnnc/Target/Artifact.h"

#include "FunctionWriter.h"

#include "format/Packing.h"
#include "gnnc/Conversion/Ports.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "llvm/ADT/ScopeExit.h"

namespace mlir::gnn {

namespace format = gnnc::format;

namespace {

/// An argument of a function, as its caller sees it.
struct Parameter {
  Type type;
  DictionaryAttr marks;
};

bool isValid(const Parameter &parameter) {
  auto isNamed = [](Extent extent) { return !extent.isDynamic() || extent.name; };
  if (!(isSupportedTensor(parameter.type) || isa<CscGraphType>(parameter.type)) ||
      !llvm::all_of(shapeOf(parameter.type), isNamed) || !parameter.marks ||
      !parameter.marks.getAs<StringAttr>(kNameAttr))
    return false;
  auto elements = parameter.marks.getAs<DenseElementsAttr>(kConstantAttr);
  return !elements || elements.getType() == parameter.type;
}

/// The signature may have been edited since a pass wrote it.
FailureOr<SmallVector<Parameter>> parametersOf(func::FuncOp function) {
  auto signature = gpugraph::isProgram(function)
                       ? function->getAttrOfType<DictionaryAttr>(kSignatureAttr)
                       : signatureOf(function);
  auto type = signature ? signature.getAs<TypeAttr>("type") : nullptr;
  auto arrow = type ? dyn_cast<FunctionType>(type.getValue()) : nullptr;
  auto marks = signature ? signature.getAs<ArrayAttr>("arg_attrs") : nullptr;
  if (arrow && marks && marks.size() == arrow.getNumInputs()) {
    SmallVector<Parameter> parameters;
    for (auto [input, own] : llvm::zip_equal(arrow.getInputs(), marks))
      parameters.push_back({input, dyn_cast<DictionaryAttr>(own)});
    if (llvm::all_of(parameters, isValid))
      return parameters;
  }
  return function.emitError() << "has a " << kSignatureAttr << " that describes no program";
}

std::unique_ptr<format::ConstantT> storeConstant(DenseElementsAttr elements) {
  auto constant = std::make_unique<format::ConstantT>();
  constant->element = elementOf(elements.getElementType());
  constant->shape = elements.getType().getShape().vec();
  // A dense attribute packs bools into bits, and holds only one element of a splat.
  if (elements.getElementType().isInteger(1))
    llvm::append_range(constant->bytes, elements.getValues<bool>());
  else
    for (int64_t copies = elements.isSplat() ? elements.size() : 1; copies > 0; --copies)
      llvm::append_range(constant->bytes, elements.getRawData());
  return constant;
}

/// Writes the entry that takes a function's arguments from the caller, but for the lookups that
/// the program says how to make.
class EntryWriter {
public:
  explicit EntryWriter(const format::FunctionT &function) : function(function) {
    entry.name = function.name;
    entry.sizes = function.sizes;
  }

  void addArguments(ArrayRef<Parameter> parameters,
                    function_ref<uint32_t(DenseElementsAttr)> numberOf) {
    for (auto [type, marks] : parameters) {
      std::string name = marks.getAs<StringAttr>(kNameAttr).str();
      auto graph = dyn_cast<CscGraphType>(type);
      bool isNumber = isSet(marks.get(kByValueAttr));
      format::ValueT &value = addValue(name, graph      ? format::Kind::Graph
                                             : isNumber ? format::Kind::Number
                                                        : format::Kind::Array);
      value.element =
          elementOf(graph ? graph.getIndexType() : cast<TensorType>(type).getElementType());
      value.mapped = graph && graph.getMapped();
      for (Extent extent : shapeOf(type))
        value.shape.push_back(extent.isDynamic() ? extentOf(extent.name.str()) : extent.size);
      if (auto elements = marks.getAs<DenseElementsAttr>(kConstantAttr)) {
        value.origin = format::Origin::Constant;
        value.constants = {numberOf(elements)};
      } else if (auto stage = marks.getAs<StringAttr>(kMadeByAttr)) {
        value.origin = format::Origin::Lookup;
        value.function = stage.str();
      } else if (auto ends = marks.getAs<DenseI64ArrayAttr>(kPairsAttr); ends && ends.size() == 2) {
        value.origin = format::Origin::Pair;
        value.source = ends[0];
        value.extent = ends[1];
      } else if (auto source = marks.getAs<IntegerAttr>(kSourceArgumentAttr)) {
        value.origin = format::Origin::Lookup;
        value.source = source.getValue().getLimitedValue(UINT32_MAX);
      }
    }
  }

  void addMarks(func::FuncOp source) {
    entry.tf32 = isSet(source->getAttr(kTf32Attr));
    auto checks = source->getAttrOfType<ArrayAttr>(kChecksAttr);
    for (Attribute check : checks ? checks.getValue() : ArrayRef<Attribute>()) {
      auto name = dyn_cast<StringAttr>(check);
      Operation *stage = name ? SymbolTable::lookupSymbolIn(source->getParentOp(), name) : nullptr;
      auto message = stage ? stage->getAttrOfType<StringAttr>(kCheckAttr) : nullptr;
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

LogicalResult ArtifactWriter::add(ModuleOp module, const Target &target, StringRef key) {
  OwningOpRef<ModuleOp> host = takeHostCode(module);
  if (!host)
    return failure();
  auto restore = llvm::scope_exit([&] { returnHostCode(std::move(host), module); });
  auto variant = std::make_unique<format::VariantT>();
  variant->key = key.str();
  if (failed(writeVariant(module, target, *variant)))
    return failure();

  auto numberOf = [&](DenseElementsAttr elements) {
    auto [known, isNew] = constants.try_emplace(elements, artifact->constants.size());
    if (isNew)
      artifact->constants.push_back(storeConstant(elements));
    return known->second;
  };
  for (auto [source, function] : llvm::zip(module.getOps<func::FuncOp>(), variant->functions)) {
    EntryWriter writer(*function);
    if (gpugraph::isProgram(source) && !source->hasAttr(kSignatureAttr)) {
      if (succeeded(writer.addPorts()))
        variant->entries.push_back(writer.finish());
      continue;
    }
    FailureOr<SmallVector<Parameter>> parameters = parametersOf(source);
    if (failed(parameters))
      return failure();
    // An entry cannot describe snapshots, so such a function is called by its ports alone.
    if (source->hasAttr(kRunsFirstAttr) ||
        llvm::any_of(*parameters, [](const Parameter &each) { return isSnapshots(each.type); }))
      continue;
    writer.addArguments(*parameters, numberOf);
    writer.addMarks(source);
    variant->entries.push_back(writer.finish());
  }
  artifact->variants.push_back(std::move(variant));
  return success();
}

std::string ArtifactWriter::bytes() const { return format::pack(*artifact); }

} // namespace mlir::gnn
