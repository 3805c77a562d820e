/* A profile has an event before and after each kernel, and reads them once the call has ended. */
#include <stdlib.h>

#include "gpu.h"

static bool have_event(terrace_call *call, CUevent *event) {
  return *event || TERRACE_CU(call, cuEventCreate, event, CU_EVENT_DEFAULT);
}

bool terrace_gpu_start_stopwatch(terrace_call *call, terrace_timing *entry) {
  terrace_workspace *own = call->workspace;
  if (own->stopwatches_used == own->stopwatch_count) {
    if (!terrace_gpu_grow(call, &own->stopwatches, &own->stopwatch_room, own->stopwatch_count + 1,
                          sizeof *own->stopwatches))
      return false;
    own->stopwatches[own->stopwatch_count++] = (terrace_stopwatch){0};
  }
  terrace_stopwatch *watch = &own->stopwatches[own->stopwatches_used++];
  watch->entry = entry;
  return have_event(call, &watch->start) && have_event(call, &watch->end) &&
         terrace_gpu_flush(call) && TERRACE_CU(call, cuEventRecord, watch->start, own->stream);
}

bool terrace_gpu_stop_stopwatch(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  CUevent end = own->stopwatches[own->stopwatches_used - 1].end;
  return terrace_gpu_flush(call) && TERRACE_CU(call, cuEventRecord, end, own->stream);
}

static int64_t nanoseconds_between(terrace_call *call, CUevent start, CUevent end) {
  float milliseconds = 0;
  TERRACE_CU(call, cuEventElapsedTime, &milliseconds, start, end);
  return (int64_t)(1e6 * milliseconds);
}

/* The first launch keeps its time on the host's clock, and the others are placed from it. */
void terrace_gpu_read_stopwatches(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  for (size_t i = 0; i < own->stopwatches_used && !terrace_call_status(call); i++) {
    const terrace_stopwatch *first = own->stopwatches, *watch = first + i;
    terrace_timing *entry = watch->entry;
    entry->start = first->entry->start + nanoseconds_between(call, first->start, watch->start);
    entry->end = entry->start + nanoseconds_between(call, watch->start, watch->end);
  }
  own->stopwatches_used = 0;
}

void terrace_gpu_destroy_stopwatches(terrace_device *gpu, terrace_workspace *own) {
  for (size_t i = 0; i < own->stopwatch_count; i++) {
    if (own->stopwatches[i].start) gpu->cuEventDestroy_v2(own->stopwatches[i].start);
    if (own->stopwatches[i].end) gpu->cuEventDestroy_v2(own->stopwatches[i].end);
  }
  free(own->stopwatches);
}
