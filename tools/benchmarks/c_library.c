// For c_library.py: reads a number of runs from each line of its input, and prints their seconds.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  model_t *net;
  FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
  void *input = malloc(model_inputs[0].bytes), *outputs[MODEL_OUTPUTS];
  if (!file || !fread(input, model_inputs[0].bytes, 1, file) || model_load(&net, argv[1], 0))
    return 1;
  for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i] = malloc(model_outputs[i].bytes);
  for (int runs; scanf("%d", &runs) == 1; fflush(stdout)) {
    double *times = malloc(runs * sizeof *times);
    for (int i = 0; i < runs; i++) {
      const double start = now();
      if (model_run(net, input, OUTPUTS)) return 1;
      times[i] = now() - start;
    }
    for (int i = 0; i < runs; i++) printf("%.9f%c", times[i], i + 1 < runs ? ' ' : '\n');
    free(times);
  }
  return 0;
}
