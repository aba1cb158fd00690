#include "gnnc/Pipelines/Pipelines.h"

#include "gnnc/Conversion/Passes.h"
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
      functions().addPass(createShortenEarlyPass());
      functions().addPass(createCheckpointScansPass());
      addScanRewrites(functions(), target);
      addPlanning(functions(), target);
    }
    functions().addPass(createExpandGradientsPass());
    functions().addPass(createResolveSingularitiesPass());
    if (rewrites) {
      addRewrites(functions(), target);
      addDeferral(functions());
      addPlanning(functions(), target);
    }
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
    // Expanding leaves transposed weights to hoist, and hoisting leaves sums with one more axis.
    ExpandPassOptions expansion{.transposes = !target.hasGpuKernels()};
    functions().addPass(createExpandPass(expansion));
    functions().addPass(createHoistFromScansPass());
    functions().addPass(createExpandPass(expansion));
    functions().addPass(createCSEPass());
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

namespace {

/// Runs its passes on a module in the gnn dialect, and passes over one that is in gpugraph already.
struct UnlessLowered : PassWrapper<UnlessLowered, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UnlessLowered)

  explicit UnlessLowered(const Target &target) : target(target) {}

  StringRef getArgument() const override { return "gnn-unless-lowered"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(lower(getOperation())))
      signalPassFailure();
  }

  LogicalResult lower(ModuleOp module) {
    auto functions = module.getOps<func::FuncOp>();
    if (llvm::none_of(functions, gpugraph::isProgram))
      return runPipeline(passes, module);
    for (func::FuncOp function : functions)
      if (!gpugraph::isProgram(function))
        return function.emitError("a module of gpugraph programs can hold no other function");
    if (target.kind == Target::Kind::Reference)
      return module.emitError("the reference target interprets only the gnn dialect");
    return success();
  }

  Target target;
  OpPassManager passes{ModuleOp::getOperationName()};
};

} // namespace

LogicalResult buildPipeline(OpPassManager &passes, const Target &target, Stage last,
                            StringRef schedule, Location loc) {
  if (target.kind == Target::Kind::Reference)
    last = std::min(last, Stage::Differentiated);
  auto lowering = std::make_unique<UnlessLowered>(target);
  if (failed(addLowering(lowering->passes, target, last, schedule, loc)))
    return failure();
  passes.addPass(std::move(lowering));
  if (last >= Stage::GPUGraph)
    addOrdering(passes, target);
  if (last >= Stage::LLVM)
    passes.addPass(createLowerKernelsPass());
  return success();
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<GNNDialect, func::FuncDialect, arith::ArithDialect, math::MathDialect>();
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
    return target ? buildPipeline(passes, *target, last, "", loc) : failure();
  };
  registerPassPipeline(name, summary, build, [](auto visit) { visit(TargetOption()); });
}

void registerPassesAndPipelines() {
  registerGNNPasses();
  registerConversionPasses();
  gpugraph::registerGPUGraphPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  registerPipeline("gnn-fuse", "Differentiate, simplify and fuse programs", Stage::Fused, "sm_80");
  registerPipeline("gnn-to-gpugraph", "Lower programs to launches of generated kernels",
                   Stage::GPUGraph, "sm_80");
  registerPipeline("gnn-to-nvvm", "Lower programs to launches of GPU kernels in NVVM", Stage::LLVM,
                   "sm_80");
  registerPipeline("gnn-to-llvm", "Lower programs to launches of CPU kernels in LLVM", Stage::LLVM,
                   "cpu");
}

} // namespace mlir::gnn
