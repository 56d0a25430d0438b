// The part of CUDA C++ that is not C++: qualifiers, indices, synchronisation and atomics.
// __shared__ is the exception. It needs more than a macro, so cupy/_translate.py rewrites it.
#pragma once

#include "device_math.h"
#include "entry.h"

// Protected, so that a kernel named like a C library function is still the one that runs.
#define __global__ __attribute__((visibility("protected")))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A barrier is a call here, and a host compiler may keep restricted data in registers across one.
#define __restrict__
#define NULL 0
#define assert(condition) ((condition) ? void() : emulator::trap("assertion failed: " #condition))

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;

extern "C" int printf(const char* format, ...);
extern "C" void* memcpy(void* target, const void* source, size_t bytes) noexcept;
extern "C" void* memset(void* target, int value, size_t bytes) noexcept;

static constexpr const uint3& threadIdx = emulator::context.thread_index;
static constexpr const uint3& blockIdx = emulator::context.block_index;
static constexpr const uint3& blockDim = emulator::context.block_size;
static constexpr const uint3& gridDim = emulator::context.grid_size;
static const int warpSize = emulator::kWarpSize;

// The alignment is CUDA's, so that the sanitizer reports a load that a GPU would fault on.
#define EMULATOR_VECTORS(name, T)                                                   \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

template <class T>
T __ldg(const T* address) { return *address; }
template <class T>
T __ldcg(const T* address) { return *address; }

namespace emulator {

inline void trap(const char* reason) { context.services->trap(reason); }

// Unary plus widens small integers, as CUDA's overloads do, and refuses structures.
template <class T>
auto shuffle(unsigned mask, T operand, int source_lane) {
  auto value = +operand;
  Bits bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = context.services->warp_operation(WarpOperation::Shuffle, mask, bits, source_lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A shuffle splits the warp into segments of `width` lanes. This is the caller's first lane.
inline int segment_start(int width) {
  if (width < 1 || width > kWarpSize || (width & (width - 1)) != 0) {
    trap("a shuffle's width must be a power of two, at most 32");
  }
  return context.lane & -width;
}

}  // namespace emulator

inline void __trap() { emulator::trap("the kernel called __trap()"); }

inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::context.services->block_barrier(predicate, line);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return __syncthreads_count(predicate, line) != 0;
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return !__syncthreads_or(!predicate, line);
}
inline void __syncthreads(int line = __builtin_LINE()) { __syncthreads_count(0, line); }

inline void __syncwarp(unsigned mask = ~0u) {
  emulator::context.services->warp_operation(emulator::WarpOperation::Sync, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::context.services->warp_operation(
      emulator::WarpOperation::Vote, mask, predicate != 0, 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }

template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::segment_start(width) + (source & (width - 1)));
}
template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int lane = emulator::context.lane, source = lane - int(delta % warpSize);
  return emulator::shuffle(mask, value, source >= emulator::segment_start(width) ? source : lane);
}
template <class T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int lane = emulator::context.lane, source = lane + int(delta % warpSize);
  const int end = emulator::segment_start(width) + width;
  return emulator::shuffle(mask, value, source < end ? source : lane);
}
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flipped_bits, int width = warpSize) {
  const int lane = emulator::context.lane, source = lane ^ (flipped_bits & (warpSize - 1));
  const int end = emulator::segment_start(width) + width;
  return emulator::shuffle(mask, value, source < end ? source : lane);
}

// Only one thread runs at a time, so plain accesses are atomic and already in order.
inline void __threadfence() {}
inline void __threadfence_block() {}

#define EMULATOR_ATOMIC(name, T, updated) \
  inline T name(T* address, T value) {    \
    const T old = *address;               \
    *address = updated;                   \
    return old;                           \
  }
#define EMULATOR_INTEGER_ATOMICS(T)                             \
  EMULATOR_ATOMIC(atomicAdd, T, emulator::Bits(old) + value)    \
  EMULATOR_ATOMIC(atomicExch, T, value)                         \
  EMULATOR_ATOMIC(atomicMin, T, min(old, value))                \
  EMULATOR_ATOMIC(atomicMax, T, max(old, value))                \
  EMULATOR_ATOMIC(atomicAnd, T, old & value)                    \
  EMULATOR_ATOMIC(atomicOr, T, old | value)                     \
  EMULATOR_ATOMIC(atomicXor, T, old ^ value)                    \
  inline T atomicCAS(T* address, T expected, T value) {         \
    return atomicExch(address, *address == expected ? value : *address); \
  }
EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
// CUDA has these two for signed 64-bit integers, but no atomicAdd.
EMULATOR_ATOMIC(atomicMin, long long, min(old, value))
EMULATOR_ATOMIC(atomicMax, long long, max(old, value))
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)
