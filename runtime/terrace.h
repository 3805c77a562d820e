/* Loads and runs saved Terrace models. Link with libterrace-<machine>.so, from any model's folder.
 *
 * A function that fails gives a status other than TERRACE_OK, and `terrace_last_error` says why.
 * Later releases may add functions, statuses and dtypes, and change nothing that is here. */
#ifndef TERRACE_H
#define TERRACE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TERRACE_API __attribute__((visibility("default")))
#define TERRACE_MAX_RANK 16

typedef int32_t terrace_status;
enum {
  TERRACE_OK = 0,
  TERRACE_BAD_INPUT = 1,
  TERRACE_NO_RESOURCE = 2, /* The system refused memory, a file, or leave to run code. */
  TERRACE_BAD_MODEL = 3,
  TERRACE_NO_DEVICE = 4,    /* The GPU or its driver is missing, too old or not working. */
  TERRACE_KERNEL_FAULT = 5, /* A GPU kernel broke a rule, which is a fault in Terrace. */
  TERRACE_WRONG_CPU = 6,    /* This processor can run none of the model's targets. */
};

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
  /* Each element of these takes one byte, as in NumPy's ml_dtypes, and is not packed as in ONNX.
   * One of 4 or 2 bits is in the low bits of its byte, and the other bits are zero. */
  TERRACE_INT4,
  TERRACE_UINT4,
  TERRACE_INT2,
  TERRACE_UINT2,
  TERRACE_FLOAT8_E4M3FN,
  TERRACE_FLOAT8_E4M3FNUZ,
  TERRACE_FLOAT8_E5M2,
  TERRACE_FLOAT8_E5M2FNUZ,
  TERRACE_FLOAT8_E8M0FNU,
  TERRACE_FLOAT4_E2M1FN,
} terrace_dtype;

/* Elements are contiguous, in row-major order, and aligned to their own size. */
typedef struct {
  void *data;
  int32_t dtype; /* A terrace_dtype. */
  int32_t rank;
  int64_t shape[TERRACE_MAX_RANK];
} terrace_tensor;

/* An input or output. It lasts as long as its model. */
typedef struct {
  const char *name;
  int32_t dtype;
  int32_t rank;
  int64_t shape[TERRACE_MAX_RANK];       /* -1 for a size that is not fixed. */
  const char *symbols[TERRACE_MAX_RANK]; /* For such a size its name or expression, else NULL. */
} terrace_port;

typedef struct terrace_model terrace_model;

/* The newest format of saved models that this library reads. It reads every earlier one too. */
TERRACE_API int32_t terrace_format_version(void);

/* Check a model's folder, and open the best of its targets that this processor can run. A call
 * uses `threads` threads, or with 0 as many as the process has cores. */
TERRACE_API terrace_status terrace_load(const char *folder, int32_t threads, terrace_model **model);

/* For a GPU model: the same, on the GPU with this number, where `terrace_load` takes the first. */
TERRACE_API terrace_status terrace_load_on(const char *folder, int32_t threads, int32_t device,
                                           terrace_model **model);

/* These give a count, and unless `ports` is NULL, the ports in the order that a call has them. */
TERRACE_API int32_t terrace_inputs(const terrace_model *model, const terrace_port **ports);
TERRACE_API int32_t terrace_outputs(const terrace_model *model, const terrace_port **ports);

/* The target that loading chose, such as "cpu:x86-64-v3". */
TERRACE_API const char *terrace_target(const terrace_model *model);

/* The size of one element, or 0 for what is not a terrace_dtype. */
TERRACE_API int64_t terrace_dtype_bytes(int32_t dtype);

/* Run the model. Several threads may call this at once.
 *
 * An output whose `data` is set must have the right type and shape, must not overlap any other
 * tensor, and is written in place. One whose `data` is NULL is filled in, whatever its size turns
 * out to be. A call that fails leaves nothing to free, and the model stays usable. */
TERRACE_API terrace_status terrace_run(terrace_model *model, const terrace_tensor *inputs,
                                       int32_t input_count, terrace_tensor *outputs,
                                       int32_t output_count);

/* Free an output that `terrace_run` filled in, and make its `data` NULL for the next call. */
TERRACE_API void terrace_free(terrace_tensor *output);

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

/* The same, but the work may still be in the stream when this returns, so the tensors must last
 * until that has ended. It waits only where the host needs data, or a kernel may find it bad.
 *
 * If the stream is being captured, the work joins the graph, and bad data in a replay goes
 * unreported. A model whose host needs data is refused. The graph keeps its memory until the model
 * is closed, and must not be launched after that. */
TERRACE_API terrace_status terrace_enqueue(terrace_model *model, const terrace_stream *stream,
                                           const terrace_tensor *inputs, int32_t input_count,
                                           terrace_tensor *outputs, int32_t output_count);

/* A model may keep tensors between calls, such as a key-value cache. Calls on it then take turns,
 * and always wait for their work. One that fails leaves the state as it was, unless its message
 * says that the model needs a reset. A state that grows has one size of -1. */
TERRACE_API int32_t terrace_states(const terrace_model *model, const terrace_port **ports);

/* Return the state to its start. */
TERRACE_API terrace_status terrace_reset(terrace_model *model);

/* Another model, with a copy of the state. It shares the code and the weights, runs side by side
 * with this one, and is closed on its own, in any order. */
TERRACE_API terrace_status terrace_clone(terrace_model *model, terrace_model **clone);

/* Fill `copy` in, on the host, for `terrace_free`. */
TERRACE_API terrace_status terrace_get_state(terrace_model *model, int32_t position,
                                             terrace_tensor *copy);

/* From the host. States that grow by the same symbol all take this one's length. */
TERRACE_API terrace_status terrace_set_state(terrace_model *model, int32_t position,
                                             const terrace_tensor *tensor);

/* Why this thread's last call failed, in UTF-8. */
TERRACE_API const char *terrace_last_error(void);

/* No call may be in progress. */
TERRACE_API void terrace_close(terrace_model *model);

#ifdef __cplusplus
}
#endif

#endif
