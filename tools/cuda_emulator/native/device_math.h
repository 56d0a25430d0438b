// CUDA's mathematical functions and bit intrinsics, on top of the host's C library.
//
// <cmath> is slow to parse, and would accept what NVRTC refuses: INFINITY, exp(1), fmax(1.f, 2.).
#pragma once

#define EMULATOR_UNARY(name)                \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;  \
  inline float name(float x) { return name##f(x); }
#define EMULATOR_BINARY(name)                      \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }

EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan)
EMULATOR_UNARY(asin) EMULATOR_UNARY(acos) EMULATOR_UNARY(atan)
EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh)
EMULATOR_UNARY(asinh) EMULATOR_UNARY(acosh) EMULATOR_UNARY(atanh)
EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(exp10) EMULATOR_UNARY(expm1)
EMULATOR_UNARY(log) EMULATOR_UNARY(log2) EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p)
EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(fabs)
EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc)
EMULATOR_UNARY(round) EMULATOR_UNARY(rint) EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(erf) EMULATOR_UNARY(erfc) EMULATOR_UNARY(tgamma) EMULATOR_UNARY(lgamma)
EMULATOR_BINARY(pow) EMULATOR_BINARY(atan2) EMULATOR_BINARY(hypot)
EMULATOR_BINARY(fmod) EMULATOR_BINARY(remainder) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax)
EMULATOR_BINARY(copysign) EMULATOR_BINARY(nextafter)

extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

extern "C" float ldexpf(float, int) noexcept;
extern "C" double ldexp(double, int) noexcept;
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }

inline float pow(float x, int exponent) { return powf(x, exponent); }
inline double pow(double x, int exponent) { return pow(x, double(exponent)); }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }

#define EMULATOR_FLOATING(T)                                       \
  inline T rsqrt(T x) { return 1 / sqrt(x); }                      \
  inline T abs(T x) { return fabs(x); }                            \
  inline T min(T x, T y) { return fmin(x, y); }                    \
  inline T max(T x, T y) { return fmax(x, y); }                    \
  inline bool isnan(T x) { return __builtin_isnan(x); }            \
  inline bool isinf(T x) { return __builtin_isinf(x); }            \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }      \
  inline bool signbit(T x) { return __builtin_signbit(x); }
EMULATOR_FLOATING(float)
EMULATOR_FLOATING(double)

#define EMULATOR_EXTREMES(T)                       \
  inline T min(T x, T y) { return x < y ? x : y; } \
  inline T max(T x, T y) { return x > y ? x : y; }
// CUDA mixes signs, and float with double, but not integer widths: min(1, 2ll) is ambiguous.
#define EMULATOR_MIXED_EXTREMES(Common, Other)                        \
  inline Common min(Common x, Other y) { return min(x, (Common)y); }  \
  inline Common min(Other x, Common y) { return min((Common)x, y); }  \
  inline Common max(Common x, Other y) { return max(x, (Common)y); }  \
  inline Common max(Other x, Common y) { return max((Common)x, y); }
#define EMULATOR_INTEGER(T)                    \
  inline T abs(T x) { return x < 0 ? -x : x; } \
  EMULATOR_EXTREMES(T)                         \
  EMULATOR_EXTREMES(unsigned T)                \
  EMULATOR_MIXED_EXTREMES(unsigned T, T)
EMULATOR_INTEGER(int)
EMULATOR_INTEGER(long)
EMULATOR_INTEGER(long long)
EMULATOR_MIXED_EXTREMES(double, float)

inline long long llabs(long long x) { return abs(x); }

// The fast, approximate forms are as exact here as the ordinary ones.
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}
