/* One call on the GPU: its launches, its waits and its errors. */
#include <unistd.h>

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

bool terrace_gpu_wait(terrace_call *call) {
  terrace_device *gpu = call->device;
  terrace_error_record record = {0};
  if (gpu->may_have_rejected &&
      TERRACE_CU(call, cuMemcpyDtoHAsync_v2, &record, gpu->record, sizeof record, gpu->stream))
    TERRACE_CU(call, cuMemsetD8Async, gpu->record, 0, sizeof record, gpu->stream);
  gpu->may_have_rejected = false;
  if (TERRACE_CU(call, cuStreamSynchronize, gpu->stream) && record.message)
    terrace_call_reject(call, record.site, record.message, record.values);
  return terrace_call_status(call) == TERRACE_OK;
}

int64_t terrace_device_architecture(terrace_call *call) { return call->device->architecture; }

int32_t terrace_device_launch(terrace_call *call, const char *site, const char *label,
                              int64_t flops, const char *name, int64_t *arguments, int64_t count,
                              int64_t messages, int64_t blocks, int64_t threads,
                              int64_t shared_bytes) {
  terrace_timing *timing = terrace_start_timing(call, label, flops);
  terrace_device *gpu = call->device;
  int64_t first = 0;
  void *parameters[count + 3];
  for (int64_t i = 0; i < count; i++) parameters[i] = &arguments[i];
  parameters[count] = &gpu->record;
  parameters[count + 1] = &site;
  parameters[count + 2] = &first;
  gpu->may_have_rejected |= messages != 0;
  CUfunction kernel;
  bool is_sound = TERRACE_CU(call, cuModuleGetFunction, &kernel, gpu->module, name);
  if (is_sound && shared_bytes > TERRACE_DEFAULT_SHARED_BYTES)
    is_sound = TERRACE_CU(call, cuFuncSetAttribute, kernel,
                          CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_bytes);
  for (; is_sound && first < blocks; first += gpu->most_blocks) {
    int64_t grid = blocks - first < gpu->most_blocks ? blocks - first : gpu->most_blocks;
    is_sound = TERRACE_CU(call, cuLaunchKernel, kernel, (unsigned)grid, 1, 1, (unsigned)threads, 1,
                          1, (unsigned)shared_bytes, gpu->stream, parameters, NULL);
  }
  if (timing && terrace_gpu_wait(call)) timing->end = terrace_nanoseconds();
  return terrace_call_status(call);
}

void terrace_device_run(terrace_device *gpu, terrace_call *call) {
  if (gpu->owner != getpid()) {
    terrace_call_fail(call, TERRACE_NO_DEVICE,
                      "a GPU cannot be used after fork; start the process by spawning it");
    return;
  }
  pthread_mutex_lock(&gpu->lock);
  call->device = gpu;
  gpu->stream = call->request.stream ? call->request.stream->handle : gpu->own_stream;
  if (TERRACE_CU(call, cuCtxPushCurrent_v2, gpu->context)) {
    terrace_main(call);
    terrace_gpu_release_buffers(call);
    terrace_gpu_wait(call);
    TERRACE_CU(call, cuCtxPopCurrent_v2, &(CUcontext){0});
  }
  pthread_mutex_unlock(&gpu->lock);
}
