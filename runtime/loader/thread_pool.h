/* Persistent workers that share out a kernel's tasks. */
#ifndef TERRACE_THREAD_POOL_H
#define TERRACE_THREAD_POOL_H

#include "../library.h"

/* The pool of every model whose calls use this many threads, the caller included. It has as many
 * teams of that size as the cores hold, so that calls which fit side by side each get one. */
terrace_pool *terrace_pool_acquire(int32_t threads);

/* Run every task, and return when all are done. With no team free, the caller runs them alone. */
void terrace_pool_run(terrace_pool *pool, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks);

/* The workers end with the pool's last user. */
void terrace_pool_release(terrace_pool *pool);

#endif
