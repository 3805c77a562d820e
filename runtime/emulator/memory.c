/* The device's memory, the copies to and from it, and the races between streams that use it. */
#include <stdlib.h>
#include <string.h>

#include "objects.h"

typedef struct allocation {
  struct allocation *next;
  char *data;
  size_t bytes;
  history uses, writes;
} allocation;

static allocation *allocations;

static allocation *holder_of(uint64_t address, uint64_t bytes) {
  for (allocation *entry = allocations; entry; entry = entry->next) {
    uint64_t offset = (address ^ DEVICE_BIT) - (uintptr_t)entry->data;
    if (offset < entry->bytes && bytes <= entry->bytes - offset) return entry;
  }
  return NULL;
}

bool emulator_is_allocated(uint64_t address, uint64_t bytes) { return holder_of(address, bytes); }

/* An allocation counts as one place. A kernel whose buffer is in none faults when it runs. */
CUresult emulator_claim(buffer touched, uint32_t stream, const history *past) {
  allocation *entry = holder_of(touched.start, touched.bytes);
  if (!entry) return CUDA_SUCCESS;
  if (!emulator_includes(past, touched.is_writable ? &entry->uses : &entry->writes))
    return emulator_refuse(CUDA_ERROR_ILLEGAL_ADDRESS,
                           "two streams use one allocation of %zu bytes, one of them writing, "
                           "with no event or wait between",
                           entry->bytes);
  entry->uses.counts[stream] = past->counts[stream];
  if (touched.is_writable) entry->writes.counts[stream] = past->counts[stream];
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *left, size_t *total) {
  ENTER;
  *total = (size_t)MACHINE.memory;
  *left = (size_t)(MACHINE.memory - MACHINE.used);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  ENTER;
  TRY(emulator_check_unsafe_call());
  if (!bytes) return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  void *data;
  if (MACHINE.used > MACHINE.memory || bytes > (size_t)(MACHINE.memory - MACHINE.used) ||
      posix_memalign(&data, 256, bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  allocation *entry = malloc(sizeof *entry);
  if (!entry) return free(data), CUDA_ERROR_OUT_OF_MEMORY;
  *entry = (allocation){.next = allocations, .data = memset(data, POISON, bytes), .bytes = bytes};
  allocations = entry;
  MACHINE.used += (int64_t)bytes;
  MACHINE.allocations++;
  *address = (uintptr_t)data ^ DEVICE_BIT;
  return CUDA_SUCCESS;
}

/* NVIDIA's may wait for the work that uses the memory, but does not promise to. */
CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER;
  TRY(emulator_check_unsafe_call());
  allocation **link = &allocations, *entry;
  while ((entry = *link) && (uintptr_t)entry->data != (address ^ DEVICE_BIT)) link = &entry->next;
  if (!entry) return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "the memory is not allocated");
  if (!emulator_includes(&emulator_ended, &entry->uses))
    return emulator_refuse(CUDA_ERROR_ILLEGAL_STATE, "the memory is freed while work may use it");
  MACHINE.used -= (int64_t)entry->bytes;
  *link = entry->next;
  free(entry->data);
  free(entry);
  return CUDA_SUCCESS;
}

static CUresult submit(work_kind kind, uint64_t to, uint64_t from, size_t bytes, CUstream stream) {
  uint64_t of_host = kind == COPY_IN ? from : kind == COPY_OUT ? to : 0;
  if (of_host & DEVICE_BIT)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "a copy takes the device for the host");
  work *made = emulator_new_work(kind, kind == COPY_IN ? bytes : 0);
  if (!made) return CUDA_ERROR_OUT_OF_MEMORY;
  made->to = to;
  made->from = from;
  made->bytes = bytes;
  if (kind == COPY_IN) memcpy(made->data, (const void *)(uintptr_t)from, bytes);
  return emulator_submit(stream, made);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  ENTER;
  return submit(FILL, to, value, bytes, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER;
  return submit(COPY_IN, to, (uintptr_t)from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  TRY(submit(COPY_OUT, (uintptr_t)to, from, bytes, stream));
  memset(to, POISON, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  return submit(COPY_ACROSS, to, from, bytes, stream);
}
