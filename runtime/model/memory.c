/* The arena, the allocator for sizes that depend on data, the weights and the state. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "call.h"

static void *out_of_memory(terrace_call *call, int64_t bytes) {
  return terrace_call_fail(call, TERRACE_NO_RESOURCE, "cannot allocate %" PRId64 " bytes", bytes);
}

enum { HUGE_PAGE = 2 << 20 };

void terrace_unmap(terrace_mapping *mapping) {
  if (mapping->data) munmap(mapping->data, mapping->bytes);
  *mapping = (terrace_mapping){0};
}

void terrace_arena_release(terrace_arena *arena) {
  terrace_unmap(&arena->tensors);
  terrace_unmap(&arena->scratch);
}

static void *grow(terrace_call *call, terrace_mapping *mapping, int64_t bytes) {
  size_t needed = bytes ? (size_t)bytes : 1;
  if (needed > mapping->bytes) {
    terrace_unmap(mapping);
    if (needed > HUGE_PAGE / 4) needed += -needed % HUGE_PAGE;
    void *data = mmap(NULL, needed, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return out_of_memory(call, bytes);
    madvise(data, needed, MADV_HUGEPAGE); /* Only a hint, so its failure does not matter. */
    *mapping = (terrace_mapping){data, needed};
  }
  return mapping->data;
}

void *terrace_call_prepared(terrace_call *call, int64_t bytes) {
  return call->prepared.data ? call->prepared.data : grow(call, &call->prepared, bytes);
}

int64_t terrace_call_unprepared(terrace_call *call) { return call->prepared.bytes != 0; }

void *terrace_call_arena(terrace_call *call, int64_t bytes) {
  return grow(call, &call->arena->tensors, bytes);
}

void *terrace_call_scratch(terrace_call *call, int64_t bytes) {
  int64_t total;
  if (__builtin_mul_overflow(bytes, call->host->threads, &total))
    return out_of_memory(call, bytes);
  return grow(call, &call->arena->scratch, total);
}

int64_t terrace_call_bytes(terrace_call *call, int64_t element_bytes, int64_t rank,
                           const int64_t *shape) {
  int64_t bytes = element_bytes;
  bool overflows = false;
  for (int64_t axis = 0; axis < rank; axis++)
    overflows |= shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes);
  if (overflows) terrace_call_fail(call, TERRACE_NO_RESOURCE, "a tensor is too large to address");
  return overflows ? -1 : bytes;
}

void *terrace_call_reserve(terrace_call *call, size_t header, int64_t element_bytes, int64_t rank,
                           const int64_t *shape) {
  int64_t bytes = terrace_call_bytes(call, element_bytes, rank, shape);
  if (bytes < 0) return NULL;
  void *memory;
  if (posix_memalign(&memory, TERRACE_ALIGNMENT, header + (bytes ? (size_t)bytes : 1)))
    return out_of_memory(call, bytes);
  return memory;
}

void *terrace_call_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                            const int64_t *shape) {
  terrace_block *block = terrace_call_reserve(call, TERRACE_ALIGNMENT, element_bytes, rank, shape);
  if (!block) return NULL;
  *block = (terrace_block){.next = call->blocks};
  if (block->next) block->next->previous = block;
  call->blocks = block;
  return (char *)block + TERRACE_ALIGNMENT;
}

static void free_block(terrace_call *call, terrace_block *block) {
  if (block->next) block->next->previous = block->previous;
  *(block->previous ? &block->previous->next : &call->blocks) = block->next;
  free(block);
}

void terrace_call_free(terrace_call *call, void *buffer) {
  free_block(call, (terrace_block *)((char *)buffer - TERRACE_ALIGNMENT));
}

void terrace_call_free_all(terrace_call *call) {
  while (call->blocks) free_block(call, call->blocks);
}

const void *terrace_call_weights(terrace_call *call, int64_t bytes) {
  if (call->host->weight_bytes == (size_t)bytes) return call->host->weights;
  return terrace_call_fail(call, TERRACE_BAD_MODEL,
                           "the weight file has %zu bytes, but the model needs %" PRId64,
                           call->host->weight_bytes, bytes);
}

void *terrace_call_states(terrace_call *call, int64_t bytes) {
  if (call->state && call->state->bytes == (size_t)bytes) return call->state->block;
  return terrace_call_fail(call, TERRACE_BAD_MODEL,
                           "the model has a state, which this libterrace cannot keep; upgrade it");
}

void terrace_call_change(terrace_call *call) { call->state->has_changed = true; }

int32_t terrace_call_copy(terrace_call *call, const void *from, void *to, int64_t bytes) {
  memcpy(to, from, (size_t)bytes);
  return terrace_call_status(call);
}
