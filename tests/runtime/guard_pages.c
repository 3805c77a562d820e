/* Linked into a model in front of the runtime, this gives each buffer a page that faults.
 *
 * The host function runs twice: with that page just before each buffer, and then just after.
 * One that changes a state can run only once, so its calls take the two sides in turn. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../runtime/model/call.h"

#define WRAPPER(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPER(terrace_main);
WRAPPER(terrace_call_input);
WRAPPER(terrace_call_output);
WRAPPER(terrace_call_weights);
WRAPPER(terrace_call_scratch);
WRAPPER(terrace_call_allocate);
WRAPPER(terrace_call_free);

typedef struct buffer {
  struct buffer *next;
  char *pages, *data, *output;
  size_t span, bytes;
} buffer;

static _Thread_local buffer *buffers;
static _Thread_local bool guards_the_end;

/* It starts as NaN or -1, unless it is a copy of `source`, and then it cannot be written. */
static void *guarded(terrace_call *call, int64_t bytes, const void *source, void *output) {
  if (bytes < 0) return NULL;
  size_t page = (size_t)getpagesize(), room = ((size_t)bytes + page - 1) / page * page;
  char *pages = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + page, room, PROT_READ | PROT_WRITE))
    return terrace_call_fail(call, TERRACE_NO_RESOURCE, "cannot allocate guarded pages");
  char *data = pages + page + (guards_the_end ? room - (size_t)bytes : 0);
  source ? memcpy(data, source, (size_t)bytes) : memset(data, 0xff, (size_t)bytes);
  if (source) mprotect(pages + page, room, PROT_READ);
  buffer *added = malloc(sizeof *added);
  *added = (buffer){buffers, pages, data, output, room + 2 * page, (size_t)bytes};
  buffers = added;
  return data;
}

static int64_t bytes_of(terrace_call *call, int64_t dtype, int64_t rank, const int64_t *shape) {
  return terrace_call_bytes(call, terrace_facts_of(dtype).bytes, rank, shape);
}

void *__wrap_terrace_call_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                                int64_t *shape, const char *name, const char *declared) {
  void *input = __real_terrace_call_input(call, position, dtype, rank, shape, name, declared);
  return input ? guarded(call, bytes_of(call, dtype, rank, shape), input, NULL) : NULL;
}

void *__wrap_terrace_call_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                                 const int64_t *shape, const char *name) {
  void *output = __real_terrace_call_output(call, position, dtype, rank, shape, name);
  return output ? guarded(call, bytes_of(call, dtype, rank, shape), NULL, output) : NULL;
}

const void *__wrap_terrace_call_weights(terrace_call *call, int64_t bytes) {
  return guarded(call, bytes, __real_terrace_call_weights(call, bytes), NULL);
}

void *__wrap_terrace_call_scratch(terrace_call *call, int64_t bytes) {
  return guarded(call, bytes * call->host->threads, NULL, NULL);
}

void *__wrap_terrace_call_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                                   const int64_t *shape) {
  return guarded(call, terrace_call_bytes(call, element_bytes, rank, shape), NULL, NULL);
}

static void release(buffer **place) {
  buffer *gone = *place;
  if (gone->output) memcpy(gone->output, gone->data, gone->bytes);
  munmap(gone->pages, gone->span);
  *place = gone->next;
  free(gone);
}

void __wrap_terrace_call_free(terrace_call *call, void *data) {
  buffer **place = &buffers;
  while ((*place)->data != data) place = &(*place)->next;
  release(place);
}

int32_t __wrap_terrace_main(terrace_call *call) {
  for (int left = call->state ? 1 : 2; left && !terrace_call_status(call); left--) {
    guards_the_end = !guards_the_end;
    __real_terrace_main(call);
    while (buffers) release(&buffers);
  }
  return terrace_call_status(call);
}
