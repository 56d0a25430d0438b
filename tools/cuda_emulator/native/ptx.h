// The PTX instructions that cupy/_translate.py knows. Each takes its operands in PTX's order.
#pragma once

#include "device.h"

inline size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const char*>(pointer) - emulator::context.dynamic_shared;
}

namespace emulator::ptx {

constexpr int kMaxThreads = 1024, kMaxCopies = 64, kBanks = 32, kSectorBytes = 32;

inline int rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

inline char* shared_at(unsigned address, unsigned bytes) {
  if (address % bytes) trap("a shared address is not a multiple of its access's size");
  if (address + bytes > kMaxSharedBytes) trap("a shared address is out of range");
  return context.dynamic_shared + address;
}

// Shows every lane what all 32 gave. No lane gets two exchanges ahead, so two places do.
template <class T>
const T* exchange(const T& given) {
  static T places[2][kMaxThreads];
  static bool turns[kMaxThreads];
  const int turn = turns[rank()] = !turns[rank()];
  places[turn][rank()] = given;
  if (__ballot_sync(~0u, 1) != ~0u) trap("a whole warp must reach this instruction");
  return &places[turn][rank() - context.lane];
}

// ---- Counting, if CUDA_EMULATOR_COUNT is set. It needs whole warps to access memory together.

// Shared memory serves 128 bytes at once, unless two different words lie in one bank.
inline void count_shared(unsigned address, int bytes) {
#ifdef EMULATOR_COUNT
  const unsigned* addresses = exchange(address);
  const int together = kBanks * 4 / bytes;
  if (context.lane % together) return;
  int turns = 0;
  for (int i = context.lane; i < context.lane + together; ++i) {
    int rivals = 1;
    for (int j = context.lane; j < i; ++j) {
      bool is_new = addresses[j] != addresses[i];
      for (int k = context.lane; k < j; ++k) is_new &= addresses[k] != addresses[j];
      rivals += is_new && addresses[j] % (kBanks * 4) == addresses[i] % (kBanks * 4);
    }
    turns = max(turns, rivals);
  }
  context.services->count(Count::SharedAccesses, 1);
  context.services->count(Count::BankConflicts, turns - 1);
#endif
}

inline void count_global(Bits address, int bytes) {
#ifdef EMULATOR_COUNT
  const Bits* sectors = exchange(bytes ? address / kSectorBytes : 0);
  bool is_new = bytes != 0;
  for (int i = 0; i < context.lane; ++i) is_new &= sectors[i] != sectors[context.lane];
  context.services->count(Count::GlobalBytes, bytes);
  context.services->count(Count::GlobalSectors, is_new);
#endif
}

// ---- Conversions.

inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline float from_bfloat(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }
inline float as_tf32(unsigned bits) { return __uint_as_float(bits & 0xffffe000u); }

inline void cvt_f32_f16(float& to, unsigned short from) { to = from_half(from); }
inline void cvt_rn_f16_f32(unsigned short& to, float from) {
  to = __builtin_bit_cast(unsigned short, static_cast<_Float16>(from));
}
inline void cvt_rna_tf32_f32(unsigned& to, float from) {
  to = (__float_as_uint(from) + (isfinite(from) ? 0x1000u : 0)) & 0xffffe000u;
}

// ---- Asynchronous copies. The destination is poisoned at once, and filled only by the wait.

struct Copies {
  struct {
    char* to;
    const void* from;
    int bytes, group;
  } pending[kMaxCopies];
  int first, end, groups;
};
inline Copies copies[kMaxThreads];

inline void cp_async_cg_shared_global(unsigned address, const void* from, int size, int bytes) {
  if (size != 16 || bytes < 0 || bytes > size) trap("cp.async.cg copies 16 bytes, or fewer");
  if (reinterpret_cast<Bits>(from) % size) trap("cp.async reads from a misaligned address");
  count_shared(address, size);
  count_global(reinterpret_cast<Bits>(from), bytes);
  Copies& own = copies[rank()];
  if (!context.has_copied[rank()]) own.first = own.end = own.groups = 0;
  context.has_copied[rank()] = true;
  if (own.end - own.first == kMaxCopies) trap("too many copies are in flight");
  char* to = static_cast<char*>(memset(shared_at(address, size), 0xff, size));
  own.pending[own.end++ % kMaxCopies] = {to, from, bytes, own.groups};
}

inline void cp_async_commit_group() { ++copies[rank()].groups; }

inline void cp_async_wait_group(int newest_left) {
  Copies& own = copies[rank()];
  for (; context.has_copied[rank()] && own.first < own.end; ++own.first) {
    const auto& copy = own.pending[own.first % kMaxCopies];
    if (copy.group >= own.groups - newest_left) break;
    memset(copy.to, 0, 16);
    if (copy.bytes) memcpy(copy.to, copy.from, copy.bytes);
  }
}

// ---- Loading fragments.

inline void ld_shared_b32(unsigned& to, unsigned address) {
  count_shared(address, 4);
  memcpy(&to, shared_at(address, 4), 4);
}

// Lanes 8j to 8j + 7 give the rows of matrix j. A lane gets two neighbours in one row, or column.
inline void load_matrices(bool transposed, unsigned* const (&to)[4], unsigned address) {
  struct Row {
    unsigned short elements[8];
  } own;
  count_shared(address, sizeof own);
  memcpy(&own, shared_at(address, sizeof own), sizeof own);
  const Row* rows = exchange(own);
  const int line = context.lane / 4, pair = context.lane % 4 * 2;
  for (int j = 0; j < 4; ++j, rows += 8) {
    const auto at = [&](int i) { return transposed ? rows[i].elements[line] : rows[line].elements[i]; };
    *to[j] = at(pair) | unsigned(at(pair + 1)) << 16;
  }
}

inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                     unsigned& d, unsigned address) {
  load_matrices(false, {&a, &b, &c, &d}, address);
}
inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                           unsigned& d, unsigned address) {
  load_matrices(true, {&a, &b, &c, &d}, address);
}

// ---- Tensor cores. Lane 4g + t holds rows g and g + 8 of A, column g of B, and of the depth,
// the t-th register's worth in each half.

template <int PER_REGISTER, auto widen>
void multiply(float* const (&sums)[4], const unsigned (&registers)[6], const float (&before)[4]) {
  struct Fragments {
    float values[6][PER_REGISTER];  // Four registers of A, then two of B.
  } own;
  for (int r = 0; r < 6; ++r)
    for (int i = 0; i < PER_REGISTER; ++i)
      own.values[r][i] = widen(registers[r] >> 16 * i);
  const Fragments* lanes = exchange(own);
  for (int result = 0; result < 4; ++result) {
    const Fragments* row = lanes + context.lane / 4 * 4;
    const Fragments* column = lanes + (context.lane % 4 * 2 + result % 2) * 4;
    float sum = before[result];
    for (int half = 0; half < 2; ++half)
      for (int t = 0; t < 4; ++t)
        for (int i = 0; i < PER_REGISTER; ++i)
          sum += row[t].values[2 * half + result / 2][i] * column[t].values[4 + half][i];
    *sums[result] = sum;
  }
}

#define EMULATOR_MMA(name, ...)                                                                 \
  inline void name(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1,        \
                   unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1,      \
                   float c2, float c3) {                                                        \
    multiply<__VA_ARGS__>({&d0, &d1, &d2, &d3}, {a0, a1, a2, a3, b0, b1}, {c0, c1, c2, c3});    \
  }
EMULATOR_MMA(mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32, 2, from_half)
EMULATOR_MMA(mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32, 2, from_bfloat)
EMULATOR_MMA(mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32, 1, as_tf32)

}  // namespace emulator::ptx
