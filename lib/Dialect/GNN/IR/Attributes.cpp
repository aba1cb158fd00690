// Checks the attributes whose names start with "gnn.", so that a misspelt one is never ignored.

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/ScanForm.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::gnn {

namespace {

enum class Site : uint8_t { Argument, Result, Function, Op };

/// A flag is on unless it is `false`. The passes that read other values check them.
enum class Holds : uint8_t { Nothing, Flag, Value };

struct KnownAttribute {
  StringLiteral name;
  Site site;
  Holds holds = Holds::Value;
};

constexpr auto kKnownAttributes = std::to_array<KnownAttribute>({
    {kByValueAttr, Site::Argument, Holds::Flag},
    {kConstantAttr, Site::Argument},
    {kContentsAttr, Site::Argument},
    {kContiguousAttr, Site::Argument, Holds::Flag},
    {kCountAttr, Site::Argument},
    {kDifferentiableAttr, Site::Argument, Holds::Flag},
    {kFarEndAttr, Site::Argument},
    {kIdsOfAttr, Site::Argument},
    {kMadeByAttr, Site::Argument},
    {kNameAttr, Site::Argument},
    {kNoGradientAttr, Site::Argument, Holds::Flag},
    {kOfEdgesAttr, Site::Argument, Holds::Nothing},
    {kOriginAttr, Site::Argument},
    {kPairsAttr, Site::Argument},
    {kReachesResultsAttr, Site::Argument, Holds::Nothing},
    {kShapesGradientAttr, Site::Argument, Holds::Nothing},
    {kSourceArgumentAttr, Site::Argument},
    {kSourceRowAttr, Site::Argument},
    {kCheckAttr, Site::Result},
    {kIndicesOfAttr, Site::Result},
    {kNoCotangentAttr, Site::Result, Holds::Flag},
    {kVariesAttr, Site::Result, Holds::Nothing},
    {kBackendAttr, Site::Function},
    {kCheckAttr, Site::Function},
    {kChecksAttr, Site::Function},
    {kDerivedAttr, Site::Function, Holds::Nothing},
    {kDividedAttr, Site::Function},
    {kEntryAttr, Site::Function},
    {kExposesResultsAttr, Site::Function, Holds::Flag},
    {kRunsFirstAttr, Site::Function, Holds::Nothing},
    {kSignatureAttr, Site::Function},
    {kTf32Attr, Site::Function, Holds::Flag},
    {kAbsentAttr, Site::Op, Holds::Nothing},
    {kBackendAttr, Site::Op},
    {kBlanksAttr, Site::Op},
    {kBlocksAttr, Site::Op},
    {kDerivedAttr, Site::Op, Holds::Nothing},
    {kExactAttr, Site::Op, Holds::Nothing},
    {kFusedAttr, Site::Op, Holds::Nothing},
    {kScanFormAttr, Site::Op},
    {kStoredAttr, Site::Op},
    {kTotalAttr, Site::Op, Holds::Nothing},
});

StringRef describeSite(Site site) {
  constexpr std::array names = {"an argument", "a result", "a function", "an op"};
  return names[llvm::to_underlying(site)];
}

LogicalResult verifyAttribute(Operation *op, Site site, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  auto distance = [&](const KnownAttribute &known) { return known.name.edit_distance(name); };
  const auto *exact = llvm::find_if(kKnownAttributes, [&](const KnownAttribute &known) {
    return known.name == name && known.site == site;
  });
  const KnownAttribute &nearest =
      exact != kKnownAttributes.end()
          ? *exact
          : *llvm::min_element(kKnownAttributes, [&](const auto &a, const auto &b) {
              return distance(a) < distance(b);
            });
  if (nearest.name != name) {
    constexpr unsigned kMaxTypos = 3;
    InFlightDiagnostic error = op->emitError() << "unknown attribute '" << name << "'";
    if (distance(nearest) <= kMaxTypos)
      error << "; did you mean '" << nearest.name << "'?";
    return error;
  }
  if (nearest.site != site)
    return op->emitError() << "'" << name << "' belongs on " << describeSite(nearest.site)
                           << ", not on " << describeSite(site);
  if (nearest.holds == Holds::Nothing && !isa<UnitAttr>(attribute.getValue()))
    return op->emitError() << "'" << name << "' takes no value";
  if (nearest.holds == Holds::Flag && !isa<UnitAttr, BoolAttr>(attribute.getValue()))
    return op->emitError() << "'" << name << "' takes true, false or no value";
  return success();
}

} // namespace

LogicalResult GNNDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return verifyAttribute(op, isa<FunctionOpInterface>(op) ? Site::Function : Site::Op, attribute);
}

LogicalResult GNNDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned,
                                                   NamedAttribute attribute) {
  return verifyAttribute(op, Site::Argument, attribute);
}

LogicalResult GNNDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                                      NamedAttribute attribute) {
  return verifyAttribute(op, Site::Result, attribute);
}

} // namespace mlir::gnn
