/* What passes between the loader and a model's library.
 *
 * Saved models hold one side of this, so nothing here may change. A later format adds to it. */
#ifndef TERRACE_LIBRARY_H
#define TERRACE_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

#include "terrace.h"

enum { TERRACE_MESSAGE_BYTES = 2048 };

typedef struct terrace_call terrace_call;
typedef struct terrace_instance terrace_instance;
typedef struct terrace_pool terrace_pool;

/* Runs the tasks from `begin` up to `end`. `arguments` holds each buffer's address followed by its
 * dynamic sizes, and each scalar. A kernel neither allocates nor launches. */
typedef void terrace_kernel(terrace_call *call, const int64_t *arguments, int64_t begin,
                            int64_t end, int64_t thread);

/* What the loader lends to a model for as long as that is open. */
typedef struct {
  const void *weights;
  size_t weight_bytes;
  int32_t threads;
  terrace_pool *pool;
  void (*run_tasks)(terrace_pool *pool, terrace_kernel *kernel, terrace_call *call,
                    const int64_t *arguments, int64_t tasks);
} terrace_host;

/* Where a GPU model runs. `driver` is NULL for NVIDIA's, or the path of the model's emulator. */
typedef struct {
  int folder; /* A file descriptor, which is closed once the model is open. */
  int32_t device;
  const char *driver;
} terrace_place;

typedef struct {
  const char *label;
  int64_t flops, start, end;
} terrace_timing;

/* `count` goes on past `capacity`, so that a caller learns how many entries it needs. */
typedef struct {
  terrace_timing *entries;
  int64_t capacity, count;
} terrace_timings;

typedef struct {
  const terrace_tensor *inputs;
  terrace_tensor *outputs;
  int32_t input_count, output_count;
  const terrace_stream *stream; /* If the tensors are on the device. */
  terrace_timings *timings;     /* If the call is being profiled. */
} terrace_request;

/* A library exports one of these, as `terrace_library_1`. A `message` has TERRACE_MESSAGE_BYTES.
 * Even when `open` fails, what it leaves in `instance` is closed. */
typedef struct {
  terrace_status (*open)(const terrace_host *host, const terrace_place *place,
                         terrace_instance **instance, char *message);
  terrace_status (*run)(terrace_instance *instance, const terrace_request *request, char *message);
  void (*close)(terrace_instance *instance);
} terrace_library;

/* The type of `run`. A library may also export one as `terrace_library_enqueue`, which need not
 * wait for its work in the request's stream. */
typedef terrace_status terrace_entry(terrace_instance *instance, const terrace_request *request,
                                     char *message);

/* One block, in the memory of the model's device, holds all its states. */
typedef struct {
  void *block;
  size_t bytes;
  bool has_changed; /* A call sets this before its first write. */
} terrace_state;

typedef enum {
  TERRACE_STATE_CREATE,
  TERRACE_STATE_DESTROY,
  TERRACE_STATE_CLEAR, /* All of it. */
  TERRACE_STATE_WRITE,
  TERRACE_STATE_READ,
} terrace_state_task;

typedef struct {
  terrace_state_task task;
  size_t offset, bytes;
  void *data; /* On the host. */
} terrace_state_job;

/* A library that has a state exports one of these, as `terrace_library_state_1`. Both wait. */
typedef struct {
  terrace_status (*work)(terrace_instance *instance, terrace_state *state,
                         const terrace_state_job *job, char *message);
  terrace_status (*run)(terrace_instance *instance, const terrace_request *request,
                        terrace_state *state, char *message);
} terrace_library_state;

#endif
