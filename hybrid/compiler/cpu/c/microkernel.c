// The register-tiled core under matmul, direct and Winograd convolution, and both gradients.

INLINE void multiply_tile(Product *product, const int rows, const int vectors) {
  Vector sums[TILE_ROWS][TILE_VECTORS];
  const real *a[TILE_ROWS], *b = product->b;
  const Index *offsets = product->offsets, *end = offsets + product->depth;
  const char *ahead[STREAMS];
  UNROLLED for (int i = 0; i < STREAMS; i++) ahead[i] = product->ahead[i].at;
  UNROLLED for (int r = 0; r < rows; r++) {
    a[r] = product->a[r];
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
  }
  while (offsets < end) {
    UNROLLED for (int i = 0; i < STREAMS; i++) {
      __builtin_prefetch(ahead[i], 0, 2);
      ahead[i] += *(volatile Index *)&product->ahead[i].step;  // No register is left for it.
    }
    UNROLLED for (int k = 0; k < PACE; k++) {
      const Index offset = *offsets++;
      Vector filters[TILE_VECTORS];
      UNROLLED for (int v = 0; v < vectors; v++) filters[v] = load(b + v * LANES);
      UNROLLED for (int r = 0; r < rows; r++) {
        const real x = a[r][offset];
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += x * filters[v];
      }
      b += vectors * LANES;
      if (offsets == end) break;
    }
  }
  UNROLLED for (int i = 0; i < STREAMS; i++) product->ahead[i].at = ahead[i];
  real *c = product->c;
  // Adding the earlier blocks last keeps long sums accurate.
  if (product->accumulates)
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += load(c + r * PANEL + v * LANES);
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < vectors; v++) store(c + r * PANEL + v * LANES, sums[r][v]);
}

// A copy of the loop for each size of tile, so that all its sums are in registers.
#define TILE(rows, vectors)                                                                  \
  case rows * 8 + vectors:                                                                   \
    if (rows <= TILE_ROWS && vectors <= TILE_VECTORS) multiply_tile(product, rows, vectors); \
    break;
#define TILES(rows) TILE(rows, 1) TILE(rows, 2) TILE(rows, 3) TILE(rows, 4)

void multiply(Product *product, Index rows, Index vectors) {
  switch (rows * 8 + vectors) { TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6) }
}
