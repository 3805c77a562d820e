/* Calling the driver, and what its failures and the host's mean for a call. */
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

static terrace_status status_of(CUresult result) {
  switch (result) {
  case CUDA_ERROR_OUT_OF_MEMORY: return TERRACE_NO_RESOURCE;
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_LAUNCH_FAILED: return TERRACE_KERNEL_FAULT;
  default: return TERRACE_NO_DEVICE;
  }
}

bool terrace_gpu_check(terrace_call *call, const char *function, CUresult result) {
  if (result == CUDA_SUCCESS) return true;
  const char *reason = NULL;
  if (call->device->cuGetErrorString(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
  const char *advice = result == CUDA_ERROR_OUT_OF_MEMORY ? "; free some of the GPU's memory" : "";
  return terrace_call_fail(call, status_of(result), "the GPU failed in %s, with error %u: %s%s",
                           function, result, reason, advice);
}

/* By default, a capture anywhere in the process makes it an error to allocate or to wait, and that
 * error ruins the capture. No graph depends on what a model does so, hence the relaxed mode. */
void terrace_gpu_within(terrace_call *call, void (*job)(terrace_call *, const void *),
                        const void *argument) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!TERRACE_CU(call, cuCtxPushCurrent_v2, call->device->context)) return;
  if (TERRACE_CU(call, cuThreadExchangeStreamCaptureMode, &mode)) {
    job(call, argument);
    TERRACE_CU(call, cuThreadExchangeStreamCaptureMode, &mode);
  }
  TERRACE_CU(call, cuCtxPopCurrent_v2, &(CUcontext){0});
}

bool terrace_gpu_grow(terrace_call *call, void *list, size_t *room, size_t count,
                      size_t item_bytes) {
  if (count <= *room) return true;
  void *items;
  memcpy(&items, list, sizeof items);
  if (!(items = realloc(items, 2 * count * item_bytes))) return terrace_gpu_host_is_full(call);
  memcpy(list, &items, sizeof items);
  *room = 2 * count;
  return true;
}

void *terrace_gpu_host_is_full(terrace_call *call) {
  return terrace_call_fail(call, TERRACE_NO_RESOURCE, "there is no memory left on the host");
}
