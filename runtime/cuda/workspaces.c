/* Which workspace a call gets, so that calls overlap and yet use no more memory than they need. */
#include <stdlib.h>

#include "gpu.h"

/* With so many in the hands of streams, a further stream queues behind one of them. */
enum { MOST_BUSY_WORKSPACES = 8 };

static const void *user_of(terrace_call *call) {
  static _Thread_local char thread;
  const terrace_stream *stream = call->request.stream;
  if (!stream) return call->device;
  return stream->handle == CU_STREAM_PER_THREAD ? &thread : stream->handle;
}

static bool has_ended(terrace_device *gpu, terrace_workspace *workspace) {
  if (workspace->is_busy) workspace->is_busy = gpu->cuEventQuery(workspace->ended) != CUDA_SUCCESS;
  return !workspace->is_busy;
}

/* Calls in one stream of one capture follow each other in every replay, so they can share. */
static terrace_workspace **choose_for_capture(terrace_device *gpu, const void *user, uint64_t id) {
  for (terrace_workspace **link = &gpu->idle; *link; link = &(*link)->next)
    if ((*link)->is_captured && (*link)->capture_id == id && (*link)->user == user) return link;
  return NULL;
}

static terrace_workspace **choose(terrace_device *gpu, const void *user) {
  for (terrace_workspace **link = &gpu->idle; *link; link = &(*link)->next)
    if (!(*link)->is_captured && (*link)->user == user) return link;
  terrace_workspace **oldest = NULL;
  int busy = 0;
  for (terrace_workspace **link = &gpu->idle; *link; link = &(*link)->next) {
    if ((*link)->is_captured) continue;
    if (has_ended(gpu, *link)) return link;
    oldest = link;
    busy++;
  }
  return busy >= MOST_BUSY_WORKSPACES ? oldest : NULL;
}

static bool enter_stream(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  const terrace_stream *given = call->request.stream;
  if (!given && !own->own_stream &&
      !TERRACE_CU(call, cuStreamCreate, &own->own_stream, CU_STREAM_NON_BLOCKING))
    return false;
  own->stream = given ? given->handle : own->own_stream;
  if (!own->ended && !TERRACE_CU(call, cuEventCreate, &own->ended, CU_EVENT_DISABLE_TIMING))
    return false;
  /* Even the handle that it had last may by now be another stream's. */
  return has_ended(call->device, own) ||
         TERRACE_CU(call, cuStreamWaitEvent, own->stream, own->ended, 0);
}

bool terrace_gpu_take_workspace(terrace_call *call, const uint64_t *capture_id) {
  terrace_device *gpu = call->device;
  const void *user = user_of(call);
  pthread_mutex_lock(&gpu->workspace_lock);
  terrace_workspace **link =
      capture_id ? choose_for_capture(gpu, user, *capture_id) : choose(gpu, user);
  terrace_workspace *own = call->workspace = link ? *link : calloc(1, sizeof *own);
  if (link) *link = own->next;
  gpu->running += own != NULL;
  pthread_mutex_unlock(&gpu->workspace_lock);
  if (!own) return terrace_gpu_host_is_full(call);

  own->user = user;
  own->calls++;
  own->is_captured = capture_id != NULL;
  own->capture_id = capture_id ? *capture_id : 0;
  if (!enter_stream(call)) return false;
  terrace_gpu_free_expired(gpu, own);
  if (!own->record)
    own->record = terrace_gpu_reserve(call, sizeof(terrace_error_record), "its record of errors");
  return own->record;
}

void terrace_gpu_return_workspace(terrace_call *call) {
  terrace_device *gpu = call->device;
  terrace_workspace *own = call->workspace;
  own->is_captured &= own->has_submitted;
  pthread_mutex_lock(&gpu->workspace_lock);
  own->next = gpu->idle;
  gpu->idle = own;
  gpu->running--;
  pthread_cond_broadcast(&gpu->returned);
  pthread_mutex_unlock(&gpu->workspace_lock);
}

/* A wait fails only if the context has, and then nothing runs in it any more. */
static void empty(terrace_device *gpu, terrace_workspace *workspace) {
  if (workspace->is_busy) gpu->cuEventSynchronize(workspace->ended);
  workspace->is_busy = false;
  terrace_gpu_free_memory(gpu, workspace);
}

/* Calls that do not fit together take turns. If all are starved, the last to be so gives up. */
CUresult terrace_gpu_reclaim(terrace_device *gpu, CUdeviceptr *address, size_t bytes) {
  CUresult result;
  pthread_mutex_lock(&gpu->workspace_lock);
  for (gpu->starved++;; pthread_cond_wait(&gpu->returned, &gpu->workspace_lock)) {
    for (terrace_workspace *other = gpu->idle; other; other = other->next)
      if (!other->is_captured) empty(gpu, other);
    result = gpu->cuMemAlloc_v2(address, bytes);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || gpu->starved == gpu->running) break;
  }
  gpu->starved--;
  pthread_mutex_unlock(&gpu->workspace_lock);
  return result;
}

void terrace_gpu_destroy_workspaces(terrace_device *gpu) {
  for (terrace_workspace *own; (own = gpu->idle); free(own)) {
    gpu->idle = own->next;
    if (own->is_captured) gpu->cuCtxSynchronize(); /* A replay may be in any stream. */
    empty(gpu, own);
    terrace_gpu_destroy_graphs(gpu, own);
    terrace_gpu_destroy_stopwatches(gpu, own);
    if (own->record) gpu->cuMemFree_v2(own->record);
    if (own->ended) gpu->cuEventDestroy_v2(own->ended);
    if (own->own_stream) gpu->cuStreamDestroy_v2(own->own_stream);
    free(own->buffers);
    free(own->pending.launches);
    free(own->pending.words);
  }
}
