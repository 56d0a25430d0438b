// What AddressSanitizer must be told about stacks and memory that it did not allocate.
#pragma once

#include <cstddef>

#ifdef EMULATOR_SANITIZE
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

namespace emulator {

struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

#ifdef EMULATOR_SANITIZE

inline void forbid_access(void* start, size_t bytes) { __asan_poison_memory_region(start, bytes); }
inline void allow_access(void* start, size_t bytes) { __asan_unpoison_memory_region(start, bytes); }
inline void begin_switch(void** token, const Stack& target) {
  __sanitizer_start_switch_fiber(token, target.bottom, target.bytes);
}
inline void end_switch(void* token, Stack& origin) {
  __sanitizer_finish_switch_fiber(token, &origin.bottom, &origin.bytes);
}

#else

inline void forbid_access(void*, size_t) {}
inline void allow_access(void*, size_t) {}
inline void begin_switch(void**, const Stack&) {}
inline void end_switch(void*, Stack&) {}

#endif

}  // namespace emulator
