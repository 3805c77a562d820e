/* Launching kernels, and timing them for the tuner. */
#include "call.h"

typedef struct {
  const char *kernel, *site;
  int64_t nanoseconds;
} terrace_timing;

static _Thread_local struct {
  terrace_timing *entries;
  int64_t capacity, count;
} timings;

/* Time this thread's next launches, up to `capacity`, and give the number timed since the last
 * call. It is exported for Terrace's own Python package, and is no part of the public interface. */
__attribute__((visibility("default"))) int64_t terrace_time_kernels(terrace_timing *entries,
                                                                    int64_t capacity) {
  int64_t count = timings.count;
  timings.entries = entries;
  timings.capacity = capacity;
  timings.count = 0;
  return count;
}

int32_t terrace_call_launch(terrace_call *call, const char *site, const char *name,
                            terrace_kernel *kernel, const int64_t *arguments, int64_t tasks) {
  call->site = site;
  terrace_timing *entry = timings.count < timings.capacity ? &timings.entries[timings.count++] : NULL;
  int64_t started = entry ? terrace_nanoseconds() : 0;
  terrace_pool_run(call->pool, kernel, call, arguments, tasks);
  if (entry) *entry = (terrace_timing){name, site, terrace_nanoseconds() - started};
  return terrace_call_status(call);
}
