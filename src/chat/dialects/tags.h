#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace thinbit {

/// The most bytes that are held back to learn a tool's name, a key or a message's header.
inline constexpr std::size_t kMaxLabelBytes = 1024;

[[nodiscard]] inline bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Whether `text`, which is not empty, is one of `tags` or the start of one.
[[nodiscard]] inline bool starts_tag(std::span<const std::string_view> tags,
                                     std::string_view text) {
  return std::ranges::any_of(tags, [&](std::string_view tag) { return tag.starts_with(text); });
}

[[nodiscard]] inline bool is_tag(std::span<const std::string_view> tags, std::string_view text) {
  return std::ranges::find(tags, text) != tags.end();
}

// The word in angle or square brackets that `text` ends or starts with, white space aside. Empty if
// there is none.
[[nodiscard]] std::string last_tag(std::string_view text);
[[nodiscard]] std::string first_tag(std::string_view text);

/// The tag that closes <name> or [name].
[[nodiscard]] std::string closing_tag(std::string tag);

[[nodiscard]] std::string without_spaces(std::string text);

/// Reads a label, such as a tool's name, that stands on one line between two fixed texts.
class LabelReader {
 public:
  /// Both texts must outlive this. Only `before` may be empty.
  LabelReader(std::string_view before, std::string_view after) : before_(before), after_(after) {}

  /// Returns false if the text can no longer be such a label.
  bool push(char byte);
  [[nodiscard]] bool has_ended() const { return text_.ends_with(after_); }
  /// Once it has ended, the label without white space around it.
  [[nodiscard]] std::string label() const;

 private:
  std::string_view before_;
  std::string_view after_;
  std::size_t matched_ = 0;  ///< bytes of before_ that have come
  std::string text_;
};

}  // namespace thinbit
