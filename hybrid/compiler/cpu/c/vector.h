// What the heavy templates share. The build defines REAL, VECTOR_BYTES, LANES (elements to a
// vector) and the register tile: TILE_ROWS rows of TILE_VECTORS vectors.

typedef REAL real;
typedef real Vector
    __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real)), may_alias));

// Filters are packed in panels of this many output channels. The last is rounded up to vectors.
enum { PANEL = TILE_VECTORS * LANES };

#define UNROLLED _Pragma("GCC unroll 32")

INLINE Vector load(const real *from) { return *(const Vector *)from; }
INLINE void store(real *to, Vector values) { *(Vector *)to = values; }

// GCC would rather load a vector again for each use, which makes loads the limit on x86.
INLINE Vector in_register(Vector values) {
#if defined(__AVX512F__) || (defined(__AVX2__) && VECTOR_BYTES <= 32)  // Else it fits none.
  __asm__("" : "+v"(values));
#endif
  return values;
}

INLINE Index panel_vectors(Index cols) { return ceil_div(min(cols, PANEL), LANES); }

INLINE Index whole_vectors(Index cols) { return ceil_div(cols, LANES) * LANES; }

static __attribute__((noinline, unused)) void copy_few(real *to, const real *from, Index count) {
  for (Index i = 0; i < count; i++) to[i] = from[i];
}

// The first `count` lanes. The others hold anything: reading on within a page cannot fault.
INLINE Vector load_up_to(const real *from, Index count) {
#ifndef __SANITIZE_ADDRESS__
  if ((uintptr_t)from % 4096 <= 4096 - sizeof(Vector)) return load(from);
#endif
  if (count >= LANES) return load(from);
  real values[LANES] = {0};
  copy_few(values, from, count);
  return load(values);
}

// The same with zeros in the others, for lanes that go into a sum: they might be NaN.
INLINE Vector load_padded(const real *from, Index count) {
  Vector places;
  UNROLLED for (int i = 0; i < LANES; i++) places[i] = i;
  const __auto_type is_inside = places < (real)count;
  return (Vector)((__typeof__(is_inside))load_up_to(from, count) & is_inside);
}

// Where a vector is known to be whole, the compiler drops the test.
INLINE Vector load_part(const real *from, const int is_whole, Index count) {
  return is_whole ? load(from) : load_up_to(from, count);
}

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

// An array that is read or written in the order of a result's rows.
typedef struct {
  Ref ref;
  Index row_bytes;
} Rows;

// An array of (batch, channel, depth, height, width). Steps count elements.
typedef struct {
  Ref ref;
  Index batch_step, channel_step, steps[3];
} Image;
