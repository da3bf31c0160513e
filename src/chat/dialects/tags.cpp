#include "chat/dialects/tags.h"

#include "base/ascii.h"

namespace thinbit {
namespace {

std::string checked_tag(std::string_view tag) {
  constexpr std::size_t kMaxTagBytes = 64;
  const bool is_word = tag.size() > 2 && tag.size() <= kMaxTagBytes &&
                       tag.find_first_of(" \t\r\n\"{}") == std::string_view::npos;
  return std::string(is_word ? tag : "");
}

}  // namespace

std::string last_tag(std::string_view text) {
  text = trim_spaces(text);
  if (!text.ends_with('>') && !text.ends_with(']')) return "";
  const std::size_t start = text.rfind(text.ends_with('>') ? '<' : '[');
  return start == std::string_view::npos ? "" : checked_tag(text.substr(start));
}

std::string first_tag(std::string_view text) {
  text = trim_spaces(text);
  if (!text.starts_with('<') && !text.starts_with('[')) return "";
  const std::size_t end = text.find(text.starts_with('<') ? '>' : ']');
  return end == std::string_view::npos ? "" : checked_tag(text.substr(0, end + 1));
}

std::string closing_tag(std::string tag) {
  if (!tag.empty()) tag.insert(tag.begin() + 1, '/');
  return tag;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char byte) { return is_one_of(byte, kSpaces); });
  return text;
}

bool LabelReader::push(char byte) {
  if (matched_ < before_.size()) {
    if (matched_ == 0 && is_one_of(byte, kSpaces)) return true;
    return byte == before_[matched_++];
  }
  text_ += byte;
  const std::size_t label_end = std::min(text_.find_first_of("<\n"), text_.size());
  const std::string_view rest = trim_spaces(std::string_view(text_).substr(label_end));
  return text_.size() <= kMaxLabelBytes && after_.starts_with(rest);
}

std::string LabelReader::label() const {
  return std::string(trim_spaces(std::string_view(text_).substr(0, text_.size() - after_.size())));
}

}  // namespace thinbit
