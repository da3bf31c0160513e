// What every function of the C API does on the way in and on the way out.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

#include "thinbit/status.hpp"

namespace thinbit::api {

/// Within a catch block: keeps the exception's message for thinbit_last_error, and gives its
/// status. An Exception has its own, and any other is THINBIT_FAILED or THINBIT_OUT_OF_MEMORY.
thinbit_status report_current_exception() noexcept;

/// The body of a C function, which no exception leaves.
template <class Body>
thinbit_status guard(Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return THINBIT_OK;
  } catch (...) {
    return report_current_exception();
  }
}

/// Fails with THINBIT_INVALID_ARGUMENT.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw Exception(THINBIT_INVALID_ARGUMENT, fmt::format(message, std::forward<Args>(args)...));
}

/// What an argument points to. Refuses a null one by name.
template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return *pointer;
}

void copy_options(const void* given, std::size_t given_size, void* options, std::size_t size,
                  std::size_t first_size, std::string_view name);

/// Reads a struct that may come from older or newer headers; a null one is all zeros. Such a struct
/// starts with `size_t size`, ends without padding, and grows only at its end, by fields whose
/// default is zero. `first_size` is its size when it was first released.
template <class Options>
Options read_options(const Options* given, std::string_view name,
                     std::size_t first_size = sizeof(Options)) {
  static_assert(std::is_trivially_copyable_v<Options> && offsetof(Options, size) == 0);
  Options options{};
  if (given != nullptr)
    copy_options(given, given->size, &options, sizeof options, first_size, name);
  options.size = sizeof options;
  return options;
}

}  // namespace thinbit::api
