/* A block's threads, as fibers. Each runs for as long as it can, so that a missing barrier shows.
 *
 * `ucontext` only starts them, since its switch makes a system call. `_longjmp` does the rest. */
#undef _FORTIFY_SOURCE /* It takes a jump to another stack for a corrupt one. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "emulator.h"

enum { STACK_BYTES = 128 * 1024 + 320 }; /* Uneven, or the stacks' tops would share cache sets. */

typedef enum { AT_END, AT_BARRIER, AT_WARP, AT_WARPGROUP } stop;

typedef struct {
  jmp_buf state;
  void *stack;
  stop stop;
  int32_t site;
  void *own;
  exchange *exchange;
} fiber;

int32_t emulator_thread;
launch emulator_launch;
uint32_t terrace_emulator_registers[REGISTER_WORDS];

/* The driver's lock keeps launches apart. */
static fiber fibers[MOST_THREADS];
static jmp_buf scheduler, launcher;
static int64_t block;
static fault failure;

void emulator_fail(CUresult result, const char *format, ...) {
  int length = snprintf(failure.text, FAULT_BYTES, "in block %lld of the kernel %.200s, ",
                        (long long)block, emulator_launch.kernel->name);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure.text + length, (size_t)(FAULT_BYTES - length), format, arguments);
  va_end(arguments);
  failure.result = result;
  _longjmp(launcher, 1);
}

bool emulator_is_on_own_stack(uint64_t address) {
  return address - (uintptr_t)fibers[emulator_thread].stack < STACK_BYTES;
}

static __attribute__((noinline)) void pause_at(stop stop, int32_t site) {
  fiber *self = &fibers[emulator_thread];
  self->stop = stop;
  self->site = site;
  if (!_setjmp(self->state)) _longjmp(scheduler, 1);
}

static __attribute__((noinline)) void resume(int32_t thread) {
  emulator_thread = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].state, 1);
}

static void serve(void) {
  for (;;) {
    pause_at(AT_END, 0);
    emulator_launch.kernel->run(emulator_launch.parameters);
  }
}

/* Leaves it at the end of a kernel, which is also the start of the next. */
static __attribute__((noinline)) void start(int32_t thread) {
  static ucontext_t context;
  fiber *self = &fibers[thread];
  if (!self->stack && !(self->stack = malloc(STACK_BYTES)))
    emulator_fail(CUDA_ERROR_OUT_OF_MEMORY, "there is no memory for a thread's stack");
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = self->stack, .ss_size = STACK_BYTES};
  makecontext(&context, serve, 0);
  emulator_thread = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((destructor)) static void free_stacks(void) {
  for (int32_t i = 0; i < MOST_THREADS; i++) free(fibers[i].stack);
}

static void require_together(int32_t first, int32_t count) {
  static const char *const PLACES[] = {"the end", "a barrier", "a warp's operation", "a wgmma"};
  const fiber *leader = &fibers[first];
  for (int32_t i = first + 1; i < first + count; i++)
    if (fibers[i].stop != leader->stop || fibers[i].site != leader->site)
      FAIL("threads diverge: thread %d is at %s, and thread %d is at %s", first,
           PLACES[leader->stop], i,
           fibers[i].stop == leader->stop ? "another" : PLACES[fibers[i].stop]);
}

static void exchange_among(int32_t first, int32_t count) {
  void *members[WARPGROUP];
  for (int32_t i = 0; i < count; i++) members[i] = fibers[first + i].own;
  emulator_thread = first;
  fibers[first].exchange(members);
}

static void run_warp(int32_t first) {
  for (;;) {
    for (int32_t lane = 0; lane < WARP; lane++) resume(first + lane);
    require_together(first, WARP);
    if (emulator_is_counting) emulator_tally_warp();
    if (fibers[first].stop != AT_WARP) return;
    exchange_among(first, WARP);
  }
}

static void run_warpgroup(int32_t first) {
  int32_t left = emulator_launch.threads - first, count = left < WARPGROUP ? left : WARPGROUP;
  for (;;) {
    for (int32_t lane = 0; lane < count; lane += WARP) run_warp(first + lane);
    require_together(first, count);
    if (fibers[first].stop != AT_WARPGROUP) return;
    if (count < WARPGROUP)
      FAIL("thread %d is at a wgmma, but its warpgroup has only %d threads", first, count);
    exchange_among(first, WARPGROUP);
  }
}

static void run_block(void) {
  emulator_reset_shared();
  emulator_reset_copies();
  emulator_reset_products();
  for (;;) {
    for (int32_t first = 0; first < emulator_launch.threads; first += WARPGROUP)
      run_warpgroup(first);
    require_together(0, emulator_launch.threads);
    if (fibers[0].stop == AT_END) break;
    emulator_pass_barrier();
  }
  emulator_require_products_ended();
}

static __attribute__((noinline)) void run_grid(void) {
  emulator_admit_buffers();
  for (int32_t i = 0; i < emulator_launch.threads; i++)
    if (!fibers[i].stack || fibers[i].stop != AT_END) start(i);
  for (; block < emulator_launch.grid[0] * emulator_launch.grid[1]; block++) run_block();
}

fault emulator_run(launch request) {
  emulator_launch = request;
  block = 0;
  failure.result = CUDA_SUCCESS;
  if (!_setjmp(launcher))
    run_grid();
  else
    fibers[emulator_thread].stop = AT_BARRIER; /* It stopped midway, so it must start afresh. */
  return failure;
}

void emulator_meet(int32_t count, int32_t site, void *own, exchange *exchange) {
  fibers[emulator_thread].own = own;
  fibers[emulator_thread].exchange = exchange;
  pause_at(count == WARP ? AT_WARP : AT_WARPGROUP, site);
}

int32_t terrace_emulator_thread(void) { return emulator_thread; }

int32_t terrace_emulator_block(int32_t axis) {
  return (int32_t)(axis ? block / emulator_launch.grid[0] : block % emulator_launch.grid[0]);
}

void terrace_emulator_barrier(int32_t site) { pause_at(AT_BARRIER, site); }
