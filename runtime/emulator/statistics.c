/* What each access to memory would cost a GPU. `terrace/loading/accesses.py` reads it.
 *
 * Lanes run one after another. So between two of a warp's stops, the nth time that each lane
 * reaches a site is taken to be one execution of it by the warp. */
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { BANKS = 32, WORD = 4, SECTOR = 32 };

typedef struct {
  uint64_t address;
  uint32_t bytes;
} span;

typedef struct {
  int64_t site, operation, is_shared, is_in_main_loop, width, executions;
  int64_t wavefronts, ideal_wavefronts, sectors, needed_bytes;
} totals;

typedef struct tally {
  totals totals;
  span (*executions)[WARP]; /* Those of the running warp. */
  uint32_t count, capacity, reached[WARP];
  struct tally *next_open;
} tally;

bool emulator_is_counting;
static tally **tallies; /* For each kernel, two for each site: global and shared. */
static tally *open_tallies;

static void *or_fail(void *memory) {
  if (!memory) emulator_fail(CUDA_ERROR_OUT_OF_MEMORY, "there is no memory for statistics");
  return memory;
}

static tally *tally_of(int32_t site, bool is_shared) {
  const kernel *running = emulator_launch.kernel;
  if (!tallies) tallies = or_fail(calloc((size_t)terrace_emulated_kernel_count, sizeof *tallies));
  tally **own = &tallies[running - terrace_emulated_kernels];
  if (!*own) *own = or_fail(calloc(2 * (size_t)running->site_count, sizeof **own));
  return &(*own)[2 * site + is_shared];
}

void emulator_count(int32_t site, operation operation, bool is_shared, uint64_t address,
                    uint32_t bytes) {
  tally *own = tally_of(site, is_shared);
  if (!own->count) {
    own->next_open = open_tallies;
    open_tallies = own;
    own->totals.site = site;
    own->totals.operation = operation;
    own->totals.is_shared = is_shared;
    own->totals.is_in_main_loop = emulator_launch.kernel->is_in_main_loop[site];
  }
  if (bytes > own->totals.width) own->totals.width = bytes;
  uint32_t lane = (uint32_t)emulator_thread % WARP, nth = own->reached[lane]++;
  if (nth == own->capacity) {
    own->executions = or_fail(realloc(own->executions, (2 * nth + 1) * sizeof *own->executions));
    own->capacity = 2 * nth + 1;
  }
  if (nth == own->count) memset(own->executions[own->count++], 0, sizeof *own->executions);
  own->executions[nth][lane] = (span){address, bytes};
}

/* Accesses are aligned to their width, so two of one instruction either start together or lie
 * apart. This gives the most bytes that an earlier lane takes from the same `unit` of memory. */
static uint32_t taken_before(const span *lanes, int lane, uint64_t unit) {
  uint32_t most = 0;
  for (int i = 0; i < lane; i++)
    if (lanes[i].address / unit == lanes[lane].address / unit && lanes[i].bytes > most)
      most = lanes[i].bytes;
  return most;
}

/* As many lanes as could fill the banks are served together. Each bank gives a word at a time. */
static void add_shared(totals *sum, const span lanes[WARP]) {
  int together = sum->width <= WORD ? WARP : BANKS * WORD / (int)sum->width;
  for (const span *part = lanes; part < lanes + WARP; part += together) {
    int words[BANKS] = {0}, most = 0;
    for (int lane = 0; lane < together; lane++) {
      if (!part[lane].bytes || taken_before(part, lane, WORD)) continue;
      int *bank = &words[part[lane].address / WORD % BANKS];
      if (++*bank > most) most = *bank;
    }
    sum->wavefronts += most;
    sum->ideal_wavefronts += most > 0;
  }
}

static void add_global(totals *sum, const span lanes[WARP]) {
  for (int lane = 0; lane < WARP; lane++) {
    uint32_t known = taken_before(lanes, lane, 1);
    if (lanes[lane].bytes <= known) continue;
    sum->needed_bytes += lanes[lane].bytes - known;
    sum->sectors += !taken_before(lanes, lane, SECTOR);
  }
}

void emulator_tally_warp(void) {
  for (tally *own; (own = open_tallies); open_tallies = own->next_open) {
    for (uint32_t i = 0; i < own->count; i++)
      (own->totals.is_shared ? add_shared : add_global)(&own->totals, own->executions[i]);
    own->totals.executions += own->count;
    own->count = 0;
    memset(own->reached, 0, sizeof own->reached);
  }
}

EXPORTED void terrace_emulator_start_counting(void) { emulator_is_counting = true; }

/* Reports each site that has run, and forgets it. No kernel may be running. */
EXPORTED void terrace_emulator_stop_counting(void (*report)(const char *kernel, const totals *)) {
  for (int32_t k = 0; tallies && k < terrace_emulated_kernel_count; k++) {
    const kernel *counted = &terrace_emulated_kernels[k];
    for (int32_t i = 0; tallies[k] && i < 2 * counted->site_count; i++) {
      if (tallies[k][i].totals.executions) report(counted->name, &tallies[k][i].totals);
      free(tallies[k][i].executions);
    }
    free(tallies[k]);
  }
  free(tallies);
  tallies = NULL;
  open_tallies = NULL;
  emulator_is_counting = false;
}
