// Direct convolution and its filter gradient, as products over patches of the input.
// A patch is (tap, channel). Matmul is the case of one tap, with its batch as groups.

typedef struct {
  Image x;
  Window window;
  Index channels, group_step, depth;  // Of one group. depth = taps * channels
  const Index *offsets;               // Of each element of a patch, from its first.
  const Index *shifts;                // [tap][3], from the patch's corner.
} Patches;

typedef struct {
  const real *first;  // May lie in the padding, outside the array.
  Index corner[3], is_inside;
} Patch;

// The patches of positions `row` to `row + rows`, counted through the whole batch.
static void locate(const Patches *patches, const real *x, Index row, Index rows, Patch *found) {
  const Window *w = &patches->window;
  Index at[3], last[3];
  for (int axis = 2; axis >= 0; axis--) {
    at[axis] = row % w->positions[axis];
    row /= w->positions[axis];
    last[axis] = w->extents[axis] - (w->size[axis] - 1) * w->dilate[axis];
  }
  for (Patch *patch = found; patch < found + rows; patch++) {
    Index offset = row * patches->x.batch_step, is_inside = 1;
    UNROLLED for (int axis = 0; axis < 3; axis++) {
      const Index corner = patch->corner[axis] = at[axis] * w->stride[axis] - w->pad[axis];
      offset += corner * patches->x.steps[axis];
      is_inside &= (corner >= 0) & (corner < last[axis]);
    }
    patch->first = x + offset;
    patch->is_inside = is_inside;
    if (++at[2] < w->positions[2]) continue;
    at[2] = 0;
    if (++at[1] < w->positions[1]) continue;
    at[1] = 0;
    if (++at[0] < w->positions[0]) continue;
    at[0] = 0;
    row++;
  }
}

INLINE int tap_is_inside(const Patches *patches, const Patch *patch, Index tap) {
  int inside = 1;
  UNROLLED for (int axis = 0; axis < 3; axis++)
    inside &= (uint64_t)(patch->corner[axis] + patches->shifts[3 * tap + axis]) <
              (uint64_t)patches->window.extents[axis];
  return inside;
}

// Copies elements `k` to `k + count` of each patch into rows of `to`, with zeros for the padding.
static void gather(const Patches *patches, const Patch *patch, Index rows, Index k, Index count,
                   real *to, Index to_step) {
  const Index first_tap = k / patches->channels,
              first_run = (first_tap + 1) * patches->channels - k;
  const Index *offsets = patches->offsets + k;
  const int has_runs = patches->x.channel_step == 1 && patches->channels >= LANES;
  for (; rows > 0; rows--, patch++, to += to_step) {
    const real *x = patch->first;
    if (patch->is_inside && !has_runs) {
      for (Index i = 0; i < count; i++) to[i] = x[offsets[i]];
      continue;
    }
    for (Index i = 0, tap = first_tap, run = first_run; i < count;
         i += run, tap++, run = patches->channels) {
      run = min(run, count - i);
      const int inside = patch->is_inside || tap_is_inside(patches, patch, tap);
      if (!has_runs)
        for (Index j = i; j < i + run; j++) to[j] = inside ? x[offsets[j]] : 0;
      else if (inside) copy_run(to + i, x + offsets[i], run);
      else memset(to + i, 0, run * sizeof(real));
    }
  }
}

// A task is `block_rows` positions by `block_panels` panels of one group.
typedef struct {
  Patches patches;
  Ref filters;  // [group][panel][depth][the panel's width]
  Multiply multiply;
  Loop store;
  Index rows, cols, block_rows, block_panels, block_depth, rows_first;
  Index group_rows, group_cols;  // How far a group moves the result.
  const Index *counting;         // 0, 1, 2, ...
} Conv;

void conv(const Conv *step, const Frame *frame, Index task) {
  const Patches *patches = &step->patches;
  const Index row_blocks = ceil_div(step->rows, step->block_rows), depth = patches->depth;
  const Index col_blocks = ceil_div(step->cols, step->block_panels * PANEL);
  const Index group = task / (row_blocks * col_blocks), block = task % (row_blocks * col_blocks);
  const Index row = (step->rows_first ? block % row_blocks : block / col_blocks) * step->block_rows;
  const Index first_col =
      (step->rows_first ? block / row_blocks : block % col_blocks) * step->block_panels * PANEL;
  const Index rows = min(step->block_rows, step->rows - row);
  const Index end_col = min(step->cols, first_col + step->block_panels * PANEL);
  const real *filters = address(frame, step->filters);
  filters += group * depth * ceil_div(step->cols, LANES) * LANES;

  real *sums = (real *)frame->scratch, *border = sums + step->block_rows * PANEL;
  const Index border_step = step->block_depth + LANES;
  Patch *patch = (Patch *)(border + TILE_ROWS * border_step);
  locate(patches, (const real *)address(frame, patches->x.ref) + group * patches->group_step, row,
         rows, patch);

  for (Index col = first_col; col < end_col; col += PANEL) {
    const Index cols = min(PANEL, end_col - col), vectors = panel_vectors(cols);
    Index k = 0;
    do {  // Once even with no taps, which gives zeros.
      Product product = {.depth = min(step->block_depth, depth - k), .accumulates = k > 0};
      product.b = filters + col * depth + k * vectors * LANES;
      for (Index r = 0, tile = 0; r < rows; r += TILE_ROWS, tile++) {
        const Index height = min(TILE_ROWS, rows - r);
        Index is_inside = 1;
        for (Index i = 0; i < height; i++) is_inside &= patch[r + i].is_inside;
        // Only a tile that touches the padding is copied. The others are read where they lie.
        if (!is_inside) gather(patches, patch + r, height, k, product.depth, border, border_step);
        for (Index i = 0; i < height; i++)
          product.a[i] = is_inside ? patch[r + i].first : border + i * border_step;
        product.offsets = is_inside ? patches->offsets + k : step->counting;
        product.c = depth <= step->block_depth ? sums : sums + r * PANEL;
        product.ahead = share_of_next(product.b, product.depth, vectors, tile);
        step->multiply(&product, height, vectors);
        if (k + product.depth == depth)
          run_block(&step->store, frame, group * step->group_rows + row + r, height,
                    group * step->group_cols + col, cols, product.c, PANEL, sizeof(real));
      }
      k += product.depth;
    } while (k < depth);
  }
}

// Here the sum runs over positions: rows are filters, and columns are elements of a patch.
// A task is `block_filters` by `block_panels` panels, for one group and one split of the positions.
typedef struct {
  Patches patches, outputs;  // The outputs' gradient is read as patches of one tap.
  Multiply multiply;
  Loop store;  // Rows are (tap, split, group, filter), and columns are channels.
  Index positions, groups, splits, block_filters, block_panels, block_positions;
  const Index *packed_offsets;  // Of each position in the packed block of outputs.
} FilterGrad;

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

  const Index packed_step = step->packed_offsets[1];
  real *panel = (real *)frame->scratch, *packed = panel + step->block_positions * PANEL;
  real *sums = packed + step->block_positions * packed_step;
  Patch *patch = (Patch *)(sums + step->block_panels * step->block_filters * PANEL);
  memset(panel, 0, step->block_positions * PANEL * sizeof(real));

  const Index first = step->positions * split / step->splits,
              end = step->positions * (split + 1) / step->splits;
  Index position = first;
  do {
    const Index count = min(step->block_positions, end - position);
    if (count) {
      locate(&step->outputs, y, position, count, patch);
      gather(&step->outputs, patch, count, filter, filters, packed, packed_step);
      locate(patches, x, position, count, patch);
    }
    Product product = {.offsets = step->packed_offsets,
                       .b = panel,
                       .depth = count,
                       .accumulates = position > first,
                       .ahead = (const char *)panel};
    for (Index col = first_col; col < end_col; col += PANEL) {
      const Index cols = min(PANEL, end_col - col), vectors = panel_vectors(cols);
      gather(patches, patch, count, col, cols, panel, vectors * LANES);
      for (Index r = 0; r < filters; r += TILE_ROWS) {
        for (Index i = 0; i < TILE_ROWS; i++) product.a[i] = packed + r + i;
        product.c = sums + (col - first_col) * filters + r * PANEL;
        step->multiply(&product, min(TILE_ROWS, filters - r), vectors);
      }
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
