/* Launching kernels, and timing them for profiles and the tuner. */
#include "call.h"

static _Thread_local struct {
  terrace_timing *entries;
  int64_t capacity, count;
} timings;

/* Time this thread's next launches, up to `capacity`, and give the number made since the last
 * call. It is exported for Terrace's own Python package, and is no part of the public interface. */
__attribute__((visibility("default"))) int64_t terrace_time_kernels(terrace_timing *entries,
                                                                    int64_t capacity) {
  int64_t count = timings.count;
  timings.entries = entries;
  timings.capacity = capacity;
  timings.count = 0;
  return count;
}

terrace_timing *terrace_start_timing(const char *label, int64_t flops) {
  if (!timings.entries || timings.count++ >= timings.capacity) return NULL;
  terrace_timing *entry = &timings.entries[timings.count - 1];
  *entry = (terrace_timing){label, flops, terrace_nanoseconds(), 0};
  return entry;
}

int32_t terrace_call_launch(terrace_call *call, const char *site, const char *label, int64_t flops,
                            terrace_kernel *kernel, const int64_t *arguments, int64_t tasks) {
  call->site = site;
  terrace_timing *timing = terrace_start_timing(label, flops);
  terrace_pool_run(call->pool, kernel, call, arguments, tasks);
  if (timing) timing->end = terrace_nanoseconds();
  return terrace_call_status(call);
}
