/* Each thread owns a contiguous share of the tasks, so that from layer to layer it keeps working
 * on data that is in its own cache. When that runs out, it takes tasks from the other shares.
 *
 * The caller waits only for workers that have joined the job. One that is asleep, descheduled or
 * could not be started therefore delays nothing: the others do its share. */
#include "team.h"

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
#include <unistd.h>

#include "../common.h"
#include "affinity.h"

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
  terrace_team *team;
  pthread_t thread;
} share;

struct terrace_team {
  /* Odd while a job is open. The job's fields change only while it is even and no worker is in. */
  alignas(CACHE_LINE) atomic_uint epoch;
  atomic_bool stopping;
  terrace_kernel *kernel;
  terrace_call *call;
  const int64_t *arguments;
  int64_t chunk;
  uint64_t float_mode;
  int32_t threads;
  int32_t started; /* Of the threads, the caller included, or 0 before any worker is tried. */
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

/* Each thread has its own rounding, and its own choice of flushing tiny numbers to zero. */
static uint64_t float_mode(void) {
#if defined(__x86_64__)
  return __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
#endif
}

static void set_float_mode(uint64_t mode) {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
  __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

static void advance_and_wake(terrace_team *team) {
  atomic_fetch_add(&team->epoch, 1);
  if (atomic_load(&team->sleeping))
    syscall(SYS_futex, &team->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static unsigned await_change(terrace_team *team, unsigned seen) {
  int64_t deadline = terrace_nanoseconds() + SPIN_NANOSECONDS;
  for (unsigned spins = 1;; spins++) {
    unsigned epoch = atomic_load(&team->epoch);
    if (epoch != seen) return epoch;
    relax();
    if (spins % SPINS_BETWEEN_CHECKS == 0 && terrace_nanoseconds() > deadline) {
      atomic_fetch_add(&team->sleeping, 1);
      syscall(SYS_futex, &team->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
      atomic_fetch_sub(&team->sleeping, 1);
    }
  }
}

static void work(terrace_team *team, int32_t self) {
  for (int32_t step = 0; step < team->threads; step++) {
    share *from = &team->shares[(self + step) % team->threads];
    while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
      int64_t begin = atomic_fetch_add_explicit(&from->next, team->chunk, memory_order_relaxed);
      int64_t end = begin + team->chunk < from->end ? begin + team->chunk : from->end;
      if (begin < end) team->kernel(team->call, team->arguments, begin, end, self);
    }
  }
}

static void *serve(void *argument) {
  share *own = argument;
  terrace_team *team = own->team;
  for (unsigned seen = 0;;) {
    seen = await_change(team, seen);
    if (atomic_load(&team->stopping)) return NULL;
    if (seen % 2 == 0) continue;
    atomic_fetch_add(&team->joined, 1);
    if (atomic_load(&team->epoch) == seen) {
      if (float_mode() != team->float_mode) set_float_mode(team->float_mode);
      work(team, (int32_t)(own - team->shares));
    }
    atomic_fetch_sub(&team->joined, 1);
  }
}

terrace_team *terrace_team_create(int32_t threads) {
  size_t bytes = sizeof(terrace_team) + (size_t)threads * sizeof(share);
  terrace_team *team = aligned_alloc(CACHE_LINE, bytes);
  if (!team) return NULL;
  memset(team, 0, bytes);
  team->threads = threads;
  return team;
}

void terrace_team_start(terrace_team *team) {
  terrace_affinity cores;
  bool is_widened = terrace_read_affinity(&cores);
  /* Workers inherit this mask, which leaves the program's signals to the program's threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (team->started = 1; team->started < team->threads; team->started++) {
    share *own = &team->shares[team->started];
    own->team = team;
    if (pthread_create(&own->thread, NULL, serve, own)) break;
    if (is_widened) pthread_setaffinity_np(own->thread, sizeof cores, cores.sets);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool terrace_team_try(terrace_team *team, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks) {
  if (atomic_exchange(&team->taken, true)) return false;
  if (!team->started) terrace_team_start(team);
  int32_t threads = team->threads;
  team->kernel = kernel;
  team->call = call;
  team->arguments = arguments;
  team->float_mode = float_mode();
  team->chunk = 1 + tasks / ((int64_t)threads * CHUNKS_PER_SHARE);
  for (int32_t i = 0; i < threads; i++) {
    atomic_store_explicit(&team->shares[i].next, tasks * i / threads, memory_order_relaxed);
    team->shares[i].end = tasks * (i + 1) / threads;
  }
  advance_and_wake(team);
  work(team, 0);
  atomic_fetch_add(&team->epoch, 1);
  for (unsigned spins = 1; atomic_load(&team->joined); spins++) {
    relax();
    if (spins % (SPINS_BETWEEN_CHECKS * 16) == 0) sched_yield();
  }
  atomic_store(&team->taken, false);
  return true;
}

void terrace_team_forget_workers(terrace_team *team) {
  int32_t threads = team->threads;
  memset(team, 0, sizeof *team);
  team->threads = threads;
}

void terrace_team_destroy(terrace_team *team) {
  atomic_store(&team->stopping, true);
  advance_and_wake(team);
  for (int32_t i = 1; i < team->started; i++) pthread_join(team->shares[i].thread, NULL);
  free(team);
}
