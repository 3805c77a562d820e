/* The C interface of a compiled Terrace model. Each model's shared library exports these. */
#ifndef TERRACE_H
#define TERRACE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TERRACE_API __attribute__((visibility("default")))
#define TERRACE_MAX_RANK 16

typedef enum {
  TERRACE_OK = 0,
  TERRACE_BAD_INPUT = 1,
  TERRACE_OUT_OF_MEMORY = 2,
  TERRACE_BAD_MODEL = 3,
} terrace_status;

typedef enum {
  TERRACE_BOOL = 1,
  TERRACE_INT8,
  TERRACE_INT16,
  TERRACE_INT32,
  TERRACE_INT64,
  TERRACE_UINT8,
  TERRACE_UINT16,
  TERRACE_UINT32,
  TERRACE_UINT64,
  TERRACE_FLOAT16,
  TERRACE_BFLOAT16,
  TERRACE_FLOAT32,
  TERRACE_FLOAT64,
} terrace_dtype;

/* Elements are contiguous, in row-major order, and aligned to their own size. */
typedef struct {
  void *data;
  int32_t dtype; /* A terrace_dtype. */
  int32_t rank;
  int64_t shape[TERRACE_MAX_RANK];
} terrace_tensor;

typedef struct terrace_model terrace_model;

/* Map the model's weight file, and start `threads` - 1 worker threads. */
TERRACE_API terrace_status terrace_open(const char *weights_path, int32_t threads,
                                        terrace_model **model);

/* Run the model. Several threads may call this at once.
 *
 * An output whose `data` is set must have the right type and shape, must not overlap any other
 * tensor, and is written in place. One whose `data` is NULL is filled in, and the caller gives its
 * `data` to `free`. A call that fails leaves nothing to free, and the model stays usable. */
TERRACE_API terrace_status terrace_run(terrace_model *model, const terrace_tensor *inputs,
                                       int32_t input_count, terrace_tensor *outputs,
                                       int32_t output_count);

/* Why this thread's last call failed, in UTF-8. */
TERRACE_API const char *terrace_last_error(void);

/* No call may be in progress. */
TERRACE_API void terrace_close(terrace_model *model);

#ifdef __cplusplus
}
#endif

#endif
