// Scalar functions for generated code, valid as C and as CUDA.
// The back end defines INLINE, float_from_bits and bits_of_float.

INLINE float infinity(void) { return float_from_bits(0x7f800000u); }

// Division by zero gives zero, and the one quotient that overflows wraps: neither may trap.
INLINE long long divide_integers(long long a, long long b) {
  return b == 0 ? 0 : b == -1 ? (long long)(0 - (unsigned long long)a) : a / b;
}

// Remainders have the sign of the divisor, as in Python.
INLINE long long modulo_integers(long long a, long long b) {
  const long long rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE float modulof(float a, float b) {
  const float rest = b == 0 ? 0 : fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE double modulo(double a, double b) {
  const double rest = b == 0 ? 0 : fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// The SplitMix64 generator's output at step `counter` from state `key`.
INLINE long long mix_bits(unsigned long long key, unsigned long long counter) {
  unsigned long long z = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
  return (long long)(z ^ (z >> 31));
}

// Draws by rejection, step by step as in core/primitives/variates.py.
INLINE double open_uniform(double seed, int step) {
  const unsigned long long word = mix_bits((long long)seed, step);
  return ((double)(word >> 12) + 0.5) * 0x1p-52;
}

INLINE double gamma_variate(double seed, double alpha) {
  if (!(alpha > 0 && alpha < infinity())) return alpha >= 0 ? alpha : float_from_bits(0x7fc00000u);
  const double d = (alpha < 1 ? alpha + 1 : alpha) - 1.0 / 3;
  for (int step = 1;; step += 3) {
    const double x = sqrt(-2 * log(open_uniform(seed, step))) *
                     cos(6.283185307179586 * open_uniform(seed, step + 1));
    const double root = 1 + x / sqrt(9 * d), v = root * root * root;
    if (log(open_uniform(seed, step + 2)) < x * x / 2 + d * (1 - v + log(v)))
      return alpha < 1 ? d * v * pow(open_uniform(seed, 0), 1 / alpha) : d * v;
  }
}

INLINE double poisson_variate(double seed, double rate) {
  if (!(rate > 0 && rate < infinity())) return rate >= 0 ? rate : float_from_bits(0x7fc00000u);
  if (rate < 10) {
    double k = 0, left = open_uniform(seed, 0), term = exp(-rate);
    while (left > term && k < 100) k += 1, left -= term, term = term * rate / k;
    return k;
  }
  const double b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b;
  for (int step = 0;; step += 2) {
    const double u = open_uniform(seed, step) - 0.5, v = open_uniform(seed, step + 1);
    const double edge = 0.5 - fabs(u), k = floor((2 * a / edge + b) * u + rate + 0.43);
    if (edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    const double height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b));
    if (k >= 0 && height <= k * log(rate) - rate - lgamma(k + 1)) return k;
  }
}

// bfloat16 is the upper half of a float32. Being signed sets its type apart from float16's.
INLINE float from_bfloat(short half) { return float_from_bits((unsigned)half << 16); }

INLINE short to_bfloat(float x) {
  const unsigned bits = bits_of_float(x), rounded = bits + 0x7fffu + (bits >> 16 & 1);
  return (short)((x != x ? bits | 0x400000u : rounded) >> 16);
}

// float16 by integer arithmetic, which every processor has and compilers vectorise.
#ifndef HAS_HALF_CONVERSIONS
INLINE float from_half(unsigned half) {
  const unsigned magnitude = half & 0x7fffu;
  const unsigned bias = magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u;
  const unsigned subnormal = bits_of_float((float)(int)magnitude * 0x1p-24f);
  const unsigned bits = magnitude < 0x400u ? subnormal : (magnitude << 13) + bias;
  return float_from_bits(bits | (half & 0x8000u) << 16);
}

INLINE unsigned short to_half(float x) {
  const unsigned bits = bits_of_float(x), magnitude = bits & 0x7fffffffu;
  // Adding a half leaves a subnormal's digits, correctly rounded, in the lowest bits.
  const unsigned subnormal = bits_of_float(float_from_bits(magnitude) + 0.5f) - 0x3f000000u;
  const unsigned normal = (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
  const unsigned beyond = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  const unsigned finite = magnitude < 0x38800000u ? subnormal : normal;
  return (unsigned short)((magnitude >= 0x47800000u ? beyond : finite) | (bits >> 16 & 0x8000u));
}
#endif
