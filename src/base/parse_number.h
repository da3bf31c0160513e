#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace thinbit {

/// The decimal number that all of `text` spells, if there is one and `Number` can hold it.
template <class Number>
[[nodiscard]] std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace thinbit
