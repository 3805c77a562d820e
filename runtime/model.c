/* The public interface. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

struct terrace_model {
  void *weights;
  size_t weight_bytes;
  terrace_pool *pool;
  terrace_device *device;
  pthread_mutex_t lock;
  terrace_arena *idle_arenas; /* One for each call that has been in progress at once. */
};

static _Thread_local char last_error[TERRACE_MESSAGE_BYTES];

const char *terrace_last_error(void) { return last_error; }

static terrace_status fail(terrace_status status, const char *message, const char *reason) {
  snprintf(last_error, sizeof last_error, "%s%s", message, reason);
  return status;
}

static bool map_weights(terrace_model *model, const char *path) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  struct stat facts;
  bool mapped = fstat(file, &facts) == 0;
  if (mapped && facts.st_size > 0) {
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    mapped = data != MAP_FAILED;
    if (mapped) madvise(data, (size_t)facts.st_size, MADV_HUGEPAGE); /* Only a hint. */
    model->weights = mapped ? data : NULL;
    model->weight_bytes = (size_t)facts.st_size;
  }
  int cause = errno;
  close(file);
  errno = cause;
  return mapped;
}

static terrace_status open_device(terrace_model *model, const char *weights_path, int32_t device,
                                  const char *driver) {
  terrace_call call = {
      .weights = model->weights, .weight_bytes = model->weight_bytes, .message = last_error};
  terrace_device_open(&call, weights_path, device, driver, &model->device);
  return (terrace_status)terrace_call_status(&call);
}

terrace_status terrace_open(const char *weights_path, int32_t threads, terrace_model **opened) {
  return terrace_open_on(weights_path, threads, 0, NULL, opened);
}

terrace_status terrace_open_on(const char *weights_path, int32_t threads, int32_t device,
                               const char *driver, terrace_model **opened) {
  *opened = NULL;
  if (threads < 1) return fail(TERRACE_BAD_INPUT, "threads must be at least 1", "");
  terrace_model *model = calloc(1, sizeof *model);
  if (!model) return fail(TERRACE_OUT_OF_MEMORY, "cannot allocate the model", "");
  pthread_mutex_init(&model->lock, NULL);
  terrace_status status = TERRACE_OK;
  if (!map_weights(model, weights_path))
    status = fail(TERRACE_BAD_MODEL, "cannot read the weight file: ", strerror(errno));
  else if (!(model->pool = terrace_pool_create(threads)))
    status = fail(TERRACE_OUT_OF_MEMORY, "cannot allocate the thread pool", "");
  else
    status = open_device(model, weights_path, device, driver);
  if (status == TERRACE_OK)
    *opened = model;
  else
    terrace_close(model);
  return status;
}

void terrace_close(terrace_model *model) {
  if (!model) return;
  terrace_device_close(model->device);
  if (model->pool) terrace_pool_destroy(model->pool);
  if (model->weights) munmap(model->weights, model->weight_bytes);
  for (terrace_arena *arena; (arena = model->idle_arenas); free(arena)) {
    model->idle_arenas = arena->next;
    terrace_arena_release(arena);
  }
  pthread_mutex_destroy(&model->lock);
  free(model);
}

static terrace_arena *borrow_arena(terrace_model *model) {
  pthread_mutex_lock(&model->lock);
  terrace_arena *arena = model->idle_arenas;
  if (arena) model->idle_arenas = arena->next;
  pthread_mutex_unlock(&model->lock);
  return arena ? arena : calloc(1, sizeof *arena);
}

static void return_arena(terrace_model *model, terrace_arena *arena) {
  pthread_mutex_lock(&model->lock);
  arena->next = model->idle_arenas;
  model->idle_arenas = arena;
  pthread_mutex_unlock(&model->lock);
}

terrace_status terrace_run(terrace_model *model, const terrace_tensor *inputs, int32_t input_count,
                           terrace_tensor *outputs, int32_t output_count) {
  return terrace_run_on(model, NULL, inputs, input_count, outputs, output_count);
}

terrace_status terrace_run_on(terrace_model *model, const terrace_stream *stream,
                              const terrace_tensor *inputs, int32_t input_count,
                              terrace_tensor *outputs, int32_t output_count) {
  terrace_call call = {
      .stream = stream,
      .inputs = inputs,
      .outputs = outputs,
      .input_count = input_count,
      .output_count = output_count,
      .weights = model->weights,
      .weight_bytes = model->weight_bytes,
      .pool = model->pool,
      .arena = borrow_arena(model),
      .message = last_error,
  };
  if (!call.arena) return fail(TERRACE_OUT_OF_MEMORY, "cannot allocate the arena", "");
  bool is_callers[output_count > 0 ? output_count : 1];
  for (int32_t i = 0; i < output_count; i++) is_callers[i] = outputs[i].data != NULL;

  terrace_device_run(model->device, &call);
  terrace_status status = (terrace_status)terrace_call_status(&call);

  terrace_call_free_all(&call);
  return_arena(model, call.arena);
  for (int32_t i = 0; status != TERRACE_OK && i < output_count; i++) {
    if (is_callers[i]) continue;
    if (!stream) free(outputs[i].data);
    outputs[i].data = NULL;
  }
  return status;
}
