/* Checking the caller's tensors against what the model takes and gives. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "call.h"

typedef struct {
  char text[TERRACE_MAX_RANK * 22 + 3];
} shape_text;

static shape_text spell(int64_t rank, const int64_t *shape) {
  shape_text spelled = {"("};
  char *end = spelled.text + 1;
  for (int64_t axis = 0; axis < rank && axis < TERRACE_MAX_RANK; axis++)
    end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape[axis]);
  strcpy(end, ")");
  return spelled;
}

/* A size of -1 in `shape` admits any. Without `declared`, messages show `shape` itself. */
static bool conforms(terrace_call *call, const char *role, const char *name,
                     const terrace_tensor *tensor, int64_t dtype, int64_t rank,
                     const int64_t *shape, const char *declared) {
  if (tensor->dtype != dtype)
    return terrace_call_fail(call, TERRACE_BAD_INPUT, "%s %s has dtype %s, but %s is expected",
                             role, name, terrace_facts_of(tensor->dtype).name,
                             terrace_facts_of(dtype).name);
  bool fits = tensor->rank == rank;
  for (int64_t axis = 0; fits && axis < rank; axis++)
    fits = tensor->shape[axis] >= 0 && (shape[axis] < 0 || shape[axis] == tensor->shape[axis]);
  if (fits) return true;
  shape_text given = spell(tensor->rank, tensor->shape), needed = spell(rank, shape);
  declared = declared ? declared : needed.text;
  if (tensor->rank != rank)
    return terrace_call_fail(call, TERRACE_BAD_INPUT,
                             "%s %s has rank %d and shape %s, but rank %d and shape %s are "
                             "expected",
                             role, name, tensor->rank, given.text, (int)rank, declared);
  return terrace_call_fail(call, TERRACE_BAD_INPUT, "%s %s has shape %s, but %s is expected", role,
                           name, given.text, declared);
}

void *terrace_call_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                         int64_t *shape, const char *name, const char *declared_shape) {
  const terrace_tensor *input = &call->request.inputs[position];
  if (!conforms(call, "input", name, input, dtype, rank, shape, declared_shape)) return NULL;
  bool is_empty = false;
  for (int64_t axis = 0; axis < rank; axis++) is_empty |= !(shape[axis] = input->shape[axis]);
  if (input->data) return input->data;
  if (is_empty) return call; /* Any address will do, except the one that means failure. */
  return terrace_call_fail(call, TERRACE_BAD_INPUT, "input %s has no data", name);
}

static void *ask_the_caller(terrace_call *call, int32_t position, const char *name) {
  const terrace_stream *stream = call->request.stream;
  terrace_tensor *output = &call->request.outputs[position];
  int64_t element_bytes = terrace_facts_of(output->dtype).bytes;
  int64_t bytes = terrace_call_bytes(call, element_bytes, output->rank, output->shape);
  if (bytes <= 0) return bytes ? NULL : call;
  if (stream->allocate) output->data = stream->allocate(stream->context, position, output);
  if (output->data) return output->data;
  return terrace_call_fail(call, TERRACE_NO_RESOURCE, "the caller has no room for output %s",
                           name);
}

void *terrace_call_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                          const int64_t *shape, const char *name) {
  terrace_tensor *output = &call->request.outputs[position];
  if (output->data)
    return conforms(call, "output", name, output, dtype, rank, shape, NULL) ? output->data : NULL;
  output->dtype = (int32_t)dtype;
  output->rank = (int32_t)rank;
  memcpy(output->shape, shape, (size_t)rank * sizeof *shape);
  if (call->request.stream) return ask_the_caller(call, (int32_t)position, name);
  return output->data = terrace_call_reserve(call, 0, terrace_facts_of(dtype).bytes, rank, shape);
}
