// A function with its own stack, which can pause in the middle and be resumed.
#pragma once

#include <sys/mman.h>

#include <new>

#include "sanitizer.h"

#if defined(__x86_64__) && defined(__ELF__) && !defined(EMULATOR_PORTABLE_FIBERS)

// swapcontext makes a system call on every switch. This saves only what a callee must preserve.
extern "C" void emulator_switch_stack(void** saved, void* target);
asm(R"(
  .pushsection .text
  .globl emulator_switch_stack
  .hidden emulator_switch_stack
  .type emulator_switch_stack, @function
emulator_switch_stack:
  .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
  .endr
  pop %rax
  jmp *%rax  # A ret would be mispredicted every time.
  .popsection
)");

namespace emulator {

class Registers {
 public:
  void prepare(char* stack, size_t bytes, void (*entry)()) {
    constexpr int kSavedRegisters = 6;
    // The unused word above the entry address aligns the stack as a call would have.
    void** entry_slot = reinterpret_cast<void**>(stack + bytes) - 2;
    *entry_slot = reinterpret_cast<void*>(entry);
    stack_pointer_ = entry_slot - kSavedRegisters;
  }
  void switch_to(Registers& target) {
    emulator_switch_stack(&stack_pointer_, target.stack_pointer_);
  }

 private:
  void* stack_pointer_ = nullptr;
};

}  // namespace emulator

#else

#include <ucontext.h>

namespace emulator {

class Registers {
 public:
  void prepare(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = bytes;
    context_.uc_link = nullptr;
    makecontext(&context_, entry, 0);
  }
  void switch_to(Registers& target) { swapcontext(&context_, &target.context_); }

 private:
  ucontext_t context_;
};

}  // namespace emulator

#endif

namespace emulator {

class Fiber {
 public:
  // `body` must never return.
  Fiber(void (*body)(), size_t serial) : body_(body) {
    void* mapping = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    mprotect(mapping, kGuardBytes, PROT_NONE);
    stack_ = static_cast<char*>(mapping) + kGuardBytes;
    // Stacks that all start at one page offset would fight over a few cache sets.
    registers_.prepare(stack_, kStackBytes - serial % 64 * 64, start);
  }
  Fiber(const Fiber&) = delete;
  ~Fiber() {
    allow_access(stack_, kStackBytes);
    munmap(stack_ - kGuardBytes, kGuardBytes + kStackBytes);
  }

  void resume() {
    running_ = this;
    void* token = nullptr;
    Stack own_stack{stack_, kStackBytes};
    begin_switch(&token, own_stack);
    caller_registers_.switch_to(registers_);
    end_switch(token, own_stack);
  }

  // Returns control to the caller of resume().
  static void pause() {
    void* token = nullptr;
    begin_switch(&token, caller_stack_);
    running_->registers_.switch_to(caller_registers_);
    end_switch(token, caller_stack_);
  }

 private:
  // CUDA allows a thread 512 KB of local memory. Pages that are never touched cost nothing.
  static constexpr size_t kStackBytes = 640 * 1024;
  static constexpr size_t kGuardBytes = 64 * 1024;

  static void start() {
    end_switch(nullptr, caller_stack_);
    running_->body_();
  }

  static inline Fiber* running_ = nullptr;
  static inline Registers caller_registers_;
  static inline Stack caller_stack_;

  void (*body_)();
  char* stack_;
  Registers registers_;
};

}  // namespace emulator
