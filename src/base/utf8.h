#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace thinbit {

/// What some bytes begin with.
struct Utf8Char {
  enum class Status : std::uint8_t { kValid, kCutShort, kInvalid };

  Status status;
  /// At least 1. Unless valid, the bytes that one U+FFFD replaces (Unicode's "maximal subpart").
  std::size_t length;
  char32_t code_point;
};

/// `bytes` must not be empty. Overlong forms, surrogates and values past U+10FFFF are invalid.
[[nodiscard]] Utf8Char first_utf8_char(std::string_view bytes);

/// The offset of the first byte that is not part of a whole, valid character.
[[nodiscard]] std::optional<std::size_t> find_invalid_utf8(std::string_view bytes);

void append_utf8(std::string& text, char32_t code_point);

}  // namespace thinbit
