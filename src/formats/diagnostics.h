#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

// What the readers of model files share to explain a bad one.

namespace thinbit {

/// Calls `action`, and puts "`place`: " before the message of any Error that it throws.
template <class Action>
decltype(auto) within(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

/// Text from a file, cut short and with escapes for whatever could upset a terminal.
std::string printable(std::string_view text, std::size_t max_bytes = 80);

/// Returns the name of a key or tensor if it is short plain text, and so fit for any message.
std::string_view checked_name(std::string_view name, std::string_view what);

/// Returns `count` if it is within the limit.
std::size_t checked_count(std::uint64_t count, std::size_t limit, std::string_view what);

/// Fails if the file is what a failed download leaves: nothing, a Git LFS pointer or a web page.
void reject_placeholder(std::span<const std::byte> file);

/// Fails, with both sizes, unless they are equal.
void check_file_size(std::uint64_t actual, std::uint64_t expected);

}  // namespace thinbit
