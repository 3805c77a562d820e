/* Each thread owns a contiguous share of the tasks, so that from layer to layer it keeps working
 * on data that is in its own cache. When that runs out, it takes tasks from the other shares.
 *
 * The caller waits only for workers that have joined the job. One that is asleep, descheduled or
 * lost in a fork therefore delays nothing: the others do its share. */
#include "thread_pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  CACHE_LINE = 64,
  CHUNKS_PER_SHARE = 32,
  SPINS_BETWEEN_CHECKS = 128,
  /* Longer than the gaps between a model's kernels, since waking a thread costs about 50 us. */
  SPIN_NANOSECONDS = 300000,
};

typedef struct {
  alignas(CACHE_LINE) atomic_int_fast64_t next;
  int64_t end;
  terrace_pool *pool;
  pthread_t thread;
} share;

struct terrace_pool {
  /* Odd while a job is open. The job's fields change only while it is even and no worker is in. */
  alignas(CACHE_LINE) atomic_uint epoch;
  atomic_bool stopping;
  terrace_kernel *kernel;
  terrace_call *call;
  const int64_t *arguments;
  int64_t chunk;
  int32_t threads;
  pid_t owner;
  alignas(CACHE_LINE) atomic_int joined;
  alignas(CACHE_LINE) atomic_int sleeping;
  atomic_bool taken;
  share shares[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

int64_t terrace_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void advance_and_wake(terrace_pool *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleeping))
    syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static unsigned await_change(terrace_pool *pool, unsigned seen) {
  int64_t deadline = terrace_nanoseconds() + SPIN_NANOSECONDS;
  for (unsigned spins = 1;; spins++) {
    unsigned epoch = atomic_load(&pool->epoch);
    if (epoch != seen) return epoch;
    relax();
    if (spins % SPINS_BETWEEN_CHECKS == 0 && terrace_nanoseconds() > deadline) {
      atomic_fetch_add(&pool->sleeping, 1);
      syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
      atomic_fetch_sub(&pool->sleeping, 1);
    }
  }
}

static void work(terrace_pool *pool, int32_t self) {
  for (int32_t step = 0; step < pool->threads; step++) {
    share *from = &pool->shares[(self + step) % pool->threads];
    while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
      int64_t begin = atomic_fetch_add_explicit(&from->next, pool->chunk, memory_order_relaxed);
      int64_t end = begin + pool->chunk < from->end ? begin + pool->chunk : from->end;
      if (begin < end) pool->kernel(pool->call, pool->arguments, begin, end, self);
    }
  }
}

static void *serve(void *argument) {
  share *own = argument;
  terrace_pool *pool = own->pool;
  for (unsigned seen = 0;;) {
    seen = await_change(pool, seen);
    if (atomic_load(&pool->stopping)) return NULL;
    if (seen % 2 == 0) continue;
    atomic_fetch_add(&pool->joined, 1);
    if (atomic_load(&pool->epoch) == seen) work(pool, (int32_t)(own - pool->shares));
    atomic_fetch_sub(&pool->joined, 1);
  }
}

terrace_pool *terrace_pool_create(int32_t threads) {
  size_t bytes = sizeof(terrace_pool) + (size_t)threads * sizeof(share);
  terrace_pool *pool = aligned_alloc(CACHE_LINE, bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pool->owner = getpid();
  /* Workers inherit this mask, which leaves the program's signals to the program's threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pool->threads = 1; pool->threads < threads; pool->threads++) {
    share *own = &pool->shares[pool->threads];
    own->pool = pool;
    if (pthread_create(&own->thread, NULL, serve, own)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return pool;
}

int32_t terrace_pool_threads(const terrace_pool *pool) { return pool->threads; }

void terrace_pool_run(terrace_pool *pool, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks) {
  int32_t threads = pool->threads;
  if (tasks < 2 || threads == 1 || atomic_exchange(&pool->taken, true)) {
    kernel(call, arguments, 0, tasks, 0);
    return;
  }
  pool->kernel = kernel;
  pool->call = call;
  pool->arguments = arguments;
  pool->chunk = 1 + tasks / ((int64_t)threads * CHUNKS_PER_SHARE);
  for (int32_t i = 0; i < threads; i++) {
    atomic_store_explicit(&pool->shares[i].next, tasks * i / threads, memory_order_relaxed);
    pool->shares[i].end = tasks * (i + 1) / threads;
  }
  advance_and_wake(pool);
  work(pool, 0);
  atomic_fetch_add(&pool->epoch, 1);
  for (unsigned spins = 1; atomic_load(&pool->joined); spins++) {
    relax();
    if (spins % (SPINS_BETWEEN_CHECKS * 16) == 0) sched_yield();
  }
  atomic_store(&pool->taken, false);
}

void terrace_pool_destroy(terrace_pool *pool) {
  if (pool->owner == getpid()) {
    atomic_store(&pool->stopping, true);
    advance_and_wake(pool);
    for (int32_t i = 1; i < pool->threads; i++) pthread_join(pool->shares[i].thread, NULL);
  }
  free(pool);
}
