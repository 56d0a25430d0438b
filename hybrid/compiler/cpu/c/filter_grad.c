// The filter gradient of a direct convolution: a product whose sum runs over positions. Rows are
// filters, and columns are elements of a patch.

// A task is `block_filters` by `block_panels` panels, for one group and one split of the positions.
typedef struct {
  Patches patches, outputs;  // The outputs' gradient is read as patches of one tap.
  Multiply multiply;
  Loop store;  // Rows are (tap, split, group, filter), and columns are channels.
  Index positions, groups, splits, block_filters, block_panels, block_positions;
  Index packed_step;     // Between positions in the packed block of outputs, or 0 if not packed.
  const Index *offsets;  // Of each position in that block, or where the outputs lie.
  Index is_panel;        // Whether the patches lie just as one panel would.
} FilterGrad;

INLINE Stream rows_ahead(const Patches *patches, const real *x, Index row, Index rows, Index used,
                         Index steps) {
  const Index step = patches->row_step <= 2 * used ? patches->row_step : 0;
  return stream(x + row * step, rows * step * sizeof(real), steps);
}

void filter_grad(const FilterGrad *step, const Frame *frame, Index task) {
  const Patches *patches = &step->patches;
  const Index all_filters = step->outputs.channels, channels = patches->channels;
  const Index col_blocks = ceil_div(patches->depth, step->block_panels * PANEL);
  const Index filter_blocks = ceil_div(all_filters, step->block_filters);
  const Index first_col = task % col_blocks * step->block_panels * PANEL;
  const Index filter = task / col_blocks % filter_blocks * step->block_filters;
  const Index part = task / col_blocks / filter_blocks, group = part % step->groups,
              split = part / step->groups;
  const Index filters = min(step->block_filters, all_filters - filter);
  const Index end_col = min(patches->depth, first_col + step->block_panels * PANEL);
  const real *x = (const real *)address(frame, patches->x.ref) + group * patches->group_step;
  const real *y =
      (const real *)address(frame, step->outputs.x.ref) + group * step->outputs.group_step;

  const Index packed_step = step->packed_step;
  real *panel = (real *)frame->scratch, *packed = panel + step->block_positions * PANEL;
  real *sums = packed + step->block_positions * packed_step;
  Patch *patch = (Patch *)(sums + step->block_panels * step->block_filters * PANEL);
  if (!step->is_panel) memset(panel, 0, step->block_positions * PANEL * sizeof(real));

  const Index first = step->positions * split / step->splits,
              end = step->positions * (split + 1) / step->splits;
  Index position = first;
  do {
    const Index count = min(step->block_positions, end - position);
    if (count && packed_step) {
      locate(&step->outputs, y, position, count, patch);
      gather(&step->outputs, patch, count, filter, filters, packed, packed_step);
    }
    if (count && !step->is_panel) locate(patches, x, position, count, patch);
    const real *outputs = packed_step ? packed : y + position * step->outputs.row_step + filter;
    Product product = {.offsets = step->offsets,
                       .b = step->is_panel ? x + position * patches->row_step : panel,
                       .depth = count,
                       .accumulates = position > first};
    // The next positions are fetched meanwhile, where they are one stretch of memory.
    const Index products = ceil_div(end_col - first_col, PANEL) * ceil_div(filters, TILE_ROWS);
    const Index next = position + count, coming = min(step->block_positions, end - next);
    product.ahead[0] = rows_ahead(patches, x, next, coming, end_col - first_col, products * count);
    product.ahead[1] = rows_ahead(&step->outputs, y, next, coming, filters, products * count);
    product.ahead[2] = idle_stream(panel);
    for (Index col = first_col; col < end_col; col += PANEL) {
      const Index cols = min(PANEL, end_col - col), vectors = panel_vectors(cols);
      if (!step->is_panel) gather(patches, patch, count, col, cols, panel, vectors * LANES);
      product.c = sums + (col - first_col) * filters;
      multiply_rows(step->multiply, &product, outputs, 1, filters, vectors);
    }
    position += count;
  } while (position < end);

  // A few filters at a time, so that the taps of one filter are written while its lines are cached.
  const Index rows_per_tap = step->splits * step->groups * all_filters,
              row = part * all_filters + filter;
  for (Index r = 0; r < filters; r += TILE_ROWS)
    for (Index col = first_col, run; col < end_col; col += run) {
      const Index lane = col % PANEL;
      run = min(min(PANEL - lane, channels - col % channels), end_col - col);
      run_block(&step->store, frame, col / channels * rows_per_tap + row + r,
                min(TILE_ROWS, filters - r), col % channels, run,
                sums + (col - lane - first_col) * filters + r * PANEL + lane, PANEL, sizeof(real));
    }
}
