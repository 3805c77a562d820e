/* The GPU's memory. Generated code sees its addresses as pointers.
 *
 * A workspace keeps its buffers, and lends the first that is of the right size. So a call that is
 * repeated gets the same addresses, and its graphs need no update. Sizes are rounded up in a
 * geometric series, so all that is kept for one tensor is a few times the most that it needed. */
#include "gpu.h"

enum { SMALLEST_BUFFER = 512, LARGE_BUFFER = 16 << 20, CALLS_TO_EXPIRY = 64 };

static void free_spare(terrace_device *gpu, terrace_workspace *own, uint64_t latest_expiry) {
  size_t kept = 0;
  for (size_t i = 0; i < own->buffer_count; i++) {
    terrace_gpu_buffer buffer = own->buffers[i];
    if (buffer.is_lent || buffer.expiry > latest_expiry)
      own->buffers[kept++] = buffer;
    else
      gpu->cuMemFree_v2(buffer.address);
  }
  own->buffer_count = kept;
}

void terrace_gpu_free_expired(terrace_device *gpu, terrace_workspace *own) {
  if (!own->is_busy && !own->is_captured) free_spare(gpu, own, own->calls);
}

void terrace_gpu_free_memory(terrace_device *gpu, terrace_workspace *own) {
  free_spare(gpu, own, UINT64_MAX);
  if (own->arena) gpu->cuMemFree_v2(own->arena);
  own->arena = own->arena_bytes = 0;
}

CUdeviceptr terrace_gpu_reserve(terrace_call *call, size_t bytes, const char *purpose) {
  terrace_device *gpu = call->device;
  terrace_workspace *own = call->workspace;
  CUdeviceptr address;
  CUresult result = gpu->cuMemAlloc_v2(&address, bytes ? bytes : 1);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && own && !own->is_captured) {
    if (!terrace_gpu_wait(call)) return 0;
    free_spare(gpu, own, UINT64_MAX);
    result = terrace_gpu_reclaim(gpu, &address, bytes ? bytes : 1);
  }
  size_t left, total;
  if (result != CUDA_ERROR_OUT_OF_MEMORY || gpu->cuMemGetInfo_v2(&left, &total) != CUDA_SUCCESS)
    return terrace_gpu_check(call, "cuMemAlloc", result) ? address : 0;
  terrace_call_fail(call, TERRACE_NO_RESOURCE,
                    "the model needs %.1f MB of the GPU's memory for %s, but %.1f of %.1f MB are "
                    "free; free some, or use smaller inputs or a larger GPU",
                    (double)bytes / 1e6, purpose, (double)left / 1e6, (double)total / 1e6);
  return 0;
}

/* `*capacity` bytes while memory is plentiful. Otherwise `bytes`, which become the capacity. */
static CUdeviceptr reserve_up_to(terrace_call *call, size_t bytes, size_t *capacity,
                                 const char *purpose) {
  size_t left, total;
  if (*capacity <= bytes || call->device->cuMemGetInfo_v2(&left, &total) != CUDA_SUCCESS ||
      *capacity > left / 4)
    *capacity = bytes;
  return terrace_gpu_reserve(call, *capacity, purpose);
}

static bool make_room_for_buffer(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  return terrace_gpu_grow(call, &own->buffers, &own->buffer_room, own->buffer_count + 1,
                          sizeof *own->buffers);
}

const void *terrace_device_weights(terrace_call *call, int64_t bytes) {
  terrace_call_weights(call, bytes);
  return terrace_call_status(call) ? NULL : terrace_as_pointer(call->device->weights);
}

/* Earlier calls may still be using an arena that is outgrown, so it becomes an expired buffer. */
void *terrace_device_arena(terrace_call *call, int64_t bytes) {
  terrace_workspace *own = call->workspace;
  if (own->arena && (size_t)bytes <= own->arena_bytes) return terrace_as_pointer(own->arena);
  if (own->arena) {
    if (!make_room_for_buffer(call)) return NULL;
    own->buffers[own->buffer_count++] =
        (terrace_gpu_buffer){.address = own->arena, .capacity = own->arena_bytes};
    terrace_gpu_free_expired(call->device, own);
  }
  size_t capacity = own->arena_bytes + own->arena_bytes / 2;
  own->arena = reserve_up_to(call, (size_t)bytes, &capacity, "intermediate tensors");
  own->arena_bytes = own->arena ? capacity : 0;
  return terrace_as_pointer(own->arena);
}

/* To a power of two, or for a large buffer, to a quarter of the way between two of them. */
static size_t rounded(size_t bytes) {
  size_t power = SMALLEST_BUFFER;
  while (power < bytes) power *= 2;
  return power <= LARGE_BUFFER ? power : bytes + -bytes % (power / 8);
}

static terrace_gpu_buffer *find_or_add(terrace_call *call, size_t bytes) {
  terrace_workspace *own = call->workspace;
  size_t capacity = rounded(bytes);
  for (size_t i = 0; i < own->buffer_count; i++) {
    terrace_gpu_buffer *spare = &own->buffers[i];
    if (!spare->is_lent && bytes <= spare->capacity && spare->capacity <= capacity) return spare;
  }
  if (!make_room_for_buffer(call)) return NULL;
  CUdeviceptr address = reserve_up_to(call, bytes, &capacity, "a tensor");
  if (!address) return NULL;
  own->buffers[own->buffer_count] = (terrace_gpu_buffer){.address = address, .capacity = capacity};
  return &own->buffers[own->buffer_count++];
}

terrace_gpu_buffer *terrace_gpu_borrow(terrace_call *call, int64_t bytes) {
  terrace_gpu_buffer *buffer = bytes < 0 ? NULL : find_or_add(call, (size_t)bytes);
  if (!buffer) return NULL;
  buffer->is_lent = true;
  buffer->expiry = call->workspace->calls + CALLS_TO_EXPIRY;
  return buffer;
}

void *terrace_device_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                              const int64_t *shape) {
  terrace_gpu_buffer *buffer =
      terrace_gpu_borrow(call, terrace_call_bytes(call, element_bytes, rank, shape));
  return buffer ? terrace_as_pointer(buffer->address) : NULL;
}

void terrace_device_free(terrace_call *call, void *address) {
  terrace_gpu_buffer *buffer = call->workspace->buffers;
  while (terrace_as_pointer(buffer->address) != address) buffer++;
  buffer->is_lent = false;
}
