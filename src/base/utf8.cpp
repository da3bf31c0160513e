#include "base/utf8.h"

namespace thinbit {

Utf8Char first_utf8_char(std::string_view bytes) {
  using enum Utf8Char::Status;
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1, 0};

  std::size_t length = 2;
  if (lead >= 0xE0) length = lead >= 0xF0 ? 4 : 3;

  // The second byte's range is what rules out overlong forms, surrogates and values too large.
  unsigned lowest = 0x80;
  unsigned highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;
  if (lead == 0xED) highest = 0x9F;
  if (lead == 0xF0) lowest = 0x90;
  if (lead == 0xF4) highest = 0x8F;

  char32_t code_point = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {kCutShort, i, 0};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < lowest || byte > highest) return {kInvalid, i, 0};
    code_point = (code_point << 6) | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {kValid, length, code_point};
}

std::optional<std::size_t> find_invalid_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const Utf8Char next = first_utf8_char(bytes.substr(at));
    if (next.status != Utf8Char::Status::kValid) return at;
    at += next.length;
  }
  return std::nullopt;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  int trailing = 1;
  if (code_point >= 0x800) trailing = code_point >= 0x10000 ? 3 : 2;
  text += static_cast<char>((0xFF80U >> trailing) | (code_point >> (6 * trailing)));
  while (trailing-- > 0) {
    text += static_cast<char>(0x80U | ((code_point >> (6 * trailing)) & 0x3FU));
  }
}

}  // namespace thinbit
