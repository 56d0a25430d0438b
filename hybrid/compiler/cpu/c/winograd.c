// 3x3 convolution in Winograd's domain: transform tiles of the input, make one matrix product
// over channels for each point of a tile, and transform back.
//
// With small filters a task does all three for a block of tiles, which stay in its cache. With
// large ones all tiles are transformed first, so that each panel is streamed from memory once.

typedef struct {
  Image x;  // Channels are adjacent, and fill at least one vector.
  Window window;
  Ref filters;      // [panel][point][channel][the panel's width]
  Ref transformed;  // [block][point][tile][channel], if `is_shared`
  Multiply multiply;
  Loop store;
  Index m, channels, cols, tiles, block_tiles, block_panels, is_shared;
  Index tile_step, point_step;  // In a transformed block.
  const Index *counting;
  const real *zeros;  // As many as there are channels.
} Winograd;

typedef struct {
  Index sample, top, left;
} Tile;

INLINE Tile tile_at(const Winograd *step, const int m, Index number) {
  const Index down = ceil_div(step->window.positions[1], m),
              across = ceil_div(step->window.positions[2], m);
  return (Tile){number / across / down, number / across % down * m, number % across * m};
}

INLINE void transform_tile(const Winograd *step, const int m, const real *x, Index number,
                           real *to) {
  const int side = m + 2;
  const Tile tile = tile_at(step, m, number);
  const Window *w = &step->window;
  const real *pixels[LARGEST_SIDE][LARGEST_SIDE];
  for (int i = 0; i < side; i++)
    for (int j = 0; j < side; j++) {
      const Index row = tile.top - w->pad[1] + i, col = tile.left - w->pad[2] + j;
      const int is_inside = row >= 0 && row < w->extents[1] && col >= 0 && col < w->extents[2];
      const Index offset =
          tile.sample * step->x.batch_step + row * step->x.steps[1] + col * step->x.steps[2];
      pixels[i][j] = is_inside ? x + offset : step->zeros;
    }
  const Index channels = step->channels, point_step = step->point_step;
  for (Index next = 0; next < channels; next += LANES) {
    const Index c = min(next, channels - LANES);  // The last vector may overlap the one before.
    Vector half[LARGEST_SIDE][LARGEST_SIDE], line[LARGEST_SIDE];
    UNROLLED for (int j = 0; j < side; j++) {
      UNROLLED for (int i = 0; i < side; i++) line[i] = load(pixels[i][j] + c);
      transform_input(m, line, &half[0][j], LARGEST_SIDE);
    }
    real *point = to + c;
    UNROLLED for (int i = 0; i < side; i++) {
      transform_input(m, half[i], line, 1);
      UNROLLED for (int j = 0; j < side; j++, point += point_step) store(point, line[j]);
    }
  }
}

static void transform_tiles(const Winograd *step, const Frame *frame, Index first, Index count,
                            real *to) {
  const real *x = address(frame, step->x.ref);
  for (Index tile = first; tile < first + count; tile++, to += step->tile_step)
    step->m == 4 ? transform_tile(step, 4, x, tile, to) : transform_tile(step, 2, x, tile, to);
}

static real *shared_block(const Winograd *step, const Frame *frame, Index block) {
  return (real *)address(frame, step->transformed) +
         block * (step->m + 2) * (step->m + 2) * step->point_step;
}

void winograd_transform(const Winograd *step, const Frame *frame, Index tile) {
  real *block = shared_block(step, frame, tile / step->block_tiles);
  transform_tiles(step, frame, tile, 1, block + tile % step->block_tiles * step->tile_step);
}

INLINE void finish_tile(const Winograd *step, const Frame *frame, const int m, Index number,
                        const real *sums, Index point_step, Index col, Index cols) {
  const int side = m + 2;
  Vector pixels[4][4][TILE_VECTORS] __attribute__((aligned(sizeof(Vector))));
  for (Index v = 0; v < panel_vectors(cols); v++) {
    Vector half[4][LARGEST_SIDE], line[LARGEST_SIDE];
    UNROLLED for (int j = 0; j < side; j++) {
      UNROLLED for (int i = 0; i < side; i++)
        line[i] = load(sums + (i * side + j) * point_step + v * LANES);
      transform_output(m, line, &half[0][j], LARGEST_SIDE);
    }
    UNROLLED for (int i = 0; i < m; i++)
      transform_output(m, half[i], &pixels[i][0][v], TILE_VECTORS);
  }
  const Tile tile = tile_at(step, m, number);
  const Index height = step->window.positions[1], width = step->window.positions[2];
  for (Index i = 0; i < min(m, height - tile.top); i++)
    run_block(&step->store, frame, (tile.sample * height + tile.top + i) * width + tile.left,
              min(m, width - tile.left), col, cols, pixels[i], PANEL, sizeof(real));
}

void winograd(const Winograd *step, const Frame *frame, Index task) {
  const Index blocks = ceil_div(step->tiles, step->block_tiles), block = task % blocks;
  const Index first = block * step->block_tiles,
              tiles = min(step->block_tiles, step->tiles - first);
  const Index first_col = task / blocks * step->block_panels * PANEL;
  const Index end_col = min(step->cols, first_col + step->block_panels * PANEL);
  const Index points = (step->m + 2) * (step->m + 2), sums_step = step->block_tiles * PANEL + LANES;
  real *sums = (real *)frame->scratch, *inputs = sums + points * sums_step;
  if (step->is_shared) inputs = shared_block(step, frame, block);
  else transform_tiles(step, frame, first, tiles, inputs);

  for (Index col = first_col; col < end_col; col += PANEL) {
    const Index cols = min(PANEL, end_col - col), vectors = panel_vectors(cols);
    Product product = {.offsets = step->counting, .depth = step->channels};
    product.b = (const real *)address(frame, step->filters) + col * points * step->channels;
    for (Index point = 0; point < points; point++, product.b += step->channels * vectors * LANES)
      for (Index r = 0, number = 0; r < tiles; r += TILE_ROWS, number++) {
        for (Index i = 0; i < TILE_ROWS; i++)
          product.a[i] = inputs + point * step->point_step + (r + i) * step->tile_step;
        product.c = sums + point * sums_step + r * PANEL;
        product.ahead = share_of_next(product.b, product.depth, vectors, number);
        step->multiply(&product, min(TILE_ROWS, tiles - r), vectors);
      }
    for (Index r = 0; r < tiles; r++)
      if (step->m == 4)
        finish_tile(step, frame, 4, first + r, sums + r * PANEL, sums_step, col, cols);
      else finish_tile(step, frame, 2, first + r, sums + r * PANEL, sums_step, col, cols);
  }
}
