// The interface of the register-tiled product.

// Zen 4 takes two cycles over a 512-bit vector. Older compilers call both it and Zen 5 znver3.
#if defined(__AVX512F__) && !defined(__AVX512VP2INTERSECT__) && \
    (defined(__znver3__) || defined(__znver4__))
#define HALF_RATE 1
#else
#define HALF_RATE 0
#endif

enum {
  LINE = 64,
  STREAMS = 3,
  // Steps of depth between prefetches, so that they come some 24 cycles apart.
  PACE = HALF_RATE ? 1 : sizeof(real) * PANEL >= 256 ? 2 : 256 / (sizeof(real) * PANEL),
};

// Memory that products fetch for later, a little at a time, while their own is in the cache.
typedef struct {
  const char *at;
  Index step;
} Stream;

// These bytes, or as many as can be, spread over products whose depths add up to `steps`.
INLINE Stream stream(const void *at, Index bytes, Index steps) {
  return (Stream){at, min(LINE, ceil_div(max(bytes, 0) * PACE, max(steps, 1)))};
}

INLINE Stream idle_stream(const void *cached) { return (Stream){cached, 0}; }

// The same over the first `count` streams, for what one alone would fetch too slowly.
INLINE void share_stream(Stream *streams, int count, const void *at, Index bytes, Index steps) {
  for (int i = 0; i < count; i++)
    streams[i] = stream((const char *)at + bytes / count * i, bytes / count, steps);
}

// c += a @ b, for up to TILE_ROWS rows.
typedef struct {
  const real *a[TILE_ROWS];  // Element k of a row is at offsets[k], which spares most packing.
  const Index *offsets;
  const real *b;  // `depth` rows of a panel.
  real *c;        // PANEL elements to the row.
  Index depth, accumulates;
  Stream ahead[STREAMS];  // Each product moves them on.
} Product;

typedef void (*Multiply)(Product *product, Index rows, Index vectors);

// The height of the next tile. A tile of one or two rows would wait for its loads.
INLINE Index tile_height(Index rows_left) {
  if (rows_left >= 2 * TILE_ROWS) return TILE_ROWS;
  return rows_left > TILE_ROWS ? (rows_left + 1) / 2 : rows_left;
}

// The product for any number of evenly spaced rows.
INLINE void multiply_rows(Multiply multiply, Product *product, const real *a, Index a_step,
                          Index rows, Index vectors) {
  for (Index height; rows > 0; rows -= height, a += height * a_step) {
    height = tile_height(rows);
    UNROLLED for (Index i = 0; i < TILE_ROWS; i++) product->a[i] = a + i * a_step;
    multiply(product, height, vectors);
    product->c += height * PANEL;
  }
}
