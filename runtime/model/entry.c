/* What a model's library gives to the loader. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

struct terrace_instance {
  const terrace_host *host;
  terrace_device *device;
  /* One for each call that has been in progress at once. With no lock, a fork cannot catch one. */
  _Atomic(terrace_arena *) arenas;
  _Atomic(void *) prepared;
  size_t prepared_bytes;
};

static terrace_status out_of_memory(char *message) {
  snprintf(message, TERRACE_MESSAGE_BYTES, "there is no memory left");
  return TERRACE_NO_RESOURCE;
}

static terrace_status open_instance(const terrace_host *host, const terrace_place *place,
                                    terrace_instance **instance, char *message) {
  if (!(*instance = calloc(1, sizeof **instance))) return out_of_memory(message);
  terrace_call call = {.host = host, .message = message};
  terrace_device_open(&call, place);
  (*instance)->host = host;
  (*instance)->device = call.device;
  return (terrace_status)terrace_call_status(&call);
}

static terrace_arena *take_arena(terrace_instance *instance) {
  terrace_arena *arena = atomic_load(&instance->arenas);
  while (arena && atomic_exchange(&arena->taken, true)) arena = arena->next;
  if (arena || !(arena = calloc(1, sizeof *arena))) return arena;
  atomic_store(&arena->taken, true);
  while (!atomic_compare_exchange_weak(&instance->arenas, &arena->next, arena)) {}
  return arena;
}

/* First calls that run at once each prepare a block, and the model keeps one of them. */
static void offer_prepared(terrace_instance *instance, terrace_call *call) {
  void *none = NULL;
  if (terrace_call_status(call) == TERRACE_OK &&
      atomic_compare_exchange_strong(&instance->prepared, &none, call->prepared.data))
    instance->prepared_bytes = call->prepared.bytes;
  else
    terrace_unmap(&call->prepared);
}

static terrace_status serve(terrace_instance *instance, const terrace_request *request,
                            terrace_state *state, bool may_return_early, char *message) {
  terrace_call call = {.request = *request,
                       .host = instance->host,
                       .state = state,
                       .may_return_early = may_return_early,
                       .prepared = {atomic_load(&instance->prepared), 0},
                       .message = message};
  if (!(call.arena = take_arena(instance))) return out_of_memory(message);
  terrace_tensor *outputs = request->outputs;
  bool is_callers[request->output_count + 1];
  for (int32_t i = 0; i < request->output_count; i++) is_callers[i] = outputs[i].data != NULL;

  terrace_device_run(instance->device, &call);
  terrace_status status = (terrace_status)terrace_call_status(&call);

  terrace_call_free_all(&call);
  if (terrace_call_unprepared(&call)) offer_prepared(instance, &call);
  if (status == TERRACE_NO_RESOURCE) terrace_arena_release(call.arena);
  atomic_store(&call.arena->taken, false);
  for (int32_t i = 0; status != TERRACE_OK && i < request->output_count; i++) {
    if (is_callers[i]) continue;
    if (!request->stream) free(outputs[i].data);
    outputs[i].data = NULL;
  }
  return status;
}

static terrace_status run(terrace_instance *instance, const terrace_request *request,
                          char *message) {
  return serve(instance, request, NULL, false, message);
}

TERRACE_API terrace_status terrace_library_enqueue(terrace_instance *instance,
                                                   const terrace_request *request, char *message) {
  return serve(instance, request, NULL, true, message);
}

static void close_instance(terrace_instance *instance) {
  terrace_device_close(instance->device);
  for (terrace_arena *next, *arena = atomic_load(&instance->arenas); arena; arena = next) {
    next = arena->next;
    terrace_arena_release(arena);
    free(arena);
  }
  terrace_unmap(&(terrace_mapping){atomic_load(&instance->prepared), instance->prepared_bytes});
  free(instance);
}

TERRACE_API const terrace_library terrace_library_1 = {open_instance, run, close_instance};

static terrace_status work_on_state(terrace_instance *instance, terrace_state *state,
                                    const terrace_state_job *job, char *message) {
  terrace_call call = {.device = instance->device, .state = state, .message = message};
  terrace_device_work_on_state(&call, job);
  return (terrace_status)terrace_call_status(&call);
}

static terrace_status run_with_state(terrace_instance *instance, const terrace_request *request,
                                     terrace_state *state, char *message) {
  return serve(instance, request, state, false, message);
}

TERRACE_API const terrace_library_state terrace_library_state_1 = {work_on_state, run_with_state};
