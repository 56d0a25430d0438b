// Depthwise convolution and its filter gradient. The build defines the window's TAPS and STRIDE
// across, so that a pixel is loaded once for all the outputs of a short run that read it.
// A window too wide for that, or dilated across, is built with one tap and takes them in turn.

enum {
  SHORT_RUN = 7,
  PIXELS = (SHORT_RUN - 1) * STRIDE + TAPS,
  MARGIN = TAPS == 1 ? PIXELS : TAPS / 2,  // With one tap the reach changes as the taps go by.
};

// Where the pixels of a short run start, and which of them lie inside the image and are needed.
typedef struct {
  Index offset, step;
  Range inside;
} Reach;

INLINE Reach reach_of(const Channelwise *step, Index first, Index count, Index tap) {
  const Window *w = &step->window;
  const Index start = first * w->stride[2] - w->pad[2] + tap * w->dilate[2];
  const Index spacing = TAPS == 1 ? w->stride[2] : 1, across = step->x.steps[2];
  return (Reach){start * across, spacing * across,
                 inside(start, spacing, (count - 1) * STRIDE + TAPS, w->extents[2])};
}

// Whether only the outermost pixels can be outside, so that the others need no test.
INLINE int is_nearly_inside(Reach reach) {
  return reach.inside.first <= MARGIN && reach.inside.end >= PIXELS - MARGIN;
}

// Runs `statement` for each `pixel` of `line` with each `output` that reads it through `tap`.
// `is_whole` promises whole vectors and a reach that is nearly inside. What lies `ahead` of each
// pixel is fetched.
#define FOR_EACH_PRODUCT(line, reach, ahead, statement)                         \
  UNROLLED for (int j = 0; j < PIXELS; j++, line += reach.step) {               \
    __asm__("" : "+r"(line)); /* Else each pixel's offset takes a register. */  \
    if ((!is_whole || j < MARGIN) && j < reach.inside.first) continue;          \
    if ((!is_whole || j >= PIXELS - MARGIN) && j >= reach.inside.end) continue; \
    const Vector pixel = in_register(load_part(line, is_whole, lanes));         \
    __builtin_prefetch(line + (ahead));                                         \
    UNROLLED for (int tap = 0; tap < TAPS; tap++) {                             \
      const int output = (j - tap) / STRIDE;                                    \
      if (j >= tap && (j - tap) % STRIDE == 0 && output < SHORT_RUN) statement; \
    }                                                                           \
  }

typedef struct {
  const Source *sources, *end;
  Index first, count;  // The run's positions.
} Run;

INLINE void convolve(const Channelwise *step, Run run, Reach reach, const real *x,
                     const real *filters, Index filter_step, const int is_whole, Index lanes,
                     real *tile) {
  Vector sums[SHORT_RUN];
  UNROLLED for (int i = 0; i < SHORT_RUN; i++) sums[i] = (Vector){0};
  for (Index start = 0; start < (TAPS == 1 ? step->window.size[2] : 1); start++) {
    if (TAPS == 1) reach = reach_of(step, run.first, run.count, start);
    for (const Source *source = run.sources; source < run.end; source++) {
      const real *line = x + source->offset + reach.offset;
      Vector filter[TAPS];
      UNROLLED for (int tap = 0; tap < TAPS; tap++)
        filter[tap] = load(filters + (source->tap + start + tap) * filter_step);
      FOR_EACH_PRODUCT(line, reach, step->ahead, sums[output] += pixel * filter[tap])
    }
  }
  UNROLLED for (int i = 0; i < SHORT_RUN; i++) store(tile + i * (WIDE + LANES), sums[i]);
}

void depthwise(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const real *x = address(frame, step->x.ref), *filters = address(frame, step->second.ref);
  const Index across = w->positions[2], taps = w->size[0] * w->size[1] * w->size[2];
  const Index channels = step->channels, row_bytes = step->result.row_bytes;
  // Rows of few channels go to the hook several runs at a time.
  const Index batch = channels <= PANEL ? 4 * SHORT_RUN : SHORT_RUN;
  real *tile = (real *)frame->scratch;
  Source *sources = (Source *)(tile + 4 * SHORT_RUN * (WIDE + LANES));
  for (Index line = step->lines * task / step->parts; line < step->lines * (task + 1) / step->parts;
       line++) {
    Run run = {sources, sources + sources_of(w, &step->x, line, sources), 0, 0};
    const char *result = (char *)address(frame, step->result.ref) + line * across * row_bytes;
    for (Index first = 0; first < across; first += batch)
      for (Index col = 0; col < channels; col += WIDE) {
        const Index end = min(across, first + batch), cols = min(WIDE, channels - col);
        for (run.first = first; run.first < end; run.first += SHORT_RUN) {
          run.count = min(SHORT_RUN, end - run.first);
          const Reach reach = reach_of(step, run.first, run.count, 0);
          for (Index c = col; c < col + cols; c += LANES) {
            const Index panel = c - c % PANEL, width = panel_vectors(channels - panel) * LANES;
            const real *own = filters + panel * taps + c % PANEL;
            real *to = tile + (run.first - first) * (WIDE + LANES) + c - col;
            UNROLLED for (int i = 0; i < SHORT_RUN; i++)
              __builtin_prefetch(result + (run.first + i) * row_bytes + c * sizeof(real), 1);
            if (c + LANES <= channels && is_nearly_inside(reach))
              convolve(step, run, reach, x + c, own, width, 1, 0, to);
            else convolve(step, run, reach, x + c, own, width, 0, channels - c, to);
          }
        }
        run_block(&step->store, frame, line * across + first, end - first, col, cols, tile,
                  WIDE + LANES, sizeof(real));
      }
  }
}

INLINE void correlate(const Channelwise *step, Run run, Reach reach, const real *x, const real *y,
                      const int is_whole, Index lanes, real *totals) {
  Vector outputs[SHORT_RUN];
  UNROLLED for (int i = 0; i < SHORT_RUN; i++) {
    const real *at = y + i * step->second.steps[2];
    __builtin_prefetch(at + SHORT_RUN * step->second.steps[2]);
    outputs[i] = i < run.count ? load_part(at, is_whole, lanes) : (Vector){0};
  }
  for (Index start = 0; start < (TAPS == 1 ? step->window.size[2] : 1); start++) {
    if (TAPS == 1) reach = reach_of(step, run.first, run.count, start);
    for (const Source *source = run.sources; source < run.end; source++) {
      const real *line = x + source->offset + reach.offset;
      Vector sums[TAPS];
      UNROLLED for (int tap = 0; tap < TAPS; tap++) sums[tap] = (Vector){0};
      // An output past the end must not turn an infinite pixel into a NaN.
      FOR_EACH_PRODUCT(line, reach, step->ahead,
                       if (output < run.count) sums[tap] += pixel * outputs[output])
      UNROLLED for (int tap = 0; tap < TAPS; tap++) {
        real *total = totals + (source->tap + start + tap) * WIDE;
        store(total, load(total) + sums[tap]);
      }
    }
  }
}

// A task is WIDE channels for one split. Rows of `store` are (split, tap).
void depthwise_filter_grad(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const Image *y = &step->second;
  const Index blocks = ceil_div(step->channels, WIDE), split = task / blocks;
  const Index col = task % blocks * WIDE, cols = min(WIDE, step->channels - col);
  const Index across = w->positions[2], taps = w->size[0] * w->size[1] * w->size[2];
  const real *x = (const real *)address(frame, step->x.ref) + col;
  real *totals = memset(frame->scratch, 0, taps * WIDE * sizeof(real));
  Source *sources = (Source *)(totals + taps * WIDE);
  for (Index line = step->lines * split / step->parts;
       line < step->lines * (split + 1) / step->parts; line++) {
    Run run = {sources, sources + sources_of(w, &step->x, line, sources), 0, 0};
    const real *outputs =
        (const real *)address(frame, y->ref) + offset_in(y, w->positions, line) + col;
    for (; run.first < across; run.first += SHORT_RUN, outputs += SHORT_RUN * y->steps[2]) {
      run.count = min(SHORT_RUN, across - run.first);
      const Reach reach = reach_of(step, run.first, run.count, 0);
      const Run full = {run.sources, run.end, run.first, SHORT_RUN};
      for (Index c = 0; c < cols; c += LANES)
        if (c + LANES <= cols && run.count == SHORT_RUN && is_nearly_inside(reach))
          correlate(step, full, reach, x + c, outputs + c, 1, 0, totals + c);
        else correlate(step, run, reach, x + c, outputs + c, 0, cols - c, totals + c);
    }
  }
  run_block(&step->store, frame, split * taps, taps, col, cols, totals, WIDE, sizeof(real));
}
