/* An open model: what its clones share, and the state that each has to itself. */
#ifndef TERRACE_MODEL_H
#define TERRACE_MODEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "folder.h"

/* A state's place in the block. One that grows has `length` places along `axis`, of `capacity`. */
typedef struct {
  int64_t offset, start, length_offset, axis, capacity; /* -1 where there is none. */
} terrace_state_place;

typedef struct {
  atomic_int holders;
  json *manifest;
  const json *target;
  terrace_port *inputs, *outputs, *states;
  int32_t input_count, output_count, state_count;
  terrace_host host;
  void *code;
  const terrace_library *library;
  terrace_entry *enqueue;
  terrace_instance *instance;

  const terrace_library_state *stateful; /* NULL if the model has no state. */
  terrace_state_place *places;
  const void *starts;
  size_t start_bytes, state_bytes;
  bool has_only_a_seed; /* And that is in the host's memory. */
} terrace_shared;

struct terrace_model {
  terrace_shared *shared;
  pthread_mutex_t turn;
  terrace_state state;
  bool needs_reset;
};

/* state.c */
terrace_status terrace_describe_state(terrace_shared *shared, const terrace_folder *folder);
/* Give a model a state of its own, at its start. */
terrace_status terrace_open_state(terrace_model *model);
void terrace_close_state(terrace_model *model);
terrace_status terrace_run_with_state(terrace_model *model, const terrace_request *request);

#endif
