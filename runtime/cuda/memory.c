/* The GPU's memory, and copies to and from it. Generated code sees its addresses as pointers. */
#include <stdlib.h>

#include "gpu.h"

enum { KERNEL_ALIGNMENT = 16 }; /* Kernels move this many bytes at a time. */

static void *as_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

static bool is_allocated(terrace_call *call, const char *function, CUresult result, size_t bytes,
                         const char *purpose) {
  size_t left, total;
  if (result != CUDA_ERROR_OUT_OF_MEMORY ||
      call->device->cuMemGetInfo_v2(&left, &total) != CUDA_SUCCESS)
    return terrace_gpu_check(call, function, result);
  return terrace_call_fail(call, TERRACE_NO_RESOURCE,
                           "the model needs %.1f MB of the GPU's memory for %s, but %.1f of %.1f "
                           "MB are free; free some, or use smaller inputs or a larger GPU",
                           (double)bytes / 1e6, purpose, (double)left / 1e6, (double)total / 1e6);
}

CUdeviceptr terrace_gpu_reserve(terrace_call *call, size_t bytes, const char *purpose) {
  terrace_device *gpu = call->device;
  CUdeviceptr address;
  if (!TERRACE_CU(call, cuMemPoolTrimTo, gpu->pool, 0)) return 0;
  CUresult result = gpu->cuMemAlloc_v2(&address, bytes ? bytes : 1);
  return is_allocated(call, "cuMemAlloc", result, bytes, purpose) ? address : 0;
}

const void *terrace_device_weights(terrace_call *call, int64_t bytes) {
  terrace_call_weights(call, bytes);
  return terrace_call_status(call) ? NULL : as_pointer(call->device->weights);
}

void *terrace_device_arena(terrace_call *call, int64_t bytes) {
  terrace_device *gpu = call->device;
  if (!gpu->arena || (size_t)bytes > gpu->arena_bytes) {
    if (gpu->arena && !TERRACE_CU(call, cuMemFree_v2, gpu->arena)) return NULL;
    gpu->arena = terrace_gpu_reserve(call, (size_t)bytes, "intermediate tensors");
    gpu->arena_bytes = (size_t)bytes;
  }
  return as_pointer(gpu->arena);
}

static void *borrow(terrace_call *call, int64_t bytes, void *output) {
  terrace_device *gpu = call->device;
  if (bytes < 0) return NULL;
  if (gpu->buffer_count == gpu->buffer_capacity) {
    size_t capacity = 2 * gpu->buffer_capacity + 16;
    terrace_gpu_buffer *grown = realloc(gpu->buffers, capacity * sizeof *grown);
    if (!grown) return terrace_call_fail(call, TERRACE_NO_RESOURCE, "cannot list the buffers");
    gpu->buffers = grown;
    gpu->buffer_capacity = capacity;
  }
  terrace_gpu_buffer buffer = {.bytes = (size_t)bytes, .output = output};
  CUresult result = gpu->cuMemAllocFromPoolAsync(&buffer.address, bytes ? buffer.bytes : 1,
                                                 gpu->pool, gpu->stream);
  if (!is_allocated(call, "cuMemAllocFromPoolAsync", result, buffer.bytes, "a tensor")) return NULL;
  gpu->buffers[gpu->buffer_count++] = buffer;
  return as_pointer(buffer.address);
}

void *terrace_device_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                              const int64_t *shape) {
  return borrow(call, terrace_call_bytes(call, element_bytes, rank, shape), NULL);
}

void terrace_device_free(terrace_call *call, void *address) {
  terrace_device *gpu = call->device;
  size_t found = gpu->buffer_count - 1;
  while (as_pointer(gpu->buffers[found].address) != address) found--;
  gpu->buffers[found] = gpu->buffers[--gpu->buffer_count];
  TERRACE_CU(call, cuMemFreeAsync, (uintptr_t)address, gpu->stream);
}

static bool copy_in(terrace_call *call, void *to, const void *from, int64_t bytes) {
  return !bytes || TERRACE_CU(call, cuMemcpyHtoDAsync_v2, (uintptr_t)to, from, (size_t)bytes,
                              call->device->stream);
}

static bool copy_out(terrace_call *call, void *to, const void *from, int64_t bytes) {
  return !bytes || TERRACE_CU(call, cuMemcpyDtoHAsync_v2, to, (uintptr_t)from, (size_t)bytes,
                              call->device->stream);
}

/* The caller's tensors are on the device if it gave a stream, and otherwise on the host. */
static bool is_usable_in_place(terrace_call *call, const void *tensor) {
  return call->request.stream && (uintptr_t)tensor % KERNEL_ALIGNMENT == 0;
}

static bool copy_across(terrace_call *call, void *to, const void *from, int64_t bytes) {
  return !bytes || TERRACE_CU(call, cuMemcpyDtoDAsync_v2, (uintptr_t)to, (uintptr_t)from,
                              (size_t)bytes, call->device->stream);
}

void *terrace_device_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                           int64_t *shape, const char *name, const char *declared_shape) {
  void *given = terrace_call_input(call, position, dtype, rank, shape, name, declared_shape);
  if (!given || is_usable_in_place(call, given)) return given;
  int64_t bytes = terrace_call_bytes(call, terrace_facts_of(dtype).bytes, rank, shape);
  void *copy = borrow(call, bytes, NULL);
  if (!copy) return NULL;
  return (call->request.stream ? copy_across : copy_in)(call, copy, given, bytes) ? copy : NULL;
}

void *terrace_device_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                            const int64_t *shape, const char *name) {
  void *wanted = terrace_call_output(call, position, dtype, rank, shape, name);
  if (!wanted || is_usable_in_place(call, wanted)) return wanted;
  return borrow(call, terrace_call_bytes(call, terrace_facts_of(dtype).bytes, rank, shape), wanted);
}

/* Both wait, since the host goes on to read its side or to use it again. */
int32_t terrace_device_to_host(terrace_call *call, const void *from, void *to, int64_t bytes) {
  if (copy_out(call, to, from, bytes)) terrace_gpu_wait(call);
  return terrace_call_status(call);
}

int32_t terrace_device_to_device(terrace_call *call, const void *from, void *to, int64_t bytes) {
  if (copy_in(call, to, from, bytes)) terrace_gpu_wait(call);
  return terrace_call_status(call);
}

void terrace_gpu_release_buffers(terrace_call *call) {
  terrace_device *gpu = call->device;
  while (gpu->buffer_count) {
    terrace_gpu_buffer last = gpu->buffers[gpu->buffer_count - 1];
    void *buffer = as_pointer(last.address);
    if (last.output && terrace_call_status(call) == TERRACE_OK)
      (call->request.stream ? copy_across : copy_out)(call, last.output, buffer,
                                                      (int64_t)last.bytes);
    terrace_device_free(call, buffer);
  }
}
