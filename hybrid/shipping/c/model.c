// The runner, the plan that it walks, and the functions of model.h.
@@runner
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

_Static_assert(sizeof(void *) == sizeof(Index), "the plan is for a 64-bit processor");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the weights are little-endian");

// The kernels in order, each with the layers that went into it:
@@kernel_list

@@declarations

// The steps and their arguments, as the structs that the runner and the kernels declare.
static const Index table[@@word_count] = {
    @@words};

// Where a call finds each of the plan's arrays. The number is that of an input or an output, the
// offset of a weight, a word of the random stream, or the bytes of an array that a call keeps.
static const struct {
  enum { IN_INPUT, IN_OUTPUT, IN_WEIGHTS, IN_STREAM, IN_WORKSPACE } home;
  size_t number;
} bindings[] = {
    @@bindings};

// Some arrays hold the evidence of a check: one double, which must be in its range.
static const struct {
  Index first, end;
} allowed[] = {
    @@allowed};

const model_array model_inputs[] = {
    @@input_descriptions};
const model_array model_outputs[] = {
    @@output_descriptions};

enum { ARRAYS = sizeof bindings / sizeof *bindings, DRAWS = @@draws, PLAN_WORD = @@plan_word };
enum { FIRST_EVIDENCE = @@first_evidence, EVIDENCE = @@evidence, FILE_FORMAT = @@format };
enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };
static const size_t working_size = @@working_size, weights_size = @@weights_size;
static const uint64_t fingerprint = @@{fingerprint}u;

typedef struct {
  char magic[8];
  uint64_t format, fingerprint;
  uint64_t sum, sum_of_sums;  // Over the 32-bit words that follow.
} Header;

// All that one call writes to, apart from its outputs. It serves later calls too.
typedef struct Workspace {
  struct Workspace *next;
  Call *call;
  const void *addresses[ARRAYS];
  uint64_t stream[2];
} Workspace;

struct model_loaded {
  Plan plan;
  size_t memory_size;
  char *weights;
  uint64_t seed;
  _Atomic uint64_t draws;
  pthread_mutex_t lock;
  Workspace *idle;
};

// With small pages, streaming through weights spends much of its time on address translation.
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, bytes < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE, max(bytes, 1))) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

static model_status read_weights(FILE *file, char *weights) {
  Header header;
  if (fread(&header, sizeof header, 1, file) != 1)
    return ferror(file) ? MODEL_CANNOT_READ : MODEL_DAMAGED;
  if (memcmp(header.magic, "@@magic", sizeof header.magic)) return MODEL_DAMAGED;
  if (header.format != FILE_FORMAT || header.fingerprint != fingerprint) return MODEL_OTHER_WEIGHTS;
  if (fread(weights, 1, weights_size, file) != weights_size || fgetc(file) != EOF)
    return ferror(file) ? MODEL_CANNOT_READ : MODEL_DAMAGED;
  uint64_t sum = 0, sum_of_sums = 0;
  for (size_t at = 0; at != weights_size; at += sizeof(uint32_t)) {
    uint32_t word;
    memcpy(&word, weights + at, sizeof word);
    sum_of_sums += sum += word;
  }
  return sum == header.sum && sum_of_sums == header.sum_of_sums ? MODEL_OK : MODEL_DAMAGED;
}

static Index usable_cores(void) {
#ifdef __linux__
  cpu_set_t cores;
  if (!sched_getaffinity(0, sizeof cores, &cores)) return CPU_COUNT(&cores);
#endif
  return max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

// The runner has one pool, and every plan that uses it needs scratch for all its threads.
static Index settle_threads(Index wanted) {
  static _Atomic Index settled;
  Index none = 0;
  if (wanted == 1) return 1;
  atomic_compare_exchange_strong(&settled, &none, min(wanted, MOST_THREADS));
  return settled;
}

model_status model_load(model_t **loaded, const char *weights_file, int threads) {
  if (loaded) *loaded = NULL;
  if (!loaded || !weights_file || threads < 0) return MODEL_BAD_ARGUMENT;
  model_t *net = calloc(1, sizeof *net);
  if (!net) return MODEL_NO_MEMORY;
  pthread_mutex_init(&net->lock, NULL);
  net->weights = allocate(weights_size);
  FILE *file = net->weights ? fopen(weights_file, "rb") : NULL;
  const model_status status = !net->weights ? MODEL_NO_MEMORY
                              : file        ? read_weights(file, net->weights)
                                            : MODEL_CANNOT_READ;
  const int cause = errno;
  if (file) fclose(file);
  if (status != MODEL_OK) {
    model_free(net);
    errno = cause;
    return status;
  }
  Plan *plan = memcpy(&net->plan, table + PLAN_WORD, sizeof(Plan));
  const Index planned = plan->threads;
  plan->threads = settle_threads(threads ? threads : min(planned, usable_cores()));
  plan->data_offset = 0;
  net->memory_size = working_size + (plan->threads - planned) * plan->scratch_size;
  *loaded = net;
  return MODEL_OK;
}

static void free_workspace(Workspace *space) {
  for (size_t i = 0; i < ARRAYS; i++)
    if (bindings[i].home == IN_WORKSPACE) free((void *)space->addresses[i]);
  if (space->call) free(space->call->memory);
  free(space->call);
  free(space);
}

static Workspace *new_workspace(const model_t *net) {
  Workspace *space = calloc(1, sizeof *space);
  if (!space) return NULL;
  Call *call = space->call = calloc(1, sizeof *call + ARRAYS * sizeof *call->arrays);
  int is_whole = call && (call->memory = allocate(net->memory_size));
  for (size_t i = 0; is_whole && i < ARRAYS; i++) {
    const void **address = space->addresses + i;
    call->plan = &net->plan, call->arrays[i] = (const char *)address;
    if (bindings[i].home == IN_WEIGHTS) *address = net->weights + bindings[i].number;
    if (bindings[i].home == IN_STREAM) *address = space->stream + bindings[i].number;
    if (bindings[i].home == IN_WORKSPACE) is_whole = !!(*address = allocate(bindings[i].number));
  }
  if (is_whole) return space;
  free_workspace(space);
  return NULL;
}

static Workspace *take_workspace(model_t *net) {
  pthread_mutex_lock(&net->lock);
  Workspace *space = net->idle;
  if (space) net->idle = space->next;
  pthread_mutex_unlock(&net->lock);
  return space ? space : new_workspace(net);
}

static void give_back(model_t *net, Workspace *space) {
  pthread_mutex_lock(&net->lock);
  space->next = net->idle, net->idle = space;
  pthread_mutex_unlock(&net->lock);
}

model_status model_run(model_t *net, @@parameters) {
  const void *const inputs[] = {@@input_names}, *const outputs[] = {@@output_names};
  if (!net) return MODEL_BAD_ARGUMENT;
  for (int i = 0; i < MODEL_INPUTS; i++)
    if (!inputs[i] && model_inputs[i].size) return MODEL_BAD_ARGUMENT;
  for (int i = 0; i < MODEL_OUTPUTS; i++)
    if (!outputs[i] && model_outputs[i].size) return MODEL_BAD_ARGUMENT;
  Workspace *space = take_workspace(net);
  if (!space) return MODEL_NO_MEMORY;
  for (size_t i = 0; i < ARRAYS; i++) {
    if (bindings[i].home == IN_INPUT) space->addresses[i] = inputs[bindings[i].number];
    if (bindings[i].home == IN_OUTPUT) space->addresses[i] = outputs[bindings[i].number];
  }
  space->stream[0] = net->seed, space->stream[1] = atomic_fetch_add(&net->draws, DRAWS);
  @@run_plan(space->call);
  model_status status = MODEL_OK;
  for (int i = 0; i < EVIDENCE; i++) {
    const double found = *(const double *)space->addresses[FIRST_EVIDENCE + i];
    if (!(found >= allowed[i].first && found < allowed[i].end)) status = MODEL_BAD_VALUE;
  }
  give_back(net, space);
  return status;
}

void model_seed(model_t *net, uint64_t seed) {
  if (net) net->seed = seed, net->draws = 0;
}

void model_free(model_t *net) {
  if (!net) return;
  for (Workspace *space; (space = net->idle);) net->idle = space->next, free_workspace(space);
  pthread_mutex_destroy(&net->lock);
  free(net->weights);
  free(net);
}

const char *model_message(model_status status) {
  switch (status) {
    case MODEL_OK: return "no error";
    case MODEL_CANNOT_READ: return "the weights file cannot be read";
    case MODEL_DAMAGED: return "the file is damaged, or is not a weights file";
    case MODEL_OTHER_WEIGHTS: return "the weights are from another export";
    case MODEL_NO_MEMORY: return "out of memory";
    case MODEL_BAD_ARGUMENT: return "an argument is NULL or negative";
    case MODEL_BAD_VALUE: return "an index is out of range, or a value failed its check";
  }
  return "unknown status";
}
