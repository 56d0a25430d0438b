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

// float16 by integer arithmetic, which every processor has and compilers vectorise.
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
