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

typedef enum { AT_END, AT_BARRIER, AT_WARP } stop;

typedef struct {
  jmp_buf state;
  void *stack;
  stop stop;
  int32_t site;
  void *own;
  void (*exchange)(void *lanes[WARP]);
} fiber;

int32_t emulator_thread;

/* The driver's lock keeps launches apart. */
static fiber fibers[MOST_THREADS];
static jmp_buf scheduler, launcher;
static struct {
  CUfunction kernel;
  void **parameters;
  int32_t block, threads;
  fault fault;
} launch;

void emulator_fail(CUresult result, const char *format, ...) {
  int length = snprintf(launch.fault.text, FAULT_BYTES, "in block %d of the kernel %.200s, ",
                        launch.block, launch.kernel->name);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(launch.fault.text + length, (size_t)(FAULT_BYTES - length), format, arguments);
  va_end(arguments);
  launch.fault.result = result;
  _longjmp(launcher, 1);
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
    launch.kernel->run(launch.parameters);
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
  static const char *const PLACES[] = {"the end", "a barrier", "a warp's operation"};
  const fiber *leader = &fibers[first];
  for (int32_t i = first + 1; i < first + count; i++)
    if (fibers[i].stop != leader->stop || fibers[i].site != leader->site)
      emulator_fail(CUDA_ERROR_LAUNCH_FAILED,
                    "threads diverge: thread %d is at %s, and thread %d is at %s", first,
                    PLACES[leader->stop], i,
                    fibers[i].stop == leader->stop ? "another" : PLACES[fibers[i].stop]);
}

static void run_warp(int32_t first) {
  for (;;) {
    void *lanes[WARP];
    for (int32_t lane = 0; lane < WARP; lane++) {
      resume(first + lane);
      lanes[lane] = fibers[first + lane].own;
    }
    require_together(first, WARP);
    if (fibers[first].stop != AT_WARP) return;
    fibers[first].exchange(lanes);
  }
}

static void run_block(void) {
  emulator_start_block();
  do {
    for (int32_t first = 0; first < launch.threads; first += WARP) run_warp(first);
    require_together(0, launch.threads);
    emulator_pass_barrier();
  } while (fibers[0].stop == AT_BARRIER);
}

static __attribute__((noinline)) void run_grid(int32_t blocks) {
  emulator_forget_buffers();
  launch.kernel->describe(launch.parameters);
  for (int32_t i = 0; i < launch.threads; i++)
    if (!fibers[i].stack || fibers[i].stop != AT_END) start(i);
  for (; launch.block < blocks; launch.block++) run_block();
}

fault emulator_launch(CUfunction kernel, unsigned blocks, unsigned threads, void **parameters) {
  launch.kernel = kernel;
  launch.parameters = parameters;
  launch.block = 0;
  launch.threads = (int32_t)threads;
  launch.fault.result = CUDA_SUCCESS;
  if (!_setjmp(launcher))
    run_grid((int32_t)blocks);
  else
    fibers[emulator_thread].stop = AT_BARRIER; /* It stopped midway, so it must start afresh. */
  return launch.fault;
}

void emulator_meet_warp(int32_t site, void *own, void (*exchange)(void *lanes[WARP])) {
  fibers[emulator_thread].own = own;
  fibers[emulator_thread].exchange = exchange;
  pause_at(AT_WARP, site);
}

int32_t terrace_emulator_thread(void) { return emulator_thread; }

int32_t terrace_emulator_block(void) { return launch.block; }

void terrace_emulator_barrier(int32_t site) { pause_at(AT_BARRIER, site); }
