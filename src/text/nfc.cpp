#include "text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace thinbit {
namespace {

using CodePoint = utf8proc_int32_t;

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

std::vector<CodePoint> decompose(std::string_view text) {
  std::vector<CodePoint> codes;
  while (!text.empty()) {
    const Utf8Char next = first_utf8_char(text);
    text.remove_prefix(next.length);
    std::array<CodePoint, 8> parts{};  // Unicode's longest has four
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        static_cast<CodePoint>(next.code_point), parts.data(), parts.size(), kOptions, nullptr);
    if (count < 0 || count > std::ssize(parts)) fail("cannot normalise the text");
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  return codes;
}

// utf8proc would do this too, but in quadratic time on a long run of marks.
void sort_marks(std::span<CodePoint> codes) {
  const auto combining_class = [](CodePoint code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto first = codes.begin(); first != codes.end();) {
    const auto last = std::ranges::find(first, codes.end(), 0, combining_class);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last == codes.end() ? last : last + 1;
  }
}

void append_composed(std::string& text, std::span<CodePoint> codes) {
  const utf8proc_ssize_t count =
      utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions);
  if (count < 0) fail("cannot normalise the text");
  for (const CodePoint code : codes.first(static_cast<std::size_t>(count))) {
    append_utf8(text, static_cast<char32_t>(code));
  }
}

}  // namespace

std::string to_nfc(std::string_view text) {
  // Text below U+0300, whose first byte is 0xCC, is already in this form.
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0xCC; })) {
    return std::string(text);
  }
  std::vector<CodePoint> codes = decompose(text);
  sort_marks(codes);

  // Some releases of utf8proc lose this vowel after a Hangul syllable. It composes with nothing, so
  // the text can be cut before it.
  constexpr CodePoint kJungseongOYae = 0x11A7;
  std::string result;
  for (auto first = codes.begin(); first != codes.end();) {
    const auto last = std::find(first + 1, codes.end(), kJungseongOYae);
    append_composed(result, {first, last});
    first = last;
  }
  return result;
}

}  // namespace thinbit
