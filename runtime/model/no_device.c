/* A model whose kernels all run on the CPU. */
#include <string.h>
#include <sys/mman.h>

#include "device.h"

void terrace_device_open(terrace_call *call, const terrace_place *place) {
  if (place->device) terrace_call_fail(call, TERRACE_BAD_INPUT, "a CPU model has only device 0");
}

void terrace_device_run(terrace_device *device, terrace_call *call) {
  (void)device;
  if (call->request.stream)
    terrace_call_fail(call, TERRACE_BAD_INPUT, "a CPU model cannot run on a GPU's stream");
  else
    terrace_main(call);
}

/* The system gives a page only once it is written, so the empty part of a cache costs nothing. */
static void map_zeros(terrace_call *call) {
  terrace_state *state = call->state;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | (state->block ? MAP_FIXED : 0);
  void *block = mmap(state->block, state->bytes + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (block == MAP_FAILED)
    terrace_call_fail(call, TERRACE_NO_RESOURCE, "cannot allocate %zu bytes of state", state->bytes);
  else
    state->block = block;
}

void terrace_device_work_on_state(terrace_call *call, const terrace_state_job *job) {
  char *block = call->state->block;
  switch (job->task) {
  case TERRACE_STATE_CREATE:
  case TERRACE_STATE_CLEAR: map_zeros(call); break;
  case TERRACE_STATE_DESTROY: munmap(block, call->state->bytes + 1); break;
  case TERRACE_STATE_WRITE: memcpy(block + job->offset, job->data, job->bytes); break;
  case TERRACE_STATE_READ: memcpy(job->data, block + job->offset, job->bytes); break;
  }
}

void terrace_device_close(terrace_device *device) { (void)device; }
