/* What a model's kernels run on. A library links either `no_device.c` or the files in `../cuda`. */
#ifndef TERRACE_DEVICE_H
#define TERRACE_DEVICE_H

#include "call.h"

typedef struct terrace_device terrace_device;

/* Whatever this leaves in `call->device` must be closed, even after an error. */
void terrace_device_open(terrace_call *call, const terrace_place *place);

/* Run the host function, and wait for all that it started unless the call may return early. */
void terrace_device_run(terrace_device *device, terrace_call *call);

/* On `call->state`, which no other call is using. */
void terrace_device_work_on_state(terrace_call *call, const terrace_state_job *job);

void terrace_device_close(terrace_device *device);

#endif
