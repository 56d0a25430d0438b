// What a compiled module and the scheduler know of each other.
//
// The scheduler is built once and reached through function pointers, so a module links against
// nothing of ours and includes no standard header. That is what keeps its build short.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

using Bits = unsigned long long;

constexpr int kWarpSize = 32;
constexpr unsigned kMaxSharedBytes = 163 * 1024;

enum class WarpOperation { Shuffle, Vote, Sync };
enum class Count { GlobalBytes, GlobalSectors, SharedAccesses, BankConflicts, Kinds };

struct Services {
  // Returns how many threads arrived with a true predicate.
  int (*block_barrier)(bool predicate, int line);
  Bits (*warp_operation)(WarpOperation, unsigned mask, Bits value, int source_lane);
  void (*declare_shared)(void* address, Bits bytes);
  void (*trap)(const char* reason);
  void (*count)(Count, int amount);
};

// One per module. The scheduler rewrites it whenever another thread is about to run.
struct Context {
  uint3 thread_index, block_index, block_size, grid_size;
  int lane;
  const Services* services;
  bool has_copied[1024];  // Whether each thread of this block has used cp.async.
  alignas(128) char dynamic_shared[kMaxSharedBytes];
};

// Parameter and Kernel are mirrored in cupy/_library.py.
struct Parameter {
  unsigned bytes;
  char kind;  // 'f' for floating point, 'i' for integers and pointers, 's' for anything else.
};

struct Kernel {
  const Parameter* parameters;
  unsigned parameter_count;
  unsigned max_threads;
  void (*run_thread)(void* const* arguments);
  Context* context;
};

}  // namespace emulator
