/* wgmma. It multiplies at once, which nothing can tell: until the wait, its operands may not be
 * written, and its sums stay here. The kernel's registers hold tickets for them meanwhile. */
#include "descriptors.h"
#include "factors.h"
#include "groups.h"

enum { ROWS = 64, MOST_COLUMNS = 256, MOST_SUMS = MOST_COLUMNS / 2, TILES = 32 };

/* The sums that one wgmma hands to the next. */
typedef struct {
  uint32_t product; /* The number of the latest wgmma that added to them. */
  int columns;
  float sums[ROWS][MOST_COLUMNS];
} tile;

typedef struct {
  groups groups;
  uint32_t ended; /* The last wgmma that the warp has waited for. */
  bool is_fenced; /* Since its last wait. */
} warp;

typedef struct {
  uint32_t issued;
  warp warps[WARPGROUP / WARP];
  holds operands;
  tile tiles[TILES];
} warpgroup;

static warpgroup warpgroups[MOST_THREADS / WARPGROUP];

static warpgroup *own_warpgroup(void) { return &warpgroups[emulator_thread / WARPGROUP]; }

static warp *own_warp(void) { return &own_warpgroup()->warps[emulator_thread % WARPGROUP / WARP]; }

void emulator_reset_products(void) {
  for (int32_t first = 0; first < emulator_launch.threads; first += WARPGROUP) {
    warpgroup *group = &warpgroups[first / WARPGROUP];
    for (int i = 0; group->issued && i < TILES; i++) group->tiles[i].product = 0;
    memset(group->warps, 0, sizeof group->warps);
    group->issued = group->operands.count = 0;
  }
}

__attribute__((destructor)) static void free_holds(void) {
  for (int i = 0; i < MOST_THREADS / WARPGROUP; i++) free(warpgroups[i].operands.items);
}

static void require_ended(uint32_t product, const char *action) {
  const warp *own = own_warp();
  if (product > own->ended)
    FAIL("thread %d %s a wgmma in flight, with no %s that covers it", emulator_thread, action,
         product > last_before(&own->groups, 0) ? "wgmma.commit_group" : "wgmma.wait_group");
}

void emulator_require_products_ended(void) {
  for (int32_t first = 0; first < emulator_launch.threads; first += WARP) {
    emulator_thread = first;
    require_ended(own_warpgroup()->issued, "ends with");
  }
}

/* A ticket is a signalling NaN, which no arithmetic gives. Its low bits name a tile, then the end
 * of the number of a wgmma, and then one of a thread's sums. */
enum { TICKET = 0x7FA00000, VERSIONS = 256 };
static const char USES[] = "uses the accumulators of";

static uint32_t first_ticket(const tile *held) {
  uint32_t number = (uint32_t)(held - own_warpgroup()->tiles);
  return TICKET + (number * VERSIONS + held->product % VERSIONS) * MOST_SUMS;
}

/* NULL for an ordinary number. */
static tile *tile_of(uint32_t word) {
  uint32_t number = (word - TICKET) / MOST_SUMS / VERSIONS;
  if (number >= TILES) return NULL;
  tile *held = &own_warpgroup()->tiles[number];
  if (word - first_ticket(held) >= MOST_SUMS)
    FAIL("thread %d uses accumulators that a later wgmma has taken over", emulator_thread);
  return held;
}

static float *sum_in(tile *held, int i) {
  int thread = emulator_thread % WARPGROUP;
  return &held->sums[row_of_sum(thread, i)][column_of_sum(thread, i)];
}

static float redeem(uint32_t word) {
  tile *held = tile_of(word);
  if (!held) return from_bits(word);
  require_ended(held->product, USES);
  return *sum_in(held, word % MOST_SUMS);
}

/* The registers pass through inline PTX as tied operands, and get the sums that have landed. */
void terrace_emulator_land(int32_t count, int32_t needs_all) {
  for (int32_t i = 0; i < count; i++) {
    const tile *held = tile_of(REGISTERS[i]);
    if (held && (needs_all || held->product <= own_warp()->ended))
      memcpy(&REGISTERS[i], &(float){redeem(REGISTERS[i])}, sizeof(float));
  }
}

/* The kernel is about to compute with the registers, or to store them. */
void terrace_emulator_use(int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    const tile *held = tile_of(REGISTERS[i]);
    if (!held) continue;
    require_ended(held->product, USES);
    FAIL("thread %d %s a wgmma that are not tied operands of its wait, so LLVM may move the use "
         "before that",
         emulator_thread, USES);
  }
}

typedef struct {
  factor_type type;
  int32_t columns;
  uint64_t descriptors[2];
  bool is_transposed[2], has_left_in_registers, accumulates;
  uint32_t left[4], sums[MOST_SUMS];
} product;

/* A number goes to `to[row * row_step + term * term_step]`, where B's columns count as rows. */
static void read_factor(const product *job, int side, int rows, float *to, int row_step,
                        int term_step) {
  warpgroup *group = own_warpgroup();
  layout place = layout_of(job->descriptors[side]);
  int pack = per_word(job->type);
  for (int i = 0; i < 2 * rows; i++) {
    bool is_of_rows = job->is_transposed[side];
    int row = is_of_rows ? i / 16 * 8 : i / 2, term = is_of_rows ? i % 16 : i % 2 * 4 * pack;
    uint32_t address = is_of_rows ? piece_of_rows(place, (uint32_t)row / 8, (uint32_t)term)
                                  : piece_of_terms(place, (uint32_t)row, (uint32_t)i % 2);
    uint32_t words[4];
    memcpy(words, emulator_start_operand(address), PIECE);
    add_hold(&group->operands, (hold){group->issued, address, PIECE});
    int step = is_of_rows ? row_step : term_step;
    for (int word = 0; word < 4; word++)
      unpack(words[word], job->type, to + row * row_step + term * term_step + word * pack * step,
             step);
  }
}

/* The tile whose tickets every thread has passed, in order, or NULL. */
static tile *continued_tile(void *threads[]) {
  const product *job = threads[0];
  tile *held = job->accumulates ? tile_of(job->sums[0]) : NULL;
  if (!held || held->columns != job->columns) return NULL;
  uint32_t first = first_ticket(held), strays = 0;
  for (int thread = 0; thread < WARPGROUP; thread++)
    for (int i = 0; i < job->columns / 2; i++)
      strays |= ((product *)threads[thread])->sums[i] ^ (first + (uint32_t)i);
  return strays ? NULL : held;
}

static tile *new_tile(void *threads[]) {
  tile *tiles = own_warpgroup()->tiles, *oldest = tiles;
  for (int i = 0; i < TILES; i++)
    if (tiles[i].product < oldest->product) oldest = &tiles[i];
  for (int thread = 0; thread < WARPGROUP; thread++, emulator_thread++) {
    const product *own = threads[thread];
    if (!own_warp()->is_fenced)
      FAIL("thread %d starts a wgmma on new accumulators, with no wgmma.fence before it",
           emulator_thread);
    for (int i = 0; i < own->columns / 2; i++)
      *sum_in(oldest, i) = own->accumulates ? redeem(own->sums[i]) : 0;
  }
  emulator_thread -= WARPGROUP;
  return oldest;
}

static void multiply(void *threads[]) {
  static float a[ROWS][MOST_TERMS], b[MOST_TERMS][MOST_COLUMNS];
  const product *job = threads[0];
  for (int thread = 0; thread < WARPGROUP; thread++) {
    const product *own = threads[thread];
    if (memcmp(own->descriptors, job->descriptors, sizeof job->descriptors))
      FAIL("thread %d gives a wgmma other descriptors than thread %d does",
           emulator_thread + thread, emulator_thread);
    if (job->has_left_in_registers)
      unpack_left(own->left, thread % WARP, job->type, a + thread / WARP * 16);
  }
  tile *held = continued_tile(threads);
  if (!held) held = new_tile(threads);
  held->product = ++own_warpgroup()->issued;
  int columns = held->columns = job->columns;
  if (!job->has_left_in_registers) read_factor(job, 0, ROWS, a[0], MOST_TERMS, 1);
  read_factor(job, 1, columns, b[0], 1, MOST_COLUMNS);
  for (int row = 0; row < ROWS; row++)
    for (int k = 0; k < 8 * per_word(job->type); k++)
      for (int column = 0; column < columns; column++)
        held->sums[row][column] += a[row][k] * b[k][column];
  for (int thread = 0; thread < WARPGROUP; thread++)
    ((product *)threads[thread])->sums[0] = first_ticket(held);
}

static void meet(int32_t count, int32_t site, void *own, exchange *exchange) {
  if (MACHINE.capability != 90)
    FAIL("thread %d is at a wgmma, which needs capability 90, not %d", emulator_thread,
         (int)MACHINE.capability);
  emulator_meet(count, site, own, exchange);
}

/* The registers hold the accumulators, and then A if it has no descriptor. They get tickets. */
void terrace_emulator_wgmma(int32_t site, factor_type type, int32_t columns, uint64_t a, uint64_t b,
                            int32_t has_left_in_registers, int32_t transposes_a,
                            int32_t transposes_b, int32_t accumulates, int32_t was_written) {
  if (was_written)
    FAIL("thread %d starts a wgmma whose registers it has written, with no wgmma.fence between",
         emulator_thread);
  uint32_t count = (uint32_t)columns / 2;
  product own = {.type = type,
                 .columns = columns,
                 .descriptors = {a, b},
                 .is_transposed = {transposes_a, transposes_b},
                 .has_left_in_registers = has_left_in_registers,
                 .accumulates = accumulates};
  memcpy(own.sums, REGISTERS, count * sizeof *own.sums);
  memcpy(own.left, REGISTERS + count, sizeof own.left);
  meet(WARPGROUP, site, &own, multiply);
  for (uint32_t i = 0; i < count; i++) REGISTERS[i] = own.sums[0] + i;
}

static void fence_warp(void *lanes[]) { own_warp()->is_fenced = true; }

static void commit_warp(void *lanes[]) { commit(&own_warp()->groups, own_warpgroup()->issued); }

/* The warps run apart, so the operands are free only when the last of them has waited. */
static void wait_warp(void *lanes[]) {
  warpgroup *group = own_warpgroup();
  warp *own = own_warp();
  uint32_t ended = last_before(&own->groups, *(uint32_t *)lanes[0]);
  if (ended > own->ended) own->ended = ended;
  own->is_fenced = false;
  for (int i = 0; i < WARPGROUP / WARP; i++)
    if (group->warps[i].ended < ended) ended = group->warps[i].ended;
  release_holds(&group->operands, ended, emulator_end_operand);
}

void terrace_emulator_fence_products(int32_t site) { meet(WARP, site, NULL, fence_warp); }

void terrace_emulator_commit_products(int32_t site) { meet(WARP, site, NULL, commit_warp); }

void terrace_emulator_wait_for_products(int32_t site, uint32_t pending) {
  meet(WARP, site, &pending, wait_warp);
}
