/* A block's shared memory, and the rules for who may touch it when. */
#include <string.h>

#include "emulator.h"

/* Stands for the reader or the writer where that is not one thread. */
enum { NOBODY = -1, WGMMA = -2 };

typedef struct {
  uint32_t written, read; /* When it last was. */
  int16_t writer;
  int16_t readers[2]; /* Since the last barrier. Of two, one at least is not the next writer. */
  uint16_t products;  /* The wgmmas in flight that read it. */
  bool is_arriving;   /* From the writer's cp.async. */
} history;

static _Alignas(1024) char memory[MOST_SHARED_BYTES];
static uint32_t size;

/* One for each `1 << grain` bytes. The grain is as coarse as the block's accesses so far allow. */
static history histories[MOST_SHARED_BYTES];
static int grain;

/* Time moves on at each barrier and at each fence.proxy.async. */
static uint32_t now, last_barrier;
static struct {
  uint32_t last;      /* The time of the thread's latest fence, */
  uint32_t published; /* of its latest that a barrier has followed, */
  uint32_t acquired;  /* and of the latest barrier that one of its fences has followed. */
} fences[MOST_THREADS];
static bool has_new_fences;

static uint32_t history_count(void) { return (size + PIECE - 1) / PIECE * PIECE >> grain; }

void emulator_reset_shared(void) {
  size = (uint32_t)emulator_launch.kernel->static_bytes + emulator_launch.dynamic_bytes;
  if (!size) return;
  grain = __builtin_ctz(PIECE);
  now = last_barrier = 1;
  memset(memory, POISON, size);
  memset(histories, 0, history_count() * sizeof *histories);
  memset(fences, 0, (size_t)emulator_launch.threads * sizeof *fences);
}

void emulator_pass_barrier(void) {
  last_barrier = ++now;
  for (int32_t i = 0; has_new_fences && i < emulator_launch.threads; i++)
    fences[i].published = fences[i].last;
  has_new_fences = false;
}

void terrace_emulator_fence_proxy(void) {
  if (MACHINE.capability < 90)
    FAIL("thread %d is at a fence.proxy.async, which capability %d does not have", emulator_thread,
         (int)MACHINE.capability);
  fences[emulator_thread].last = ++now;
  fences[emulator_thread].acquired = last_barrier;
  has_new_fences = true;
}

static void refine(int finer) {
  int step = grain - finer;
  grain = finer;
  for (uint32_t i = history_count(); i--;) histories[i] = histories[i >> step];
}

static inline char *locate(uint64_t address, uint32_t bytes, const char *verb) {
  uint64_t offset = address - SHARED_START;
  if (offset >= size || bytes > size - offset)
    emulator_fail(CUDA_ERROR_ILLEGAL_ADDRESS, "thread %d %s %u bytes out of range of shared memory",
                  emulator_thread, verb, bytes);
  int needed = __builtin_ctzll(offset | bytes);
  if (needed < grain) refine(needed);
  return memory + offset;
}

#define FOR_HISTORIES(past, address, bytes)                                                        \
  for (history *past = &histories[((address) - SHARED_START) >> grain],                            \
               *end = past + ((bytes) >> grain);                                                   \
       past < end; past++)

/* `self` is the thread whose own earlier writes need no barrier. */
static inline void require_written(const history *past, int32_t self, const char *verb) {
  if (past->is_arriving)
    FAIL("thread %d %s shared memory that a cp.async of thread %d is filling, with no "
         "cp.async.commit_group and wait_group that cover it%s",
         emulator_thread, verb, past->writer,
         past->writer == self ? "" : ", or no barrier between that wait and this");
  if (past->written >= last_barrier && past->writer != self)
    FAIL("thread %d %s shared memory that thread %d wrote, with no barrier between",
         emulator_thread, verb, past->writer);
}

static inline void require_unread(const history *past) {
  if (past->products)
    FAIL("thread %d writes shared memory that a wgmma is reading, with no wgmma.commit_group and "
         "wait_group that cover it in each of its warps",
         emulator_thread);
  if (past->read < last_barrier) return;
  int32_t other = past->readers[past->readers[0] == emulator_thread];
  if (other == WGMMA)
    FAIL("thread %d writes shared memory that a wgmma read, with no barrier between its wait and "
         "the write",
         emulator_thread);
  if (other != NOBODY)
    FAIL("thread %d writes shared memory that thread %d read, with no barrier between",
         emulator_thread, other);
}

static inline void note_reader(history *past, int32_t reader) {
  if (past->read < last_barrier) {
    past->readers[0] = (int16_t)reader;
    past->readers[1] = NOBODY;
  } else if (past->readers[0] != reader) {
    past->readers[1] = (int16_t)reader;
  }
  past->read = now;
}

void *emulator_read_shared(uint64_t address, uint32_t bytes) {
  char *data = locate(address, bytes, "reads");
  FOR_HISTORIES(past, address, bytes) {
    require_written(past, emulator_thread, "reads");
    note_reader(past, emulator_thread);
  }
  return data;
}

static inline void *claim(uint64_t address, uint32_t bytes, bool is_arriving) {
  char *data = locate(address, bytes, "writes");
  FOR_HISTORIES(past, address, bytes) {
    require_written(past, emulator_thread, "writes");
    require_unread(past);
    past->written = now;
    past->writer = (int16_t)emulator_thread;
    past->is_arriving = is_arriving;
  }
  return data;
}

void *emulator_write_shared(uint64_t address, uint32_t bytes) {
  return claim(address, bytes, false);
}

void *emulator_start_copy(uint64_t address, uint32_t bytes) { return claim(address, bytes, true); }

void emulator_end_copy(uint32_t address, uint32_t bytes) {
  FOR_HISTORIES(past, address, bytes) {
    past->written = now;
    past->is_arriving = false;
  }
}

/* CUTLASS has the writer fence before the barrier, and Triton has the readers fence after it. */
static bool is_fenced(const history *past) {
  if (!past->written || fences[past->writer].published > past->written) return true;
  bool has_each_fenced = true;
  for (int32_t i = emulator_thread; i < emulator_thread + WARPGROUP; i++)
    has_each_fenced &= fences[i].acquired > past->written;
  return has_each_fenced;
}

void *emulator_start_operand(uint32_t address) {
  static const char VERB[] = "starts a wgmma that reads";
  char *data = locate(address, PIECE, VERB);
  FOR_HISTORIES(past, address, PIECE) {
    require_written(past, NOBODY, VERB);
    if (!is_fenced(past))
      FAIL("thread %d %s shared memory that thread %d wrote, with no fence.proxy.async between",
           emulator_thread, VERB, past->writer);
    past->products++;
  }
  return data;
}

void emulator_end_operand(uint32_t address, uint32_t bytes) {
  FOR_HISTORIES(past, address, bytes) {
    past->products--;
    note_reader(past, WGMMA);
  }
}
