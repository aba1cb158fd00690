#include "gnnc/Pipelines/Pipelines.h"

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GPUGraph/Transforms/Passes.h"
#include "gnnc/Kernels/KernelBuilder.h"
#include "gnnc/Target/Variant.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::gnn {

static void addFusion(OpPassManager &functions) {
  functions.addPass(createDropCheckpointsPass({.inputs = true}));
  functions.addPass(createOutlineKernelsPass());
  functions.addPass(createMergeKernelsPass());
  functions.addPass(createDropCheckpointsPass({.results = true}));
}

static void addCleanUp(OpPassManager &functions) {
  functions.addPass(createCanonicalizerPass());
  functions.addPass(createCSEPass());
}

/// Other GPUs multiply float64 at a small fraction of their speed in float32.
static bool hasFastFloat64(const Target &target) {
  return !target.hasGpuKernels() || llvm::is_contained({80U, 90U, 100U}, target.sm);
}

/// The rewrites that leave work where it is cheapest. They run before differentiation, so that
/// gradients have the cheap form too, and again on what differentiation made.
static void addRewrites(OpPassManager &functions, const Target &target) {
  addCleanUp(functions);
  functions.addPass(createMoveToNodesPass(
      {.fastFloat64 = hasFastFloat64(target), .tensorCores = target.hasGpuKernels()}));
  functions.addPass(createCSEPass());
  functions.addPass(createReorderProductsPass());
  functions.addPass(createMoveProjectionsPass({.tensorCores = target.hasGpuKernels()}));
  functions.addPass(createExpandSoftmaxPass());
  functions.addPass(createSinkReshapesPass());
  addCleanUp(functions);
}

/// Gates are joined before their products are split, so that both halves are grouped alike and
/// share a cotangent. Those that the split leaves with one input are joined after it.
static void addScanRewrites(OpPassManager &functions, const Target &target) {
  functions.addPass(createJoinSumsPass());
  functions.addPass(createCSEPass());
  for (int round = 0; round < 2; ++round) {
    functions.addPass(createJoinProductsPass({.sharedBytes = target.sharedBytes()}));
    functions.addPass(createHoistFromScansPass());
    addCleanUp(functions);
  }
}

static void addDeferral(OpPassManager &functions) {
  functions.addPass(createDeferSumsPass());
  addCleanUp(functions);
}

static void addPlanning(OpPassManager &functions, const Target &target) {
  functions.addPass(createFuseProductsPass({.tensorCores = target.hasGpuKernels()}));
  functions.addPass(createPinTiesPass());
}

/// Takes programs as they are written to the form that all other passes assume.
static void addNaming(OpPassManager &passes, BoundCheckpointsPassOptions bounds = {}) {
  OpPassManager &functions = passes.nest<func::FuncOp>();
  functions.addPass(createOutlinePairsPass());
  functions.addPass(createBoundCheckpointsPass(bounds));
  functions.addPass(createNameSizesPass());
  passes.addPass(createStageIndicesPass());
  passes.addNestedPass<func::FuncOp>(createPairLookupsPass());
}

void buildSummaryPipeline(OpPassManager &passes) {
  addNaming(passes, {.onlyLabel = true});
  OpPassManager &functions = passes.nest<func::FuncOp>();
  functions.addPass(createMarkActivityPass());
  functions.addPass(createPartitionPass());
  functions.addPass(createExposeResultsPass());
  passes.addPass(createCutAtExchangesPass());
}

/// The passes that take the gnn dialect as far as gpugraph.
static LogicalResult addLowering(OpPassManager &passes, const Target &target, Stage last,
                                 StringRef schedule, Location loc) {
  auto functions = [&]() -> OpPassManager & { return passes.nest<func::FuncOp>(); };

  addNaming(passes);
  if (last >= Stage::Differentiated) {
    functions().addPass(createGNNToCudnnPass({.target = target.name(), .onlyRequested = true}));
    // The reference takes the program as it was written, so that it checks these rewrites too. It
    // saves no residuals either, since they would be rounded to their types.
    bool rewrites = target.kind != Target::Kind::Reference;
    functions().addPass(createDropCheckpointsPass({.inputs = !rewrites, .results = !rewrites}));
    functions().addPass(createResolveSingularitiesPass());
    if (rewrites) {
      functions().addPass(createSimplifyScattersPass());
      functions().addPass(createFactorSlopesPass());
      addRewrites(functions(), target);
      functions().addPass(createOrderTermsPass());
      functions().addPass(createShortenEarlyPass());
      functions().addPass(createJoinTermsPass());
      functions().addPass(createCheckpointScansPass());
      addScanRewrites(functions(), target);
      addPlanning(functions(), target);
      if (target.hasGpuKernels())
        functions().addPass(createPadProductsPass({.sharedBytes = target.sharedBytes()}));
    }
    functions().addPass(createExpandGradientsPass());
    functions().addPass(createResolveSingularitiesPass());
    if (rewrites) {
      addRewrites(functions(), target);
      addDeferral(functions());
      addPlanning(functions(), target);
    }
    if (rewrites)
      functions().addPass(createStoreSharedPass({.sharedBytes = target.sharedBytes()}));
    passes.addPass(
        createDifferentiatePass({.residuals = rewrites, .sharedBytes = target.sharedBytes()}));
    functions().addPass(createResolveSingularitiesPass());
  }
  if (last >= Stage::Simplified) {
    addRewrites(functions(), target);
    addDeferral(functions());
    addPlanning(functions(), target);
    functions().addPass(createUnrollSmallAxesPass({.target = target.name()}));
    if (target.hasGpuKernels())
      functions().addPass(createFormBlocksPass({.sharedBytes = target.sharedBytes()}));
    else
      functions().addPass(createSplitHeadsPass());
    // Expanding leaves transposed weights to hoist, and hoisting leaves sums with one more axis.
    ExpandPassOptions expansion{.transposes = !target.hasGpuKernels()};
    functions().addPass(createExpandPass(expansion));
    functions().addPass(createHoistFromScansPass());
    functions().addPass(createExpandPass(expansion));
    functions().addPass(createCSEPass());
    functions().addPass(createStoreSharedPass());
  }
  if (last >= Stage::Fused)
    addFusion(functions());
  if (last >= Stage::Scheduled) {
    std::unique_ptr<Pass> pass = createSchedulePass();
    auto report = [&](const Twine &message) {
      return emitError(loc) << "bad schedule: " << message;
    };
    if (failed(pass->initializeOptions(("target=" + target.name() + " " + schedule).str(), report)))
      return emitError(loc) << "cannot use the schedule '" << schedule << "'";
    functions().addPass(std::move(pass));
  }
  if (last >= Stage::GPUGraph) {
    passes.addPass(createConvertToGPUGraphPass({.target = target.name()}));
    passes.addPass(gpugraph::createShareKernelsPass());
  }
  return success();
}

static void addOrdering(OpPassManager &passes, const Target &target) {
  passes.addPass(gpugraph::createFlattenPass());
  OpPassManager &programs = passes.nest<func::FuncOp>();
  programs.addPass(createCSEPass());
  programs.addPass(gpugraph::createInferDependenciesPass());
  // A CPU gives all its threads to one step at a time, so overlap is worth no memory there.
  gpugraph::PlanArenaPassOptions arena;
  if (!target.hasGpuKernels())
    arena.spareBytes = 0;
  programs.addPass(gpugraph::createPlanArenaPass(arena));
  programs.addPass(gpugraph::createPruneEdgesPass());
  programs.addPass(createCSEPass());
}

static LogicalResult addPasses(OpPassManager &passes, ModuleOp module, const Target &target,
                               Stage last, StringRef schedule) {
  bool isInterpreted = target.kind == Target::Kind::Reference;
  if (isInterpreted)
    last = std::min(last, Stage::Differentiated);
  auto functions = module.getOps<func::FuncOp>();
  if (llvm::none_of(functions, gpugraph::isProgram)) {
    if (failed(addLowering(passes, target, last, schedule, UnknownLoc::get(module.getContext()))))
      return failure();
  } else {
    for (func::FuncOp function : functions)
      if (!gpugraph::isProgram(function))
        return function.emitError("a module of gpugraph programs can hold no other program");
    if (isInterpreted)
      return module.emitError("the reference target interprets only the gnn dialect");
  }
  if (last >= Stage::GPUGraph)
    addOrdering(passes, target);
  if (last >= Stage::LLVM)
    passes.addPass(createLowerKernelsPass());
  return success();
}

namespace {

/// Runs a pipeline on a module's programs, with the host's code out of sight. Its options say which
/// pipeline, so that a reproducer can name it.
struct CompilePrograms : PassWrapper<CompilePrograms, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CompilePrograms)

  CompilePrograms() = default;
  CompilePrograms(const CompilePrograms &other) : PassWrapper(other) {}

  StringRef getName() const override { return "CompilePrograms"; }
  StringRef getArgument() const override { return "gnn-compile-programs"; }
  StringRef getDescription() const override { return "Take a module's programs to a stage"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<GNNDialect>();
    if (stageNamed(stage) >= Stage::GPUGraph)
      createLowerKernelsPass()->getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(compile(getOperation())))
      signalPassFailure();
  }

  LogicalResult compile(ModuleOp module) {
    std::optional<Target> machine = Target::parse(target, module.getLoc());
    std::optional<Stage> last = stageNamed(stage);
    if (!last)
      return module.emitError() << "unknown stage '" << stage << "'";
    OwningOpRef<ModuleOp> host = machine ? takeHostCode(module) : nullptr;
    if (!host)
      return failure();
    OpPassManager passes(ModuleOp::getOperationName());
    bool isDone = succeeded(addPasses(passes, module, *machine, *last, schedule)) &&
                  succeeded(runPipeline(passes, module));
    returnHostCode(std::move(host), module);
    return success(isDone);
  }

  Option<std::string> target{*this, "target", llvm::cl::desc("The target, such as sm_90 or cpu"),
                             llvm::cl::init("sm_80")};
  Option<std::string> stage{*this, "stage", llvm::cl::desc("The last stage, such as fused"),
                            llvm::cl::init("llvm")};
  Option<std::string> schedule{*this, "schedule", llvm::cl::desc("Options of --gnn-schedule")};
};

} // namespace

std::optional<Stage> stageNamed(StringRef name) {
  const auto *found = llvm::find(kStageNames, name);
  if (found == kStageNames.end())
    return std::nullopt;
  return static_cast<Stage>(found - kStageNames.begin());
}

void buildPipeline(OpPassManager &passes, const Target &target, Stage last, StringRef schedule) {
  auto pass = std::make_unique<CompilePrograms>();
  pass->target = target.name();
  pass->stage = kStageNames[llvm::to_underlying(last)].str();
  pass->schedule = schedule.str();
  passes.addPass(createConvertFromUpstreamPass());
  passes.addPass(std::move(pass));
}

/// It starts from the program that the reference interprets, so no rewrite is behind its result.
static void buildUpstreamPipeline(OpPassManager &passes) {
  buildPipeline(passes, {.kind = Target::Kind::Reference}, Stage::Differentiated);
  passes.addPass(createLowerToUpstreamPass());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<GNNDialect>();
  registerUpstreamDialects(registry);
  registerKernelDialects(registry);
  registerKernelTranslations(registry);
}

namespace {
struct TargetOption : PassPipelineOptions<TargetOption> {
  Option<std::string> target{*this, "target", llvm::cl::desc("The target, such as sm_90 or cpu")};
};
} // namespace

static void registerPipeline(StringRef name, StringRef summary, Stage last,
                             StringRef defaultTarget) {
  auto build = [=](OpPassManager &passes, StringRef text,
                   function_ref<LogicalResult(const Twine &)> fail) {
    TargetOption options;
    if (failed(options.parseFromString(text)))
      return failure();
    // No context exists while the command line is read.
    MLIRContext context(MLIRContext::Threading::DISABLED);
    ScopedDiagnosticHandler handler(&context, [&](Diagnostic &error) { (void)fail(error.str()); });
    Location loc = UnknownLoc::get(&context);
    auto target =
        Target::parse(options.target.empty() ? defaultTarget : StringRef(options.target), loc);
    if (target)
      buildPipeline(passes, *target, last);
    return success(target.has_value());
  };
  registerPassPipeline(name, summary, build, [](auto visit) { visit(TargetOption()); });
}

void registerPassesAndPipelines() {
  registerGNNPasses();
  registerConversionPasses();
  gpugraph::registerGPUGraphPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  PassRegistration<CompilePrograms>();
  PassPipelineRegistration<>("convert-gnn-to-upstream", "Lower programs to linalg, scf and tensor",
                             buildUpstreamPipeline);
  registerPipeline("gnn-fuse", "Differentiate, simplify and fuse programs", Stage::Fused, "sm_80");
  registerPipeline("gnn-to-gpugraph", "Lower programs to launches of generated kernels",
                   Stage::GPUGraph, "sm_80");
  registerPipeline("gnn-to-nvvm", "Lower programs to launches of GPU kernels in NVVM", Stage::LLVM,
                   "sm_80");
  registerPipeline("gnn-to-llvm", "Lower programs to launches of CPU kernels in LLVM", Stage::LLVM,
                   "cpu");
}

} // namespace mlir::gnn
