/* The gnnc compiler: from programs in the gnn dialect to artifacts that gnnc/runtime.h runs.
 * Every function may be called from any thread. */

#ifndef GNNC_COMPILER_H
#define GNNC_COMPILER_H

#include "gnnc/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gnnc_compile_request {
  const char *source; /* MLIR text or bytecode: at most 64 MiB, nested at most 128 deep */
  size_t source_size;
  const char *source_name; /* for diagnostics, or NULL */
  /* sm_NN, cpu, x86-64-vN, simt or reference. An artifact may have several, as in "sm_90,cpu". */
  const char *target;
  /* NULL for an artifact. Otherwise the text after a stage: named, differentiated, simplified,
   * fused, scheduled, gpugraph, llvm, or assembly. "summary" gives JSON for a caller. */
  const char *stage;
  const char *schedule; /* options of --gnn-schedule, such as "tile=8 unroll=4", or NULL */
} gnnc_compile_request_t;

/* *output is the result or, on failure, the diagnostics. The caller frees it with gnnc_bytes_free.
 */
GNNC_API gnnc_status_t gnnc_compile(const gnnc_compile_request_t *request, gnnc_bytes_t *output);

/* A string that differs whenever the result of gnnc_compile may: a key for caching it. */
#define GNNC_KEY_SIZE 33
GNNC_API void gnnc_compile_key(const gnnc_compile_request_t *request, char key[GNNC_KEY_SIZE]);

/* Runs a function of an artifact for the reference target, in float64 and on host memory. The call
 * must have passed gnnc_function_check. The caller frees *diagnostics with gnnc_bytes_free. */
GNNC_API gnnc_status_t gnnc_interpret(const void *artifact, size_t size, const char *function,
                                      const int64_t *sizes, const gnnc_tensor_t *inputs,
                                      const gnnc_tensor_t *outputs, gnnc_bytes_t *diagnostics);

/* The whole of the tools gnn-opt and gnn-compile. Call at most one, once. */
GNNC_API int gnnc_opt_main(int argc, char **argv);
GNNC_API int gnnc_compile_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
