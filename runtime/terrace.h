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
  TERRACE_NO_DEVICE = 4,    /* The GPU or its driver is missing, too old or not working. */
  TERRACE_KERNEL_FAULT = 5, /* A GPU kernel broke a rule, which is a fault in Terrace. */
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

/* For a GPU model: the same, on the GPU with this number, where `terrace_open` takes the first.
 * The kernels are read from beside the weight file. `driver` is NULL for NVIDIA's, or the path of
 * a model's emulator. */
TERRACE_API terrace_status terrace_open_on(const char *weights_path, int32_t threads,
                                           int32_t device, const char *driver,
                                           terrace_model **model);

/* Run the model. Several threads may call this at once.
 *
 * An output whose `data` is set must have the right type and shape, must not overlap any other
 * tensor, and is written in place. One whose `data` is NULL is filled in, and the caller gives its
 * `data` to `free`. A call that fails leaves nothing to free, and the model stays usable. */
TERRACE_API terrace_status terrace_run(terrace_model *model, const terrace_tensor *inputs,
                                       int32_t input_count, terrace_tensor *outputs,
                                       int32_t output_count);

typedef struct {
  void *handle; /* A CUstream or cudaStream_t of the device's primary context. */
  /* Gives device memory for an output whose type and shape are filled in, or NULL if it cannot.
   * It is not called for an output with no elements, whose `data` is not to be used. */
  void *(*allocate)(void *context, int32_t position, const terrace_tensor *output);
  void *context;
} terrace_stream;

/* For a GPU model: the same, with every tensor's `data` in the device's memory and used in place.
 * The work follows what is already in the stream, and has ended when this returns. */
TERRACE_API terrace_status terrace_run_on(terrace_model *model, const terrace_stream *stream,
                                          const terrace_tensor *inputs, int32_t input_count,
                                          terrace_tensor *outputs, int32_t output_count);

/* Why this thread's last call failed, in UTF-8. */
TERRACE_API const char *terrace_last_error(void);

/* No call may be in progress. */
TERRACE_API void terrace_close(terrace_model *model);

#ifdef __cplusplus
}
#endif

#endif
