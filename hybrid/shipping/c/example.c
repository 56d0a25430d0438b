// Runs the network once:  ./example [model.weights [INPUT... [OUTPUT...]]]
// The files hold raw arrays, as NumPy's `tofile` writes them. With none, the inputs are zeros.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void *zeros(const model_array *array) {
  void *data = calloc(array->bytes + !array->bytes, 1);
  if (!data) fail("an array", "out of memory");
  return data;
}

static void transfer(const char *path, int writes, void *data, size_t bytes) {
  FILE *file = fopen(path, writes ? "wb" : "rb");
  if (!file) fail(path, "cannot be opened");
  const int is_whole = writes ? fwrite(data, 1, bytes, file) == bytes
                              : fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF;
  if (!fclose(file) && is_whole) return;
  if (writes) fail(path, "cannot be written");
  fprintf(stderr, "%s: has the wrong size: the input is a raw array of %zu bytes\n", path, bytes);
  exit(1);
}

int main(int argc, char **argv) {
  const char *weights = argc > 1 ? argv[1] : "model.weights";
  const int reads = argc > 2, writes = argc > 2 + MODEL_INPUTS;
  if (reads && argc != 2 + MODEL_INPUTS + writes * MODEL_OUTPUTS)
    fail("usage", "example [WEIGHTS [a file for each input [a file for each output]]]");

  model_t *net;
  model_status status = model_load(&net, weights, 0);
  if (status != MODEL_OK) fail(weights, model_message(status));

  void *inputs[MODEL_INPUTS], *outputs[MODEL_OUTPUTS];
  for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i] = zeros(model_outputs + i);
  for (int i = 0; i < MODEL_INPUTS; i++) {
    inputs[i] = zeros(model_inputs + i);
    if (reads) transfer(argv[2 + i], 0, inputs[i], model_inputs[i].bytes);
  }

  status = model_run(net, @@arguments);
  if (status != MODEL_OK) fail("the run", model_message(status));

  for (int i = 0; i < MODEL_OUTPUTS; i++) {
    const model_array *array = model_outputs + i;
    printf("output %d, %zu of %s:", i, array->size, array->type);
    for (size_t j = 0; j < array->size && j < 8 && !strcmp(array->type, "float32"); j++)
      printf(" %g", ((const float *)outputs[i])[j]);
    printf("\n");
    if (writes) transfer(argv[2 + MODEL_INPUTS + i], 1, outputs[i], array->bytes);
    free(outputs[i]);
  }
  for (int i = 0; i < MODEL_INPUTS; i++) free(inputs[i]);
  model_free(net);
  return 0;
}
