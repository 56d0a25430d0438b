// A batched product whose batch, rows, depth and columns are each any number of strided axes, so
// that no operand is rearranged in memory.

// Nested axes, outermost first, that count as one.
typedef struct {
  Index rank;
  const Index *extents, *steps;
} Axes;

// The cache lines of a matrix: `runs` runs of `count`. Steps count bytes.
typedef struct {
  Index count, step, runs, run_step;
} Lines;

typedef struct {
  Ref ref;
  Axes groups, rows, cols;
  Index item_size;
  Lines lines;
} Matrices;

// A task is `block_rows` by `block_cols` of each of `block_groups` products, over one `span` of
// their depth. Each span has a result of its own.
typedef struct {
  Matrices a, b, c;  // The last is the first array that the hook writes.
  Multiply multiply;
  Loop store;  // Its rows are (span, group, run of columns, row). For `dots` it is row-major.
  Index groups, rows, cols, depth, span;
  Index block_groups, block_rows, block_cols, block_depth;
  Index prefetches;  // Whether a task is whole products, each of which fetches for the next.
  Index copies_a;  // Whether a block of `a` is worth laying out in rows first.
  // In a complex product a's depth and b's columns are (real, imaginary) pairs, and count both.
  Index is_complex, conjugates_a, conjugates_b;
} Contraction;

// Where elements `first` to `first + count` lie.
static void find_offsets(const Axes *axes, Index first, Index count, Index *offsets) {
  const Index inner = axes->rank - 1, extent = axes->extents[inner], step = axes->steps[inner];
  Index places[axes->rank], offset = 0;
  for (Index axis = inner; axis >= 0; axis--) {
    places[axis] = axis ? first % axes->extents[axis] : first;
    if (axis) first /= axes->extents[axis];
    offset += places[axis] * axes->steps[axis];
  }
  for (Index *end = offsets + count, place = places[inner]; offsets < end; place = 0) {
    const Index run = min(end - offsets, extent - place);
#pragma omp simd
    for (Index i = 0; i < run; i++) offsets[i] = offset + i * step;
    offsets += run, offset -= place * step;
    for (Index axis = inner - 1; axis >= 0; axis--) {
      offset += axes->steps[axis];
      if (++places[axis] < axes->extents[axis]) break;
      offset -= axes->extents[axis] * axes->steps[axis], places[axis] = 0;
    }
  }
}
