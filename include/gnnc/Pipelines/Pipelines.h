// The order of the passes, which is defined here and nowhere else.

#ifndef GNNC_PIPELINES_PIPELINES_H
#define GNNC_PIPELINES_PIPELINES_H

#include "gnnc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::gnn {

/// The points at which compilation can stop. The reference target ends at `Differentiated`.
enum class Stage : uint8_t { Named, Differentiated, Simplified, Fused, Scheduled, GPUGraph, LLVM };

constexpr std::array<StringLiteral, 7> kStageNames = {
    "named", "differentiated", "simplified", "fused", "scheduled", "gpugraph", "llvm"};

std::optional<Stage> stageNamed(StringRef name);

/// Takes a module's programs to `last`, and leaves its other code alone. `schedule` holds further
/// options of `--gnn-schedule`.
void buildPipeline(OpPassManager &passes, const Target &target, Stage last,
                   StringRef schedule = "");

/// For a module of gnn ops alone: the passes that find what a caller must know of a program, and
/// then that as JSON.
void buildSummaryPipeline(OpPassManager &passes);
std::string writeSummary(ModuleOp module);

void registerDialects(DialectRegistry &registry);

/// Registers the passes and pipelines by name.
void registerPassesAndPipelines();

/// What is wrong with `text` that MLIR's parser would not survive, or nothing.
std::optional<std::string> checkSourceLimits(StringRef text);

/// Null, after a diagnostic, unless `text`, or bytecode, is a valid module within the limits.
OwningOpRef<ModuleOp> parseProgram(StringRef text, StringRef name, MLIRContext &context);

} // namespace mlir::gnn

#endif
