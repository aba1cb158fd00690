#ifndef GNNC_LIB_CAPI_SESSION_H
#define GNNC_LIB_CAPI_SESSION_H

#include "base/Stopping.h"
#include "gnnc/Pipelines/Pipelines.h"
#include "gnnc/compiler.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

#include <cstring>

namespace mlir::gnn {

/// Runs one call of the C API in a context of its own. On failure `*output` holds the diagnostics.
///
/// The work gets its own thread, since the caller's stack may be small. It should fail soon after
/// `gnnc::shouldStop` says so.
inline gnnc_status_t runSession(gnnc_bytes_t *output, gnnc::OnStop onStop,
                                std::function<FailureOr<std::string>(MLIRContext &)> work) {
  struct Outcome {
    FailureOr<std::string> result;
    std::string diagnostics;
  };
  auto outcome = std::make_shared<Outcome>();
  auto session = [outcome, work = std::move(work)] {
    DialectRegistry registry;
    registerDialects(registry);
    MLIRContext context(registry, MLIRContext::Threading::DISABLED);
    context.printOpOnDiagnostic(false);
    llvm::SourceMgr sources;
    llvm::raw_string_ostream stream(outcome->diagnostics);
    SourceMgrDiagnosticHandler handler(sources, &context, stream);
    outcome->result = work(context);
  };
  if (gnnc_status_t status = gnnc::runAside(std::move(session), onStop, gnnc::Reentry::Allowed))
    return status;

  std::string text = outcome->result.value_or(outcome->diagnostics);
  *output = {static_cast<char *>(std::malloc(text.size() + 1)), text.size()};
  if (!output->data) {
    output->size = 0;
    return GNNC_OUT_OF_MEMORY;
  }
  std::memcpy(output->data, text.c_str(), text.size() + 1);
  return succeeded(outcome->result) ? GNNC_OK : GNNC_INVALID_PROGRAM;
}

/// Sets up each pass manager before it runs.
using Configure = std::function<LogicalResult(PassManager &)>;

/// `gnnc_compile`, for a caller that wants to watch the passes. `configure` may be null.
gnnc_status_t compileRequest(const gnnc_compile_request_t &request, gnnc_bytes_t *output,
                             Configure configure);

} // namespace mlir::gnn

#endif
