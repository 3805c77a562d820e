/* Launching kernels, and timing them for profiles and the tuner. */
#include "call.h"

terrace_timing *terrace_start_timing(terrace_call *call, const char *label, int64_t flops) {
  terrace_timings *timings = call->request.timings;
  if (!timings || timings->count++ >= timings->capacity) return NULL;
  terrace_timing *entry = &timings->entries[timings->count - 1];
  *entry = (terrace_timing){label, flops, terrace_nanoseconds(), 0};
  return entry;
}

int32_t terrace_call_launch(terrace_call *call, const char *site, const char *label, int64_t flops,
                            terrace_kernel *kernel, const int64_t *arguments, int64_t tasks) {
  call->site = site;
  terrace_timing *timing = terrace_start_timing(call, label, flops);
  call->host->run_tasks(call->host->pool, kernel, call, arguments, tasks);
  if (timing) timing->end = terrace_nanoseconds();
  return terrace_call_status(call);
}
