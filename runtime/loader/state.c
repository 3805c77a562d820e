/* What a model keeps between calls. The block is in the library's memory, which may be a GPU's. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "../common.h"
#include "last_error.h"
#include "model.h"

#define STARTS "state.bin"
#define BAD(...) terrace_fail(TERRACE_BAD_INPUT, __VA_ARGS__)

/* The filled part of a state is `count` runs of `bytes`, which are `pitch` apart in the block. */
typedef struct {
  size_t count, bytes, pitch;
} runs;

static runs runs_of(const terrace_shared *shared, int32_t position, int64_t length) {
  const terrace_port *port = &shared->states[position];
  const terrace_state_place *place = &shared->places[position];
  size_t outer = 1, inner = (size_t)terrace_facts_of(port->dtype).bytes;
  for (int32_t axis = 0; axis < port->rank; axis++)
    if (axis != place->axis) *(axis < place->axis ? &outer : &inner) *= (size_t)port->shape[axis];
  if (place->axis < 0) return (runs){1, inner, inner};
  return (runs){outer, inner * (size_t)length, inner * (size_t)place->capacity};
}

static bool lies_within(int64_t offset, size_t bytes, size_t room) {
  return offset >= 0 && (size_t)offset <= room && bytes <= room - (size_t)offset;
}

static bool is_sound(const terrace_shared *shared, int32_t position) {
  const terrace_state_place *place = &shared->places[position];
  runs all = runs_of(shared, position, place->capacity);
  size_t bytes = all.count * all.pitch;
  return lies_within(place->offset, bytes, shared->state_bytes) &&
         (place->start < 0 || lies_within(place->start, bytes, shared->start_bytes)) &&
         (place->axis < 0 || (place->axis < shared->states[position].rank && place->capacity >= 0 &&
                              lies_within(place->length_offset, 8, shared->state_bytes)));
}

terrace_status terrace_describe_state(terrace_shared *shared, const terrace_folder *folder) {
  terrace_status status = terrace_read_ports(folder, "state", &shared->states, &shared->state_count);
  if (status || !shared->state_count) return status;
  if ((status = terrace_map_file(folder, STARTS, &shared->starts, &shared->start_bytes)))
    return status;
  if (!(shared->places = calloc((size_t)shared->state_count, sizeof *shared->places)))
    return TERRACE_NO_MEMORY();
  shared->state_bytes = (size_t)json_whole(json_get(folder->manifest, "state_bytes"));
  bool is_whole = (shared->stateful = dlsym(shared->code, "terrace_library_state_1"));
  int32_t position = 0;
  JSON_FOR(entry, json_get(folder->manifest, "state")) {
#define FIELD(name) .name = json_whole(json_get(entry, #name))
    shared->places[position] = (terrace_state_place){
        FIELD(offset), FIELD(start), FIELD(length_offset), FIELD(axis), FIELD(capacity)};
    is_whole &= is_sound(shared, position++);
    shared->has_only_a_seed = json_whole(json_get(entry, "is_seed")) > 0 &&
                              shared->state_bytes == sizeof(uint64_t) && shared->state_count == 1 &&
                              json_get(shared->target, "gpu")->kind != JSON_OBJECT;
  }
  if (is_whole) return TERRACE_OK;
  return terrace_fail(TERRACE_BAD_MODEL, "%s is damaged: its state does not fit", folder->path);
}

static terrace_status work(terrace_model *model, terrace_state_job job) {
  const terrace_shared *shared = model->shared;
  return shared->stateful->work(shared->instance, &model->state, &job, terrace_message);
}

static terrace_status move(terrace_model *model, terrace_state_task task, int64_t offset,
                           size_t bytes, const void *data) {
  if (!bytes) return TERRACE_OK;
  return work(model, (terrace_state_job){task, (size_t)offset, bytes, (void *)data});
}

static terrace_status length_of(terrace_model *model, int32_t position, int64_t *length) {
  const terrace_state_place *place = &model->shared->places[position];
  *length = 0;
  return move(model, TERRACE_STATE_READ, place->length_offset, place->axis < 0 ? 0 : 8, length);
}

static terrace_status move_filled(terrace_model *model, terrace_state_task task, int32_t position,
                                  int64_t length, char *data) {
  runs filled = runs_of(model->shared, position, length);
  int64_t offset = model->shared->places[position].offset;
  terrace_status status = TERRACE_OK;
  for (size_t i = 0; !status && i < filled.count; i++)
    status = move(model, task, offset + (int64_t)(i * filled.pitch), filled.bytes,
                  data + i * filled.bytes);
  return status;
}

static terrace_status start_again(terrace_model *model) {
  const terrace_shared *shared = model->shared;
  terrace_status status = move(model, TERRACE_STATE_CLEAR, 0, shared->state_bytes, NULL);
  for (int32_t i = 0; !status && i < shared->state_count; i++)
    if (shared->places[i].start >= 0)
      status = move_filled(model, TERRACE_STATE_WRITE, i, 0,
                           (char *)shared->starts + shared->places[i].start);
  model->needs_reset = status;
  return status;
}

terrace_status terrace_open_state(terrace_model *model) {
  if (!model->shared->stateful) return TERRACE_OK;
  model->state.bytes = model->shared->state_bytes;
  terrace_status status = work(model, (terrace_state_job){.task = TERRACE_STATE_CREATE});
  return status ? status : start_again(model);
}

void terrace_close_state(terrace_model *model) {
  char unread[TERRACE_MESSAGE_BYTES];
  const terrace_shared *shared = model->shared;
  terrace_state_job job = {.task = TERRACE_STATE_DESTROY};
  if (model->state.block) shared->stateful->work(shared->instance, &model->state, &job, unread);
}

/* Wait for the model's turn. Whatever this gives, `end_turn` must follow. */
static terrace_status take_turn(terrace_model *model) {
  pthread_mutex_lock(&model->turn);
  if (!model->needs_reset) return TERRACE_OK;
  return BAD("an earlier call failed while it was changing the state, so the model needs a reset");
}

static terrace_status end_turn(terrace_model *model, terrace_status status) {
  pthread_mutex_unlock(&model->turn);
  return status;
}

/* A step of SplitMix64, as `next_seed` in the dialect's `composites/random.py` builds it. */
static uint64_t next_seed(uint64_t seed) {
  seed += 0x9E3779B97F4A7C15;
  seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9;
  seed = (seed ^ seed >> 27) * 0x94D049BB133111EB;
  return seed ^ seed >> 31;
}

/* A call needs its turn only to take a seed, and then runs on a copy, side by side with others. */
static terrace_status run_with_own_seed(terrace_model *model, const terrace_request *request) {
  uint64_t *kept = model->state.block;
  pthread_mutex_lock(&model->turn);
  uint64_t taken = *kept;
  *kept = next_seed(taken);
  pthread_mutex_unlock(&model->turn);
  alignas(64) uint64_t copy = taken;
  terrace_state own = {&copy, sizeof copy, false};
  const terrace_shared *shared = model->shared;
  terrace_status status = shared->stateful->run(shared->instance, request, &own, terrace_message);
  if (!status) return status;
  pthread_mutex_lock(&model->turn);
  if (*kept == next_seed(taken)) *kept = taken;
  return end_turn(model, status);
}

terrace_status terrace_run_with_state(terrace_model *model, const terrace_request *request) {
  const terrace_shared *shared = model->shared;
  if (shared->has_only_a_seed) return run_with_own_seed(model, request);
  terrace_status status = take_turn(model);
  if (status) return end_turn(model, status);
  model->state.has_changed = false;
  status = shared->stateful->run(shared->instance, request, &model->state, terrace_message);
  if ((model->needs_reset = status && model->state.has_changed)) {
    size_t room = TERRACE_MESSAGE_BYTES - 1 - strlen(terrace_message);
    strncat(terrace_message, "; the state was being changed, and now needs a reset", room);
  }
  return end_turn(model, status);
}

int32_t terrace_states(const terrace_model *model, const terrace_port **ports) {
  if (ports) *ports = model->shared->states;
  return model->shared->state_count;
}

terrace_status terrace_reset(terrace_model *model) {
  if (!model) return BAD("the model is NULL");
  pthread_mutex_lock(&model->turn);
  return end_turn(model, model->shared->stateful ? start_again(model) : TERRACE_OK);
}

static terrace_status check_position(const terrace_model *model, int32_t position,
                                     const terrace_tensor *tensor) {
  if (!model || !tensor) return BAD("the model or the tensor is NULL");
  if (0 <= position && position < model->shared->state_count) return TERRACE_OK;
  return BAD("there is no state %d: the model has %d", position, model->shared->state_count);
}

static terrace_status read_state(terrace_model *model, int32_t position, terrace_tensor *copy) {
  const terrace_port *port = &model->shared->states[position];
  int64_t length, axis = model->shared->places[position].axis;
  terrace_status status = length_of(model, position, &length);
  if (status) return status;
  runs filled = runs_of(model->shared, position, length);
  *copy = (terrace_tensor){malloc(filled.count * filled.bytes + 1), port->dtype, port->rank, {0}};
  if (!copy->data) return TERRACE_NO_MEMORY();
  for (int32_t i = 0; i < port->rank; i++) copy->shape[i] = i == axis ? length : port->shape[i];
  status = move_filled(model, TERRACE_STATE_READ, position, length, copy->data);
  if (status) terrace_free(copy);
  return status;
}

static terrace_status write_state(terrace_model *model, int32_t position,
                                  const terrace_tensor *given) {
  const terrace_port *port = &model->shared->states[position];
  const terrace_state_place *place = &model->shared->places[position];
  if (given->dtype != port->dtype || given->rank != port->rank)
    return BAD("the state '%s' needs %s elements, and rank %d", port->name,
               terrace_facts_of(port->dtype).name, port->rank);
  for (int32_t i = 0; i < port->rank; i++) {
    int64_t size = given->shape[i], most = i == place->axis ? place->capacity : port->shape[i];
    if (size > most || size < (i == place->axis ? 0 : most))
      return BAD("dimension %d of the state '%s' must be %s%" PRId64 ", not %" PRId64, i,
                 port->name, i == place->axis ? "at most " : "", most, size);
  }
  int64_t length = place->axis < 0 ? 0 : given->shape[place->axis];
  runs filled = runs_of(model->shared, position, length);
  if (!given->data && filled.count && filled.bytes) return BAD("the tensor has no data");
  terrace_status status = move_filled(model, TERRACE_STATE_WRITE, position, length, given->data);
  if (status || place->axis < 0) return status;
  return move(model, TERRACE_STATE_WRITE, place->length_offset, 8, &length);
}

terrace_status terrace_get_state(terrace_model *model, int32_t position, terrace_tensor *copy) {
  terrace_status status = check_position(model, position, copy);
  if (status) return status;
  status = take_turn(model);
  return end_turn(model, status ? status : read_state(model, position, copy));
}

terrace_status terrace_set_state(terrace_model *model, int32_t position,
                                 const terrace_tensor *tensor) {
  terrace_status status = check_position(model, position, tensor);
  if (status) return status;
  status = take_turn(model);
  return end_turn(model, status ? status : write_state(model, position, tensor));
}

terrace_status terrace_clone(terrace_model *model, terrace_model **clone) {
  if (!model || !clone) return BAD("the model or the place for its clone is NULL");
  terrace_model *new = *clone = calloc(1, sizeof *new);
  if (!new) return TERRACE_NO_MEMORY();
  pthread_mutex_init(&new->turn, NULL);
  atomic_fetch_add(&(new->shared = model->shared)->holders, 1);
  terrace_status status = take_turn(model);
  if (!status) status = terrace_open_state(new);
  for (int32_t i = 0; !status && i < new->shared->state_count; i++) {
    terrace_tensor copy;
    if ((status = read_state(model, i, &copy))) break;
    status = write_state(new, i, &copy);
    terrace_free(&copy);
  }
  if (status) terrace_close(new), *clone = NULL;
  return end_turn(model, status);
}
