/* One call on the GPU: whether it is being captured, when it waits, and how it ends. */
#include <unistd.h>

#include "gpu.h"

bool terrace_gpu_wait(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  terrace_error_record record = {0};
  terrace_gpu_flush(call);
  if (own->may_have_rejected)
    TERRACE_CU(call, cuMemcpyDtoHAsync_v2, &record, own->record, sizeof record, own->stream);
  bool has_ended = TERRACE_CU(call, cuStreamSynchronize, own->stream);
  if (has_ended && record.message)
    terrace_call_reject(call, record.site, record.message, record.values);
  bool is_sound = terrace_call_status(call) == TERRACE_OK;
  own->is_record_clear &= is_sound;
  own->may_have_rejected = own->is_busy = false;
  return is_sound;
}

static bool must_wait(terrace_call *call) {
  return !call->may_return_early || !call->request.stream || call->request.timings;
}

static bool take_workspace(terrace_call *call) {
  const terrace_stream *stream = call->request.stream;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  uint64_t id;
  if (stream &&
      !TERRACE_CU(call, cuStreamGetCaptureInfo_v2, stream->handle, &status, &id, NULL, NULL, NULL))
    return false;
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return terrace_gpu_take_workspace(call, NULL);
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    return terrace_call_fail(call, TERRACE_BAD_INPUT,
                             "an earlier error has invalidated the stream's capture; end it");
  if (must_wait(call))
    return terrace_call_fail(call, TERRACE_BAD_INPUT,
                             "a call that waits for its work cannot be captured in a CUDA graph; "
                             "use terrace_enqueue, with no profile and no state");
  return terrace_gpu_take_workspace(call, &id);
}

/* A call that has failed waits too, since its caller may go on to free the outputs. */
static void finish(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  terrace_gpu_release_buffers(call);
  bool is_sound = terrace_gpu_flush(call);
  if (own->is_captured) return;
  if (is_sound && !must_wait(call) && !own->may_have_rejected &&
      TERRACE_CU(call, cuEventRecord, own->ended, own->stream)) {
    own->is_busy = true;
    return;
  }
  terrace_gpu_wait(call);
  terrace_gpu_read_stopwatches(call);
  if (terrace_call_status(call) == TERRACE_NO_RESOURCE) terrace_gpu_free_memory(call->device, own);
}

static void run(terrace_call *call, const void *unused) {
  (void)unused;
  if (take_workspace(call)) {
    terrace_main(call);
    finish(call);
  }
  if (call->workspace) terrace_gpu_return_workspace(call);
}

bool terrace_gpu_is_this_process(terrace_call *call) {
  return call->device->owner == getpid() ||
         terrace_call_fail(call, TERRACE_NO_DEVICE,
                           "a GPU cannot be used after fork; start the process by spawning it");
}

void terrace_device_run(terrace_device *gpu, terrace_call *call) {
  call->device = gpu;
  if (terrace_gpu_is_this_process(call)) terrace_gpu_within(call, run, NULL);
}
