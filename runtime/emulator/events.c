/* Events. One is complete only once the host has waited for it, or for something after it. */
#include "objects.h"

struct CUevent_st {
  object object;
  bool has_timing, is_recorded;
  history past;
  int64_t time;
};

static bool is_complete(CUevent event) { return emulator_includes(&emulator_ended, &event->past); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER;
  if (flags != CU_EVENT_DEFAULT && flags != CU_EVENT_DISABLE_TIMING)
    return emulator_refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator has no event flags %u", flags);
  if (!(*event = emulator_create(EVENT, sizeof **event))) return CUDA_ERROR_OUT_OF_MEMORY;
  (*event)->has_timing = flags == CU_EVENT_DEFAULT;
  return CUDA_SUCCESS;
}

/* NVIDIA's lets a captured event draw other streams into the capture, which no model does. */
CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  TRY(emulator_require(event, EVENT));
  TRY(emulator_use_stream(&stream));
  TRY(emulator_forbid_in_capture(stream, CUDA_ERROR_NOT_SUPPORTED, "record an emulated event"));
  work *stamp = emulator_new_work(TIMESTAMP, 0);
  if (stamp) stamp->time = &event->time;
  TRY(emulator_enqueue(stream->number, &stream->past, stamp));
  event->is_recorded = true;
  event->past = stream->past;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER;
  if (flags) return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "a wait cannot have flags %u", flags);
  TRY(emulator_require(event, EVENT));
  TRY(emulator_use_stream(&stream));
  if (event->is_recorded)
    TRY(emulator_forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                   "depend on work outside it"));
  emulator_join(&stream->past, &event->past);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER;
  TRY(emulator_require(event, EVENT));
  TRY(emulator_check_unsafe_call());
  return is_complete(event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  TRY(emulator_require(event, EVENT));
  TRY(emulator_check_unsafe_call());
  return emulator_wait_for(&event->past);
}

static CUresult require_time(CUevent event) {
  TRY(emulator_require(event, EVENT));
  if (event->has_timing && event->is_recorded) return CUDA_SUCCESS;
  return emulator_refuse(CUDA_ERROR_INVALID_HANDLE, "the event %s",
                         event->has_timing ? "was never recorded" : "has no timing");
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER;
  TRY(require_time(start));
  TRY(require_time(end));
  if (!is_complete(start) || !is_complete(end)) return CUDA_ERROR_NOT_READY;
  *milliseconds = (float)(end->time - start->time) / 1e6f;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER;
  TRY(emulator_require(event, EVENT));
  emulator_destroy(event);
  return CUDA_SUCCESS;
}
