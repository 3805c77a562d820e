/* Uses all of the C interface at once, for the sanitizers to watch.
 *
 *   stress MODEL [FOLDER]...    MODEL is `small_models.selecting`, and each FOLDER may be damaged.
 */
#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "terrace.h"

enum { CALLERS = 8, CALLS = 250, WIDTH = 64, CASES = 6, MOST_ROWS = 300 };

static const int64_t ROWS[CASES] = {0, 1, 7, 33, 128, MOST_ROWS};
static float x[MOST_ROWS * WIDTH];
static terrace_tensor expected[CASES][2];
static terrace_model *shared;
static const char *path;

static terrace_status call(terrace_model *model, int number, int64_t pick, terrace_tensor *out) {
  int64_t picks[] = {3, pick};
  terrace_tensor inputs[] = {{x, TERRACE_FLOAT32, 2, {ROWS[number], WIDTH}},
                             {picks, TERRACE_INT64, 1, {2}}};
  return terrace_run(model, inputs, 2, out, 2);
}

static void check(terrace_model *model, int number) {
  terrace_tensor outputs[2] = {0};
  assert(call(model, number, -1, outputs) == TERRACE_OK);
  for (int i = 0; i < 2; i++) {
    const terrace_tensor *right = &expected[number][i];
    int64_t bytes = right->shape[0] * right->shape[1] * terrace_dtype_bytes(right->dtype);
    assert(!memcmp(outputs[i].shape, right->shape, sizeof right->shape));
    assert(!memcmp(outputs[i].data, right->data, (size_t)bytes));
    terrace_free(&outputs[i]);
  }
}

static void *keep_calling(void *argument) {
  unsigned seed = (unsigned)(uintptr_t)argument;
  char wrong[32];
  int64_t pick = WIDTH + seed;
  snprintf(wrong, sizeof wrong, "index %d ", (int)pick);
  for (int step = 0; step < CALLS; step++) {
    check(shared, rand_r(&seed) % CASES);
    if (step % 25) continue;
    terrace_tensor outputs[2] = {0};
    assert(call(shared, CASES - 1, pick, outputs) == TERRACE_BAD_INPUT);
    assert(strstr(terrace_last_error(), wrong) && !outputs[0].data && !outputs[1].data);
    terrace_model *own;
    assert(terrace_load(path, 1 + rand_r(&seed) % 4, &own) == TERRACE_OK);
    check(own, CASES - 1);
    terrace_close(own);
  }
  return NULL;
}

int main(int argc, char **argv) {
  path = argv[1];
  for (int i = 0; i < MOST_ROWS * WIDTH; i++) x[i] = (float)(i * 7919 % 101 - 50) / 25;
  assert(terrace_load(path, 1, &shared) == TERRACE_OK);
  for (int i = 0; i < CASES; i++) assert(call(shared, i, -1, expected[i]) == TERRACE_OK);
  assert(0 < expected[CASES - 1][0].shape[0] && expected[CASES - 1][0].shape[0] < MOST_ROWS);
  terrace_close(shared);

  assert(terrace_load(path, 3, &shared) == TERRACE_OK);
  pthread_t callers[CALLERS];
  for (uintptr_t i = 0; i < CALLERS; i++)
    assert(!pthread_create(&callers[i], NULL, keep_calling, (void *)i));
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
  terrace_close(shared);
  for (int i = 0; i < 2 * CASES; i++) terrace_free(&expected[i / 2][i % 2]);

  int refused = 0;
  for (int i = 2; i < argc; i++) {
    refused += terrace_load(argv[i], 1, &shared) != TERRACE_OK;
    terrace_close(shared);
  }
  printf("%d refused\n", refused);
  return 0;
}
