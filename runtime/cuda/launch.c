/* Launches are gathered until something must follow them, so that a graph can make them all. */
#include <string.h>

#include "gpu.h"

/* A graph of one kernel would save nothing. The longest lets the GPU start on a long loop. */
enum { SHORTEST_GRAPH = 2, LONGEST_SEQUENCE = 1024 };

CUDA_KERNEL_NODE_PARAMS terrace_gpu_describe(terrace_launch launch, int64_t *words, void **list) {
  for (unsigned i = 0; i < launch.word_count; i++) list[i] = &words[i];
  return (CUDA_KERNEL_NODE_PARAMS){.func = launch.function,
                                   .gridDimX = launch.blocks,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = launch.threads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = launch.shared_bytes,
                                   .kernelParams = list};
}

static bool launch_each(terrace_call *call, const terrace_sequence *sequence) {
  int64_t *words = sequence->words;
  for (size_t i = 0; i < sequence->count; words += sequence->launches[i++].word_count) {
    terrace_launch launch = sequence->launches[i];
    void *list[launch.word_count];
    terrace_gpu_describe(launch, words, list);
    if (!TERRACE_CU(call, cuLaunchKernel, launch.function, launch.blocks, 1, 1, launch.threads, 1,
                    1, launch.shared_bytes, call->workspace->stream, list, NULL))
      return false;
  }
  return true;
}

bool terrace_gpu_flush(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  terrace_sequence sequence = own->pending;
  own->pending.count = own->pending.word_count = 0;
  if (terrace_call_status(call)) return false;
  own->has_submitted |= sequence.count > 0;
  if (sequence.count < SHORTEST_GRAPH || own->is_captured || call->request.timings)
    return launch_each(call, &sequence);
  CUgraphExec graph = terrace_gpu_graph_for(call, &sequence);
  if (graph) return TERRACE_CU(call, cuGraphLaunch, graph, own->stream);
  return !terrace_call_status(call) && launch_each(call, &sequence);
}

/* Gives the place for the launch's words. */
static int64_t *append(terrace_call *call, terrace_launch launch) {
  terrace_workspace *own = call->workspace;
  terrace_sequence *pending = &own->pending;
  if ((pending->count == LONGEST_SEQUENCE && !terrace_gpu_flush(call)) ||
      !terrace_gpu_grow(call, &pending->launches, &own->launch_room, pending->count + 1,
                        sizeof launch) ||
      !terrace_gpu_grow(call, &pending->words, &own->word_room,
                        pending->word_count + launch.word_count, sizeof *pending->words))
    return NULL;
  pending->launches[pending->count++] = launch;
  pending->word_count += launch.word_count;
  return pending->words + pending->word_count - launch.word_count;
}

/* Clearing the record may overtake the pending launches, since none of those can write it. Nobody
 * reads the record of a capture. */
static bool expect_errors(terrace_call *call) {
  terrace_workspace *own = call->workspace;
  if (own->is_captured) return true;
  own->may_have_rejected = true;
  if (!own->is_record_clear)
    own->is_record_clear = TERRACE_CU(call, cuMemsetD8Async, own->record, 0,
                                      sizeof(terrace_error_record), own->stream);
  return own->is_record_clear;
}

int64_t terrace_device_architecture(terrace_call *call) { return call->device->architecture; }

int32_t terrace_device_launch(terrace_call *call, const char *site, const char *label,
                              int64_t flops, const char *name, int64_t *arguments, int64_t count,
                              int64_t messages, int64_t blocks, int64_t threads,
                              int64_t shared_bytes) {
  terrace_timing *timing = terrace_start_timing(call, label, flops);
  CUfunction function = terrace_gpu_function(call, name, shared_bytes);
  if (!function || (messages && !expect_errors(call)) ||
      (timing && !terrace_gpu_start_stopwatch(call, timing)))
    return terrace_call_status(call);
  int64_t most = call->device->most_blocks;
  for (int64_t first = 0; first < blocks; first += most) {
    int64_t grid = blocks - first < most ? blocks - first : most;
    int64_t *words = append(call, (terrace_launch){function, (unsigned)grid, (unsigned)threads,
                                                   (unsigned)shared_bytes, (unsigned)count + 3});
    if (!words) return terrace_call_status(call);
    memcpy(words, arguments, (size_t)count * sizeof *words);
    words[count] = (int64_t)call->workspace->record;
    words[count + 1] = (intptr_t)site;
    words[count + 2] = first;
  }
  if (timing) terrace_gpu_stop_stopwatch(call);
  return terrace_call_status(call);
}
