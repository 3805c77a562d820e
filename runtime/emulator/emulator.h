/* A stand-in for NVIDIA's driver, which runs kernels that were compiled for this processor.
 *
 * `terrace/codegen/emulation` emits the callers of the functions named `terrace_emulator_`. A
 * `site` is the number of the calling instruction within its kernel. */
#ifndef TERRACE_EMULATOR_H
#define TERRACE_EMULATOR_H

#include <stdbool.h>
#include <stdint.h>

#include "../cuda/driver.h"

#define EXPORTED __attribute__((visibility("default")))

enum { WARP = 32, WARPGROUP = 4 * WARP, MOST_THREADS = 1024, FAULT_BYTES = 500 };

/* A device's address is the host's with this bit set, so the host crashes if it follows one. */
#define DEVICE_BIT (UINT64_C(1) << 55)

/* An address in shared memory is a small number. As on a GPU, the first kilobyte is reserved. */
enum { SHARED_START = 1024, MOST_SHARED_BYTES = 228 * 1024 };

/* The bytes of a row of ldmatrix, of the largest cp.async, and of what a swizzle moves. */
enum { PIECE = 16 };

/* Makes a NaN of any float, and -1 of any integer. */
#define POISON 0xFF

typedef struct {
  const char *name;
  void (*describe)(void **parameters); /* Names the tensors that the kernel may touch. */
  void (*run)(void **parameters);      /* Is one thread. */
  int32_t static_bytes;                /* Of shared memory. The dynamic part follows them. */
  int32_t site_count;
  const bool *is_in_main_loop;    /* For each site. */
  const uint8_t *parameter_bytes; /* For each parameter, and then a zero. */
} kernel;

/* Generated. */
extern const kernel terrace_emulated_kernels[];
extern const int32_t terrace_emulated_kernel_count, terrace_emulated_capability;

typedef struct {
  CUresult result;
  char text[FAULT_BYTES];
} fault;

/* driver.c */
typedef struct {
  int64_t driver_version, devices, capability, most_blocks, memory; /* Tests change these, */
  int64_t used, launches, cubins;                                   /* and read the rest. */
  int64_t direct_launches, graph_launches; /* `launches` has the kernels of both. */
  int64_t instantiations, node_updates, lookups, allocations;
  int64_t waits;           /* Of the host, for a stream, an event or the context. */
  int64_t refusals;        /* Calls that broke a rule. */
  int64_t graphs, handles; /* The executable graphs that now exist, and objects of every kind. */
} machine;
extern EXPORTED machine terrace_emulated_machine;
#define MACHINE terrace_emulated_machine

/* memory.c */
bool emulator_is_allocated(uint64_t address, uint64_t bytes);

/* threads.c */
typedef struct {
  const kernel *kernel;
  void **parameters;
  int64_t grid[2];
  int32_t threads;
  uint32_t dynamic_bytes;
} launch;
extern launch emulator_launch;
extern int32_t emulator_thread;
fault emulator_run(launch request);
bool emulator_is_on_own_stack(uint64_t address);
__attribute__((noreturn, format(printf, 2, 3))) void emulator_fail(CUresult, const char *, ...);
#define FAIL(...) emulator_fail(CUDA_ERROR_LAUNCH_FAILED, __VA_ARGS__)

/* Lists of operands and of results pass through here. It is the running thread's until it waits. */
enum { REGISTER_WORDS = 1024 };
extern uint32_t terrace_emulator_registers[REGISTER_WORDS];
#define REGISTERS terrace_emulator_registers

/* Wait until the `count` threads of the warp or the warpgroup are at `site`. Then `exchange` runs
 * once, as the first of them, with the `own` of each. */
typedef void exchange(void *members[]);
void emulator_meet(int32_t count, int32_t site, void *own, exchange *exchange);

/* access.c */
typedef enum { LOAD, STORE, COPY, LDMATRIX } operation;
typedef struct {
  uint64_t start, bytes;
  bool is_writable;
} buffer;
/* What a kernel may touch, or NULL if that is too many buffers. The next call replaces them. */
const buffer *emulator_describe(const kernel *kernel, void **parameters, int32_t *count);
void emulator_admit_buffers(void);
void emulator_require_aligned(uint64_t address, uint32_t bytes, uint32_t alignment, bool is_store);
void *emulator_reach_global(uint64_t address, uint32_t bytes, bool is_store);

/* shared.c. Each of the functions that give a pointer checks the access, and records it. */
void emulator_reset_shared(void);
void emulator_pass_barrier(void);
void *emulator_read_shared(uint64_t address, uint32_t bytes);
void *emulator_write_shared(uint64_t address, uint32_t bytes);
void *emulator_start_copy(uint64_t address, uint32_t bytes);
void emulator_end_copy(uint32_t address, uint32_t bytes);
void *emulator_start_operand(uint32_t address); /* A piece that this warpgroup's wgmma reads. */
void emulator_end_operand(uint32_t address, uint32_t bytes);

/* copies.c */
void emulator_reset_copies(void);

/* warpgroup.c */
void emulator_reset_products(void);
void emulator_require_products_ended(void);

/* statistics.c. A thread that takes part in an access but moves nothing counts 0 bytes. */
extern bool emulator_is_counting;
void emulator_count(int32_t site, operation operation, bool is_shared, uint64_t address,
                    uint32_t bytes);
void emulator_tally_warp(void);

#endif
