/* The cores that the calling thread, and the workers that it starts, may run on. */
#ifndef TERRACE_AFFINITY_H
#define TERRACE_AFFINITY_H

#include <sched.h>
#include <stdbool.h>

typedef struct {
  cpu_set_t sets[8192 / CPU_SETSIZE];
} terrace_affinity;

/* The thread's own mask, unless OpenMP has bound the thread to one of its places, as importing
 * PyTorch does under OMP_PROC_BIND. Then it is all of those places, and the result is true. */
bool terrace_read_affinity(terrace_affinity *mask);

#endif
