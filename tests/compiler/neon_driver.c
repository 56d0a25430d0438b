// Runs one plan from standard input, as written by test_neon.py, and prints its arrays.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int64_t number(void) {
  int64_t read;
  if (fread(&read, sizeof read, 1, stdin) != 1) abort();
  return read;
}

static char *block(int64_t *size) {
  char *bytes = calloc((*size = number()) + 1, 1);
  if (fread(bytes, 1, *size, stdin) != (size_t)*size) abort();
  return bytes;
}

static void *function(void) {
  int64_t size;
  void *library = dlopen(block(&size), RTLD_NOW);
  return dlsym(library, block(&size));
}

int main(void) {
  int64_t size, *words = (int64_t *)block(&size);
  for (int64_t left = number(); left; left--) words[number()] += (intptr_t)words;
  for (int64_t left = number(); left; left--) {
    const intptr_t address = (intptr_t)function();
    words[number()] = address;
  }
  void (*run_plan)(void *) = function();
  const int64_t start = number(), working_size = number(), count = number();
  // Each array stands behind a header as long as a Python object's.
  struct {
    int64_t size, unused;
    char *data;
  } arrays[count];
  void *call[3 + count];
  call[0] = (char *)words + start, call[1] = malloc(working_size), call[2] = NULL;
  for (int64_t i = 0; i < count; i++) arrays[i].data = block(&arrays[i].size), call[3 + i] = arrays + i;
  run_plan(call);
  for (int64_t i = 0; i < count; i++) fwrite(arrays[i].data, 1, arrays[i].size, stdout);
}
