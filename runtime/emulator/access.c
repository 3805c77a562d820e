/* Every load and store of a kernel comes through here, and learns where its bytes really are. */
#include <inttypes.h>

#include "emulator.h"

enum { MOST_BUFFERS = 512 };

static buffer buffers[MOST_BUFFERS];
static int32_t buffer_count;

void terrace_emulator_allow(void *address, int64_t bytes, int32_t is_writable) {
  if (bytes && buffer_count++ < MOST_BUFFERS)
    buffers[buffer_count - 1] = (buffer){(uintptr_t)address, (uint64_t)bytes, is_writable};
}

const buffer *emulator_describe(const kernel *kernel, void **parameters, int32_t *count) {
  buffer_count = 0;
  kernel->describe(parameters);
  *count = buffer_count;
  return buffer_count <= MOST_BUFFERS ? buffers : NULL;
}

void emulator_admit_buffers(void) {
  emulator_describe(emulator_launch.kernel, emulator_launch.parameters, &(int32_t){0});
  for (int32_t i = 0; i < buffer_count; i++)
    if (!emulator_is_allocated(buffers[i].start, buffers[i].bytes))
      emulator_fail(CUDA_ERROR_ILLEGAL_ADDRESS,
                    "an argument of %" PRIu64 " bytes is not in the device's memory",
                    buffers[i].bytes);
}

void emulator_require_aligned(uint64_t address, uint32_t bytes, uint32_t alignment, bool is_store) {
  if (address & (alignment - 1))
    emulator_fail(CUDA_ERROR_MISALIGNED_ADDRESS, "thread %d %s %u bytes at a misaligned address",
                  emulator_thread, is_store ? "writes" : "reads", bytes);
}

void *emulator_reach_global(uint64_t address, uint32_t bytes, bool is_store) {
  for (int32_t i = 0; i < buffer_count; i++) {
    uint64_t offset = address - buffers[i].start;
    bool is_inside = offset < buffers[i].bytes && bytes <= buffers[i].bytes - offset;
    if (is_inside && (buffers[i].is_writable || !is_store))
      return (void *)(uintptr_t)(address ^ DEVICE_BIT);
  }
  emulator_fail(CUDA_ERROR_ILLEGAL_ADDRESS, "thread %d %s %u bytes out of range of its tensors",
                emulator_thread, is_store ? "writes" : "reads", bytes);
}

/* NVPTX splits an access into the widest instructions that its alignment allows. */
static void count(int32_t site, uint64_t address, uint32_t bytes, uint32_t alignment,
                  operation operation) {
  uint32_t sizes = bytes | alignment | PIECE, width = sizes & -sizes;
  for (uint32_t part = 0; part < bytes; part += width)
    emulator_count(site, operation, !(address & DEVICE_BIT), address + part, width);
}

void *terrace_emulator_access(int32_t site, void *pointer, uint32_t bytes, uint32_t alignment,
                              int32_t is_store) {
  uint64_t address = (uintptr_t)pointer;
  if (address > UINT32_MAX && emulator_is_on_own_stack(address)) return pointer;
  emulator_require_aligned(address, bytes, alignment, is_store);
  if (emulator_is_counting) count(site, address, bytes, alignment, is_store ? STORE : LOAD);
  if (address & DEVICE_BIT) return emulator_reach_global(address, bytes, is_store);
  return is_store ? emulator_write_shared(address, bytes) : emulator_read_shared(address, bytes);
}
