// 3x3 convolution in Winograd's domain, with tiles of M x M outputs: transform tiles of the input,
// make one matrix product over channels for each point of a tile, and transform back.
//
// With small filters a task does all three for a block of tiles, which stay in its cache. With
// large ones all tiles are transformed first, so that each panel is streamed from memory once.
// Filters that would not repay keeping in Winograd's domain are transformed as they are needed.

enum { SIDE = M + 2, POINTS = SIDE * SIDE };

typedef struct {
  Tiles inputs;
  Index positions[2];
  Ref filters;  // [panel][point][channel][width], or if `is_plain` [panel][channel][tap][width]
  Multiply multiply;
  Loop store;
  Index cols, tiles, block_tiles, block_panels, is_shared, is_plain;
  const Index *counting;
} Winograd;

DEFINE_TRANSFORM(transform_inputs, 1)

static real *shared_block(const Winograd *step, const Frame *frame, Index block) {
  const Tiles *inputs = &step->inputs;
  return (real *)address(frame, inputs->shared) +
         block * ceil_div(inputs->channels, inputs->width) * block_step(inputs);
}

void winograd_transform(const Winograd *step, const Frame *frame, Index tile) {
  transform_inputs(&step->inputs, frame, tile, 1, 0, step->inputs.channels,
                   shared_block(step, frame, tile / step->block_tiles), tile % step->block_tiles);
}

// The points of one row of the transformed filters, as [point][channel][width].
INLINE void transform_filter_row(const int row, const real *from, Index channels, Index width,
                                 real *to) {
  const Index point_step = channels * width + LANES;
  for (; channels > 0; channels--, from += 8 * width)
    for (Index v = 0; v < width; v += LANES, from += LANES, to += LANES) {
      Vector half[3], line[LARGEST_SIDE];
      UNROLLED for (int j = 0; j < 3; j++) {
        Vector column[3];
        UNROLLED for (int i = 0; i < 3; i++) column[i] = load(from + (3 * i + j) * width);
        transform_filter(M, column, line, 1);
        half[j] = line[row];
      }
      transform_filter(M, half, line, 1);
      UNROLLED for (int j = 0; j < SIDE; j++) store(to + j * point_step, line[j]);
    }
}

// Every point's product, for one panel and the block of channels that starts at `channel`.
static void multiply_points(const Winograd *step, const real *inputs, Index tiles, Index col,
                            const real *panel, Index channel, real *sums, real *row_filters) {
  const Tiles *x = &step->inputs;
  const Index vectors = panel_vectors(step->cols - col), width = vectors * LANES;
  const Index depth = min(x->width, x->channels - channel), size = depth * width;
  const Index steps = ceil_div(tiles, TILE_ROWS) * depth, a_step = tile_step(x, channel);
  Product product = {.offsets = step->counting, .depth = depth, .accumulates = channel > 0};
  if (step->is_plain) {
    panel += 9 * channel * width;
    share_stream(product.ahead, 2, panel + 9 * size, 9 * size * sizeof(real), POINTS * steps);
  }
  for (Index point = 0; point < POINTS; point++, inputs += x->point_step) {
    if (step->is_plain) {
      UNROLLED for (int row = 0; row < SIDE; row++)
        if (point == row * SIDE) transform_filter_row(row, panel, depth, width, row_filters);
      product.b = row_filters + point % SIDE * (size + LANES);
    } else {
      product.b = panel + point * size;
      share_stream(product.ahead, 2, product.b + size, size * sizeof(real), steps);
    }
    product.ahead[2] = stream(inputs + x->point_step, tiles * a_step * sizeof(real), steps);
    product.c = sums + point * (step->block_tiles * PANEL + LANES);
    multiply_rows(step->multiply, &product, inputs, a_step, tiles, vectors);
  }
}

static void finish_tile(const Winograd *step, const Frame *frame, Tile tile, const real *sums,
                        Index col) {
  const Index point_step = step->block_tiles * PANEL + LANES, cols = min(PANEL, step->cols - col);
  Vector pixels[M][M][TILE_VECTORS] __attribute__((aligned(sizeof(Vector))));
  for (Index v = 0; v < panel_vectors(cols); v++) {
    Vector half[M][LARGEST_SIDE], line[LARGEST_SIDE];
    UNROLLED for (int j = 0; j < SIDE; j++) {
      UNROLLED for (int i = 0; i < SIDE; i++)
        line[i] = load(sums + (i * SIDE + j) * point_step + v * LANES);
      transform_output(M, line, &half[0][j], LARGEST_SIDE);
    }
    UNROLLED for (int i = 0; i < M; i++)
      transform_output(M, half[i], &pixels[i][0][v], TILE_VECTORS);
  }
  const Index height = step->positions[0], width = step->positions[1];
  const Index *dilate = step->inputs.dilate, left = step->inputs.lefts[tile.col];
  const Index run = dilate[1] == 1 ? min(M, width - left) : 1;  // Of adjacent pixels.
  for (Index i = 0, y = step->inputs.tops[tile.row]; i < M && y < height; i++, y += dilate[0])
    for (Index j = 0, x = left; j < M && x < width; j += run, x += run * dilate[1])
      run_block(&step->store, frame, (tile.sample * height + y) * width + x, run, col, cols,
                pixels[i][j], PANEL, sizeof(real));
}

void winograd(const Winograd *step, const Frame *frame, Index task) {
  const Tiles *x = &step->inputs;
  const Index blocks = ceil_div(step->tiles, step->block_tiles), block = task % blocks;
  const Index first = block * step->block_tiles;
  const Index tiles = min(step->block_tiles, step->tiles - first);
  const Index first_col = task / blocks * step->block_panels * PANEL;
  const Index end_col = min(step->cols, first_col + step->block_panels * PANEL);
  real *sums = (real *)frame->scratch;
  real *row_filters = sums + POINTS * (step->block_tiles * PANEL + LANES);
  real *inputs = row_filters + step->is_plain * SIDE * (x->width * PANEL + LANES);
  if (step->is_shared) inputs = shared_block(step, frame, block);
  else transform_inputs(x, frame, first, tiles, 0, x->channels, inputs, 0);

  for (Index col = first_col; col < end_col; col += PANEL) {
    const real *panel = address(frame, step->filters);
    panel += col * (step->is_plain ? 9 : POINTS) * x->channels;
    for (Index c = 0; c < x->channels; c += x->width)
      multiply_points(step, inputs + c / x->width * block_step(x), tiles, col, panel, c, sums,
                      row_filters);
    Tile tile = tile_at(x, first);
    for (Index r = 0; r < tiles; r++, tile = tile_after(x, tile))
      finish_tile(step, frame, tile, sums + r * PANEL, col);
  }
}
