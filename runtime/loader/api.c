/* The public interface. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common.h"
#include "last_error.h"
#include "machine.h"
#include "model.h"
#include "thread_pool.h"

enum { MOST_THREADS = 4096 };

/* Absolute, since that is how `dlopen` knows a library that it has seen. It would expand a word
 * such as $LIB in the path, and has no escape for that. */
static bool path_in(const terrace_folder *folder, const json *name, char path[PATH_MAX]) {
  if (!realpath(folder->path, path)) return false;
  if (strchr(path, '$')) snprintf(path, PATH_MAX, "/proc/self/fd/%d", folder->descriptor);
  size_t length = strlen(path), room = PATH_MAX - length;
  errno = ENAMETOOLONG;
  return (size_t)snprintf(path + length, room, "/%s", name->text) < room;
}

static terrace_status open_library(terrace_shared *model, const terrace_folder *folder,
                                   int32_t device) {
  const json *emulator = json_get(json_get(model->target, "gpu"), "emulator");
  const json *library = json_get(model->target, "library");
  char code[PATH_MAX], driver[PATH_MAX];
  if (!path_in(folder, library, code) || !path_in(folder, emulator, driver))
    return terrace_fail(TERRACE_BAD_MODEL, "cannot open %s: %s", folder->path, strerror(errno));
  if (!(model->code = dlopen(code, RTLD_NOW)) ||
      !(model->library = dlsym(model->code, "terrace_library_1"))) {
    terrace_fail(TERRACE_BAD_MODEL, "cannot load the model's library: %s", dlerror());
    terrace_status refusal = terrace_check_runnable(folder, library->text);
    return refusal ? refusal : TERRACE_BAD_MODEL;
  }
  if (!(model->enqueue = dlsym(model->code, "terrace_library_enqueue")))
    model->enqueue = model->library->run;
  terrace_place place = {folder->descriptor, device, emulator->kind == JSON_STRING ? driver : NULL};
  return model->library->open(&model->host, &place, &model->instance, terrace_message);
}

static terrace_status open_model(terrace_shared *model, terrace_folder *folder, int32_t device) {
  terrace_status status = terrace_read_manifest(folder);
  model->manifest = folder->manifest;
  if (status ||
      (status = terrace_read_ports(folder, "inputs", &model->inputs, &model->input_count)) ||
      (status = terrace_read_ports(folder, "outputs", &model->outputs, &model->output_count)))
    return status;
  terrace_status choice = terrace_choose_target(folder, &model->target);
  if ((status = terrace_check_files(folder, model->target)) || (status = choice)) return status;
  terrace_host *host = &model->host;
  const char *weights = json_get(model->target, "weights")->text;
  if ((status = terrace_map_file(folder, weights, &host->weights, &host->weight_bytes)))
    return status;
  if (!(host->pool = terrace_pool_acquire(host->threads))) return TERRACE_NO_MEMORY();
  status = open_library(model, folder, device);
  return status ? status : terrace_describe_state(model, folder);
}

static bool was_replaced(const terrace_folder *folder) {
  struct stat then, now;
  return !fstat(folder->descriptor, &then) && !stat(folder->path, &now) &&
         then.st_ino != now.st_ino;
}

terrace_status terrace_load(const char *folder, int32_t threads, terrace_model **model) {
  return terrace_load_on(folder, threads, 0, model);
}

terrace_status terrace_load_on(const char *path, int32_t threads, int32_t device,
                               terrace_model **loaded) {
  if (!path || !loaded) return terrace_fail(TERRACE_BAD_INPUT, "the folder or the model is NULL");
  *loaded = NULL;
  if (threads < 0 || threads > MOST_THREADS)
    return terrace_fail(TERRACE_BAD_INPUT, "threads must be from 0 to %d", MOST_THREADS);
  for (;;) {
    terrace_model *model = calloc(1, sizeof *model);
    terrace_shared *shared = calloc(1, sizeof *shared);
    if (!model || !shared) return free(model), free(shared), TERRACE_NO_MEMORY();
    pthread_mutex_init(&model->turn, NULL);
    atomic_init(&(model->shared = shared)->holders, 1);
    shared->host.threads = threads ? threads : terrace_usable_cores("");
    shared->host.run_tasks = terrace_pool_run;
    terrace_folder folder = {.path = path};
    terrace_status status = open_model(shared, &folder, device);
    if (!status) status = terrace_open_state(model);
    bool lost_to_a_save = status && was_replaced(&folder);
    if (folder.descriptor >= 0) close(folder.descriptor);
    if (status)
      terrace_close(model);
    else
      *loaded = model;
    if (!lost_to_a_save) return status;
  }
}

static void close_shared(terrace_shared *model) {
  if (model->instance) model->library->close(model->instance);
  if (model->code) dlclose(model->code);
  if (model->host.pool) terrace_pool_release(model->host.pool);
  if (model->host.weights) munmap((void *)model->host.weights, model->host.weight_bytes);
  if (model->starts) munmap((void *)model->starts, model->start_bytes);
  free(model->places);
  free(model->states);
  free(model->inputs);
  free(model->outputs);
  free(model->manifest);
  free(model);
}

void terrace_close(terrace_model *model) {
  if (!model) return;
  terrace_close_state(model);
  if (atomic_fetch_sub(&model->shared->holders, 1) == 1) close_shared(model->shared);
  pthread_mutex_destroy(&model->turn);
  free(model);
}

int32_t terrace_inputs(const terrace_model *model, const terrace_port **ports) {
  if (ports) *ports = model->shared->inputs;
  return model->shared->input_count;
}

int32_t terrace_outputs(const terrace_model *model, const terrace_port **ports) {
  if (ports) *ports = model->shared->outputs;
  return model->shared->output_count;
}

const char *terrace_target(const terrace_model *model) {
  return json_get(model->shared->target, "name")->text;
}

int64_t terrace_dtype_bytes(int32_t dtype) { return terrace_facts_of(dtype).bytes; }

static _Thread_local terrace_timings timings;

static terrace_status call(terrace_model *model, bool must_wait, const terrace_stream *stream,
                           const terrace_tensor *inputs, int32_t input_count,
                           terrace_tensor *outputs, int32_t output_count) {
  if (!model || (input_count && !inputs) || (output_count && !outputs))
    return terrace_fail(TERRACE_BAD_INPUT, "the model, the inputs or the outputs are NULL");
  const terrace_shared *shared = model->shared;
  if (input_count != shared->input_count || output_count != shared->output_count)
    return terrace_fail(TERRACE_BAD_INPUT,
                        "the call has %d inputs and %d outputs, but the model has %d and %d",
                        input_count, output_count, shared->input_count, shared->output_count);
  terrace_request request = {
      inputs, outputs, input_count, output_count, stream, timings.entries ? &timings : NULL};
  if (shared->stateful) return terrace_run_with_state(model, &request);
  terrace_entry *entry = must_wait ? shared->library->run : shared->enqueue;
  return entry(shared->instance, &request, terrace_message);
}

terrace_status terrace_run(terrace_model *model, const terrace_tensor *inputs, int32_t input_count,
                           terrace_tensor *outputs, int32_t output_count) {
  return call(model, true, NULL, inputs, input_count, outputs, output_count);
}

terrace_status terrace_run_on(terrace_model *model, const terrace_stream *stream,
                              const terrace_tensor *inputs, int32_t input_count,
                              terrace_tensor *outputs, int32_t output_count) {
  return call(model, true, stream, inputs, input_count, outputs, output_count);
}

terrace_status terrace_enqueue(terrace_model *model, const terrace_stream *stream,
                               const terrace_tensor *inputs, int32_t input_count,
                               terrace_tensor *outputs, int32_t output_count) {
  return call(model, false, stream, inputs, input_count, outputs, output_count);
}

void terrace_free(terrace_tensor *output) {
  if (!output) return;
  free(output->data);
  output->data = NULL;
}

/* What follows is exported for Terrace's Python package, and is not public. */

/* Time this thread's next launches, up to `capacity`, and give the number since the last call. */
TERRACE_API int64_t terrace_time_kernels(terrace_timing *entries, int64_t capacity) {
  int64_t count = timings.count;
  timings = (terrace_timings){entries, capacity, 0};
  return count;
}

/* Check all of a model's files, without running any of its code. */
TERRACE_API terrace_status terrace_check(const char *path) {
  terrace_folder folder = {.path = path};
  terrace_status status = terrace_read_manifest(&folder);
  if (!status) status = terrace_check_files(&folder, NULL);
  if (folder.descriptor >= 0) close(folder.descriptor);
  free(folder.manifest);
  return status;
}
