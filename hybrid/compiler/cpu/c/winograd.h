// Winograd's minimal filtering for 3x3 filters, F(m, 3) with m = 2 or 4. A tile of m x m outputs
// takes (m + 2)^2 products instead of 9 m^2. Each transform below is along one axis.
//
// F(4, 3) evaluates at 0, +-A, +-B and infinity. With A * B near 1 it rounds several times
// better than with the usual 1 and 2, and both are exact in binary.
#define A ((real)0.625)
#define B ((real)1.5)
#define AT_A (1 / (2 * A * A * (A * A - B * B)))
#define AT_B (1 / (2 * B * B * (B * B - A * A)))

enum { LARGEST_SIDE = 6 };

INLINE void transform_filter(const int m, const Vector g[3], Vector *out, const int step) {
  if (m == 2) {
    out[0] = g[0];
    out[step] = (g[0] + g[2] + g[1]) * (real)0.5;
    out[2 * step] = (g[0] + g[2] - g[1]) * (real)0.5;
    out[3 * step] = g[2];
    return;
  }
  const Vector even_a = g[0] + A * A * g[2], even_b = g[0] + B * B * g[2];
  out[0] = g[0] * (1 / (A * A * B * B));
  out[step] = (even_a + A * g[1]) * AT_A;
  out[2 * step] = (even_a - A * g[1]) * AT_A;
  out[3 * step] = (even_b + B * g[1]) * AT_B;
  out[4 * step] = (even_b - B * g[1]) * AT_B;
  out[5 * step] = g[2];
}

INLINE void transform_input(const int m, const Vector *d, Vector *out, const Index step) {
  if (m == 2) {
    out[0] = d[0] - d[2];
    out[step] = d[1] + d[2];
    out[2 * step] = d[2] - d[1];
    out[3 * step] = d[3] - d[1];
    return;
  }
  const Vector even_a = d[4] - B * B * d[2], odd_a = d[3] - B * B * d[1];
  const Vector even_b = d[4] - A * A * d[2], odd_b = d[3] - A * A * d[1];
  out[0] = d[4] - (A * A + B * B) * d[2] + A * A * B * B * d[0];
  out[step] = even_a + A * odd_a;
  out[2 * step] = even_a - A * odd_a;
  out[3 * step] = even_b + B * odd_b;
  out[4 * step] = even_b - B * odd_b;
  out[5 * step] = d[5] - (A * A + B * B) * d[3] + A * A * B * B * d[1];
}

INLINE void transform_output(const int m, const Vector *s, Vector *out, const int step) {
  if (m == 2) {
    out[0] = s[0] + s[1] + s[2];
    out[step] = s[1] - s[2] + s[3];
    return;
  }
  const Vector even_a = s[1] + s[2], odd_a = s[1] - s[2], even_b = s[3] + s[4], odd_b = s[3] - s[4];
  out[0] = s[0] + even_a + even_b;
  out[step] = A * odd_a + B * odd_b;
  out[2 * step] = A * A * even_a + B * B * even_b;
  out[3 * step] = s[5] + A * A * A * odd_a + B * B * B * odd_b;
}

// The transposes of two of those, which the filter gradient needs.

INLINE void spread_output(const int m, const Vector *y, Vector *out, const Index step) {
  out[0] = y[0];
  out[(m + 1) * step] = y[m - 1];
  if (m == 2) {
    out[step] = y[0] + y[1];
    out[2 * step] = y[0] - y[1];
    return;
  }
  const Vector even_a = y[0] + A * A * y[2], odd_a = y[1] + A * A * y[3];
  const Vector even_b = y[0] + B * B * y[2], odd_b = y[1] + B * B * y[3];
  out[step] = even_a + A * odd_a;
  out[2 * step] = even_a - A * odd_a;
  out[3 * step] = even_b + B * odd_b;
  out[4 * step] = even_b - B * odd_b;
}

INLINE void collect_filter(const int m, const Vector *s, Vector *g, const int step) {
  const Vector even_a = s[1] + s[2], odd_a = s[1] - s[2];
  if (m == 2) {
    g[0] = s[0] + even_a * (real)0.5;
    g[step] = odd_a * (real)0.5;
    g[2 * step] = s[3] + even_a * (real)0.5;
    return;
  }
  const Vector even_b = s[3] + s[4], odd_b = s[3] - s[4];
  g[0] = s[0] * (1 / (A * A * B * B)) + even_a * AT_A + even_b * AT_B;
  g[step] = odd_a * (A * AT_A) + odd_b * (B * AT_B);
  g[2 * step] = s[5] + even_a * (A * A * AT_A) + even_b * (B * B * AT_B);
}
