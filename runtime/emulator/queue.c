/* Work runs as late as it may, when the host waits for it, so that a missing wait shows. */
#include <stdlib.h>
#include <string.h>

#include "../common.h"
#include "objects.h"

history emulator_ended;

/* Of all streams, in the order of submission, in which nothing precedes what it must follow. */
static work *queue, **queue_end = &queue;

void emulator_join(history *into, const history *other) {
  for (int i = 0; i < MOST_STREAMS; i++)
    if (into->counts[i] < other->counts[i]) into->counts[i] = other->counts[i];
}

bool emulator_includes(const history *whole, const history *part) {
  for (int i = 0; i < MOST_STREAMS; i++)
    if (whole->counts[i] < part->counts[i]) return false;
  return true;
}

work *emulator_new_work(work_kind kind, size_t data_bytes) {
  work *made = malloc(sizeof *made + data_bytes);
  if (made) *made = (work){.kind = kind, .data_bytes = data_bytes};
  return made;
}

work *emulator_copy_work(const work *original) {
  size_t bytes = sizeof *original + original->data_bytes;
  work *copy = malloc(bytes);
  return copy ? memcpy(copy, original, bytes) : NULL;
}

static size_t parameter_count(const work *own) {
  return strlen((const char *)own->launch.kernel->parameter_bytes);
}

static void **list_parameters(work *own, void **list) {
  const uint8_t *bytes = own->launch.kernel->parameter_bytes;
  for (size_t i = 0, word = 0; bytes[i]; word += words_for(bytes[i++])) list[i] = &own->data[word];
  return list;
}

static CUresult claim_for_kernel(work *own, const history *past) {
  TRY(emulator_require(own->module, MODULE));
  void *list[parameter_count(own) + 1];
  int32_t count;
  const buffer *buffers = emulator_describe(own->launch.kernel, list_parameters(own, list), &count);
  if (!buffers) return emulator_refuse(CUDA_ERROR_NOT_SUPPORTED, "a kernel has too many buffers");
  for (int32_t i = 0; i < count; i++) TRY(emulator_claim(buffers[i], own->stream, past));
  MACHINE.launches++;
  return CUDA_SUCCESS;
}

static CUresult claim_for_copy(const work *own, buffer touched, const history *past) {
  if (emulator_is_allocated(touched.start, touched.bytes))
    return emulator_claim(touched, own->stream, past);
  return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "a copy is not within the device's memory");
}

static CUresult claim_memory(work *own, const history *past) {
  if (own->kind == KERNEL) return claim_for_kernel(own, past);
  if (own->kind == COPY_OUT || own->kind == COPY_ACROSS)
    TRY(claim_for_copy(own, (buffer){own->from, own->bytes, false}, past));
  if (own->kind == FILL || own->kind == COPY_IN || own->kind == COPY_ACROSS)
    TRY(claim_for_copy(own, (buffer){own->to, own->bytes, true}, past));
  return CUDA_SUCCESS;
}

CUresult emulator_enqueue(uint32_t stream, history *past, work *next) {
  if (!next) return CUDA_ERROR_OUT_OF_MEMORY;
  emulator_join(past, &emulator_ended);
  next->next = NULL;
  next->stream = stream;
  next->number = ++past->counts[stream];
  CUresult result = claim_memory(next, past);
  if (result) return free(next), result;
  *queue_end = next;
  queue_end = &next->next;
  return CUDA_SUCCESS;
}

static void *on_host(uint64_t address) { return (void *)(uintptr_t)(address & ~DEVICE_BIT); }

static fault run_kernel(work *own) {
  void *list[parameter_count(own) + 1];
  own->launch.parameters = list_parameters(own, list);
  return emulator_run(own->launch);
}

/* As on a GPU, the kernels after a fault do not run. */
static void perform(work *own, fault *found) {
  switch (own->kind) {
  case KERNEL:
    if (!found->result) *found = run_kernel(own);
    break;
  case FILL: memset(on_host(own->to), (int)own->from, own->bytes); break;
  case COPY_IN: memcpy(on_host(own->to), own->data, own->bytes); break;
  case COPY_OUT:
  case COPY_ACROSS: memmove(on_host(own->to), on_host(own->from), own->bytes); break;
  case TIMESTAMP: *own->time = terrace_nanoseconds(); break;
  }
}

CUresult emulator_wait_for(const history *awaited) {
  MACHINE.waits++;
  fault found = {0};
  queue_end = &queue;
  for (work *own; (own = *queue_end);) {
    if (own->number > awaited->counts[own->stream]) {
      queue_end = &own->next;
      continue;
    }
    perform(own, &found);
    *queue_end = own->next;
    free(own);
  }
  emulator_join(&emulator_ended, awaited);
  return emulator_report(found);
}

bool emulator_has_queued(CUmodule module) {
  for (const work *own = queue; own; own = own->next)
    if (own->module == module) return true;
  return false;
}
