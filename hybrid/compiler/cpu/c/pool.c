// Pooling and its transpose.

enum { SUM, SUM_CHOSEN, MAX, ARGMAX };
enum { RUN = 16 };  // Positions gathered before they go to the `store` hook.

INLINE void take_in(const int mode, real *restrict result, real *restrict best,
                    const real *restrict x, const real *restrict chosen, real tap,
                    const Index cols) {
#pragma omp simd
  for (Index c = 0; c < cols; c++) {
    const real value = x[c], so_far = mode == ARGMAX ? best[c] : result[c];
    const real larger = (value > so_far) | (value != value) ? value : so_far;
    if (mode == SUM) result[c] = so_far + value;
    if (mode == SUM_CHOSEN) result[c] = so_far + (chosen[c] == tap ? value : 0);
    if (mode == MAX) result[c] = larger;
    if (mode == ARGMAX) result[c] = value > so_far ? tap : result[c], best[c] = larger;
  }
}

INLINE void pool_position(const Channelwise *step, const int mode, const real *x,
                          const real *chosen, const Source *sources, Index count, Range taps,
                          const Index cols, real *to) {
  const Index tap_step = step->window.dilate[2] * step->x.steps[2];
  real result[PANEL], best[PANEL];
  for (Index c = 0; c < PANEL; c++) {
    best[c] = -__builtin_inf();
    result[c] = mode == MAX ? -__builtin_inf() : mode == ARGMAX ? -1 : 0;
  }
  for (const Source *source = sources; source < sources + count; source++)
    for (Index tap = taps.first; tap < taps.end; tap++)
      take_in(mode, result, best, x + source->offset + tap * tap_step, chosen, source->tap + tap,
              cols);
  memcpy(to, result, sizeof result);
}

INLINE void pool_channels(const Channelwise *step, const int mode, const real *x,
                          const real *chosen, const Source *sources, Index count, Range taps,
                          Index cols, real *to) {
  for (; cols >= PANEL; cols -= PANEL, x += PANEL, chosen += PANEL, to += PANEL)
    pool_position(step, mode, x, chosen, sources, count, taps, PANEL, to);
  if (cols) pool_position(step, mode, x, chosen, sources, count, taps, cols, to);
}

#define POOL_CASE(mode)                                                       \
  case mode:                                                                  \
    pool_channels(step, mode, start, choice, sources, count, taps, cols, to); \
    break;

void pool(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const real *x = address(frame, step->x.ref), *chosen = address(frame, step->second.ref);
  const Index across = w->positions[2];
  real *tile = (real *)frame->scratch;
  Source *sources = (Source *)(tile + RUN * WIDE);
  for (Index line = step->lines * task / step->parts; line < step->lines * (task + 1) / step->parts;
       line++) {
    const Index count = sources_of(w, &step->x, line, sources);
    const real *choices = chosen + offset_in(&step->second, w->positions, line);
    for (Index first = 0; first < across; first += RUN)
      for (Index col = 0; col < step->channels; col += WIDE) {
        const Index run = min(RUN, across - first), cols = min(WIDE, step->channels - col);
        for (Index i = first; i < first + run; i++) {
          const Range taps = taps_inside(w, 2, i);
          const real *start = x + (i * w->stride[2] - w->pad[2]) * step->x.steps[2] + col;
          const real *choice = choices + i * step->second.steps[2] + col;
          real *to = tile + (i - first) * WIDE;
          switch (step->mode) {
            POOL_CASE(SUM) POOL_CASE(SUM_CHOSEN) POOL_CASE(MAX) POOL_CASE(ARGMAX)
          }
        }
        run_block(&step->store, frame, line * across + first, run, col, cols, tile, WIDE,
                  sizeof(real));
      }
  }
}

// The position whose window has `tap` on this element of an axis, or -1.
INLINE Index position_reaching(const Window *w, int axis, Index element, Index tap) {
  const Index distance = element + w->pad[axis] - tap * w->dilate[axis],
              position = distance / w->stride[axis];
  return distance >= 0 && distance % w->stride[axis] == 0 && position < w->positions[axis]
             ? position
             : -1;
}

// Adds one line of pooled values to a line of the result, through each of their taps across.
static void spread_line(const Channelwise *step, const real *y, const real *chosen, Index first_tap,
                        Index cols, real *line) {
  const Window *w = &step->window;
  for (Index tap = 0; tap < w->size[2]; tap++) {
    const Index start = tap * w->dilate[2] - w->pad[2];
    const Range positions = inside(start, w->stride[2], w->positions[2], w->extents[2]);
    for (Index i = positions.first; i < positions.end; i++) {
      real *to = line + (start + i * w->stride[2]) * PANEL;
      const real *from = y + i * step->x.steps[2], *choice = chosen + i * step->second.steps[2];
      if (step->mode == SUM) take_in(SUM, to, NULL, from, NULL, 0, cols);
      else take_in(SUM_CHOSEN, to, NULL, from, choice, first_tap + tap, cols);
    }
  }
}

// Gathers into each line of the result, so that no two tasks write to one place.
void unpool(const Channelwise *step, const Frame *frame, Index task) {
  const Window *w = &step->window;
  const real *y = address(frame, step->x.ref), *chosen = address(frame, step->second.ref);
  const Index across = w->extents[2];
  for (Index line = step->lines * task / step->parts; line < step->lines * (task + 1) / step->parts;
       line++)
    for (Index col = 0; col < step->channels; col += PANEL) {
      const Index plane = line / w->extents[1], cols = min(PANEL, step->channels - col);
      real *tile = memset(frame->scratch, 0, across * PANEL * sizeof(real));
      for (Index i = 0; i < w->size[0]; i++)
        for (Index j = 0; j < w->size[1]; j++) {
          const Index depth = position_reaching(w, 0, plane % w->extents[0], i);
          const Index height = position_reaching(w, 1, line % w->extents[1], j);
          if (depth < 0 || height < 0) continue;
          const Index pooled =
              (plane / w->extents[0] * w->positions[0] + depth) * w->positions[1] + height;
          spread_line(step, y + offset_in(&step->x, w->positions, pooled) + col,
                      chosen + offset_in(&step->second, w->positions, pooled) + col,
                      (i * w->size[1] + j) * w->size[2], cols, tile);
        }
      run_block(&step->store, frame, line * across, across, col, cols, tile, PANEL, sizeof(real));
    }
}
