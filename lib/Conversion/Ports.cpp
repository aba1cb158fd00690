#include "gnnc/Conversion/Ports.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Kernels/Buffer.h"

namespace mlir::gnn {

using gpugraph::Part;
using gpugraph::PortAttr;

static PortAttr port(const Twine &name, Part part, unsigned index, RankedTensorType type,
                     bool strided = false, bool reversed = false) {
  MLIRContext *context = type.getContext();
  int64_t alignment = Layout::naturalAlignment(shapeOf(type), type.getElementType());
  // A graph's arrays may be the caller's, or rows of a larger one.
  if (part != Part::Data && part != Part::Result && type.getRank() == 1)
    alignment = elementBytes(type);
  return PortAttr::get(context, StringAttr::get(context, name), part, index, type, alignment,
                       strided, reversed);
}

static func::FuncOp ownerOf(BlockArgument argument) {
  return cast<func::FuncOp>(argument.getOwner()->getParentOp());
}

PortAttr tensorPort(BlockArgument argument, bool strided) {
  unsigned index = argument.getArgNumber();
  bool byValue = isSet(ownerOf(argument).getArgAttr(index, kByValueAttr));
  auto type = cast<RankedTensorType>(argument.getType());
  return port(argumentName(ownerOf(argument), index), byValue ? Part::Scalar : Part::Data, index,
              type, strided && !type.hasStaticShape());
}

PortAttr resultPort(unsigned index, RankedTensorType type) {
  return port("result" + Twine(index), Part::Result, index, type);
}

DictionaryAttr signatureOf(func::FuncOp program) {
  mlir::Builder b(program);
  SmallVector<Attribute> arguments;
  for (unsigned index : llvm::seq(program.getNumArguments())) {
    NamedAttrList marks(program.getArgAttrDict(index));
    marks.erase(kContentsAttr);
    marks.set(kNameAttr, b.getStringAttr(argumentName(program, index)));
    arguments.push_back(marks.getDictionary(b.getContext()));
  }
  return b.getDictionaryAttr({b.getNamedAttr("type", program.getFunctionTypeAttr()),
                              b.getNamedAttr("arg_attrs", b.getArrayAttr(arguments))});
}

bool hasEntryPerEdge(Part part) {
  return llvm::is_contained({Part::Neighbours, Part::EdgeIds, Part::Sources, Part::Destinations},
                            part);
}

PortAttr graphPort(BlockArgument graph, End end, Part part) {
  unsigned index = graph.getArgNumber();
  std::string name = argumentName(ownerOf(graph), index) + (end == End::Src ? ".reverse." : ".") +
                     gpugraph::stringifyPart(part).str();
  // The number keeps the lengths of two graphs' arrays apart, even if both graphs have one name.
  Extent ownLength = Extent::named(StringAttr::get(graph.getContext(), name + "#" + Twine(index)));
  Shape counts = shapeOf(graph), shape = {ownLength};
  if (hasEntryPerEdge(part))
    shape = {counts[kEdgeAxis]};
  else if (part == Part::Degrees && !isSnapshots(graph.getType()))
    shape = {counts[nodeAxis(end)]};
  else if (part == Part::Items || part == Part::Splits)
    shape.push_back(Extent::fixed(4));
  Type element = part == Part::Table ? IntegerType::get(graph.getContext(), 64)
                                     : cast<CscGraphType>(graph.getType()).getIndexType();
  return port(name, part, index, tensorOf(shape, element), /*strided=*/false,
              /*reversed=*/end == End::Src);
}

} // namespace mlir::gnn
