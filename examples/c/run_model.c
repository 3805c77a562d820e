/* Runs any saved model on raw files, such as NumPy's `tofile` writes.
 *
 *   run_model resnet18.terrace                          describes the model
 *   run_model resnet18.terrace image.bin 1,3,224,224    writes output0.bin
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "terrace.h"

static void fail(const char *what, const char *detail) {
  fprintf(stderr, "run_model: %s%s\n", what, detail);
  exit(EXIT_FAILURE);
}

static void describe(const char *role, const terrace_port *ports, int32_t count) {
  for (const terrace_port *port = ports; port < ports + count; port++) {
    printf("%s %s:", role, port->name);
    for (int32_t axis = 0; axis < port->rank; axis++) {
      if (port->symbols[axis])
        printf(" <%s>", port->symbols[axis]);
      else
        printf(" %" PRId64, port->shape[axis]);
    }
    printf("\n");
  }
}

static size_t bytes_of(const terrace_tensor *tensor) {
  size_t bytes = (size_t)terrace_dtype_bytes(tensor->dtype);
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) fail("too many elements", "");
  return bytes;
}

static terrace_tensor read_input(const terrace_port *port, const char *path, const char *shape) {
  terrace_tensor input = {.dtype = port->dtype};
  for (char *end, *next = (char *)shape; *next; next = end + (*end == ',')) {
    int64_t size = strtoll(next, &end, 10);
    if (end == next || size < 0 || input.rank == TERRACE_MAX_RANK) fail("not a shape: ", shape);
    input.shape[input.rank++] = size;
  }
  size_t bytes = bytes_of(&input);
  FILE *file = fopen(path, "rb");
  if (!file || !(input.data = malloc(bytes + 1))) fail("cannot read ", path);
  if (fread(input.data, 1, bytes + 1, file) != bytes) fail("the shape does not fit ", path);
  fclose(file);
  return input;
}

static void write_output(const terrace_tensor *output, int32_t position) {
  char path[32];
  snprintf(path, sizeof path, "output%d.bin", position);
  size_t bytes = bytes_of(output);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(output->data, 1, bytes, file) != bytes || fclose(file))
    fail("cannot write ", path);
  printf("wrote %s:", path);
  for (int32_t axis = 0; axis < output->rank; axis++) printf(" %" PRId64, output->shape[axis]);
  printf("\n");
}

static void run(terrace_model *model, char **arguments) {
  const terrace_port *ports;
  int32_t input_count = terrace_inputs(model, &ports), output_count = terrace_outputs(model, NULL);
  /* An output with no data is allocated by the call, even if its size depends on the inputs. */
  terrace_tensor *inputs = calloc((size_t)(input_count + output_count), sizeof *inputs);
  if (!inputs) fail("out of memory", "");
  terrace_tensor *outputs = inputs + input_count;
  for (int32_t i = 0; i < input_count; i++)
    inputs[i] = read_input(&ports[i], arguments[2 * i], arguments[2 * i + 1]);

  if (terrace_run(model, inputs, input_count, outputs, output_count) != TERRACE_OK)
    fail(terrace_last_error(), "");

  for (int32_t i = 0; i < output_count; i++) {
    write_output(&outputs[i], i);
    terrace_free(&outputs[i]);
  }
  for (int32_t i = 0; i < input_count; i++) free(inputs[i].data);
  free(inputs);
}

int main(int argc, char **argv) {
  if (argc < 2) fail("usage: run_model FOLDER [FILE SHAPE]...", "");
  terrace_model *model;
  if (terrace_load(argv[1], 0, &model) != TERRACE_OK) fail(terrace_last_error(), "");

  const terrace_port *inputs, *outputs;
  int32_t input_count = terrace_inputs(model, &inputs);
  int32_t output_count = terrace_outputs(model, &outputs);
  printf("target %s\n", terrace_target(model));
  describe("input", inputs, input_count);
  describe("output", outputs, output_count);

  if (argc == 2 + 2 * input_count)
    run(model, argv + 2);
  else if (argc > 2)
    fail("give a file and a shape for each input", "");
  terrace_close(model);
  return EXIT_SUCCESS;
}
