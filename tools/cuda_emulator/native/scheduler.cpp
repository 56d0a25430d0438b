// Runs a grid on one host thread: block after block, and each warp as far as the next barrier.
//
// Advancing warps in step would hide a missing barrier. Here the first warp gets as far ahead of
// the last as CUDA allows, and the descending order tries the opposite extreme.
// Not reentrant: the launcher holds a lock.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "fiber.h"
#include "interface.h"

namespace emulator {

// Mirrored in cupy/_launch.py.
struct Launch {
  const Kernel* kernel;
  void* const* arguments;
  uint3 grid, block;
  unsigned dynamic_shared_bytes;
  unsigned shared_limit;
  bool descending;
};

extern "C" {
__attribute__((visibility("default"))) Bits emulator_counts[int(Count::Kinds)];
}

namespace {

constexpr int kPoisonByte = 0xff;  // A NaN in every floating-point type.
constexpr Bits kMaxStaticSharedBytes = 48 * 1024;

enum class State { Unstarted, Ready, AtBarrier, AtWarpOperation, Exited };

struct Thread {
  uint3 index;
  int lane;
  State state;
  Fiber* fiber;
  Bits value;  // The operand while the thread waits, and the result once it is ready.
  int barrier_line;
  WarpOperation operation;
  unsigned mask;
  int source_lane;
};

class FiberPool {
 public:
  Fiber* take(void (*body)()) {
    if (idle_.empty()) return all_.emplace_back(std::make_unique<Fiber>(body, all_.size())).get();
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }
  void give_back(Fiber* fiber) { idle_.push_back(fiber); }
  void clear() {
    idle_.clear();
    all_.clear();
  }

 private:
  std::vector<std::unique_ptr<Fiber>> all_;
  std::vector<Fiber*> idle_;
};

class Scheduler;
Scheduler* active;
FiberPool fibers;

std::string to_text(uint3 index) {
  char text[48];
  std::snprintf(text, sizeof text, "(%u, %u, %u)", index.x, index.y, index.z);
  return text;
}

uint3 unflatten(Bits position, uint3 size) {
  return {unsigned(position % size.x), unsigned(position / size.x % size.y),
          unsigned(position / size.x / size.y)};
}

Bits volume(uint3 size) { return Bits(size.x) * size.y * size.z; }

class Scheduler {
 public:
  explicit Scheduler(const Launch& launch)
      : launch_(launch), context_(*launch.kernel->context), threads_(volume(launch.block)) {
    static constexpr Services services = {
        [](bool predicate, int line) { return active->wait_at_barrier(predicate, line); },
        [](WarpOperation operation, unsigned mask, Bits value, int source_lane) {
          return active->wait_at_warp_operation(operation, mask, value, source_lane);
        },
        [](void* address, Bits bytes) { active->declare_shared(address, bytes); },
        [](const char* reason) { active->trap(reason); },
        [](Count kind, int amount) { emulator_counts[int(kind)] += amount; },
    };
    active = this;
    context_.services = &services;
    context_.grid_size = launch.grid;
    context_.block_size = launch.block;
    for (size_t rank = 0; rank < threads_.size(); ++rank) {
      threads_[rank].index = unflatten(rank, launch.block);
      threads_[rank].lane = rank % kWarpSize;
    }
    allow_access(context_.dynamic_shared, kMaxSharedBytes);
    forbid_access(context_.dynamic_shared + launch.dynamic_shared_bytes,
                  kMaxSharedBytes - launch.dynamic_shared_bytes);
  }

  void run_grid() {
    const Bits blocks = volume(launch_.grid);
    for (Bits turn = 0; turn < blocks; ++turn) {
      context_.block_index = unflatten(in_order(turn, blocks), launch_.grid);
      run_block();
    }
  }

 private:
  struct Warp {
    Thread* lanes;
    int size;

    Thread* begin() const { return lanes; }
    Thread* end() const { return lanes + size; }
  };

  Bits in_order(Bits turn, Bits count) const {
    return launch_.descending ? count - 1 - turn : turn;
  }

  // ---- On the launcher's stack.

  void run_block() {
    std::memset(context_.dynamic_shared, kPoisonByte, launch_.dynamic_shared_bytes);
    std::memset(context_.has_copied, 0, sizeof context_.has_copied);
    static_shared_.clear();
    static_shared_bytes_ = 0;
    for (Thread& thread : threads_) thread.state = State::Unstarted;
    exited_ = 0;
    anyone_waited_ = false;

    const size_t warps = (threads_.size() + kWarpSize - 1) / kWarpSize;
    while (true) {
      for (size_t turn = 0; turn < warps; ++turn) {
        const size_t first = in_order(turn, warps) * kWarpSize;
        run_warp({&threads_[first], int(std::min<size_t>(kWarpSize, threads_.size() - first))});
        if (exited_ == threads_.size()) return;
      }
      release_barrier();
    }
  }

  void run_warp(Warp warp) {
    do {
      for (int turn = 0; turn < warp.size; ++turn) {
        Thread& thread = warp.lanes[in_order(turn, warp.size)];
        if (thread.state == State::Unstarted) {
          thread.fiber = fibers.take([] {
            while (true) active->run_threads();
          });
        } else if (thread.state != State::Ready) {
          continue;
        }
        select(thread);
        thread.fiber->resume();
        if (trap_reason_) fail(*current_, trap_reason_);
      }
    } while (release_warp_operations(warp));
  }

  // Returns whether any lane can go on.
  bool release_warp_operations(Warp warp) {
    bool released = false;
    const Thread* stuck = nullptr;
    for (const Thread& thread : warp) {
      if (thread.state != State::AtWarpOperation) continue;
      if (has_company(warp, thread)) {
        complete(warp, thread.operation, thread.mask);
        released = true;
      } else {
        stuck = &thread;
      }
    }
    if (stuck && !released) fail(*stuck, "a lane in the mask never reaches this warp operation");
    return released;
  }

  static bool in_mask(unsigned mask, int lane) { return mask >> lane & 1; }

  static bool has_company(Warp warp, const Thread& thread) {
    return std::all_of(warp.begin(), warp.end(), [&](const Thread& other) {
      return !in_mask(thread.mask, other.lane) || other.state == State::Exited ||
             (other.state == State::AtWarpOperation && other.operation == thread.operation &&
              other.mask == thread.mask);
    });
  }

  void complete(Warp warp, WarpOperation operation, unsigned mask) {
    Bits operands[kWarpSize];
    std::memset(operands, kPoisonByte, sizeof operands);
    unsigned present = 0, votes = 0;
    for (const Thread& thread : warp) {
      if (!in_mask(mask, thread.lane) || thread.state == State::Exited) continue;
      operands[thread.lane] = thread.value;
      present |= 1u << thread.lane;
      votes |= unsigned(thread.value != 0) << thread.lane;
    }
    for (Thread& thread : warp) {
      if (!in_mask(present, thread.lane)) continue;
      thread.state = State::Ready;
      if (operation != WarpOperation::Shuffle) {
        thread.value = votes;
        continue;
      }
      // Correct code may read from outside the mask and drop the result, so that only poisons.
      if (thread.source_lane < warp.size && in_mask(mask & ~present, thread.source_lane)) {
        fail(thread, "a shuffle reads from a lane that has exited");
      }
      thread.value = operands[thread.source_lane];
    }
  }

  void release_barrier() {
    const Thread* first = nullptr;
    Bits count = 0;
    for (const Thread& thread : threads_) {
      if (thread.state != State::AtBarrier) continue;
      if (!first) first = &thread;
      if (thread.barrier_line != first->barrier_line) {
        fail(thread, "threads wait at different barriers, on lines " +
                         std::to_string(first->barrier_line) + " and " +
                         std::to_string(thread.barrier_line));
      }
      count += thread.value;
    }
    for (Thread& thread : threads_) {
      if (thread.state != State::AtBarrier) continue;
      thread.state = State::Ready;
      thread.value = count;
    }
  }

  [[noreturn]] void fail(const Thread& thread, const std::string& reason) const {
    throw std::runtime_error(reason + ", in thread " + to_text(thread.index) + " of block " +
                             to_text(context_.block_index));
  }

  void select(Thread& thread) {
    current_ = &thread;
    context_.thread_index = thread.index;
    context_.lane = thread.lane;
  }

  // ---- On a fiber's stack.

  // Until some thread has to wait, one fiber runs thread after thread and nothing is switched.
  void run_threads() {
    Fiber* const fiber = current_->fiber;
    while (true) {
      launch_.kernel->run_thread(launch_.arguments);
      current_->state = State::Exited;
      if (++exited_ == threads_.size() || anyone_waited_) break;
      select(threads_[in_order(exited_, threads_.size())]);
      current_->fiber = fiber;
    }
    fibers.give_back(fiber);
    Fiber::pause();
  }

  Bits wait(State state, Bits operand) {
    anyone_waited_ = true;
    current_->state = state;
    current_->value = operand;
    Fiber::pause();
    return current_->value;
  }

  int wait_at_barrier(bool predicate, int line) {
    current_->barrier_line = line;
    return wait(State::AtBarrier, predicate);
  }

  Bits wait_at_warp_operation(WarpOperation operation, unsigned mask, Bits value, int source_lane) {
    if (!in_mask(mask, current_->lane)) trap("a warp operation's mask leaves out its caller");
    current_->operation = operation;
    current_->mask = mask;
    current_->source_lane = source_lane;
    return wait(State::AtWarpOperation, value);
  }

  // Poisons a variable the first time the block meets it. What the last block left there could
  // otherwise stand in for a write that has not happened yet.
  void declare_shared(void* address, Bits bytes) {
    if (std::count(static_shared_.begin(), static_shared_.end(), address)) return;
    static_shared_.push_back(address);
    static_shared_bytes_ += bytes;
    if (static_shared_bytes_ > kMaxStaticSharedBytes ||
        static_shared_bytes_ + launch_.dynamic_shared_bytes > launch_.shared_limit) {
      trap("the block uses too much shared memory");
    }
    std::memset(address, kPoisonByte, bytes);
  }

  // An exception cannot leave a fiber, so run_warp throws it, and this fiber never runs again.
  void trap(const char* reason) {
    trap_reason_ = reason;
    Fiber::pause();
  }

  const Launch& launch_;
  Context& context_;
  std::vector<Thread> threads_;
  Thread* current_ = nullptr;
  size_t exited_ = 0;
  bool anyone_waited_ = false;
  std::vector<void*> static_shared_;
  Bits static_shared_bytes_ = 0;
  const char* trap_reason_ = nullptr;
};

}  // namespace

// Returns null, or a description of the fault that lasts until the next launch.
extern "C" __attribute__((visibility("default"))) const char* emulator_launch(
    const Launch* launch) {
  static std::string fault;
  try {
    Scheduler(*launch).run_grid();
    return nullptr;
  } catch (const std::exception& error) {
    fibers.clear();  // Some are in the middle of the kernel.
    fault = error.what();
    return fault.c_str();
  }
}

}  // namespace emulator
