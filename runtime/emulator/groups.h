/* cp.async and wgmma are both issued, then committed in groups, and then waited for by group. */
#ifndef TERRACE_EMULATOR_GROUPS_H
#define TERRACE_EMULATOR_GROUPS_H

#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { MOST_GROUPS = 64 };

/* Operations are numbered from 1, as they are issued. */
typedef struct {
  uint32_t count;
  uint32_t ends[MOST_GROUPS]; /* The last operation of each of the latest groups. */
} groups;

static inline void commit(groups *all, uint32_t issued) {
  all->ends[all->count++ % MOST_GROUPS] = issued;
}

/* The last operation of all but the `pending` latest groups. */
static inline uint32_t last_before(const groups *all, uint32_t pending) {
  if (pending >= all->count || pending >= MOST_GROUPS) return 0;
  return all->ends[(all->count - pending - 1) % MOST_GROUPS];
}

/* The shared memory that operations in flight hold, oldest first. */
typedef struct {
  uint32_t operation, address, bytes;
} hold;

typedef struct {
  hold *items;
  uint32_t count, capacity;
} holds;

static inline void add_hold(holds *all, hold next) {
  if (all->count == all->capacity) {
    uint32_t capacity = 2 * all->capacity + 32;
    hold *grown = realloc(all->items, capacity * sizeof *grown);
    if (!grown) emulator_fail(CUDA_ERROR_OUT_OF_MEMORY, "there is no memory to track operations");
    *all = (holds){grown, all->count, capacity};
  }
  all->items[all->count++] = next;
}

static inline void release_holds(holds *all, uint32_t last, void (*end)(uint32_t, uint32_t)) {
  uint32_t ended = 0;
  for (; ended < all->count && all->items[ended].operation <= last; ended++)
    end(all->items[ended].address, all->items[ended].bytes);
  all->count -= ended;
  if (ended) memmove(all->items, all->items + ended, all->count * sizeof *all->items);
}

#endif
