#ifndef GNNC_LIB_CAPI_SESSION_H
#define GNNC_LIB_CAPI_SESSION_H

#include "gnnc/Pipelines/Pipelines.h"
#include "gnnc/compiler.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/thread.h"

#include <cstring>

namespace mlir::gnn {

/// Runs one call of the C API in a context of its own. On failure `*output` holds the diagnostics.
///
/// The work gets its own thread: passes recurse as deep as the limits on a program allow, and the
/// caller's stack may be small.
inline gnnc_status_t runSession(gnnc_bytes_t *output,
                                function_ref<FailureOr<std::string>(MLIRContext &)> work) {
  constexpr unsigned kStackBytes = 64U << 20;
  FailureOr<std::string> result;
  std::string diagnostics;
  llvm::thread(std::optional(kStackBytes), [&] {
    DialectRegistry registry;
    registerDialects(registry);
    MLIRContext context(registry, MLIRContext::Threading::DISABLED);
    context.printOpOnDiagnostic(false);
    llvm::SourceMgr sources;
    llvm::raw_string_ostream stream(diagnostics);
    SourceMgrDiagnosticHandler handler(sources, &context, stream);
    result = work(context);
  }).join();

  std::string text = result.value_or(diagnostics);
  *output = {static_cast<char *>(std::malloc(text.size() + 1)), text.size()};
  if (!output->data) {
    output->size = 0;
    return GNNC_OUT_OF_MEMORY;
  }
  std::memcpy(output->data, text.c_str(), text.size() + 1);
  return succeeded(result) ? GNNC_OK : GNNC_INVALID_PROGRAM;
}

} // namespace mlir::gnn

#endif
