// Rearranges filters into panels, in the order in which the products read them.

// A task is `block_channels` input channels of one panel.
typedef struct {
  Ref from, to;  // to: [group][panel][tap, or Winograd point][channel][the panel's width]
  Index filters, channels, taps, group_step, filter_step, channel_step;
  const Index *tap_offsets;
  Index winograd, block_channels;
  Index by_channel;  // Whether channels go outside the taps instead.
} Pack;

enum { BLOCK_STEP = PANEL + LANES };  // Off a power of two, so that rows do not share cache sets.

INLINE void to_winograd(const int m, const real *from, real *to, Index point_step) {
  const int side = m + 2;
  Vector half[LARGEST_SIDE][3], points[LARGEST_SIDE];
  UNROLLED for (int j = 0; j < 3; j++) {
    Vector column[3];
    UNROLLED for (int i = 0; i < 3; i++) column[i] = load(from + (3 * i + j) * BLOCK_STEP);
    transform_filter(m, column, &half[0][j], 3);
  }
  UNROLLED for (int i = 0; i < side; i++) {
    transform_filter(m, half[i], points, 1);
    UNROLLED for (int j = 0; j < side; j++) store(to + (i * side + j) * point_step, points[j]);
  }
}

// How many of these offsets, from the first on, lie in one vector, and where that starts.
INLINE Index within_vector(const Index *offsets, Index count, Index *low, Index *span) {
  Index high = *low = offsets[0], taken = 1;
  for (; taken < count && max(high, offsets[taken]) - min(*low, offsets[taken]) < LANES; taken++)
    high = max(high, offsets[taken]), *low = min(*low, offsets[taken]);
  *span = high - *low + 1;
  return taken;
}

// block[row][f] = from[offsets[row] + f * filter_step], by transposes where rows lie close.
static void turn(const real *from, Index filter_step, Index filters, const Index *offsets,
                 Index rows, Index later, real *block) {
  for (Index row = 0, count, low, span; row < rows; row += count) {
    count = within_vector(offsets + row, rows - row, &low, &span);
    Index f = 0;
    for (; f + LANES <= filters && 4 * count >= LANES; f += LANES) {
      Vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        __builtin_prefetch(from + low + (f + i) * filter_step + later, 0, 2);
        square[i] = load_up_to(from + low + (f + i) * filter_step, span);
      }
      transpose(square);
      for (Index r = row; r < row + count; r++)
        store(block + r * BLOCK_STEP + f, square[offsets[r] - low]);
    }
    for (; f < filters; f++)
      for (Index r = row; r < row + count; r++)
        block[r * BLOCK_STEP + f] = from[offsets[r] + f * filter_step];
  }
}

void pack(const Pack *step, const Frame *frame, Index task) {
  const Index blocks = ceil_div(step->channels, step->block_channels), taps = step->taps;
  const Index panels = ceil_div(step->filters, PANEL), group = task / blocks / panels;
  const Index filter = task / blocks % panels * PANEL,
              channel = task % blocks * step->block_channels;
  const Index filters = min(PANEL, step->filters - filter), width = panel_vectors(filters) * LANES;
  const Index channels = min(step->block_channels, step->channels - channel);
  const Index points = step->winograd ? (step->winograd + 2) * (step->winograd + 2) : taps;
  const real *from = address(frame, step->from);
  from += group * step->group_step + filter * step->filter_step + channel * step->channel_step;
  real *to = address(frame, step->to), *block = (real *)frame->scratch;  // [channel][tap][filter]
  const Index channel_step = step->by_channel ? taps * width : width;
  to += (group * whole_vectors(step->filters) + filter) * points * step->channels +
        channel * channel_step;

  const Index rows = channels * taps, filter_step = step->filter_step;
  Index *offsets = (Index *)(block + rows * BLOCK_STEP);
  for (Index c = 0; c < channels; c++)
    for (Index tap = 0; tap < taps; tap++)
      offsets[c * taps + tap] = c * step->channel_step + step->tap_offsets[tap];
  if (filters < width) memset(block, 0, rows * BLOCK_STEP * sizeof(real));
  const Index later = channels * step->channel_step;  // What the next task reads.
  if (filter_step != 1) turn(from, filter_step, filters, offsets, rows, later, block);
  else
    for (Index row = 0; row < rows; row++) {
      for (Index f = 0; f < filters; f += LANES)
        __builtin_prefetch(from + offsets[min(row + 16, rows - 1)] + f);
      copy_run(block + row * BLOCK_STEP, from + offsets[row], filters);
    }

  const Index point_step = step->by_channel ? width : step->channels * width;
  for (Index c = 0; c < channels; c++, to += channel_step, block += taps * BLOCK_STEP)
    for (Index f = 0; f < width; f += LANES)
      if (step->winograd == 4) to_winograd(4, block + f, to + f, point_step);
      else if (step->winograd == 2) to_winograd(2, block + f, to + f, point_step);
      else
        for (Index tap = 0; tap < taps; tap++)
          store(to + tap * point_step + f, load(block + tap * BLOCK_STEP + f));
}
