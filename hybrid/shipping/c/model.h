// A trained network. Build it with `make`, or add the .c files here to your own build.

#ifndef MODEL_H_INCLUDED
#define MODEL_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Arrays are dense and row-major, and their sizes count elements.
@@macros

// The same, for code that serves any network.
typedef struct {
  const char *type;  // As NumPy names it, such as "float32".
  size_t size, bytes, rank;
  const size_t *shape;
} model_array;
extern const model_array model_inputs[MODEL_INPUTS], model_outputs[MODEL_OUTPUTS];

typedef enum {
  MODEL_OK,
  MODEL_CANNOT_READ,    // See errno.
  MODEL_DAMAGED,        // The file is not a whole weights file.
  MODEL_OTHER_WEIGHTS,  // The file is from an export of another plan.
  MODEL_NO_MEMORY,
  MODEL_BAD_ARGUMENT,
  MODEL_BAD_VALUE  // An index was out of range, or a check failed. The outputs mean nothing.
} model_status;

typedef struct model_loaded model_t;

// A run uses up to `threads` threads, and 0 means as many as it was exported for. The first load
// with more than one fixes their number for the process. On failure `*net` is NULL.
model_status model_load(model_t **net, const char *weights_file, int threads);

// Any number of threads may call this at once. Outputs must not overlap inputs or each other.
model_status model_run(model_t *net, @@parameters);

// Restarts the random numbers, if the network draws any. No run may be under way.
void model_seed(model_t *net, uint64_t seed);

// No run may be under way. NULL is allowed.
void model_free(model_t *net);

const char *model_message(model_status status);

#ifdef __cplusplus
}
#endif
#endif
