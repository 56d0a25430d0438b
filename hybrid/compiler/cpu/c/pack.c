// Rearranges filters into panels, in the order in which the products read them.

// A task is `block_channels` input channels of one panel.
typedef struct {
  Ref from, to;  // to: [group][panel][tap, or Winograd point][channel][the panel's width]
  Index filters, channels, taps, group_step, filter_step, channel_step;
  const Index *tap_offsets;
  Index winograd, block_channels;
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
  to += (group * ceil_div(step->filters, LANES) * LANES + filter) * points * step->channels +
        channel * width;

  const Index rows = channels * taps, filter_step = step->filter_step;
  Index *offsets = (Index *)(block + rows * BLOCK_STEP);
  for (Index c = 0; c < channels; c++)
    for (Index tap = 0; tap < taps; tap++)
      offsets[c * taps + tap] = c * step->channel_step + step->tap_offsets[tap];
  if (filters < width) memset(block, 0, rows * BLOCK_STEP * sizeof(real));
  // The source is read along whichever way its elements lie closer.
  if (filter_step == 1)
    for (Index row = 0; row < rows; row++)
      copy_run(block + row * BLOCK_STEP, from + offsets[row], filters);
  else if (filter_step < step->channel_step)
    for (Index row = 0; row < rows; row++)
      for (Index f = 0; f < filters; f++)
        block[row * BLOCK_STEP + f] = from[offsets[row] + f * filter_step];
  else
    for (Index f = 0; f < filters; f++)
      for (Index row = 0; row < rows; row++)
        block[row * BLOCK_STEP + f] = from[offsets[row] + f * filter_step];

  const Index point_step = step->channels * width;
  for (Index c = 0; c < channels; c++, to += width, block += taps * BLOCK_STEP)
    for (Index f = 0; f < width; f += LANES)
      if (step->winograd == 4) to_winograd(4, block + f, to + f, point_step);
      else if (step->winograd == 2) to_winograd(2, block + f, to + f, point_step);
      else
        for (Index tap = 0; tap < taps; tap++)
          store(to + tap * point_step + f, load(block + tap * BLOCK_STEP + f));
}
