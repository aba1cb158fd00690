/* Types that the runtime's and the compiler's C APIs share. */

#ifndef GNNC_TYPES_H
#define GNNC_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define GNNC_API __attribute__((visibility("default")))
#define GNNC_MAX_RANK 8

typedef enum gnnc_status {
  GNNC_OK,
  GNNC_INVALID_ARGUMENT,
  GNNC_INVALID_ARTIFACT,
  GNNC_INVALID_PROGRAM,
  GNNC_UNAVAILABLE, /* a driver, library or CPU feature is missing */
  GNNC_DEVICE_ERROR,
  GNNC_OUT_OF_MEMORY,
  GNNC_INVALID_FILE, /* it is damaged, ambiguous or of an unknown kind */
  GNNC_SYSTEM_ERROR, /* a file could not be opened, read or written; errno says why */
  GNNC_CANCELLED
} gnnc_status_t;

typedef enum gnnc_dtype {
  GNNC_FLOAT16,
  GNNC_BFLOAT16,
  GNNC_FLOAT32,
  GNNC_FLOAT64,
  GNNC_BOOL,
  GNNC_INT32,
  GNNC_INT64,
  GNNC_INT8,
  GNNC_UINT8
} gnnc_dtype_t;

/* A borrowed array. Strides count elements. */
typedef struct gnnc_tensor {
  void *data;
  gnnc_dtype_t dtype;
  int rank;
  int64_t shape[GNNC_MAX_RANK];
  int64_t strides[GNNC_MAX_RANK];
} gnnc_tensor_t;

/* Bytes that the caller owns. */
typedef struct gnnc_bytes {
  char *data;
  size_t size;
} gnnc_bytes_t;

static inline void gnnc_bytes_free(gnnc_bytes_t *bytes) {
  free(bytes->data);
  bytes->data = NULL;
  bytes->size = 0;
}

#endif
