/* What a model's kernels run on. A library links either `no_device.c` or the files in `cuda`. */
#ifndef TERRACE_DEVICE_H
#define TERRACE_DEVICE_H

#include "call.h"

typedef struct terrace_device terrace_device;

/* `call` brings the weights and takes any error. Whatever is left in `device` must be closed. */
void terrace_device_open(terrace_call *call, const char *weights_path, int32_t number,
                         const char *driver, terrace_device **device);

/* Run the host function, and return when all that it started has ended. */
void terrace_device_run(terrace_device *device, terrace_call *call);

void terrace_device_close(terrace_device *device);

#endif
