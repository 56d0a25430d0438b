// Transposing in registers. The build defines LOW_HALVES and HIGH_HALVES: the lanes of two vectors
// that make their first halves, or their second, alternate.

#ifdef __clang__
#define SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
typedef __typeof__(_Generic((real)0, float: 0, default: 0LL)) Lanes
    __attribute__((vector_size(sizeof(Vector))));
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (Lanes){lanes})
#endif

INLINE void transpose(Vector rows[LANES]) {
  UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    Vector next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      next[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], LOW_HALVES);
      next[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], HIGH_HALVES);
    }
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
  }
}

// to[c * rows + r] = from[r * step + c]. It reads whole vectors, and may write one past the end.
INLINE void interleave(const real *from, Index step, const int rows, Index cols, real *to) {
  if (rows > LANES) {
    for (Index c = 0; c < cols; c++)
      UNROLLED for (int r = 0; r < rows; r++) *(volatile real *)to++ = from[r * step + c];
    return;
  }
  for (Index c = 0; c < cols; c += LANES) {
    Vector block[LANES];
    UNROLLED for (int r = 0; r < LANES; r++) block[r] = load(from + (r < rows ? r : 0) * step + c);
    transpose(block);
    UNROLLED for (int i = 0; i < LANES; i++) store(to + (c + i) * rows, block[i]);
  }
}
