#include "thread_pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "machine.h"
#include "team.h"

struct terrace_pool {
  terrace_pool *next;
  int32_t threads, users, team_count;
  terrace_team *teams[];
};

static terrace_pool *pools;
static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&pools_lock); }
static void unlock(void) { pthread_mutex_unlock(&pools_lock); }

static void forget_workers(void) {
  for (terrace_pool *pool = pools; pool; pool = pool->next)
    for (int32_t i = 0; i < pool->team_count; i++) terrace_team_forget_workers(pool->teams[i]);
  unlock();
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(lock, unlock, forget_workers);
}

static terrace_pool *create(int32_t threads) {
  int32_t cores = terrace_usable_cores("");
  int32_t teams = threads == 1 ? 0 : cores > threads ? cores / threads : 1;
  terrace_pool *pool = calloc(1, sizeof *pool + (size_t)teams * sizeof *pool->teams);
  if (!pool) return NULL;
  pool->threads = threads;
  while (pool->team_count < teams && (pool->teams[pool->team_count] = terrace_team_create(threads)))
    pool->team_count++;
  /* Now, since workers inherit their starter's affinity, and a caller may be pinned to one core. */
  if (pool->team_count) terrace_team_start(pool->teams[0]);
  return pool;
}

terrace_pool *terrace_pool_acquire(int32_t threads) {
  lock();
  terrace_pool **place = &pools;
  while (*place && (*place)->threads != threads) place = &(*place)->next;
  terrace_pool *pool = *place ? *place : (*place = create(threads));
  if (pool) pool->users++;
  unlock();
  return pool;
}

void terrace_pool_run(terrace_pool *pool, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks) {
  static _Thread_local int32_t last; /* The team whose caches hold this caller's tensors. */
  for (int32_t step = 0; tasks > 1 && step < pool->team_count; step++) {
    int32_t number = (last + step) % pool->team_count;
    if (!terrace_team_try(pool->teams[number], kernel, call, arguments, tasks)) continue;
    last = number;
    return;
  }
  kernel(call, arguments, 0, tasks, 0);
}

void terrace_pool_release(terrace_pool *pool) {
  lock();
  if (--pool->users == 0) {
    terrace_pool **place = &pools;
    while (*place != pool) place = &(*place)->next;
    *place = pool->next;
    for (int32_t i = 0; i < pool->team_count; i++) terrace_team_destroy(pool->teams[i]);
    free(pool);
  }
  unlock();
}
