#include "Programs.h"

#include "Forms.h"

#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

namespace mlir::gnn {

/// Calls that each make several can grow a program without bound.
constexpr int64_t kMaxInlinedOps = 100000;
constexpr int kMaxCallDepth = 64;

ProgramFinder::ProgramFinder(ModuleOp module) : symbols(module) {
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    function.walk([&](func::CallOp call) { called.insert(call.getCallee()); });
}

static bool hasGnnMark(ArrayAttr marksOfEach) {
  return marksOfEach && llvm::any_of(marksOfEach.getAsRange<DictionaryAttr>(),
                                     [](auto marks) { return llvm::any_of(marks, isGnnMark); });
}

static bool hasProgramSignature(func::FuncOp function) {
  return function.getNumResults() > 0 &&
         llvm::all_of(function.getResultTypes(), isSupportedTensor) &&
         llvm::all_of(function.getArgumentTypes(),
                      [](Type type) { return isSupportedTensor(type) || isa<CscGraphType>(type); });
}

bool ProgramFinder::isProgram(func::FuncOp function) {
  if (function.isExternal() || gpugraph::isProgram(function))
    return false;
  auto stopAtGnnOp = [](Operation *op) {
    return isGnnOp(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (llvm::any_of(function->getDiscardableAttrs(), isGnnMark) ||
      hasGnnMark(function.getArgAttrsAttr()) || hasGnnMark(function.getResAttrsAttr()) ||
      function.walk(stopAtGnnOp).wasInterrupted())
    return true;
  Survey found = surveyFunction(function);
  bool onlyCopies = found.ops == 0 && !called.contains(function.getName());
  return !found.obstacle && hasProgramSignature(function) && (found.hasGnnOp || onlyCopies);
}

ProgramFinder::Survey ProgramFinder::surveyFunction(func::FuncOp function) {
  // Until this is replaced, a call that leads back here is an obstacle.
  auto [known, isNew] = functions.try_emplace(function, Survey{function});
  if (!isNew || !function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
    return known->second;
  ++depth;
  Survey found = surveyBlock(function.front());
  --depth;
  return functions[function] = found;
}

ProgramFinder::Survey ProgramFinder::surveyBlock(Block &block,
                                                 function_ref<bool(Operation *)> isSettled) {
  Survey all;
  for (Operation &op : block.without_terminator()) {
    Survey one = isSettled && isSettled(&op) ? Survey() : survey(&op);
    all.hasGnnOp |= one.hasGnnOp;
    all.ops += one.ops + 1;
    all.obstacle = !one.obstacle && all.ops > kMaxInlinedOps && one.ops > 0 ? &op : one.obstacle;
    if (all.obstacle)
      break;
  }
  return all;
}

ProgramFinder::Survey ProgramFinder::survey(Operation *op) {
  if (auto function = dyn_cast<func::FuncOp>(op))
    return surveyFunction(function);
  if (isGnnOp(op)) {
    Survey found = isa<ScanOp>(op) ? surveyBlock(*cast<ScanOp>(op).getBody()) : Survey();
    found.hasGnnOp = true;
    return found;
  }
  if (auto call = dyn_cast<func::CallOp>(op)) {
    // A mark on a result, such as a check, would be lost with the callee's return.
    func::FuncOp callee = calleeOf(call);
    if (!callee || depth >= kMaxCallDepth || !hasProgramSignature(callee) ||
        hasGnnMark(callee.getResAttrsAttr()))
      return {op};
    Survey found = surveyFunction(callee);
    return found.obstacle == callee ? Survey{op} : found;
  }
  if (!hasGnnForm(op))
    return {op};
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop)
    return {};
  return surveyBlock(*loop.getBody(), [&](Operation *inner) {
    return llvm::is_contained(inner->getOperands(), loop.getInductionVar());
  });
}

/// The `id` that pairs the ends of a checkpoint, or keeps variables apart; or null.
static IntegerAttr idOf(Operation *op) {
  return isa<VariableOp, CheckpointInputOp, CheckpointOp>(op) ? op->getAttrOfType<IntegerAttr>("id")
                                                              : nullptr;
}

void inlineCalls(func::FuncOp program, ProgramFinder &finder, SetVector<Operation *> &inlined) {
  SmallVector<func::CallOp> calls;
  int64_t ids = 0;
  // Each copy of a body gets ids of its own.
  auto adopt = [&](Operation *root, DenseMap<Attribute, int64_t> &renumbered) {
    root->walk([&](Operation *op) {
      if (auto call = dyn_cast<func::CallOp>(op))
        calls.push_back(call);
      if (IntegerAttr id = idOf(op))
        op->setAttr(
            "id", IntegerAttr::get(id.getType(), renumbered.try_emplace(id, ids++).first->second));
    });
  };
  DenseMap<Attribute, int64_t> renumbered;
  adopt(program, renumbered);
  while (!calls.empty()) {
    func::CallOp call = calls.pop_back_val();
    func::FuncOp callee = finder.calleeOf(call);
    inlined.insert(callee);
    ImplicitLocOpBuilder b(call.getLoc(), call);
    IRMapping copies;
    for (auto [argument, given] : llvm::zip_equal(callee.getArguments(), call.getOperands())) {
      // A gradient in the callee varies the argument, and not the caller's other uses of it.
      bool varies = isFloat(given) && llvm::any_of(argument.getUsers(), llvm::IsaPred<GradientOp>);
      copies.map(argument, varies ? VariableOp::create(b, given.getType(), ids++, given) : given);
    }
    renumbered.clear();
    for (Operation &op : callee.front().without_terminator())
      adopt(b.clone(op, copies), renumbered);
    call.replaceAllUsesWith(llvm::map_to_vector(callee.front().back().getOperands(),
                                                [&](Value value) { return copies.lookup(value); }));
    call.erase();
  }
}

} // namespace mlir::gnn
