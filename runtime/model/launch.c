/* Launching kernels, and timing them for profiles and the tuner. */
#include "call.h"

terrace_timing *terrace_start_timing(terrace_call *call, const char *label, int64_t flops) {
  terrace_timings *timings = call->request.timings;
  if (!timings || timings->count++ >= timings->capacity) return NULL;
  terrace_timing *entry = &timings->entries[timings->count - 1];
  *entry = (terrace_timing){label, flops, terrace_nanoseconds(), 0};
  return entry;
}

enum { SITE, LABEL, KERNEL, FLOPS, TASKS, ARGUMENTS };

static void launch(terrace_call *call, const int64_t *words) {
  call->site = (const char *)words[SITE];
  terrace_timing *timing = terrace_start_timing(call, (const char *)words[LABEL], words[FLOPS]);
  call->host->run_tasks(call->host->pool, (terrace_kernel *)words[KERNEL], call, words + ARGUMENTS,
                        words[TASKS]);
  if (timing) timing->end = terrace_nanoseconds();
}

int32_t terrace_call_launch(terrace_call *call, const int64_t *list, const int64_t *values) {
  for (int64_t count; (count = *list++) && !terrace_call_status(call);) {
    int64_t words[count];
    for (int64_t i = 0; i < count; i++, list += 2) words[i] = values[list[0]] + list[1];
    launch(call, words);
  }
  return terrace_call_status(call);
}
