/* A stand-in for NVIDIA's driver, which runs kernels that were compiled for this processor.
 *
 * `terrace/codegen/emulation.py` emits the callers of the functions named `terrace_emulator_`. */
#ifndef TERRACE_EMULATOR_H
#define TERRACE_EMULATOR_H

#include <stdbool.h>
#include <stdint.h>

#include "../cuda/driver.h"

enum { WARP = 32, MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 * 1024, FAULT_BYTES = 400 };

/* A device's address is the host's with this bit set, so the host crashes if it follows one. */
#define DEVICE_BIT (UINT64_C(1) << 55)

/* Makes a NaN of any float, and -1 of any integer. */
#define POISON 0xFF

struct CUfunc_st {
  const char *name;
  void (*describe)(void **parameters); /* Names the memory that the kernel may touch. */
  void (*run)(void **parameters);      /* Is one thread. */
  struct CUfunc_st *next;
};

typedef struct {
  CUresult result;
  char text[FAULT_BYTES];
} fault;

/* Generated. It calls `terrace_emulator_register` for each kernel. */
void terrace_emulated_kernels(void);

/* driver.c */
bool emulator_is_allocated(uint64_t address, uint64_t bytes);

/* threads.c */
extern int32_t emulator_thread;
fault emulator_launch(CUfunction kernel, unsigned blocks, unsigned threads, void **parameters);
__attribute__((noreturn, format(printf, 2, 3))) void emulator_fail(CUresult, const char *, ...);

/* Wait until every lane of the warp is at `site`. Then `exchange` gets the `own` of each. */
void emulator_meet_warp(int32_t site, void *own, void (*exchange)(void *lanes[WARP]));

/* access.c */
void emulator_forget_buffers(void);
void emulator_start_block(void);
void emulator_pass_barrier(void);

#endif
