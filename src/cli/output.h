#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

// Results go to standard output, and everything about them to standard error.

namespace thinbit::cli {

/// Writes at once, and fails if it cannot.
void write_result(std::string_view text);
/// Never fails: there would be nowhere to say so.
void write_status(std::string_view text) noexcept;
void write_error(std::string_view message) noexcept;

template <class... Args>
void print(fmt::format_string<Args...> format, Args&&... args) {
  write_result(fmt::format(format, std::forward<Args>(args)...));
}

/// One line on standard error.
template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  write_status(fmt::format(format, std::forward<Args>(args)...) + '\n');
}

/// One line of a two-column report.
void print_field(std::string_view name, std::string_view value);

template <class Numbers>
void print_json_array(const Numbers& numbers) {
  std::string text;
  for (const auto number : numbers) text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
  print("[{}]\n", text);
}

}  // namespace thinbit::cli
