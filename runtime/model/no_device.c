/* A model whose kernels all run on the CPU. */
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

void terrace_device_close(terrace_device *device) { (void)device; }
