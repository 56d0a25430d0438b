// The start of every generated body. These functions of floats are free of branches and calls, so
// that loops over them become vector code. They are right to a few units in the last place.

#include <math.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

typedef long long Index;

INLINE float float_from_bits(unsigned bits) {
  return (union {
           unsigned bits;
           float x;
         }){bits}
      .x;
}
INLINE unsigned bits_of_float(float x) {
  return (union {
           float x;
           unsigned bits;
         }){x}
      .bits;
}

// Bodies are built without contraction, so that they round as NumPy does. Polynomials ask for it.
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

// (exp(r) - 1) / r, by a minimax polynomial for |r| up to ln(2) / 2.
INLINE float growth_rate(float r) {
  float series = MULTIPLY_ADD(r, 1.38825097e-3f, 8.36658012e-3f);
  series = MULTIPLY_ADD(r, series, 4.16672006e-2f);
  series = MULTIPLY_ADD(r, series, 0.166665435f);
  series = MULTIPLY_ADD(r, series, 0.49999997f);
  return MULTIPLY_ADD(r, series, 1.0f);
}

// Adding it rounds to an integer, which is then in the lowest bits.
#define ROUNDER 0x1.8p23f

// exp(x) = 2 exp(r) * 2^(n - 1), with n = round(x / ln 2), since 2^n alone may overflow where the
// result does not. Kernels flush denormals, and results under 1.7e-38 go with them.
INLINE float vector_exp(float x) {
  const float shifted = MULTIPLY_ADD(x, 1.44269504f, ROUNDER + 126), n = shifted - (ROUNDER + 126);
  const float r = MULTIPLY_ADD(n, -0x1.7f7d1cp-20f, MULTIPLY_ADD(n, -0x1.62e4p-1f, x));
  const float power = float_from_bits(bits_of_float(shifted) << 23);
  const float ordinary = MULTIPLY_ADD(r + r, growth_rate(r), 2.0f) * power;
  const float not_small = x > 89 ? INFINITY : ordinary;
  return x < -87 ? 0 : not_small;
}

// log(m * 2^n) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
INLINE float vector_log(float x) {
  const int n = (int)(bits_of_float(x) - 0x3f3504f3u) >> 23;
  const float m = float_from_bits(bits_of_float(x) - ((unsigned)n << 23));
  const float s = (m - 1) / (m + 1), square = s * s;
  float series = MULTIPLY_ADD(square, 2.0f / 9, 2.0f / 7);
  series = MULTIPLY_ADD(square, series, 2.0f / 5);
  series = MULTIPLY_ADD(square, series, 2.0f / 3);
  const float ordinary =
      MULTIPLY_ADD((float)n, 0.693147181f, s * MULTIPLY_ADD(square, series, 2.0f));
  const float not_positive = x == 0 ? -INFINITY : NAN, large = x < INFINITY ? ordinary : x;
  return x > 0 ? large : not_positive;
}

// tanh |x| = e / (e + 2), where e = exp(2 |x|) - 1 is summed so that nothing cancels near zero.
INLINE float vector_tanh(float x) {
  const float twice = 2 * fabsf(x), shifted = MULTIPLY_ADD(twice, 1.44269504f, ROUNDER + 127);
  const float r = MULTIPLY_ADD(shifted - (ROUNDER + 127), -0.693147181f, twice);
  const float power = float_from_bits(bits_of_float(shifted) << 23);
  const float e = MULTIPLY_ADD(r * power, growth_rate(r), power - 1), ordinary = e / (e + 2);
  return copysignf(twice > 20 ? 1 : ordinary, x);
}

// The second factor makes up for the rounding of 1 + x.
INLINE float vector_log1p(float x) {
  const float sum = 1 + x, corrected = vector_log(sum) * (x / (sum - 1));
  return (sum == 1) | (x == INFINITY) ? x : corrected;
}

// Chebyshev interpolants: of erf(x) / x in x^2 up to 1, and then of log(erfc(x)) up to 4.
INLINE float vector_erf(float x) {
  const float square = x * x, magnitude = fabsf(x), beyond = magnitude > 4 ? 3 : magnitude - 1;
  float near = MULTIPLY_ADD(square, 7.87587487e-5f, -8.0168643e-4f);
  near = MULTIPLY_ADD(square, near, 5.18908724e-3f);
  near = MULTIPLY_ADD(square, near, -2.68542115e-2f);
  near = MULTIPLY_ADD(square, near, 0.112835944f);
  near = MULTIPLY_ADD(square, near, -0.37612626f);
  near = MULTIPLY_ADD(square, near, 1.12837911f);
  float far = MULTIPLY_ADD(beyond, -1.32723617e-5f, 2.24030489e-4f);
  far = MULTIPLY_ADD(beyond, far, -1.80944882e-3f);
  far = MULTIPLY_ADD(beyond, far, 9.7325379e-3f);
  far = MULTIPLY_ADD(beyond, far, -4.13113348e-2f);
  far = MULTIPLY_ADD(beyond, far, -0.843204141f);
  far = MULTIPLY_ADD(beyond, far, -2.63895345f);
  far = MULTIPLY_ADD(beyond, far, -1.8496058f);
  const float large = copysignf(1 - vector_exp(far), x);
  return magnitude >= 1 ? large : x * near;
}

INLINE float vector_expm1(float x) {
  float series = MULTIPLY_ADD(x, 1.0f / 40320, 1.0f / 5040);
  series = MULTIPLY_ADD(x, series, 1.0f / 720);
  series = MULTIPLY_ADD(x, series, 1.0f / 120);
  series = MULTIPLY_ADD(x, series, 1.0f / 24);
  series = MULTIPLY_ADD(x, series, 1.0f / 6);
  series = MULTIPLY_ADD(x, series, 0.5f);
  const float small = MULTIPLY_ADD(x * x, series, x), large = vector_exp(x) - 1;
  return x * x < 0.25f ? small : large;
}

// sin(x + turns * pi / 2). 2 / pi comes 28 bits at a time, so that each product with a float is
// exact, and whole turns can be dropped from it however large x is.
INLINE double within_a_turn(double quarters) { return quarters - 4 * __builtin_rint(quarters / 4); }
INLINE float turned_sine(float x, int turns) {
  double quarters = within_a_turn(x * 0xa2f9836p-28);
  quarters += within_a_turn(x * 0xe4e4415p-56);
  quarters += within_a_turn(x * 0x29fc275p-84);
  quarters += within_a_turn(x * 0x7d1f534p-112);
  quarters += within_a_turn(x * 0xddc0db6p-140);
  quarters += within_a_turn(x * 0x295993cp-168);
  quarters += within_a_turn(x * 0x439041fp-196);
  const double nearest = __builtin_rint(quarters);
  const float r = (quarters - nearest) * 1.5707963267948966, square = r * r;
  float sine = MULTIPLY_ADD(square, 1.0f / 362880, -1.0f / 5040);
  sine = MULTIPLY_ADD(square, sine, 1.0f / 120);
  sine = MULTIPLY_ADD(square * r, MULTIPLY_ADD(square, sine, -1.0f / 6), r);
  float cosine = MULTIPLY_ADD(square, 1.0f / 40320, -1.0f / 720);
  cosine = MULTIPLY_ADD(square, cosine, 1.0f / 24);
  cosine = MULTIPLY_ADD(square, MULTIPLY_ADD(square, cosine, -0.5f), 1.0f);
  const unsigned quadrant = bits_of_float((float)nearest + ROUNDER) + turns;
  return float_from_bits(bits_of_float(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
}

#define sinf(x) turned_sine(x, 0)
#define cosf(x) turned_sine(x, 1)
#define expm1f vector_expm1
#define erff vector_erf
#define log1pf vector_log1p
#define expf vector_exp
#define logf vector_log
#define tanhf vector_tanh
