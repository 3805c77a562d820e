/* What generated code calls and defines. `lower-runtime-calls` emits the other side.
 *
 * A function that returns a pointer returns NULL once it has recorded an error in the call. */
#ifndef TERRACE_KERNEL_ABI_H
#define TERRACE_KERNEL_ABI_H

#include "../library.h"

/* The generated host function. It returns a terrace_status. */
int32_t terrace_main(terrace_call *call);

/* Check an input against `shape`, and replace each -1 in it by the actual size. */
void *terrace_call_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                         int64_t *shape, const char *name, const char *declared_shape);
void *terrace_call_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                          const int64_t *shape, const char *name);

const void *terrace_call_weights(terrace_call *call, int64_t bytes);
/* For what is computed from the weights alone. An unprepared call fills it for the later ones. */
void *terrace_call_prepared(terrace_call *call, int64_t bytes);
int64_t terrace_call_unprepared(terrace_call *call);
void *terrace_call_arena(terrace_call *call, int64_t bytes);
/* `bytes` for each thread, one after another. It lasts until the next request. */
void *terrace_call_scratch(terrace_call *call, int64_t bytes);

void *terrace_call_states(terrace_call *call, int64_t bytes);
/* Comes before the first write to the state. */
void terrace_call_change(terrace_call *call);
int32_t terrace_call_copy(terrace_call *call, const void *from, void *to, int64_t bytes);

void *terrace_call_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                            const int64_t *shape);
void terrace_call_free(terrace_call *call, void *buffer);

/* Run kernels in turn, until one fails. For each, `list` has a count of words, and then a pair for
 * each word: a position in `values`, and a number to add to that value. A count of 0 ends it.
 *
 * The words are a site, a label, the kernel, its flops, its tasks and then its arguments. The site
 * names the source ops that it computes, for any error that it reports. The label and the flops are
 * for a profile. The label is a JSON list: the kernel's name, then those of the ops. */
int32_t terrace_call_launch(terrace_call *call, const int64_t *list, const int64_t *values);

/* In a GPU model these take the place of their namesakes, and give addresses on the device. Only
 * scratch is the host's own. Each address is a multiple of 16, whatever the caller passed. */
void *terrace_device_input(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                           int64_t *shape, const char *name, const char *declared_shape);
void *terrace_device_output(terrace_call *call, int64_t position, int64_t dtype, int64_t rank,
                            const int64_t *shape, const char *name);
const void *terrace_device_weights(terrace_call *call, int64_t bytes);
void *terrace_device_arena(terrace_call *call, int64_t bytes);
void *terrace_device_allocate(terrace_call *call, int64_t element_bytes, int64_t rank,
                              const int64_t *shape);
void terrace_device_free(terrace_call *call, void *buffer);
int32_t terrace_device_copy(terrace_call *call, const void *from, void *to, int64_t bytes);

/* This waits for all that has been launched. */
int32_t terrace_device_to_host(terrace_call *call, const void *from, void *to, int64_t bytes);

/* `gpu/abi.py` describes the `count` arguments, of which the last are `messages`.
 * Each block has `shared_bytes` of dynamic shared memory. */
int32_t terrace_device_launch(terrace_call *call, const char *site, const char *label,
                              int64_t flops, const char *name, int64_t *arguments, int64_t count,
                              int64_t messages, int64_t blocks, int64_t threads,
                              int64_t shared_bytes);

/* The number of the cubin that was loaded, such as 80 or 90, or 0 if the PTX was. */
int64_t terrace_device_architecture(terrace_call *call);

/* Record an input error, with one of `values` for each {} in `message`. The first error of a call
 * is the one that is kept. A kernel passes NULL as its site. */
void terrace_call_reject(terrace_call *call, const char *site, const char *message,
                         const int64_t *values);
int32_t terrace_call_status(terrace_call *call);

#endif
