/* Telling whether memory has changed, by reading it once, on all of a model's threads. */
#include <stdatomic.h>
#include <string.h>

#include "last_error.h"
#include "thread_pool.h"

enum { LANES = 4, STRIPE = 16 * LANES, CHUNK = 1 << 16 };

typedef struct {
  const char *data;
  int64_t bytes;
} span;

typedef struct {
  const span *spans;
  _Atomic uint64_t *prints;
} job;

/* Every bit of either number reaches every bit of the result. The constants are digits of pi. */
static uint64_t mix(uint64_t a, uint64_t b) {
  __uint128_t product = (__uint128_t)(a ^ 0x243F6A8885A308D3) * (b ^ 0x13198A2E03707345);
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline void absorb(uint64_t lanes[LANES], const char *stripe) {
  for (int i = 0; i < LANES; i++) {
    uint64_t first, second;
    memcpy(&first, stripe + 16 * i, 8);
    memcpy(&second, stripe + 16 * i + 8, 8);
    lanes[i] = mix(lanes[i] ^ first, second);
  }
}

static uint64_t print_of(const char *data, int64_t bytes, uint64_t place) {
  uint64_t lanes[LANES] = {0};
  char last[STRIPE] = {0};
  for (; bytes >= STRIPE; bytes -= STRIPE, data += STRIPE) absorb(lanes, data);
  absorb(lanes, memcpy(last, data, (size_t)bytes));
  for (int i = 0; i < LANES; i++) place = mix(place, lanes[i]);
  return place;
}

static int64_t chunks_in(span whole) { return (whole.bytes + CHUNK - 1) / CHUNK; }

static void print_chunks(terrace_call *call, const int64_t *arguments, int64_t begin, int64_t end,
                         int64_t thread) {
  (void)call, (void)thread;
  const job *given = (const job *)arguments;
  for (int64_t i = 0, first = 0; begin < end; first += chunks_in(given->spans[i++])) {
    span whole = given->spans[i];
    for (; begin < end && begin < first + chunks_in(whole); begin++) {
      int64_t start = (begin - first) * CHUNK, left = whole.bytes - start;
      given->prints[i] += print_of(whole.data + start, left < CHUNK ? left : CHUNK, (uint64_t)start);
    }
  }
}

/* Add each span's print to `prints`. It is exported for Terrace's Python package, and not public. */
TERRACE_API terrace_status terrace_fingerprint(const span *spans, _Atomic uint64_t *prints,
                                               int32_t count, int32_t threads) {
  int64_t chunks = 0;
  for (int32_t i = 0; i < count; i++) chunks += chunks_in(spans[i]);
  terrace_pool *pool = terrace_pool_acquire(threads);
  if (!pool) return TERRACE_NO_MEMORY();
  terrace_pool_run(pool, print_chunks, NULL, (const int64_t *)&(job){spans, prints}, chunks);
  terrace_pool_release(pool);
  return TERRACE_OK;
}
