// Direct convolution, as a product over patches of the input. Matmul is the case of one tap, with
// its batch as groups.

// Results go to the hook this many rows at a time, so that its stores overlap the next products.
enum { STORED_ROWS = (PANEL * sizeof(real) < 256 ? 4 : 2) * TILE_ROWS };

// What each thread's share of a step's tasks reads first: `bytes` of the filters.
typedef struct {
  Ref filters;
  Index share_step, bytes;
} Opening;

// A task is `block_rows` positions by `block_panels` panels of one group.
typedef struct {
  Patches patches;
  Ref filters;  // [group][panel][depth][the panel's width]
  Multiply multiply;
  Loop store;
  Index rows, cols, block_rows, block_panels, block_depth, rows_first;
  Index group_rows, group_cols;  // How far a group moves the result.
  const Index *counting;         // 0, 1, 2, ...
  Index streamed;                // Of these, a task fetches as many rows as it has itself,
  const Rows *streams;
  Index lead;             // starting this far past its first.
  const Opening *coming;  // That of the next product. The last task of each share fetches it.
  Index tasks, shares;
} Conv;

// Whether it has set the streams, which are then to run through all the task's `steps`.
INLINE int fetch_opening(const Conv *step, const Frame *frame, Index task, Index steps,
                         Stream *streams, int count) {
  const Opening *coming = step->coming;
  const Index share = ceil_div((task + 1) * step->shares, step->tasks) - 1;
  if (!coming->bytes || step->tasks * (share + 1) / step->shares != task + 1) return 0;
  share_stream(streams, count, (char *)address(frame, coming->filters) + share * coming->share_step,
               min(coming->bytes, steps / PACE * LINE * count), steps);
  return 1;
}

void conv(const Conv *step, const Frame *frame, Index task) {
  const Patches *patches = &step->patches;
  const Index row_blocks = ceil_div(step->rows, step->block_rows), depth = patches->depth;
  const Index col_blocks = ceil_div(step->cols, step->block_panels * PANEL);
  const Index group = task / (row_blocks * col_blocks), block = task % (row_blocks * col_blocks);
  const Index row = (step->rows_first ? block % row_blocks : block / col_blocks) * step->block_rows;
  const Index first_col =
      (step->rows_first ? block / row_blocks : block % col_blocks) * step->block_panels * PANEL;
  const Index rows = min(step->block_rows, step->rows - row), tiles = ceil_div(rows, TILE_ROWS);
  const Index end_col = min(step->cols, first_col + step->block_panels * PANEL);
  const real *filters = address(frame, step->filters);
  filters += group * depth * whole_vectors(step->cols);

  real *sums = (real *)frame->scratch, *border = sums + step->block_rows * PANEL;
  const Index border_step = step->block_depth + LANES;
  Patch *patch = (Patch *)(border + TILE_ROWS * border_step);
  const real *x = (const real *)address(frame, patches->x.ref) + group * patches->group_step;
  const Index row_step = patches->row_step;
  if (!row_step) locate(patches, x, row, rows, patch);

  Product product;
  const int for_filters = STREAMS - step->streamed;
  const Index steps = ceil_div(end_col - first_col, PANEL) * tiles * depth;
  const Index first_fetched = row + step->lead;
  for (int i = 0; i < step->streamed; i++) {
    const Rows *array = step->streams + i;
    product.ahead[for_filters + i] =
        stream((char *)address(frame, array->ref) + first_fetched * array->row_bytes,
               rows * array->row_bytes * (first_fetched < step->rows), steps);
  }
  const int looks_beyond = fetch_opening(step, frame, task, steps, product.ahead, for_filters);
  for (Index col = first_col; col < end_col; col += PANEL) {
    const Index cols = min(PANEL, end_col - col), vectors = panel_vectors(cols);
    Index k = 0;
    do {  // Once even with no taps, which gives zeros.
      product.depth = min(step->block_depth, depth - k), product.accumulates = k > 0;
      product.b = filters + col * depth + k * vectors * LANES;
      const Index size = product.depth * vectors * LANES;
      const int is_last = k + product.depth == depth;
      const real *next = is_last && col + PANEL >= step->cols ? filters : product.b + size;
      // Tasks that take turns at a panel each fetch a part of the next.
      const Index parts = step->rows_first && depth <= step->block_depth ? row_blocks : 1;
      if (parts > 1) next += size / parts * (block % row_blocks);
      if (!looks_beyond)
        share_stream(product.ahead, for_filters, next, size / parts * sizeof(real),
                     tiles * product.depth);
      for (Index r = 0, stored = 0, height; r < rows; r += height) {
        height = tile_height(rows - r);
        Index is_inside = 1;
        if (row_step)
          UNROLLED for (Index i = 0; i < TILE_ROWS; i++)
            product.a[i] = x + (row + r + i) * row_step;
        else
          for (Index i = 0; i < height; i++) {
            is_inside &= patch[r + i].is_inside;
            product.a[i] = patch[r + i].first;
          }
        product.offsets = patches->offsets + k;
        if (!is_inside) {  // Only a tile that touches the padding is copied.
          gather(patches, patch + r, height, k, product.depth, border, border_step);
          for (Index i = 0; i < height; i++) product.a[i] = border + i * border_step;
          product.offsets = step->counting;
        }
        real *waiting = depth <= step->block_depth ? sums : sums + stored * PANEL;
        product.c = waiting + (r - stored) * PANEL;
        step->multiply(&product, height, vectors);
        if (is_last && (r + height - stored >= STORED_ROWS || r + height == rows)) {
          run_block(&step->store, frame, group * step->group_rows + row + stored,
                    r + height - stored, group * step->group_cols + col, cols, waiting, PANEL,
                    sizeof(real));
          stored = r + height;
        }
      }
      k += product.depth;
    } while (k < depth);
  }
}
