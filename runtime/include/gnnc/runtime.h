/* The gnnc runtime: runs compiled artifacts, and prepares the graphs that they read.
 *
 * Every function may be called from any thread. One that fails returns a status other than GNNC_OK,
 * and leaves a message for gnnc_last_error. The caller lends all memory; on a GPU a call only
 * enqueues work, so that memory must last until the stream has passed it. */

#ifndef GNNC_RUNTIME_H
#define GNNC_RUNTIME_H

#include "gnnc/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The message of this thread's last failure. It lasts until the thread's next one. */
GNNC_API const char *gnnc_last_error(void);

/*--- Devices
 * -------------------------------------------------------------------------------------*/

#define GNNC_DEVICE_CPU (-1)

/* Where and with what a call runs. A GPU works in the stream's CUDA context, which may be green.
 * For a default stream that is the thread's current context, or if it has none on the device, the
 * primary one. */
typedef struct gnnc_context {
  int device;      /* GNNC_DEVICE_CPU, or the number of a CUDA device */
  void *stream;    /* a CUstream, which may be capturing; NULL is the legacy default stream */
  void *workspace; /* on the device, and aligned to 16 bytes (256 on a GPU) */
  size_t workspace_bytes;
  bool allow_tf32; /* float32 matrix products may use TF32 */
} gnnc_context_t;

/* A CUDA device's compute capability, such as 90. Initialises the driver. */
GNNC_API gnnc_status_t gnnc_cuda_capability(int device, int *capability);

/* Adds a folder in which to look for NVIDIA's libraries. A copy that the process has loaded already
 * is always preferred. */
GNNC_API gnnc_status_t gnnc_add_library_folder(const char *folder);

/* Opens a library, such as "libnvrtc.so.13", as the runtime would, and gives the file's path. The
 * caller frees *path with gnnc_bytes_free. */
GNNC_API gnnc_status_t gnnc_find_library(const char *name, gnnc_bytes_t *path);

/* Opens the library behind a routine that programs call by name, such as "cudnn.agg_simple". The
 * message of a failure names the version that is needed. Touches no device. */
GNNC_API gnnc_status_t gnnc_routine_check(const char *name, int device);

/* The number of threads for CPU work. It starts as GNNC_NUM_THREADS or OMP_NUM_THREADS, or else as
 * the number of cores that the process may use. Results never depend on it. */
GNNC_API int gnnc_get_num_threads(void);
GNNC_API gnnc_status_t gnnc_set_num_threads(int threads);

/*--- Modules and functions
 * -----------------------------------------------------------------------*/

typedef struct gnnc_module gnnc_module_t;
typedef struct gnnc_function gnnc_function_t;

/* Which array of a program's argument a port takes. See "Graphs" below for their contents. */
typedef enum gnnc_part {
  GNNC_PART_DATA,
  GNNC_PART_SCALAR, /* one double, always in host memory, and read during the call */
  GNNC_PART_OFFSETS,
  GNNC_PART_NEIGHBOURS,
  GNNC_PART_EDGE_IDS,
  GNNC_PART_DEGREES,
  GNNC_PART_ITEMS,
  GNNC_PART_SPLITS,
  GNNC_PART_RESULT,
  GNNC_PART_SOURCES, /* the two rows of GNNC_DERIVE_EDGE_LIST */
  GNNC_PART_DESTINATIONS,
  /* int64 in host memory, read during the call. For T snapshots it is [T + 1]: where the edges of
   * each begin, and then their total. Their other arrays are joined end to end, after their work
   * lists have been padded to one length with (-1, 0, 0, -1). */
  GNNC_PART_TABLE
} gnnc_part_t;

typedef struct gnnc_port {
  const char *name;
  gnnc_part_t part;
  int index;     /* of the argument, or of the result */
  bool reversed; /* the array is that of the reversed graph */
  gnnc_dtype_t dtype;
  int rank;
  const int64_t *shape; /* a negative entry -1 - i stands for the function's size number i */
  int alignment;        /* divides the address and the free strides, in bytes */
  bool strided;         /* the axes up to the last dynamic one may have any stride from 0 up */
} gnnc_port_t;

typedef struct gnnc_signature {
  const char *name;
  int num_sizes, num_inputs, num_outputs, num_steps;
  const char *const *size_names;
  const gnnc_port_t *inputs, *outputs;
  const char *const *steps; /* a line of text for each launch or library call */
  int num_notes;
  const char *const *notes; /* a line for each per-edge tensor that is stored, with the reason */
} gnnc_signature_t;

/* Copies and checks an artifact, and touches no device. The caller frees *module with
 * gnnc_module_destroy; on failure it is NULL. */
GNNC_API gnnc_status_t gnnc_module_load(const void *artifact, size_t size, gnnc_module_t **module);
/* GPU code stays loaded until the process ends, since a captured CUDA graph may still hold it. */
GNNC_API void gnnc_module_destroy(gnnc_module_t *module);

/* Links the module's GPU code for a compute capability, such as 90, into the disk cache. It needs
 * no GPU. `cubins`, unless it is NULL, gets their bytes, one after another. */
GNNC_API gnnc_status_t gnnc_module_link(const gnnc_module_t *module, int capability,
                                        gnnc_bytes_t *cubins);

/* Finds the function among those compiled for the target that best suits `device`; a signature may
 * differ between targets. The function, and its signature, last as long as the module. */
GNNC_API gnnc_status_t gnnc_module_find(const gnnc_module_t *module, const char *name, int device,
                                        const gnnc_function_t **function);
GNNC_API const gnnc_signature_t *gnnc_function_signature(const gnnc_function_t *function);

/* Whether input number `port` can be read with this address and these strides. If not, a contiguous
 * copy in memory aligned to 16 bytes can. */
GNNC_API bool gnnc_function_accepts(const gnnc_function_t *function, int port,
                                    const gnnc_tensor_t *tensor);

GNNC_API gnnc_status_t gnnc_function_workspace(const gnnc_function_t *function,
                                               const int64_t *sizes, size_t *bytes);

/* Checks the types, shapes and layouts of a call, as gnnc_function_call does first. `sizes`,
 * `inputs` and `outputs` have as many entries as the signature says. */
GNNC_API gnnc_status_t gnnc_function_check(const gnnc_function_t *function, const int64_t *sizes,
                                           const gnnc_tensor_t *inputs,
                                           const gnnc_tensor_t *outputs);

/* Links and loads all the function's code for a device. Without this, calls link what they need. */
GNNC_API gnnc_status_t gnnc_function_prepare(const gnnc_function_t *function, int device);

/* Runs the function. Outputs must overlap neither each other nor an input. On a GPU the steps run
 * as a CUDA graph where that costs less (see gnnc/dag.h), and a prepared call never synchronises.
 */
GNNC_API gnnc_status_t gnnc_function_call(const gnnc_function_t *function, const int64_t *sizes,
                                          const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                                          const gnnc_context_t *context);

/*--- Graphs
 * --------------------------------------------------------------------------------------*/

/* N sources, M destinations and E edges, in contiguous arrays of one index type. */
typedef struct gnnc_graph {
  gnnc_dtype_t index_type;
  int64_t num_src, num_dst, num_edges;
  const void *offsets; /* [M + 1]: destination i has the positions offsets[i] to offsets[i + 1] */
  const void *neighbours; /* [E]: the source at each position */
  const void *edge_ids;   /* [E]: the edge at each position, or NULL if that is the position */
  const void *edge_list;  /* [2, E], sources first: only for the derivations from edges */
} gnnc_graph_t;

/* Each derivation's outputs, in order. "csc" is offsets, neighbours and edge ids. "status" is
 * int64 [3]: a gnnc_graph_fault_t, its position and the offending value. Only those with a
 * status accept a graph that has not been checked; they make an invalid one empty. */
typedef enum gnnc_derivation {
  GNNC_DERIVE_CHECKED_COPY, /* csc (edge ids [0] if the graph has none), status */
  GNNC_DERIVE_FROM_EDGES,   /* csc, status; the edges of one destination keep their order */
  GNNC_DERIVE_REVERSE,      /* csc; the edges of one source keep their CSC order */
  GNNC_DERIVE_EDGE_LIST,    /* [2, E] */
  GNNC_DERIVE_DEGREES,      /* [M] */
  /* items [M + S, 4] and splits [S, 4], for any S: long rows are cut into chunks of about E / S
   * edges. An item is (row, begin, end, slot), with slot -1 for a whole row. A split is
   * (row, first slot, end slot, -1). Unused entries have row -1. */
  GNNC_DERIVE_WORK_LIST,
  GNNC_DERIVE_ADD_LOOPS,    /* csc with min(N, M) more edges, numbered last */
  GNNC_DERIVE_REMOVE_LOOPS, /* csc, the old ids [E] of the edges kept, and their count, int64 [1] */
  GNNC_DERIVE_RAMP,         /* min(i, E) for each i of an output of any length */
  /* These two read only `neighbours`, as a table [N, E] of each row's neighbours, the best first,
   * with E at most 1,024. They skip entries that name no other row, and pad their rows with -1.
   * The first sorts the last M rows, [M, E], by how many better neighbours rank each entry higher.
   * The second, [N, E], keeps each row's first half, and follows it with the rows that rank it
   * best. */
  GNNC_DERIVE_BY_DETOURS,
  GNNC_DERIVE_WITH_REVERSE,
  /* As GNNC_DERIVE_FROM_EDGES, in a fraction of its time, for edges in the order of their
   * destinations. If they are valid but not in that order, the fault is GNNC_FAULT_UNSORTED. */
  GNNC_DERIVE_FROM_SORTED_EDGES,
  /* These two give offsets [2] and neighbours [E] of a lookup: a graph with one destination, whose
   * sources are the rows of a table. The first reads only `neighbours`, as E indices from -N to
   * N - 1, and gives a status too. The second reads nothing, and has (i - N) mod M at position i.
   */
  GNNC_DERIVE_LOOKUP,
  GNNC_DERIVE_CYCLIC_LOOKUP
} gnnc_derivation_t;

typedef enum gnnc_graph_fault {
  GNNC_FAULT_NONE,
  GNNC_FAULT_FIRST_OFFSET,
  GNNC_FAULT_DECREASING_OFFSET,
  GNNC_FAULT_LAST_OFFSET,
  GNNC_FAULT_SOURCE_RANGE,
  GNNC_FAULT_DESTINATION_RANGE,
  GNNC_FAULT_EDGE_ID_RANGE,
  GNNC_FAULT_EDGE_ID_REPEATED,
  GNNC_FAULT_UNSORTED /* with position 0 */
} gnnc_graph_fault_t;

/* Describes a derivation's outputs: contiguous, with NULL for their data. Where the caller may
 * choose a length, they have the one that gnnc chooses on `device`. */
#define GNNC_MAX_DERIVED 5
GNNC_API gnnc_status_t gnnc_graph_outputs(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                          int device, gnnc_tensor_t outputs[GNNC_MAX_DERIVED],
                                          int *num_outputs);
/* Reads only the shapes of `outputs`. */
GNNC_API gnnc_status_t gnnc_graph_workspace(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                            const gnnc_tensor_t *outputs, int num_outputs,
                                            int device, size_t *bytes);
GNNC_API gnnc_status_t gnnc_graph_derive(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                         const gnnc_tensor_t *outputs, int num_outputs,
                                         const gnnc_context_t *context);
/* Fails if a derivation's status, in host memory, has a fault, and describes that. Reads only the
 * counts of `graph`. */
GNNC_API gnnc_status_t gnnc_graph_report(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                         const int64_t status[3]);

/*--- Checks that do not wait
 * ----------------------------------------------------------------------*/

/* The host cannot read a status under capture, and would stall the device by waiting for one. So it
 * can hand the status back as a doubt, for the device to act on. */
#define GNNC_NOTE_WORDS 4
typedef struct gnnc_doubt {
  const int64_t *status;         /* [3] on the device: 0 or a fault, its position and its value */
  int64_t note[GNNC_NOTE_WORDS]; /* whatever the caller will need in order to describe the fault */
} gnnc_doubt_t;

typedef struct gnnc_fault {
  int64_t status[3], note[GNNC_NOTE_WORDS];
} gnnc_fault_t;

/* In stream order: if a status has a fault, fills the floating-point arrays among `results`, which
 * are contiguous, with NaN, and posts the fault unless one is posted already. It can be captured.
 */
GNNC_API gnnc_status_t gnnc_doubts_enforce(const gnnc_doubt_t *doubts, int num_doubts,
                                           const gnnc_tensor_t *results, int num_results,
                                           const gnnc_context_t *context);

/* Whether any device has posted a fault. This only reads host memory. */
GNNC_API bool gnnc_fault_is_posted(void);
/* Gives the posted fault, if there is one, and makes room for the next. Wait for the stream first,
 * or work that is still queued may post the same fault again. */
GNNC_API bool gnnc_fault_take(gnnc_fault_t *fault);

/* A digest is int64 [GNNC_DIGEST_WORDS] on the device: a status, and then hashes of an array with
 * any strides. The first call clears the status and stores the hashes. The second sets the status
 * to (1, 0, 0) if the array has changed since. */
#define GNNC_DIGEST_WORDS (3 + 512)
GNNC_API gnnc_status_t gnnc_digest_record(const gnnc_tensor_t *array, int64_t *digest,
                                          const gnnc_context_t *context);
GNNC_API gnnc_status_t gnnc_digest_verify(const gnnc_tensor_t *array, int64_t *digest,
                                          const gnnc_context_t *context);

/*--- The disk cache
 * ------------------------------------------------------------------------------*/

/* Entries are checksummed files in GNNC_CACHE_DIR, or else in gnnc under the user's cache folder.
 * An entry that is missing or damaged is not found, and one that cannot be written is dropped.
 * Beyond GNNC_CACHE_MIB, 4096 by default, those that were used longest ago are removed. The caller
 * frees *value with gnnc_bytes_free. */
GNNC_API bool gnnc_cache_load(const char *key, gnnc_bytes_t *value);
GNNC_API gnnc_status_t gnnc_cache_store(const char *key, const void *value, size_t size);

/* How many times this process has linked PTX, rather than found the result in the cache. */
GNNC_API int64_t gnnc_link_count(void);

#ifdef __cplusplus
}
#endif

#endif
