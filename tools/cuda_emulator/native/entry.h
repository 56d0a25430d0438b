// Gives every kernel one calling convention, and tells the launcher what its parameters are.
#pragma once

#include "interface.h"

namespace emulator {

static Context context;

template <class T>
constexpr char kKind = __is_class(T) || __is_union(T) ? 's' : 'i';
template <>
constexpr char kKind<float> = 'f';
template <>
constexpr char kKind<double> = 'f';

template <unsigned... Values>
struct Indices {};
template <unsigned Count, unsigned... Values>
struct IndicesBelow : IndicesBelow<Count - 1, Count - 1, Values...> {};
template <unsigned... Values>
struct IndicesBelow<0, Values...> : Indices<Values...> {};

template <auto Function>
struct Entry;

template <class... Types, void (*Function)(Types...)>
struct Entry<Function> {
  // The spare element keeps the array legal for a kernel with no parameters.
  static constexpr Parameter parameters[] = {{sizeof(Types), kKind<Types>}..., {}};

  template <unsigned... Positions>
  static void call(void* const* arguments, Indices<Positions...>) {
    Function(*static_cast<Types*>(arguments[Positions])...);
  }

  static void run_thread(void* const* arguments) {
    call(arguments, IndicesBelow<sizeof...(Types)>{});
  }

  // Takes the arguments of __launch_bounds__. Those after the first only steer register use.
  static constexpr Kernel describe(unsigned max_threads = 1024, unsigned = 0) {
    return {parameters, sizeof...(Types), max_threads, run_thread, &context};
  }
};

inline bool declare_shared(const volatile void* address, Bits bytes) {
  // A declaration outside any function gets here when the module loads, with no block running.
  if (context.services) context.services->declare_shared(const_cast<void*>(address), bytes);
  return true;
}

}  // namespace emulator
