/* Continues a sequence of token ids greedily, with a decoder that terrace.generation saved.
 *
 *   generate smollm.terrace/decoder 20 504 3575 282 4649 314
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "terrace.h"

static void fail(const char *message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(EXIT_FAILURE);
}

/* The model keeps the keys and values of all that it has read, so it is given only what is new. */
static int64_t next_token(terrace_model *model, int64_t *tokens, int64_t count) {
  int64_t wanted = count - 1, best = 0;
  terrace_tensor inputs[] = {{tokens, TERRACE_INT64, 2, {1, count}}, {&wanted, TERRACE_INT64, 1, {1}}};
  terrace_tensor logits = {0};
  if (terrace_run(model, inputs, 2, &logits, 1) != TERRACE_OK) fail(terrace_last_error());
  const float *scores = logits.data;
  for (int64_t token = 1; token < logits.shape[2]; token++)
    if (scores[token] > scores[best]) best = token;
  terrace_free(&logits);
  return best;
}

static int64_t number(const char *text) {
  char *end;
  int64_t value = strtoll(text, &end, 10);
  if (end == text || *end || value < 0) fail("COUNT and each TOKEN must be whole numbers");
  return value;
}

int main(int argc, char **argv) {
  if (argc < 4) fail("usage: generate FOLDER COUNT TOKEN...");
  int64_t count = argc - 3, *tokens = calloc((size_t)count, sizeof *tokens);
  if (!tokens) fail("out of memory");
  for (int64_t i = 0; i < count; i++) tokens[i] = number(argv[3 + i]);

  terrace_model *model;
  if (terrace_load(argv[1], 0, &model) != TERRACE_OK) fail(terrace_last_error());
  for (int64_t left = number(argv[2]); left > 0; left--, count = 1) {
    tokens[0] = next_token(model, tokens, count);
    printf("%" PRId64 "\n", tokens[0]);
  }
  terrace_close(model);
  free(tokens);
  return EXIT_SUCCESS;
}
