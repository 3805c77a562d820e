/* The context of one call: its tensors, its memory and its error. */
#ifndef TERRACE_CALL_H
#define TERRACE_CALL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "../common.h"
#include "kernel_abi.h"

enum { TERRACE_ALIGNMENT = 64 };

typedef struct {
  void *data;
  size_t bytes;
} terrace_mapping;

/* Intermediate tensors' memory, which outlives a call so that the next one finds it mapped. */
typedef struct terrace_arena {
  struct terrace_arena *next;
  atomic_bool taken;
  terrace_mapping tensors, scratch;
} terrace_arena;

/* The header in front of each buffer from the call's allocator. */
typedef struct terrace_block {
  struct terrace_block *previous, *next;
} terrace_block;

struct terrace_call {
  terrace_request request;
  const terrace_host *host;
  bool may_return_early; /* Before its work in the caller's stream has ended. */
  struct terrace_device *device;
  struct terrace_workspace *workspace;
  terrace_state *state;
  terrace_arena *arena;
  terrace_mapping prepared; /* With no bytes if it is the model's, and not this call's own. */
  terrace_block *blocks;
  const char *site;
  atomic_int status;
  char *message; /* TERRACE_MESSAGE_BYTES long. */
};

/* Record an error unless the call has one, and return NULL. */
__attribute__((format(printf, 3, 4))) void *
terrace_call_fail(terrace_call *call, terrace_status status, const char *format, ...);

/* A tensor's size, or -1 and an error. */
int64_t terrace_call_bytes(terrace_call *call, int64_t element_bytes, int64_t rank,
                           const int64_t *shape);

/* Aligned memory for a tensor, `header` bytes more than it needs, or NULL and an error. */
void *terrace_call_reserve(terrace_call *call, size_t header, int64_t element_bytes, int64_t rank,
                           const int64_t *shape);

/* The entry for a launch, whose `end` is left to set, or NULL if the call is not profiled. */
terrace_timing *terrace_start_timing(terrace_call *call, const char *label, int64_t flops);

/* Free what a call that ended early still holds. */
void terrace_call_free_all(terrace_call *call);

void terrace_unmap(terrace_mapping *mapping);
void terrace_arena_release(terrace_arena *arena);

#endif
