// The gradient of 3x3 filters in Winograd's domain: transform tiles of the input and of the
// output's gradient, make one product over tiles for each point, and transform back to nine taps.
//
// Tiles are taken a block at a time. With few channels, a task transforms its own split of them.
// With many, each block is two steps: one transforms it, and the tasks of the next share that.

enum { SIDE = M + 2, POINTS = SIDE * SIDE };

// A task is `task_filters` by `task_channels`, for one split of tiles `first` to `end`.
typedef struct {
  Tiles inputs, outputs;  // The inputs' blocks are panels.
  Multiply multiply;
  Loop store;  // Columns are a filter's (channel, tap) if `is_flat`, and else three taps.
  Index is_flat;
  Index first, end, splits, block_tiles, task_filters, task_channels;
  Index is_shared, starts, finishes;  // Other steps may take earlier and later tiles.
  Ref totals;                         // If they do: [task][panel][filter][tap][PANEL]
  const Index *offsets, *last_offsets;  // Of each tile in a block of outputs, and in the last.
} WinogradGrad;

DEFINE_TRANSFORM(transform_inputs, 1)
DEFINE_TRANSFORM(transform_outputs, 0)

void winograd_grad_transform(const WinogradGrad *step, const Frame *frame, Index task) {
  const Tiles *x = &step->inputs, *y = &step->outputs;
  const Index tile = step->first + task;
  transform_inputs(x, frame, tile, 1, 0, x->channels, address(frame, x->shared), task);
  transform_outputs(y, frame, tile, 1, 0, y->channels, address(frame, y->shared), task);
}

static void collect(const real *sums, Index point_step, Index vectors, int adds, real *totals) {
  for (Index v = 0; v < vectors; v++, sums += LANES, totals += LANES) {
    Vector half[3][LARGEST_SIDE], line[LARGEST_SIDE], taps[3];
    UNROLLED for (int j = 0; j < SIDE; j++) {
      UNROLLED for (int i = 0; i < SIDE; i++) line[i] = load(sums + (i * SIDE + j) * point_step);
      collect_filter(M, line, &half[0][j], LARGEST_SIDE);
    }
    UNROLLED for (int i = 0; i < 3; i++) {
      collect_filter(M, half[i], taps, 1);
      UNROLLED for (int j = 0; j < 3; j++) {
        real *total = totals + (3 * i + j) * PANEL;
        if (adds) taps[j] += load(total);
        store(total, taps[j]);
      }
    }
  }
}

// One block of filters by one panel, over `tiles` transformed tiles.
static void multiply_points(const WinogradGrad *step, const real *inputs, const real *outputs,
                            Index tiles, Index filter, Index vectors, real *sums) {
  const Tiles *x = &step->inputs, *y = &step->outputs;
  const Index filters = min(y->width, y->channels - filter);
  const Index steps = ceil_div(filters, TILE_ROWS) * tiles;
  Product product = {.depth = tiles};
  product.offsets = filter + y->width >= y->channels ? step->last_offsets : step->offsets;
  for (Index point = 0; point < POINTS; point++) {
    product.b = inputs + point * x->point_step;
    product.c = sums + point * (y->width * PANEL + LANES);
    const real *a = outputs + point * y->point_step;
    share_stream(product.ahead, 2, product.b + x->point_step, tiles * vectors * sizeof(Vector),
                 steps);
    product.ahead[2] = stream(a + y->point_step, tiles * tile_step(y, filter) * sizeof(real), steps);
    multiply_rows(step->multiply, &product, a, 1, filters, vectors);
  }
}

static void hand_over(const WinogradGrad *step, const Frame *frame, const real *totals, Index row,
                      Index channel) {
  const Index channels = min(PANEL, step->inputs.channels - channel);
  real filter[PANEL * 9 + LANES];
  interleave(totals, PANEL, 9, channels, filter);
  if (step->is_flat)
    run_block(&step->store, frame, row, 1, channel * 9, channels * 9, filter, 0, sizeof(real));
  else
    run_block(&step->store, frame, (row * step->inputs.channels + channel) * 3, channels * 3, 0, 3,
              filter, 3, sizeof(real));
}

void winograd_grad(const WinogradGrad *step, const Frame *frame, Index task) {
  const Tiles *x = &step->inputs, *y = &step->outputs;
  const Index across = ceil_div(y->channels, step->task_filters);
  const Index down = ceil_div(x->channels, step->task_channels), split = task / across / down;
  const Index filter = task % across * step->task_filters;
  const Index channel = task / across % down * step->task_channels;
  const Index end_filter = min(y->channels, filter + step->task_filters);
  const Index end_channel = min(x->channels, channel + step->task_channels);
  const Index first = step->first + (step->end - step->first) * split / step->splits;
  const Index end = step->first + (step->end - step->first) * (split + 1) / step->splits;

  const Index sums_step = y->width * PANEL + LANES, size = step->task_filters * step->task_channels;
  real *sums = (real *)frame->scratch, *totals = sums + POINTS * sums_step;
  real *inputs = totals + 9 * size, *outputs = inputs + step->task_channels / PANEL * block_step(x);
  if (step->is_shared) {
    inputs = (real *)address(frame, x->shared) + channel / PANEL * block_step(x);
    outputs = (real *)address(frame, y->shared) + filter / y->width * block_step(y);
  }
  if (!step->starts || !step->finishes)
    totals = (real *)address(frame, step->totals) + task * 9 * size;

  for (Index tile = first, tiles; tile < end; tile += tiles) {
    tiles = ceil_div(end - tile, ceil_div(end - tile, step->block_tiles));
    if (!step->is_shared) {
      transform_inputs(x, frame, tile, tiles, channel, end_channel, inputs, 0);
      transform_outputs(y, frame, tile, tiles, filter, end_filter, outputs, 0);
    }
    for (Index c = channel; c < end_channel; c += PANEL)
      for (Index f = filter; f < end_filter; f += y->width) {
        const Index vectors = panel_vectors(end_channel - c);
        multiply_points(step, inputs + (c - channel) / PANEL * block_step(x),
                        outputs + (f - filter) / y->width * block_step(y), tiles, f, vectors, sums);
        for (Index r = 0; r < min(y->width, end_filter - f); r++) {
          real *own = totals + 9 * ((c - channel) * step->task_filters + (f + r - filter) * PANEL);
          collect(sums + r * PANEL, sums_step, vectors, tile > first || !step->starts, own);
          if (step->finishes && tile + tiles == end)
            hand_over(step, frame, own, split * y->channels + f + r, c);
        }
      }
  }
}
