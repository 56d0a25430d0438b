// What the heavy templates share. The build defines REAL, LANES (elements to a vector) and the
// register tile: TILE_ROWS rows of TILE_VECTORS vectors.

typedef REAL real;
typedef real Vector
    __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real)), may_alias));

// Filters are packed in panels of this many output channels. The last is rounded up to vectors.
enum { PANEL = TILE_VECTORS * LANES };

#define UNROLLED _Pragma("GCC unroll 8")

INLINE Vector load(const real *from) { return *(const Vector *)from; }
INLINE void store(real *to, Vector values) { *(Vector *)to = values; }
INLINE Index panel_vectors(Index cols) { return ceil_div(min(cols, PANEL), LANES); }

INLINE void copy_run(real *to, const real *from, Index count) {
  if (count < LANES) {
    for (Index i = 0; i < count; i++) *(volatile real *)(to + i) = from[i];  // Not worth a call.
    return;
  }
  for (Index i = 0; i < count - LANES; i += LANES) {
    Vector values = load(from + i);
    __asm__("" : : "r"(to));  // Keeps the loop from becoming a call to memcpy.
    store(to + i, values);
  }
  store(to + count - LANES, load(from + count - LANES));
}

// Along each axis, tap t of position o is at o * stride - pad + t * dilate, if that is in extents.
typedef struct {
  Index extents[3], positions[3], size[3], stride[3], dilate[3], pad[3];
} Window;

// An array of (batch, channel, depth, height, width). Steps count elements.
typedef struct {
  Ref ref;
  Index batch_step, channel_step, steps[3];
} Image;

// One step of the register-tiled product: c += a @ b, for up to TILE_ROWS rows.
typedef struct {
  const real *a[TILE_ROWS];  // Element k of a row is at offsets[k], which spares most packing.
  const Index *offsets;
  const real *b;  // `depth` rows of a panel.
  real *c;        // PANEL elements to the row.
  Index depth, accumulates;
  const char *ahead;  // Each of `depth` cache lines from here is fetched for later.
} Product;

typedef void (*Multiply)(const Product *product, Index rows, Index vectors);

// What the `tile`th product over one block of filters fetches of the next block.
INLINE const char *share_of_next(const real *block, Index depth, Index vectors, Index tile) {
  const Index bytes = depth * vectors * sizeof(Vector), start = tile * depth * 64;
  return (const char *)block + (start < bytes ? bytes + start : 0);
}
