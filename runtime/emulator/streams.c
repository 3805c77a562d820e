/* Streams, and the order that the legacy default stream imposes on those that are blocking. */
#include <stdlib.h>

#include "objects.h"

static struct CUstream_st legacy = {.object.kind = STREAM};
static _Thread_local CUstream per_thread;

/* One that was destroyed keeps its number until its work has ended. */
static CUstream streams[MOST_STREAMS] = {&legacy};

static bool is_vacant(uint32_t number) {
  CUstream last = streams[number];
  return !last ||
         (last->object.kind == DESTROYED && emulator_includes(&emulator_ended, &last->past));
}

static CUresult create(CUstream *stream, bool is_blocking) {
  uint32_t number = 0;
  while (number < MOST_STREAMS && !is_vacant(number)) number++;
  if (number == MOST_STREAMS)
    return emulator_refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator has only %u streams", number);
  if (!(*stream = emulator_create(STREAM, sizeof **stream))) return CUDA_ERROR_OUT_OF_MEMORY;
  (*stream)->number = number;
  (*stream)->is_blocking = is_blocking;
  streams[number] = *stream;
  return CUDA_SUCCESS;
}

bool emulator_is_legacy(CUstream stream) { return stream == &legacy; }

CUresult emulator_find_stream(CUstream *stream) {
  if (!*stream || *stream == CU_STREAM_LEGACY) *stream = &legacy;
  if (*stream == CU_STREAM_PER_THREAD) {
    if (!per_thread) TRY(create(&per_thread, true));
    *stream = per_thread;
  }
  return emulator_require(*stream, STREAM);
}

CUresult emulator_use_stream(CUstream *stream) {
  TRY(emulator_find_stream(stream));
  if ((*stream)->is_blocking) emulator_join(&(*stream)->past, &legacy.past);
  if (*stream != &legacy) return CUDA_SUCCESS;
  TRY(emulator_check_legacy_use());
  for (int i = 0; i < MOST_STREAMS && streams[i]; i++)
    if (streams[i]->is_blocking) emulator_join(&legacy.past, &streams[i]->past);
  return CUDA_SUCCESS;
}

CUresult emulator_submit(CUstream stream, work *next) {
  CUresult result = emulator_use_stream(&stream);
  if (result) return free(next), result;
  if (stream->capture) return emulator_capture(stream, next);
  return emulator_enqueue(stream->number, &stream->past, next);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER;
  if (flags > CU_STREAM_NON_BLOCKING)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "a stream cannot have flags %u", flags);
  return create(stream, flags != CU_STREAM_NON_BLOCKING);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  TRY(emulator_use_stream(&stream));
  TRY(emulator_forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "be waited for"));
  TRY(emulator_check_unsafe_call());
  return emulator_wait_for(&stream->past);
}

CUresult cuCtxSynchronize(void) {
  ENTER;
  TRY(emulator_check_context_wait());
  history all = {0};
  for (int i = 0; i < MOST_STREAMS && streams[i]; i++) emulator_join(&all, &streams[i]->past);
  return emulator_wait_for(&all);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER;
  bool is_special = stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  TRY(emulator_require(is_special ? NULL : stream, STREAM));
  TRY(emulator_forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "be destroyed"));
  emulator_destroy(stream);
  return CUDA_SUCCESS;
}
