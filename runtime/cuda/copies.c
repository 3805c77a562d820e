/* The caller's tensors, and copies between the host and the device. */
#include "gpu.h"

enum { KERNEL_ALIGNMENT = 16 }; /* Kernels move this many bytes at a time. */

static bool copy_in(terrace_call *call, void *to, const void *from, size_t bytes) {
  return !bytes || (terrace_gpu_flush(call) && TERRACE_CU(call, cuMemcpyHtoDAsync_v2, (uintptr_t)to,
                                                          from, bytes, call->workspace->stream));
}

static bool copy_out(terrace_call *call, void *to, const void *from, size_t bytes) {
  return !bytes || (terrace_gpu_flush(call) && TERRACE_CU(call, cuMemcpyDtoHAsync_v2, to,
                                                          (uintptr_t)from, bytes,
                                                          call->workspace->stream));
}

static bool copy_across(terrace_call *call, void *to, const void *from, size_t bytes) {
  if (!bytes) return true;
  call->workspace->has_submitted = true;
  return terrace_gpu_flush(call) && TERRACE_CU(call, cuMemcpyDtoDAsync_v2, (uintptr_t)to,
                                               (uintptr_t)from, bytes, call->workspace->stream);
}

int32_t terrace_device_copy(terrace_call *call, const void *from, void *to, int64_t bytes) {
  copy_across(call, to, from, (size_t)bytes);
  return terrace_call_status(call);
}

/* The caller's tensors are on the device if it gave a stream, and otherwise on the host. */
static bool is_usable_in_place(terrace_call *call, const void *tensor) {
  return call->request.stream && (uintptr_t)tensor % KERNEL_ALIGNMENT == 0;
}

void *terrace_device_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                           int64_t *shape, const char *name, const char *declared_shape) {
  void *given = terrace_call_input(call, position, dtype, rank, shape, name, declared_shape);
  if (!given || is_usable_in_place(call, given)) return given;
  int64_t bytes = terrace_call_bytes(call, terrace_facts_of(dtype).bytes, rank, shape);
  terrace_gpu_buffer *buffer = terrace_gpu_borrow(call, bytes);
  if (!buffer) return NULL;
  void *copy = terrace_as_pointer(buffer->address);
  bool is_copied = (call->request.stream ? copy_across : copy_in)(call, copy, given, (size_t)bytes);
  return is_copied ? copy : NULL;
}

void *terrace_device_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                            const int64_t *shape, const char *name) {
  void *wanted = terrace_call_output(call, position, dtype, rank, shape, name);
  if (!wanted || is_usable_in_place(call, wanted)) return wanted;
  int64_t bytes = terrace_call_bytes(call, terrace_facts_of(dtype).bytes, rank, shape);
  terrace_gpu_buffer *buffer = terrace_gpu_borrow(call, bytes);
  if (!buffer) return NULL;
  buffer->output = wanted;
  buffer->output_bytes = (size_t)bytes;
  return terrace_as_pointer(buffer->address);
}

void terrace_gpu_release_buffers(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  for (size_t i = 0; i < own->buffer_count; i++) {
    terrace_gpu_buffer *buffer = &own->buffers[i];
    if (buffer->output && terrace_call_status(call) == TERRACE_OK)
      (call->request.stream ? copy_across : copy_out)(
          call, buffer->output, terrace_as_pointer(buffer->address), buffer->output_bytes);
    buffer->output = NULL;
    buffer->is_lent = false;
  }
}

static bool can_reach_host(terrace_call *call) {
  if (!call->workspace->is_captured) return true;
  return terrace_call_fail(call, TERRACE_BAD_INPUT,
                           "this model cannot be captured in a CUDA graph, because the host must "
                           "read a size or a condition that depends on data; `terrace inspect` "
                           "lists them");
}

int32_t terrace_device_to_host(terrace_call *call, const void *from, void *to, int64_t bytes) {
  if (can_reach_host(call) && copy_out(call, to, from, (size_t)bytes)) terrace_gpu_wait(call);
  return terrace_call_status(call);
}
