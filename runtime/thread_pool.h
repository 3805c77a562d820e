/* Persistent workers that share out a kernel's tasks. */
#ifndef TERRACE_THREAD_POOL_H
#define TERRACE_THREAD_POOL_H

#include "kernel_abi.h"

typedef struct terrace_pool terrace_pool;

/* `threads` counts the caller. If some workers cannot start, the others take their share. */
terrace_pool *terrace_pool_create(int32_t threads);

int32_t terrace_pool_threads(const terrace_pool *pool);

/* Run every task, and return when all are done. While another caller has the workers, this one
 * runs its tasks alone. */
void terrace_pool_run(terrace_pool *pool, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks);

void terrace_pool_destroy(terrace_pool *pool);

int64_t terrace_nanoseconds(void);

#endif
