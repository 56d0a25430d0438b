// The start of every kernel. It includes nothing, since NVRTC has few headers.

#define INLINE __device__ __forceinline__

typedef long long Index;
typedef const unsigned long long *__restrict__ Slots;  // The call's argument block: addresses.

constexpr int THREADS = 256;

INLINE float float_from_bits(unsigned bits) { return __uint_as_float(bits); }
INLINE unsigned bits_of_float(float x) { return __float_as_uint(x); }

// An address, as an entry of the argument block plus bytes.
typedef struct {
  Index slot, offset;
} Ref;

INLINE Index address(Slots slots, const Ref &ref) { return slots[ref.slot] + ref.offset; }

// float16 is stored as its bits.
#define HAS_HALF_CONVERSIONS
INLINE float from_half(unsigned short half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}
INLINE unsigned short to_half(float x) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

// A GPU has no instruction for division. Below 2^31, a multiplication and a shift do.
typedef struct {
  Index by, multiplier, shift;
} Divisor;

// Divides `number` in place, and returns the remainder.
INLINE int take_remainder(int &number, const Divisor &divisor) {
  const int before = number;
  number = (__umulhi((unsigned)before, (unsigned)divisor.multiplier) + before) >> (int)divisor.shift;
  return before - number * (int)divisor.by;
}
INLINE Index take_remainder(Index &number, const Divisor &divisor) {
  const Index before = number;
  number /= divisor.by;
  return before - number * divisor.by;
}

// Where the operands of a generated body are. Elements are numbered through nested extents.
// `Number` is `int` if their count and every offset in bytes are below 2^31.
template <class Number, int RANK, int OPERANDS>
struct Loop {
  Divisor extents[RANK];
  Ref refs[OPERANDS];
  Index steps[RANK][OPERANDS];  // In bytes.

  INLINE void locate(Slots slots, Number element, Index (&at)[OPERANDS]) const {
    Number offsets[OPERANDS] = {};
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
      const Number position = axis ? take_remainder(element, extents[axis]) : element;
#pragma unroll
      for (int i = 0; i < OPERANDS; i++) offsets[i] += position * (Number)steps[axis][i];
    }
#pragma unroll
    for (int i = 0; i < OPERANDS; i++) at[i] = address(slots, refs[i]) + offsets[i];
  }
};

// Neighbouring elements, moved up to 16 bytes at a time. A caller's array may start anywhere.
template <class T, int WIDTH>
struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Pack {
  T lanes[WIDTH];

  INLINE void load(Index at) {
    if (at % alignof(Pack) == 0) *this = *(const Pack *)at;
    else
#pragma unroll
      for (int i = 0; i < WIDTH; i++) lanes[i] = ((const T *)at)[i];
  }

  INLINE void store(Index at) const {
    if (at % alignof(Pack) == 0) *(Pack *)at = *this;
    else
#pragma unroll
      for (int i = 0; i < WIDTH; i++) ((T *)at)[i] = lanes[i];
  }
};

// Shares `count` elements among all threads of the grid, `width` neighbours to each.
#define FOR_EACH_ELEMENT(element, count, width)                                            \
  for (Index element = (blockIdx.x * (Index)THREADS + threadIdx.x) * width; element < count; \
       element += gridDim.x * (Index)THREADS * width)
