/* cp.async. The bytes move at once, which nothing can tell: until the wait, to touch them fails. */
#include "groups.h"

typedef struct {
  uint32_t issued;
  groups groups;
  holds destinations;
} copier;

static copier copiers[MOST_THREADS];

void emulator_reset_copies(void) {
  for (copier *own = copiers; own < copiers + emulator_launch.threads; own++)
    own->issued = own->groups.count = own->destinations.count = 0;
}

__attribute__((destructor)) static void free_holds(void) {
  for (int32_t i = 0; i < MOST_THREADS; i++) free(copiers[i].destinations.items);
}

/* Zeros follow the `taken` bytes of the source. If those are none, its address may be anything. */
void terrace_emulator_copy(int32_t site, uint32_t to, uint64_t from, uint32_t bytes,
                           uint32_t taken) {
  if (taken > bytes)
    FAIL("thread %d gives a cp.async of %u bytes a source of %u", emulator_thread, bytes, taken);
  emulator_require_aligned(to, bytes, bytes, true);
  void *destination = memset(emulator_start_copy(to, bytes), 0, bytes);
  if (taken) {
    emulator_require_aligned(from, bytes, bytes, false);
    memcpy(destination, emulator_reach_global(from, taken, false), taken);
  }
  copier *own = &copiers[emulator_thread];
  add_hold(&own->destinations, (hold){++own->issued, to, bytes});
  if (emulator_is_counting) {
    emulator_count(site, COPY, false, from, taken);
    emulator_count(site, COPY, true, to, bytes);
  }
}

void terrace_emulator_commit_copies(void) {
  copier *own = &copiers[emulator_thread];
  commit(&own->groups, own->issued);
}

void terrace_emulator_wait_for_copies(uint32_t pending) {
  copier *own = &copiers[emulator_thread];
  release_holds(&own->destinations, last_before(&own->groups, pending), emulator_end_copy);
}
