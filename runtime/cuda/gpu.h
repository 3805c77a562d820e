/* A model's hold on a GPU, which its calls share, and the workspace that each has to itself. */
#ifndef TERRACE_CUDA_GPU_H
#define TERRACE_CUDA_GPU_H

#include <pthread.h>
#include <stdbool.h>

#include "../model/device.h"
#include "driver.h"

/* What the first thread to meet bad data leaves for the host. */
typedef struct {
  const char *message, *site;
  int64_t values[6];
} terrace_error_record;

/* Launches are compared as bytes, so there must be no padding. */
typedef struct {
  CUfunction function;
  unsigned blocks, threads, shared_bytes, word_count;
} terrace_launch;

/* Launches with nothing between them, and their parameters one after another. */
typedef struct {
  terrace_launch *launches;
  int64_t *words;
  size_t count, word_count;
} terrace_sequence;

/* A buffer of the device, lent or spare. If it stands for an output, it is copied there at last. */
typedef struct {
  CUdeviceptr address;
  size_t capacity;
  uint64_t expiry; /* The number of the call that frees it, if it has not been lent again. */
  bool is_lent;
  void *output;
  size_t output_bytes;
} terrace_gpu_buffer;

typedef struct {
  terrace_timing *entry;
  CUevent start, end;
} terrace_stopwatch;

/* All its work is in one order, whichever streams it passes through. So what one launch has
 * finished with may be given to the next at once, though the driver cannot yet have it back. */
typedef struct terrace_workspace {
  struct terrace_workspace *next;
  CUstream stream;     /* Of the call that has it. */
  CUstream own_stream; /* For calls on the host's arrays. */
  const void *user;    /* Tells the stream that had it last from others. */
  uint64_t calls;

  bool is_busy; /* With the work of an earlier call, which `ended` follows. */
  CUevent ended;

  bool is_captured; /* Then it belongs to the caller's graph, which may run at any time. */
  uint64_t capture_id;
  bool has_submitted;

  CUdeviceptr record;
  bool is_record_clear, may_have_rejected;

  CUdeviceptr arena;
  size_t arena_bytes;
  terrace_gpu_buffer *buffers;
  size_t buffer_count, buffer_room;

  terrace_sequence pending;
  size_t launch_room, word_room;
  struct terrace_graph *graphs; /* The latest first. */

  terrace_stopwatch *stopwatches;
  size_t stopwatch_count, stopwatch_room, stopwatches_used;
} terrace_workspace;

enum { TERRACE_FUNCTION_BUCKETS = 251 };

#define TERRACE_POINTER(name, ...) CUresult (*name)(__VA_ARGS__);

struct terrace_device {
  void *driver;
  TERRACE_DRIVER_FUNCTIONS(TERRACE_POINTER)
  CUdevice handle;
  CUcontext context;
  CUmodule module;
  CUdeviceptr weights;
  int most_blocks;
  int architecture; /* Of the cubin that was loaded, or 0 if the PTX was. */
  pid_t owner;

  pthread_mutex_t function_lock;
  struct terrace_function *functions[TERRACE_FUNCTION_BUCKETS];

  pthread_mutex_t workspace_lock;
  pthread_cond_t returned;
  terrace_workspace *idle; /* The latest first. */
  int running, starved;    /* Calls that have a workspace, and those of them that lack memory. */
};

/* A function of a call that gives false, 0 or NULL has left an error in it. */

/* driver.c */
#define TERRACE_CU(call, name, ...)                                                                \
  terrace_gpu_check(call, #name, (call)->device->name(__VA_ARGS__))
bool terrace_gpu_check(terrace_call *call, const char *function, CUresult result);
/* Do `job` in the model's context. */
void terrace_gpu_within(terrace_call *call, void (*job)(terrace_call *, const void *),
                        const void *argument);
/* Make a list on the host long enough for `count` items. `list` is the address of its pointer. */
bool terrace_gpu_grow(terrace_call *call, void *list, size_t *room, size_t count,
                      size_t item_bytes);
void *terrace_gpu_host_is_full(terrace_call *call);

/* run.c. Wait for the call's work so far, and take up any error that a kernel has recorded. */
bool terrace_gpu_wait(terrace_call *call);
bool terrace_gpu_is_this_process(terrace_call *call);

/* workspaces.c */
bool terrace_gpu_take_workspace(terrace_call *call, const uint64_t *capture_id);
void terrace_gpu_return_workspace(terrace_call *call);
/* `cuMemAlloc`, with the memory that other calls have finished with or soon will have. */
CUresult terrace_gpu_reclaim(terrace_device *gpu, CUdeviceptr *address, size_t bytes);
void terrace_gpu_destroy_workspaces(terrace_device *gpu);

/* memory.c */
CUdeviceptr terrace_gpu_reserve(terrace_call *call, size_t bytes, const char *purpose);
terrace_gpu_buffer *terrace_gpu_borrow(terrace_call *call, int64_t bytes);
void terrace_gpu_free_expired(terrace_device *gpu, terrace_workspace *workspace);
/* The arena and the buffers of a workspace whose work has ended. */
void terrace_gpu_free_memory(terrace_device *gpu, terrace_workspace *workspace);

/* copies.c. Copy the outputs out unless the call has failed, and take back what it was lent. */
void terrace_gpu_release_buffers(terrace_call *call);

/* functions.c */
CUfunction terrace_gpu_function(terrace_call *call, const char *name, int64_t shared_bytes);
void terrace_gpu_forget_functions(terrace_device *gpu);

/* launch.c. Put the pending launches in the stream, as must be done before anything else is. */
bool terrace_gpu_flush(terrace_call *call);
/* `list` has room for the address of each of the launch's words. */
CUDA_KERNEL_NODE_PARAMS terrace_gpu_describe(terrace_launch launch, int64_t *words, void **list);

/* graphs.c. The graph that now does what `sequence` does, or NULL, which need not be an error. */
CUgraphExec terrace_gpu_graph_for(terrace_call *call, const terrace_sequence *sequence);
void terrace_gpu_destroy_graphs(terrace_device *gpu, terrace_workspace *workspace);

/* timing.c */
bool terrace_gpu_start_stopwatch(terrace_call *call, terrace_timing *entry);
bool terrace_gpu_stop_stopwatch(terrace_call *call);
void terrace_gpu_read_stopwatches(terrace_call *call);
void terrace_gpu_destroy_stopwatches(terrace_device *gpu, terrace_workspace *workspace);

static inline void *terrace_as_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

#endif
