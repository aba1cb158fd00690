#include "Slices.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

ProgramSlice sliceFor(ValueRange values, function_ref<bool(Value)> isKnown) {
  ProgramSlice slice;
  SetVector<Operation *> ops;
  auto need = [&](Value value) {
    if (isa<BlockArgument>(value) || (isKnown && isKnown(value)))
      slice.inputs.insert(value);
    else
      ops.insert(value.getDefiningOp());
  };
  llvm::for_each(values, need);
  for (size_t next = 0; next < ops.size(); ++next)
    llvm::for_each(ops[next]->getOperands(), need);
  slice.ops.assign(ops.begin(), ops.end());
  llvm::sort(slice.ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return slice;
}

func::FuncOp outlineSlice(func::FuncOp program, const Twine &name, ArrayRef<Operation *> ops,
                          unsigned count, ValueRange passed, ValueRange results) {
  OpBuilder b(program.getContext());
  SmallVector<Value> inputs(program.getArguments().take_front(count));
  SmallVector<DictionaryAttr> marks;
  program.getAllArgAttrs(marks);
  marks.truncate(count);
  for (auto [index, value] : llvm::enumerate(passed)) {
    inputs.push_back(value);
    marks.push_back(
        b.getDictionaryAttr(b.getNamedAttr(kNameAttr, b.getStringAttr("passed" + Twine(index)))));
  }
  FunctionType type = b.getFunctionType(ValueRange(inputs).getTypes(), results.getTypes());
  auto function = func::FuncOp::create(program.getLoc(), name.str(), type);
  function.setAllArgAttrs(marks);

  b.setInsertionPointToStart(function.addEntryBlock());
  IRMapping copies;
  copies.map(inputs, function.getArguments());
  DenseSet<Value> isPassed(passed.begin(), passed.end());
  for (Operation *op : ops) {
    // An op may be needed for one result, though another of its results is passed.
    SmallVector<Value> earlier;
    for (Value result : op->getResults())
      earlier.push_back(isPassed.contains(result) ? copies.lookup(result) : Value());
    b.clone(*op, copies);
    for (auto [result, argument] : llvm::zip_equal(op->getResults(), earlier))
      if (argument)
        copies.map(result, argument);
  }
  func::ReturnOp::create(b, program.getLoc(), llvm::map_to_vector(results, [&](Value result) {
                           return copies.lookup(result);
                         }));
  return function;
}

void removeArgumentMarks(func::FuncOp function, ArrayRef<StringRef> names) {
  SmallVector<DictionaryAttr> all;
  function.getAllArgAttrs(all);
  for (DictionaryAttr &marks : all) {
    NamedAttrList kept(marks);
    for (StringRef name : names)
      kept.erase(name);
    marks = kept.getDictionary(function.getContext());
  }
  function.setAllArgAttrs(all);
}

} // namespace mlir::gnn
