#include "Session.h"
#include "format/CpuLevel.h"
#include "format/Envelope.h"
#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Target/Artifact.h"

#include "mlir/Pass/PassInstrumentation.h"

#include <link.h>

namespace mlir::gnn {

static StringRef orEmpty(const char *text) { return text ? text : ""; }

/// The ELF notes of this library. They hold its build id, a hash of everything that was linked.
static std::string compilerIdentity() {
  std::string notes;
  auto findSelf = [](dl_phdr_info *library, size_t, void *found) {
    ArrayRef segments(library->dlpi_phdr, library->dlpi_phnum);
    auto here = reinterpret_cast<uintptr_t>(&compilerIdentity) - library->dlpi_addr;
    if (llvm::none_of(segments, [&](const auto &s) {
          return s.p_type == PT_LOAD && here - s.p_vaddr < s.p_memsz;
        }))
      return 0;
    for (const auto &segment : segments)
      if (segment.p_type == PT_NOTE)
        static_cast<std::string *>(found)->append(
            reinterpret_cast<const char *>(library->dlpi_addr + segment.p_vaddr), segment.p_memsz);
    return 1;
  };
  dl_iterate_phdr(findSelf, &notes);
  return notes;
}

static std::string keyOf(const gnnc_compile_request_t &request) {
  static const std::string identity =
      compilerIdentity() + std::to_string(gnnc::format::hostCpuLevel());
  std::string inputs = identity;
  for (const char *option : {request.source_name, request.target, request.stage, request.schedule})
    inputs.append(orEmpty(option)).push_back('\0');
  if (request.source)
    inputs.append(request.source, request.source_size);
  return gnnc::format::digest(inputs);
}

/// The targets in a list with commas, each once.
static std::optional<SmallVector<Target>> parseTargets(StringRef list, Location loc) {
  SmallVector<Target> targets;
  for (StringRef name : llvm::split(list, ',')) {
    std::optional<Target> target = Target::parse(name.trim(), loc);
    if (!target)
      return std::nullopt;
    if (llvm::none_of(targets, [&](const Target &t) { return t.name() == target->name(); }))
      targets.push_back(*target);
  }
  return targets;
}

namespace {

/// Fails a pipeline at its next pass, once the caller has left.
struct StopBetweenPasses : PassInstrumentation {
  void runBeforePass(Pass *pass, Operation *) override {
    if (gnnc::shouldStop())
      signalPassFailure(pass);
  }
};

/// A copy, since a compilation that is stopped outlives its call.
struct OwnedRequest {
  explicit OwnedRequest(const gnnc_compile_request_t &request)
      : source(StringRef(request.source, request.source ? request.source_size : 0)),
        target(orEmpty(request.target)), stage(orEmpty(request.stage)),
        schedule(orEmpty(request.schedule)) {
    if (request.source_name)
      sourceName = request.source_name;
  }

  gnnc_compile_request_t view() const {
    return {source.data(),  source.size(), sourceName ? sourceName->c_str() : nullptr,
            target.c_str(), stage.c_str(), schedule.c_str()};
  }

  std::string source, target, stage, schedule;
  std::optional<std::string> sourceName;
};

} // namespace

static LogicalResult runPasses(ModuleOp module, const Configure &configure,
                               function_ref<void(OpPassManager &)> add) {
  PassManager passes(module.getContext());
  passes.addInstrumentation(std::make_unique<StopBetweenPasses>());
  add(passes);
  return failure((configure && failed(configure(passes))) || failed(passes.run(module)));
}

static FailureOr<std::string> compile(const gnnc_compile_request_t &request,
                                      const Configure &configure, MLIRContext &context) {
  // A host's functions may hold ops of any dialect.
  context.allowUnregisteredDialects();
  Location nowhere = UnknownLoc::get(&context);
  std::optional<SmallVector<Target>> targets = parseTargets(orEmpty(request.target), nowhere);
  if (!targets)
    return failure();
  StringRef stageName = orEmpty(request.stage);
  std::optional<Stage> last = stageNamed(stageName);
  if (!last && !stageName.empty() && stageName != "assembly" && stageName != "summary")
    return emitError(nowhere) << "unknown stage '" << stageName << "'; use "
                              << llvm::join(kStageNames, ", ") << ", assembly or summary";
  if (!stageName.empty() && targets->size() > 1)
    return emitError(nowhere, "a stage can be printed for one target at a time");

  StringRef source(request.source, request.source ? request.source_size : 0);
  OwningOpRef<ModuleOp> module =
      parseProgram(source, request.source_name ? request.source_name : "<program>", context);
  if (!module)
    return failure();
  if (!hasPrograms(*module))
    return module->emitError("the program has no function with a gnn op or attribute");
  auto lower = [&](ModuleOp programs, const Target &target) {
    return runPasses(programs, configure, [&](OpPassManager &passes) {
      buildPipeline(passes, target, last.value_or(Stage::LLVM), orEmpty(request.schedule));
    });
  };

  if (stageName.empty()) {
    ArtifactWriter artifact;
    for (const Target &target : *targets) {
      OwningOpRef<ModuleOp> copy = module->clone();
      std::string name = target.name();
      gnnc_compile_request_t single = request;
      single.target = name.c_str();
      if (failed(lower(*copy, target)) || failed(artifact.add(*copy, target, keyOf(single))))
        return failure();
    }
    return artifact.bytes();
  }
  if (stageName == "summary") {
    auto import = [](OpPassManager &passes) { passes.addPass(createConvertFromUpstreamPass()); };
    if (failed(runPasses(*module, configure, import)) || !takeHostCode(*module) ||
        failed(runPasses(*module, configure, buildSummaryPipeline)))
      return failure();
    return writeSummary(*module);
  }
  if (failed(lower(*module, targets->front())))
    return failure();
  if (!last) {
    if (!takeHostCode(*module))
      return failure();
    return writeAssembly(*module, targets->front());
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream);
  return text;
}

gnnc_status_t compileRequest(const gnnc_compile_request_t &request, gnnc_bytes_t *output,
                             Configure configure) {
  return runSession(output, gnnc::OnStop::Leave,
                    [owned = OwnedRequest(request), configure](MLIRContext &context) {
                      return compile(owned.view(), configure, context);
                    });
}

} // namespace mlir::gnn

gnnc_status_t gnnc_compile(const gnnc_compile_request_t *request, gnnc_bytes_t *output) {
  if (output)
    *output = {};
  if (!request || !output)
    return GNNC_INVALID_ARGUMENT;
  return mlir::gnn::compileRequest(*request, output, nullptr);
}

void gnnc_private_set_compiler_stop_check(gnnc::StopCheck check) { gnnc::stopCheck = check; }

void gnnc_compile_key(const gnnc_compile_request_t *request, char key[GNNC_KEY_SIZE]) {
  if (request && key)
    std::memcpy(key, mlir::gnn::keyOf(*request).c_str(), GNNC_KEY_SIZE);
}
