// Depthwise convolution and its filter gradient.

INLINE Vector load_up_to(const real *from, Index count) {
  if (count >= LANES) return load(from);
  Vector values = {0};
  for (Index i = 0; i < count; i++) values[i] = from[i];
  return values;
}

// Each call below is made with a constant `cols` where it can be, so that sums stay in registers.
#define FOR_WIDTH(cols, call)      \
  if (cols == PANEL) {             \
    const Index width = PANEL;     \
    call;                          \
  } else if (cols == PANEL / 2) {  \
    const Index width = PANEL / 2; \
    call;                          \
  } else {                         \
    const Index width = cols;      \
    call;                          \
  }

INLINE void depthwise_run(const Channelwise *step, const real *x, const real *filters,
                          const Source *sources, Index count, Index first, Index run,
                          const Index cols, real *tile) {
  const Window *w = &step->window;
  const Index vectors = panel_vectors(cols), across = step->x.steps[2],
              tap_step = w->dilate[2] * across;
  for (Index position = first; position < first + run; position++, tile += PANEL) {
    const Range taps = taps_inside(w, 2, position);
    const real *corner = x + (position * w->stride[2] - w->pad[2]) * across;
    Vector sums[TILE_VECTORS] = {0};
    for (const Source *source = sources; source < sources + count; source++)
      for (Index tap = taps.first; tap < taps.end; tap++) {
        const real *pixel = corner + source->offset + tap * tap_step;
        const real *filter = filters + (source->tap + tap) * vectors * LANES;
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
          if (v < vectors)
            sums[v] += load_up_to(pixel + v * LANES, cols - v * LANES) * load(filter + v * LANES);
      }
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
      if (v < vectors) store(tile + v * LANES, sums[v]);
  }
}

void depthwise(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const real *x = address(frame, step->x.ref), *filters = address(frame, step->second.ref);
  const Index across = w->positions[2], taps = w->size[0] * w->size[1] * w->size[2];
  real *tile = (real *)frame->scratch;
  Source *sources = (Source *)(tile + RUN * PANEL);
  for (Index line = step->lines * task / step->parts; line < step->lines * (task + 1) / step->parts;
       line++) {
    const Index count = sources_of(w, &step->x, line, sources);
    for (Index first = 0; first < across; first += RUN)
      for (Index col = 0; col < step->channels; col += PANEL) {
        const Index run = min(RUN, across - first), cols = min(PANEL, step->channels - col);
        FOR_WIDTH(cols, depthwise_run(step, x + col, filters + col * taps, sources, count, first,
                                      run, width, tile))
        run_block(&step->store, frame, line * across + first, run, col, cols, tile, PANEL,
                  sizeof(real));
      }
  }
}

INLINE void correlate(const real *x, Index x_step, const real *y, Index y_step, Range positions,
                      const Index cols, real *total) {
  const Index vectors = panel_vectors(cols);
  Vector sums[TILE_VECTORS] = {0};
  for (Index i = positions.first; i < positions.end; i++)
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
      if (v < vectors)
        sums[v] += load_up_to(x + i * x_step + v * LANES, cols - v * LANES) *
                   load_up_to(y + i * y_step + v * LANES, cols - v * LANES);
  UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
    if (v < vectors) store(total + v * LANES, load(total + v * LANES) + sums[v]);
}

// A task is one panel of channels for one split. Rows of `store` are (split, tap).
void depthwise_filter_grad(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const Image *y = &step->second;
  const Index panels = ceil_div(step->channels, PANEL), split = task / panels,
              col = task % panels * PANEL;
  const Index cols = min(PANEL, step->channels - col), taps = w->size[0] * w->size[1] * w->size[2];
  const real *x = (const real *)address(frame, step->x.ref) + col;
  real *totals = memset(frame->scratch, 0, taps * PANEL * sizeof(real));
  Source *sources = (Source *)(totals + taps * PANEL);
  for (Index line = step->lines * split / step->parts;
       line < step->lines * (split + 1) / step->parts; line++) {
    const Index count = sources_of(w, &step->x, line, sources);
    const real *outputs =
        (const real *)address(frame, y->ref) + offset_in(y, w->positions, line) + col;
    for (Index tap = 0; tap < w->size[2]; tap++) {
      const Index start = tap * w->dilate[2] - w->pad[2], across = step->x.steps[2];
      const Range positions = inside(start, w->stride[2], w->positions[2], w->extents[2]);
      for (const Source *source = sources; source < sources + count; source++) {
        FOR_WIDTH(cols,
                  correlate(x + source->offset + start * across, w->stride[2] * across, outputs,
                            y->steps[2], positions, width, totals + (source->tap + tap) * PANEL))
      }
    }
  }
  run_block(&step->store, frame, split * taps, taps, col, cols, totals, PANEL, sizeof(real));
}
