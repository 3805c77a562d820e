/* Every load and store of a kernel comes through here. */
#include <inttypes.h>
#include <string.h>

#include "emulator.h"

enum { MOST_BUFFERS = 512, WORD = 4 };

static struct {
  uint64_t start, bytes;
  bool is_writable;
} buffers[MOST_BUFFERS];
static int32_t buffer_count;

static char *shared;
static uint64_t shared_bytes;

/* For each byte of shared memory, who wrote it last and who read it first: `era + thread`. */
static struct {
  uint64_t writer, reader;
} touches[MOST_SHARED_BYTES];
static uint64_t era = MOST_THREADS; /* It moves on at each barrier. */

void emulator_forget_buffers(void) {
  buffer_count = 0;
  shared_bytes = 0;
}

void terrace_emulator_allow(void *address, int64_t bytes, int32_t is_writable) {
  if (bytes == 0) return;
  if (!emulator_is_allocated((uintptr_t)address, (uint64_t)bytes) || buffer_count == MOST_BUFFERS)
    emulator_fail(CUDA_ERROR_ILLEGAL_ADDRESS,
                  "an argument of %" PRId64 " bytes is not in the device's memory", bytes);
  buffers[buffer_count].start = (uintptr_t)address;
  buffers[buffer_count].bytes = (uint64_t)bytes;
  buffers[buffer_count++].is_writable = is_writable;
}

void terrace_emulator_share(void *address, int64_t bytes) {
  if (bytes > MOST_SHARED_BYTES)
    emulator_fail(CUDA_ERROR_LAUNCH_FAILED, "%" PRId64 " bytes are too many to share", bytes);
  shared = address;
  shared_bytes = (uint64_t)bytes;
}

void emulator_start_block(void) {
  if (shared_bytes) memset(shared, POISON, shared_bytes);
  emulator_pass_barrier();
}

void emulator_pass_barrier(void) { era += MOST_THREADS; }

static void check_for_a_race(uint64_t offset, bool is_store) {
  uint64_t self = era + (uint64_t)emulator_thread;
  uint64_t writer = touches[offset].writer, reader = touches[offset].reader;
  bool is_written = writer >= era && writer != self;
  if (is_written || (is_store && reader >= era && reader != self))
    emulator_fail(CUDA_ERROR_LAUNCH_FAILED,
                  "thread %d %s shared memory that thread %d %s, with no barrier between",
                  emulator_thread, is_store ? "writes" : "reads",
                  (int)((is_written ? writer : reader) - era), is_written ? "wrote" : "read");
  if (is_store)
    touches[offset].writer = self;
  else if (reader < era)
    touches[offset].reader = self;
}

/* Where the bytes really are. */
void *terrace_emulator_access(void *pointer, uint64_t bytes, uint64_t alignment, int32_t is_store) {
  uint64_t address = (uintptr_t)pointer, offset = address - (uintptr_t)shared;
  const char *verb = is_store ? "writes" : "reads";
  if (address & (alignment - 1))
    emulator_fail(CUDA_ERROR_MISALIGNED_ADDRESS, "thread %d %s %d bytes at a misaligned address",
                  emulator_thread, verb, (int)bytes);
  if (offset < shared_bytes && bytes <= shared_bytes - offset) {
    for (uint64_t part = 0; part < bytes; part += WORD) check_for_a_race(offset + part, is_store);
    return pointer;
  }
  for (int32_t i = 0; i < buffer_count; i++) {
    offset = address - buffers[i].start;
    bool is_inside = offset < buffers[i].bytes && bytes <= buffers[i].bytes - offset;
    if (is_inside && (buffers[i].is_writable || !is_store))
      return (void *)(uintptr_t)(address ^ DEVICE_BIT);
  }
  emulator_fail(CUDA_ERROR_ILLEGAL_ADDRESS, "thread %d %s %d bytes out of range of %s",
                emulator_thread, verb, (int)bytes,
                address & DEVICE_BIT ? "its tensors" : "shared memory");
}
