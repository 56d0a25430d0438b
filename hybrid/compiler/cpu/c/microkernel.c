// The register-tiled core under matmul, direct and Winograd convolution, and both gradients.

typedef Vector Sums[TILE_ROWS][TILE_VECTORS];

// With 16 registers nearly all taken, GCC moves sums between them, and for some tiles spills them.
INLINE Vector add_product(Vector sum, real x, Vector filter) {
#if defined(__FMA__) && VECTOR_BYTES == 32
  const Vector each = x - (Vector){0};
  if (sizeof(real) == 4) __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(each), "x"(filter));
  else __asm__("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(each), "x"(filter));
  return sum;
#else
  return sum + x * filter;
#endif
}

// One step of depth.
INLINE void add_outer_product(Sums sums, const real *const *a, Index offset, const real *b,
                              const int rows, const int vectors) {
  Vector filters[TILE_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) filters[v] = load(b + v * LANES);
  UNROLLED for (int r = 0; r < rows; r++) {
    const real x = a[r][offset];
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = add_product(sums[r][v], x, filters[v]);
  }
}

INLINE void multiply_tile(Product *product, const int rows, const int vectors) {
  Sums sums;
  const real *a[TILE_ROWS], *b = product->b;
  const Index *offsets = product->offsets, *end = offsets + product->depth;
  const char *ahead[STREAMS];
  UNROLLED for (int i = 0; i < STREAMS; i++) ahead[i] = product->ahead[i].at;
  UNROLLED for (int r = 0; r < rows; r++) {
    a[r] = product->a[r];
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
  }
  for (Index odd = product->depth % PACE; odd > 0; odd--, b += vectors * LANES)
    add_outer_product(sums, a, *offsets++, b, rows, vectors);
  for (; offsets < end; offsets += PACE, b += PACE * vectors * LANES) {
    UNROLLED for (int i = 0; i < STREAMS; i++) {
      __builtin_prefetch(ahead[i], 0, 2);
      ahead[i] += *(volatile Index *)&product->ahead[i].step;  // No register is left for it.
    }
    UNROLLED for (int k = 0; k < PACE; k++)
      add_outer_product(sums, a, offsets[k], b + k * vectors * LANES, rows, vectors);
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
