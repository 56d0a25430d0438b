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

// Where the operands of a generated body are. Elements are numbered through nested extents.
template <int RANK, int OPERANDS>
struct Loop {
  Index extents[RANK];
  Ref refs[OPERANDS];
  Index steps[RANK][OPERANDS];  // In bytes.

  INLINE void locate(Slots slots, Index element, Index (&at)[OPERANDS]) const {
#pragma unroll
    for (int i = 0; i < OPERANDS; i++) at[i] = address(slots, refs[i]);
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
      const Index position = axis ? element % extents[axis] : element;
      if (axis) element /= extents[axis];
#pragma unroll
      for (int i = 0; i < OPERANDS; i++) at[i] += position * steps[axis][i];
    }
  }
};

// Shares `count` elements among all threads of the grid.
#define FOR_EACH_ELEMENT(element, count)                                           \
  for (Index element = blockIdx.x * (Index)THREADS + threadIdx.x; element < count; \
       element += gridDim.x * (Index)THREADS)
