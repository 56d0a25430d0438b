// For test_c_library.py: runs the libraries `model` and `other` from several threads at once.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "other.h"

#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1)

enum { CALLERS = 4, RUNS = 20 };
static model_t *net;
static other_t *other;
static float images[CALLERS][MODEL_INPUT0_SIZE], expected[CALLERS][MODEL_OUTPUT0_SIZE];

static void *call(void *number) {
  const intptr_t own = (intptr_t)number;
  for (int run = 0; run < RUNS; run++) {
    float scores[MODEL_OUTPUT0_SIZE], rows[OTHER_OUTPUT0_SIZE], noise[OTHER_OUTPUT1_SIZE];
    const int32_t indices[] = {own, run % 2 ? 1 : 99};
    REQUIRE(model_run(net, images[own], scores) == MODEL_OK);
    REQUIRE(!memcmp(scores, expected[own], sizeof scores));
    REQUIRE(other_run(other, indices, rows, noise) == (run % 2 ? OTHER_OK : OTHER_BAD_VALUE));
    REQUIRE(rows[0] == 3 * own);
  }
  return NULL;
}

int main(void) {
  model_t *alone;
  REQUIRE(model_load(&alone, "model.weights", 1) == MODEL_OK);
  REQUIRE(model_load(&net, "model.weights", 3) == MODEL_OK);
  REQUIRE(other_load(&other, "other.weights", 0) == OTHER_OK);
  for (int i = 0; i < CALLERS; i++) {
    for (int j = 0; j < MODEL_INPUT0_SIZE; j++) images[i][j] = rand() / (float)RAND_MAX;
    REQUIRE(model_run(alone, images[i], expected[i]) == MODEL_OK);
  }
  pthread_t callers[CALLERS];
  for (intptr_t i = 0; i < CALLERS; i++) pthread_create(callers + i, NULL, call, (void *)i);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);

  float rows[OTHER_OUTPUT0_SIZE], noise[3][OTHER_OUTPUT1_SIZE];
  for (int i = 0; i < 3; i++) {
    if (i != 1) other_seed(other, 7);
    REQUIRE(other_run(other, (int32_t[]){0, 0}, rows, noise[i]) == OTHER_OK);
  }
  REQUIRE(noise[0][0] != noise[1][0] && noise[0][0] == noise[2][0]);

  REQUIRE(model_run(net, NULL, expected[0]) == MODEL_BAD_ARGUMENT);
  model_free(alone), model_free(net), other_free(other);
  REQUIRE(model_load(&net, "other.weights", 1) == MODEL_OTHER_WEIGHTS && !net);
  REQUIRE(model_load(&net, "absent", 1) == MODEL_CANNOT_READ);
  return 0;
}
