/* Loads arrays and graphs from files, checked, to the host or a GPU, and stores them.
 *
 * Threads and failures are as in gnnc/runtime.h. A damaged or ambiguous file gives
 * GNNC_INVALID_FILE, with a message that names it and the tile, offset or line. Unlike the rest of
 * the runtime, a load allocates and waits, so it cannot be captured. Options may be NULL, and all
 * their defaults are zero. */

#ifndef GNNC_IO_H
#define GNNC_IO_H

#include "gnnc/run.h"

#ifdef __cplusplus
extern "C" {
#endif

/*--- Arrays ---*/

typedef struct gnnc_array_file gnnc_array_file_t;

/* Reads the header of a .npy, .npz, fvecs, ivecs, bvecs or fbin-like file, or of a Zarr store; or
 * all of a table in text. `member` names an array of a .npz file or a Zarr group, or a column of a
 * table, and may be NULL. The caller frees *file with gnnc_array_file_close; on failure it is NULL.
 */
GNNC_API gnnc_status_t gnnc_array_file_open(const char *path, const char *member,
                                            gnnc_array_file_t **file);
GNNC_API void gnnc_array_file_close(gnnc_array_file_t *file);

/* The shape and type of a contiguous array that would hold it, with no data. 16-bit integers widen
 * to int32, and uint32 and uint64 become int64. */
GNNC_API const gnnc_tensor_t *gnnc_array_file_tensor(const gnnc_array_file_t *file);

/* Whether it is a table in text, whose type is only the narrowest of bool, int64 and float64 that
 * holds its numbers. */
GNNC_API bool gnnc_array_file_is_text(const gnnc_array_file_t *file);

typedef enum gnnc_choice { GNNC_AUTO, GNNC_NEVER, GNNC_ALWAYS } gnnc_choice_t;

typedef struct gnnc_table_options {
  gnnc_choice_t header; /* whether it has a row of column names */
  int num_columns;      /* 0 for all but one that only counts the rows */
  const int *columns;   /* counted from 0 */
} gnnc_table_options_t;

/* As gnnc_array_file_open, with options for a table in text. */
GNNC_API gnnc_status_t gnnc_array_file_open_as(const char *path, const char *member,
                                               const gnnc_table_options_t *options,
                                               gnnc_array_file_t **file);

/* Is called on the caller's thread, with the share of the work that is done. Returning false ends
 * the work with GNNC_CANCELLED. */
typedef bool (*gnnc_progress_fn)(void *user_data, double share);

typedef struct gnnc_read_options {
  int64_t first_row;
  bool fill_absent; /* a tile missing from a store that gnnc wrote holds the fill value */
  /* nvCOMP may fault on a crafted tile, which ends the process's use of the GPU, and no checksum
   * stops that. So it gets only the tiles of a file that is `trusted`, and GNNC_ALWAYS fails for
   * any other. */
  gnnc_choice_t gpu_decoding;
  bool trusted;
  gnnc_choice_t cufile; /* GNNC_AUTO uses it only where the driver reports GPUDirect Storage */
  gnnc_progress_fn progress;
  void *user_data;
} gnnc_read_options_t;

/* The steps that a load took, as bits. */
typedef enum gnnc_route {
  GNNC_ROUTE_PREAD = 1,
  GNNC_ROUTE_GPUDIRECT = 2,
  GNNC_ROUTE_CUFILE_COMPATIBLE = 4, /* cuFile through its own host buffers */
  GNNC_ROUTE_CHECKSUM = 8,
  GNNC_ROUTE_CPU_DECODING = 16,
  GNNC_ROUTE_PINNED_RING = 32,
  GNNC_ROUTE_NVCOMP = 64,
  GNNC_ROUTE_PLACING_KERNEL = 128
} gnnc_route_t;

typedef struct gnnc_read_report {
  unsigned route;
  int threads;
  int64_t tiles, stored_bytes;
  /* Summed over the threads: checking bounds, statuses and sizes; and computing tiles' checksums.
   */
  double checking_seconds, checksum_seconds;
  /* Why a GPU load decoded tiles on the CPU, or NULL. It lasts until the process ends. */
  const char *why_cpu_decoding;
} gnnc_read_report_t;

/* Checks that the file holds what a read of `rows` rows would need. Call it before allocating for a
 * shape that only a header claims. */
GNNC_API gnnc_status_t gnnc_array_file_check(const gnnc_array_file_t *file, int64_t rows,
                                             const gnnc_read_options_t *options);

/* Fills `out`, which lies on `device` and may be strided, with as many rows as it has. If it has
 * one axis more than the files, that axis counts them. Elements are converted to its type, and one
 * that does not fit is an error; no float becomes an integer.
 *
 * `out` is written after the work that `stream` holds, and the call returns when it is complete and
 * checked. After a failure it may hold some of the data. `report` may be NULL. */
GNNC_API gnnc_status_t gnnc_array_file_read(const gnnc_array_file_t *const *files, int num_files,
                                            const gnnc_tensor_t *out, int device, void *stream,
                                            const gnnc_read_options_t *options,
                                            gnnc_read_report_t *report);

/* The whole array as a new value of gnnc/run.h. */
GNNC_API gnnc_status_t gnnc_value_load(int device, const gnnc_array_file_t *file,
                                       gnnc_dtype_t dtype, const gnnc_read_options_t *options,
                                       gnnc_value_t **value);

/* Says which array a program's `gpugraph.load` ops mean by a name, once. The module keeps it open.
 * Of the options, `first_row` and `progress` are not used. */
GNNC_API gnnc_status_t gnnc_module_bind_file(gnnc_module_t *module, const char *name,
                                             const gnnc_array_file_t *file,
                                             const gnnc_read_options_t *options);

/*--- Graphs ---*/

typedef struct gnnc_graph_file_options {
  bool has_counts; /* otherwise they are the file's, or one more than the highest id */
  int64_t num_src, num_dst;
  bool undirected; /* adds each edge's reverse, unless the file has it */
  bool relabel;    /* numbers the ids that occur, which may be names, in their sorted order */
  /* For an edge list in text: whether it has a row of column names; and 2 or 3 if `columns` gives
   * those of the source, the destination and the weight, counted from 0. */
  gnnc_choice_t header;
  int num_columns, columns[3];
} gnnc_graph_file_options_t;

/* A graph's arrays, to be read wherever they are wanted. Those that it lacks are NULL. It has
 * either CSC arrays, which gnnc_graph_derive or gnnc_value_graph must still check, or its edges'
 * ends. */
typedef struct gnnc_graph_file {
  gnnc_dtype_t index_type, weight_type; /* what suits it */
  int64_t num_src, num_dst, num_edges;
  const gnnc_array_file_t *offsets, *neighbours, *edge_ids;
  const gnnc_array_file_t *sources, *destinations;
  const gnnc_array_file_t *weights;
  /* What each node was called: numbers, or bytes that hold names, each ended by a zero. */
  const gnnc_array_file_t *node_ids, *node_names;
  /* For the user: which columns were left out, or which encoding was assumed. NULL if none. */
  const char *remark;
} gnnc_graph_file_t;

/* Reads an edge list in text, Matrix Market, DIMACS, a .npy or .npz file, or what
 * gnnc_graph_write stored; any of them perhaps compressed. Matrix entry (i, j) is the edge from i
 * to j. The caller frees *graph, and with it its arrays, by gnnc_graph_file_close; on failure it is
 * NULL. */
GNNC_API gnnc_status_t gnnc_graph_file_open(const char *path,
                                            const gnnc_graph_file_options_t *options,
                                            const gnnc_graph_file_t **graph);
/* The same for a text in an encoding that iconv knows, such as "CP1251". */
GNNC_API gnnc_status_t gnnc_graph_file_open_as(const char *path, const char *encoding,
                                               const gnnc_graph_file_options_t *options,
                                               const gnnc_graph_file_t **graph);
GNNC_API void gnnc_graph_file_close(const gnnc_graph_file_t *graph);

/*--- Writing. All arrays are contiguous and on the host. ---*/

typedef enum gnnc_compression {
  GNNC_COMPRESS_AUTO, /* zstd, but floats are left as they are */
  GNNC_COMPRESS_NONE,
  GNNC_COMPRESS_GZIP,
  GNNC_COMPRESS_ZSTD
} gnnc_compression_t;

typedef struct gnnc_write_options {
  gnnc_compression_t compression;
  gnnc_progress_fn progress;
  void *user_data;
} gnnc_write_options_t;

/* These replace what is at `path` whole, or not at all. They refuse a folder that holds anything
 * but one stored array or graph. */
GNNC_API gnnc_status_t gnnc_npy_write(const char *path, const gnnc_tensor_t *array);
GNNC_API gnnc_status_t gnnc_zarr_write(const char *path, const gnnc_tensor_t *array,
                                       const gnnc_write_options_t *options);
/* `graph` has CSC arrays. The three that follow are as in gnnc_graph_file_t, and may be NULL. */
GNNC_API gnnc_status_t gnnc_graph_write(const char *path, const gnnc_graph_t *graph,
                                        const gnnc_tensor_t *weights, const gnnc_tensor_t *node_ids,
                                        const gnnc_tensor_t *node_names,
                                        const gnnc_write_options_t *options);

#ifdef __cplusplus
}
#endif

#endif
