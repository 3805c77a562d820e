/* Capturing a stream's work in a graph, and the calls that are forbidden meanwhile. */
#include <stdlib.h>

#include "objects.h"

typedef struct capture {
  struct capture *next;
  uint64_t id;
  CUstream stream;
  CUgraph graph;
  CUstreamCaptureMode mode;
  pthread_t thread;
  bool is_invalid;
} capture;

static capture *captures;
static uint64_t last_id;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_this_threads(const capture *own) {
  return pthread_equal(own->thread, pthread_self());
}

static bool is_any(const capture *own) { return true; }

static bool blocks_legacy(const capture *own) { return own->stream->is_blocking; }

static bool forbids_unsafe_calls(const capture *own) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (is_this_threads(own)) return own->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return own->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static CUresult forbid(bool (*objects)(const capture *), CUresult result, const char *what) {
  bool is_forbidden = false;
  for (capture *own = captures; own; own = own->next)
    if (objects(own)) is_forbidden = own->is_invalid = true;
  return is_forbidden ? emulator_refuse(result, "a capture forbids %s", what) : CUDA_SUCCESS;
}

CUresult emulator_check_legacy_use(void) {
  return forbid(blocks_legacy, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "use of the legacy stream");
}

CUresult emulator_check_unsafe_call(void) {
  return forbid(forbids_unsafe_calls, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "this call, unless the thread's mode is relaxed");
}

CUresult emulator_check_context_wait(void) {
  return forbid(is_any, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a wait for the whole context");
}

CUresult emulator_forbid_in_capture(CUstream stream, CUresult result, const char *what) {
  if (!stream->capture) return CUDA_SUCCESS;
  stream->capture->is_invalid = true;
  return emulator_refuse(result, "a stream that is being captured cannot %s", what);
}

static CUresult require_valid(const capture *own) {
  if (!own->is_invalid) return CUDA_SUCCESS;
  return emulator_refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated");
}

CUresult emulator_capture(CUstream stream, work *next) {
  CUresult result = require_valid(stream->capture);
  if (!result && (next->kind == COPY_IN || next->kind == COPY_OUT))
    result = emulator_forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                        "copy pageable memory");
  if (result) return free(next), result;
  return emulator_extend_graph(stream->capture->graph, next);
}

static CUresult require_mode(CUstreamCaptureMode mode) {
  if (mode <= CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "there is no capture mode %u", mode);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  ENTER;
  TRY(require_mode(*mode));
  CUstreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  ENTER;
  TRY(require_mode(mode));
  TRY(emulator_find_stream(&stream));
  if (emulator_is_legacy(stream))
    return emulator_refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "the legacy stream cannot be captured");
  if (stream->capture)
    return emulator_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
  capture *own = malloc(sizeof *own);
  CUgraph graph = own ? emulator_new_graph() : NULL;
  if (!graph) return free(own), CUDA_ERROR_OUT_OF_MEMORY;
  *own = (capture){captures, ++last_id, stream, graph, mode, pthread_self(), false};
  captures = stream->capture = own;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last, size_t *last_count) {
  ENTER;
  if (graph || last || last_count)
    return emulator_refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator shows no graph in capture");
  TRY(emulator_find_stream(&stream));
  for (const capture *other = captures; other; other = other->next)
    if (emulator_is_legacy(stream) && blocks_legacy(other))
      return emulator_refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                             "a capture forbids use of the legacy stream");
  const capture *own = stream->capture;
  *status = !own              ? CU_STREAM_CAPTURE_STATUS_NONE
            : own->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id) *id = *status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? own->id : UINT64_MAX;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER;
  TRY(emulator_find_stream(&stream));
  capture *own = stream->capture, **link = &captures;
  if (!own) return emulator_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  if (own->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !is_this_threads(own))
    return emulator_refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                           "another thread began the capture");
  CUresult result = require_valid(own);
  if (result) emulator_destroy_graph(own->graph);
  *graph = result ? NULL : own->graph;
  while (*link != own) link = &(*link)->next;
  *link = own->next;
  stream->capture = NULL;
  free(own);
  return result;
}
