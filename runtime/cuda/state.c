/* A state's block, in the GPU's memory. No call is using it meanwhile. */
#include "gpu.h"

static void transfer(terrace_call *call, const terrace_state_job *job, CUstream stream) {
  CUdeviceptr place = (uintptr_t)call->state->block + job->offset;
  if (job->task == TERRACE_STATE_CLEAR)
    TERRACE_CU(call, cuMemsetD8Async, place, 0, job->bytes, stream);
  else if (job->task == TERRACE_STATE_WRITE)
    TERRACE_CU(call, cuMemcpyHtoDAsync_v2, place, job->data, job->bytes, stream);
  else
    TERRACE_CU(call, cuMemcpyDtoHAsync_v2, job->data, place, job->bytes, stream);
  TERRACE_CU(call, cuStreamSynchronize, stream);
}

static void work(terrace_call *call, const void *argument) {
  const terrace_state_job *job = argument;
  terrace_state *state = call->state;
  CUstream stream;
  if (job->task == TERRACE_STATE_CREATE) {
    state->block = terrace_as_pointer(terrace_gpu_reserve(call, state->bytes, "its state"));
  } else if (job->task == TERRACE_STATE_DESTROY) {
    call->device->cuMemFree_v2((uintptr_t)state->block);
  } else if (TERRACE_CU(call, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) {
    transfer(call, job, stream);
    TERRACE_CU(call, cuStreamDestroy_v2, stream);
  }
}

void terrace_device_work_on_state(terrace_call *call, const terrace_state_job *job) {
  if (terrace_gpu_is_this_process(call)) terrace_gpu_within(call, work, job);
}
