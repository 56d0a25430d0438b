// A contraction in register tiles. Each task packs the second factor as it goes.

// A matrix that the products are fetching, and how far they have come.
typedef struct {
  const char *at;
  Lines lines;
  Index done;
} Fetching;

INLINE Fetching start_fetching(const Matrices *array, const Frame *frame, Index group) {
  Index offset;
  find_offsets(&array->groups, group, 1, &offset);
  const char *first = (const char *)address(frame, array->ref) + offset * array->item_size;
  return (Fetching){first + LINE - 1, array->lines, 0};  // Rows seldom start with a line.
}

INLINE Stream next_stream(Fetching *block, Index depth, const void *cached) {
  if (block->lines.runs == 0) return idle_stream(cached);
  const Stream part = {block->at + block->done * block->lines.step, block->lines.step};
  block->done += ceil_div(depth, PACE);
  if (block->done >= block->lines.count)
    block->done = 0, block->at += block->lines.run_step, block->lines.runs--;
  return part;
}

INLINE int are_neighbours(const Index *offsets, Index count) {
  Index differences = 0;
#pragma omp simd reduction(| : differences)
  for (Index i = 0; i < count; i++) differences |= offsets[i] - offsets[0] - i;
  return differences == 0;
}

// Cuts offsets into runs of neighbours, a vector long at most. `starts` gets one entry more.
INLINE Index find_runs(const Index *offsets, Index count, Index *starts) {
  Index runs = 0;
  for (Index i = 0; i < count; i++)
    if (i == 0 || offsets[i] != offsets[i - 1] + 1 || i - starts[runs - 1] == LANES)
      starts[runs++] = i;
  starts[runs] = count;
  return runs;
}

// to[r * to_step + c] = from[down[r] + across[c]], for up to PANEL columns. Up to a vector past
// the end of each row may be overwritten, but never after the next row has been written.
static void copy_block(real *to, Index to_step, const real *from, const Index *down, Index rows,
                       const Index *across, Index cols) {
  if (are_neighbours(across, cols)) {
    for (Index r = 0; r < rows; r++, to += to_step) {
      const real *row = from + across[0] + down[r];
      // A block of few rows is soon followed by its neighbour.
      const real *later = r + 8 < rows ? from + across[0] + down[r + 8] : row + 2 * PANEL;
      for (Index c = 0; c < cols; c += LANES) {
        __builtin_prefetch(later + c);
        store(to + c, load_part(row + c, c + LANES <= cols, cols - c));
      }
    }
    return;
  }
  Index starts[PANEL + 1];
  const Index runs = find_runs(across, cols, starts);
  if (cols >= runs * min(LANES, 3)) {
    for (Index r = 0; r < rows; r++, to += to_step) {
      const real *row = from + down[r], *later = from + down[min(r + 8, rows - 1)];
      for (Index i = 0; i < runs; i++) {
        const Index c = starts[i];
        __builtin_prefetch(later + across[c]);
        store(to + c, load_up_to(row + across[c], starts[i + 1] - c));
      }
    }
    return;
  }
  for (Index count; rows > 0; rows -= count, down += count, to += count * to_step) {
    count = min(LANES, rows);
    if (2 * count > LANES && are_neighbours(down, count))
      for (Index c = 0; c < cols; c += LANES) {
        Vector square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
          const real *column = from + down[0] + across[min(c + i, cols - 1)];
          __builtin_prefetch(column + 2 * LANES);
          square[i] = load_up_to(column, count);
        }
        transpose(square);
        UNROLLED for (int r = 0; r < LANES; r++)
          if (r < count) store(to + r * to_step + c, square[r]);
      }
    else
      for (Index c = 0, run; c < cols; c += run) {
        const real *column = from + across[c];
        run = 1 + (c + 1 < cols && across[c + 1] == across[c] + 1);
        if (run == 1)
          for (Index r = 0; r < count; r++) to[r * to_step + c] = column[down[r]];
        else
          for (Index r = 0; r < count; r++)
            memcpy(to + r * to_step + c, column + down[r], 2 * sizeof(real));
      }
  }
}

// The imaginary part of `a` meets i * b, so that goes between the rows of `b`.
INLINE void add_turned_rows(const Contraction *step, real *panel, Index rows, Index width) {
  Vector conjugating;
  UNROLLED for (int i = 0; i < LANES; i++) conjugating[i] = i % 2 ? -1 : 1;
  Vector of_b = conjugating, of_turned = conjugating;
  if (!step->conjugates_b) of_b *= conjugating;
  if (!step->conjugates_a) of_turned = -conjugating;
  for (Index r = 0; r < rows; r++, panel += 2 * width)
    for (Index c = 0; c < width; c += LANES) {
      const Vector values = load(panel + c) * of_b;
      store(panel + c, values);
      store(panel + width + c, SHUFFLE(values, values, PARTNERS) * of_turned);
    }
}

// Hands a tile to the hook, whose columns may end within it.
INLINE void store_tile(const Contraction *step, const Frame *frame, Index group, Index row,
                       Index rows, Index col, Index cols, real *sums) {
  const Index width = step->store.cols;
  if (width == step->cols) {
    run_block(&step->store, frame, group * step->rows + row, rows, col, cols, sums, PANEL,
              sizeof(real));
    return;
  }
  Index line = (group * step->cols + col) / width, at = col % width;
  for (Index run; cols > 0; cols -= run, sums += run, line++, at = 0) {
    run = min(cols, width - at);
    run_block(&step->store, frame, line * step->rows + row, rows, at, run, sums, PANEL,
              sizeof(real));
  }
}

void contraction(const Contraction *step, const Frame *frame, Index task) {
  const Index row_blocks = ceil_div(step->rows, step->block_rows);
  const Index col_blocks = ceil_div(step->cols, step->block_cols);
  const Index first_col = task % col_blocks * step->block_cols;
  const Index row = task / col_blocks % row_blocks * step->block_rows;
  const Index group_blocks = ceil_div(step->groups, step->block_groups);
  const Index first_group = task / col_blocks / row_blocks % group_blocks * step->block_groups;
  const Index span = task / col_blocks / row_blocks / group_blocks;
  const Index first_k = span * step->span, end_k = min(first_k + step->span, step->depth);
  const Index groups = min(step->block_groups, step->groups - first_group);
  const Index rows = min(step->block_rows, step->rows - row);
  const Index cols = min(step->block_cols, step->cols - first_col);
  const Index is_deep = step->span > step->block_depth, pairs = step->is_complex;

  const Index copy_step = whole_vectors(step->block_depth) + LANES;
  real *panel = (real *)frame->scratch, *copy = panel + (step->block_depth + 1) * PANEL;
  real *sums = copy + step->copies_a * rows * copy_step;
  Index *a_groups = (Index *)(sums + (is_deep ? rows * step->block_cols : 4 * TILE_ROWS * PANEL));
  Index *b_groups = a_groups + groups, *a_rows = b_groups + groups, *b_cols = a_rows + rows;
  Index *a_depth = b_cols + cols, *b_depth = a_depth + step->block_depth;
  Index *counting = b_depth + step->block_depth;
  find_offsets(&step->a.groups, first_group, groups, a_groups);
  find_offsets(&step->b.groups, first_group, groups, b_groups);
  find_offsets(&step->a.rows, row, rows, a_rows);
  find_offsets(&step->b.cols, first_col, cols, b_cols);
  for (Index k = 0; k < step->copies_a * step->block_depth; k++) counting[k] = k;

  Product product = {.b = panel, .offsets = step->copies_a ? counting : a_depth};
  for (int i = 0; i < STREAMS; i++) product.ahead[i] = idle_stream(panel);
  Fetching ahead[STREAMS];
  for (Index group = 0; group < groups; group++) {
    const real *a = (const real *)address(frame, step->a.ref) + a_groups[group];
    const real *b = (const real *)address(frame, step->b.ref) + b_groups[group];
    const Matrices *arrays[] = {&step->a, &step->b, &step->c};
    for (int i = 0; i < STREAMS * step->prefetches; i++)
      ahead[i] = start_fetching(arrays[i], frame, min(first_group + group + 1, step->groups - 1));
    for (Index k = first_k; k < end_k; k += step->block_depth) {
      const Index depth = product.depth = min(step->block_depth, end_k - k);
      product.accumulates = k > first_k;
      if (group == 0 || is_deep) {
        find_offsets(&step->a.cols, k, depth, a_depth);
        find_offsets(&step->b.rows, k >> pairs, depth >> pairs, b_depth);
      }
      const Index is_last = k + depth == end_k;
      for (Index i = 0; i < step->copies_a * depth; i += PANEL)
        copy_block(copy + i, copy_step, a, a_rows, rows, a_depth + i, min(PANEL, depth - i));
      for (Index col = 0; col < cols; col += PANEL) {
        const Index width = min(PANEL, cols - col), vectors = panel_vectors(width);
        copy_block(panel, vectors * LANES << pairs, b, b_depth, depth >> pairs, b_cols + col,
                   width);
        if (pairs) add_turned_rows(step, panel, depth / 2, vectors * LANES);
        for (Index r = 0, stored = 0, height; r < rows; r += height) {
          height = tile_height(rows - r);
          for (Index i = 0; i < height; i++)
            product.a[i] = step->copies_a ? copy + (r + i) * copy_step : a + a_rows[r + i];
          real *waiting = is_deep ? sums + col * rows + stored * PANEL : sums;
          product.c = waiting + (r - stored) * PANEL;
          for (int i = 0; i < STREAMS * step->prefetches; i++)
            product.ahead[i] = next_stream(ahead + i, depth, panel);
          step->multiply(&product, height, vectors);
          const Index ready = r + height - stored;
          if (is_last && (ready >= 3 * TILE_ROWS || r + height == rows)) {
            store_tile(step, frame, span * step->groups + first_group + group, row + stored, ready,
                       first_col + col, width, waiting);
            stored += ready;
          }
        }
      }
    }
  }
}
