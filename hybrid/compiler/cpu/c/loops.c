// Schedules for fused loops and reductions. The arithmetic is all in their generated bodies.

typedef struct {
  Loop loop;
  Index size, per_task;
} Elementwise;

void elementwise(const Elementwise *step, const Frame *frame, Index task) {
  const Index first = task * step->per_task;
  run_span(&step->loop, frame, first, min(step->per_task, step->size - first), NULL, 0);
}

// Generated. Adds `count` totals of each reduction into others; with no `from`, starts them.
typedef void (*Merge)(void *into, const void *from, Index count);

// Totals are 64 bits wide, in blocks of TOTALS per reduction. A task takes one chunk of the kept
// elements through one of `splits` parts of the reduced ones.
typedef struct {
  Loop take, finish;
  Merge merge;
  Index reduces_cols;  // Rows of `take` are (reduced, kept) if so, and else (kept, reduced).
  Index kept_run, chunk, reduced, splits, block_size;
  Ref partial;
} Reduction;

typedef struct {
  Index run, offset, count;
} Chunk;

static Chunk chunk_of(const Reduction *step, Index number) {
  const Index per_run = ceil_div(step->kept_run, step->chunk),
              offset = number % per_run * step->chunk;
  return (Chunk){number / per_run, offset, min(step->chunk, step->kept_run - offset)};
}

static void finish(const Reduction *step, const Frame *frame, Chunk chunk, Index *totals) {
  run_span(&step->finish, frame, chunk.run * step->kept_run + chunk.offset, chunk.count, totals,
           sizeof *totals);
}

void reduce(const Reduction *step, const Frame *frame, Index task) {
  const Index split = task % step->splits;
  const Chunk chunk = chunk_of(step, task / step->splits);
  Index first = step->reduced * split / step->splits;
  const Index end = step->reduced * (split + 1) / step->splits, cols = step->take.cols;
  Index *totals = (Index *)frame->scratch;
  step->merge(totals, NULL, chunk.count);
  if (!step->reduces_cols)
    run_block(&step->take, frame, chunk.run * step->reduced + first, end - first, chunk.offset,
              chunk.count, totals, 0, sizeof *totals);
  else
    for (Index run; first < end; first += run) {
      run = min(end - first, cols - first % cols);
      run_block(&step->take, frame, first / cols * step->kept_run + chunk.offset, chunk.count,
                first % cols, run, totals, 1, sizeof *totals);
    }
  if (step->splits == 1) finish(step, frame, chunk, totals);
  else
    memcpy((char *)address(frame, step->partial) + task * step->block_size, totals,
           step->block_size);
}

void merge_splits(const Reduction *step, const Frame *frame, Index task) {
  const Chunk chunk = chunk_of(step, task);
  char *totals = (char *)address(frame, step->partial) + task * step->splits * step->block_size;
  for (Index split = 1; split < step->splits; split++)
    step->merge(totals, totals + split * step->block_size, chunk.count);
  finish(step, frame, chunk, (Index *)totals);
}

// Two steps with the same tasks, where a task of the second reads only what its namesake wrote.
typedef struct {
  Task first, second;
  const void *first_arguments, *second_arguments;
  Index block_bytes, reserved;  // What one task passes on, and the room that it has in the scratch.
} Pair;

void pair(const Pair *step, const Frame *frame, Index task) {
  const Frame own = {frame->slots, frame->scratch + step->reserved,
                     (uintptr_t)frame->scratch - task * step->block_bytes};
  step->first(step->first_arguments, &own, task);
  step->second(step->second_arguments, &own, task);
}
