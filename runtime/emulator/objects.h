/* What the driver's functions share: its objects, and the work that waits in its streams. */
#ifndef TERRACE_EMULATOR_OBJECTS_H
#define TERRACE_EMULATOR_OBJECTS_H

#include <pthread.h>

#include "emulator.h"

#define DECLARE(name, ...) EXPORTED CUresult name(__VA_ARGS__);
TERRACE_DRIVER_FUNCTIONS(DECLARE)
/* Only the caller of a model needs these. */
DECLARE(cuStreamBeginCapture_v2, CUstream, CUstreamCaptureMode)
DECLARE(cuStreamEndCapture, CUstream, CUgraph *)

#define TRY(attempt)                                                                               \
  do {                                                                                             \
    CUresult failure = (attempt);                                                                  \
    if (failure) return failure;                                                                   \
  } while (0)

/* driver.c */
pthread_mutex_t *emulator_lock(void); /* NULL if this thread has no context. */

static inline void unlock(pthread_mutex_t **held) {
  if (*held) pthread_mutex_unlock(*held);
}

/* Opens each function that needs a context, and holds the lock until that returns. */
#define ENTER                                                                                      \
  __attribute__((cleanup(unlock))) pthread_mutex_t *held = emulator_lock();                        \
  if (!held) return CUDA_ERROR_INVALID_CONTEXT

/* Both leave a text for `cuGetErrorString`. */
__attribute__((format(printf, 2, 3))) CUresult emulator_refuse(CUresult, const char *format, ...);
CUresult emulator_report(fault found);

/* What each handle starts with. It outlasts its destruction, so that a later use is noticed. */
typedef enum { DESTROYED, MODULE, STREAM, EVENT, GRAPH, NODE, EXECUTABLE } object_kind;
typedef struct object {
  struct object *next;
  object_kind kind;
} object;
void *emulator_create(object_kind kind, size_t bytes);
void emulator_destroy(void *handle);
CUresult emulator_require(const void *handle, object_kind kind);

/* queue.c */
enum { MOST_STREAMS = 256 };

/* A set of work, which holds all that must precede any member: the first so many of each stream. */
typedef struct {
  uint32_t counts[MOST_STREAMS];
} history;
void emulator_join(history *into, const history *other);
bool emulator_includes(const history *whole, const history *part);

typedef enum { KERNEL, FILL, COPY_IN, COPY_OUT, COPY_ACROSS, TIMESTAMP } work_kind;
typedef struct work {
  work_kind kind;
  struct work *next;
  uint32_t stream, number;
  launch launch; /* Without its parameters, which are in `data`. */
  CUmodule module;
  uint64_t to, from, bytes; /* A fill takes its value from `from`. */
  int64_t *time;
  size_t data_bytes;
  uint64_t data[]; /* What the caller passed, which may change once its call has returned. */
} work;

static inline size_t words_for(size_t bytes) { return (bytes + 7) / 8; }

work *emulator_new_work(work_kind kind, size_t data_bytes);
work *emulator_copy_work(const work *original);

/* The work that has run, which is the work that the host has waited for. */
extern history emulator_ended;

/* Takes `next`, and adds it to `past`, which is all that it follows. */
CUresult emulator_enqueue(uint32_t stream, history *past, work *next);
CUresult emulator_wait_for(const history *awaited);
bool emulator_has_queued(CUmodule module);

/* memory.c. Records an access by the latest work of `stream`, unless that would be a race. */
CUresult emulator_claim(buffer touched, uint32_t stream, const history *past);

/* modules.c */
CUresult emulator_kernel_work(const CUDA_KERNEL_NODE_PARAMS *asked, work **made);

/* streams.c */
struct CUstream_st {
  object object;
  uint32_t number;
  bool is_blocking;
  history past;
  struct capture *capture;
};

/* Replaces a special handle by the stream that it stands for. */
CUresult emulator_find_stream(CUstream *stream);
/* The same, for a stream that is to be given work or waited for. */
CUresult emulator_use_stream(CUstream *stream);
bool emulator_is_legacy(CUstream stream);
/* Takes `next`, for the stream's queue or for its capture. */
CUresult emulator_submit(CUstream stream, work *next);

/* capture.c. A call that a capture forbids also invalidates it. */
CUresult emulator_capture(CUstream stream, work *next);
CUresult emulator_forbid_in_capture(CUstream stream, CUresult result, const char *what);
CUresult emulator_check_legacy_use(void);
CUresult emulator_check_unsafe_call(void);
CUresult emulator_check_context_wait(void);

/* graphs.c. A new node takes `contents`, and follows the graph's last. */
CUgraph emulator_new_graph(void);
CUresult emulator_extend_graph(CUgraph graph, work *contents);
void emulator_destroy_graph(CUgraph graph);

#endif
