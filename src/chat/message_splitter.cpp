// Reads a reply that is a series of messages, each with a header.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"
#include "chat/reasoning_splitter.h"

namespace thinbit {
namespace {

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trim_spaces(text); !text.empty();
       text = trim_spaces(text.substr(words.back().size()))) {
    words.push_back(text.substr(0, text.find_first_of(kSpaces)));
  }
  return words;
}

/// Models damage headers, so any text is accepted: what has no header is content, and what follows
/// the known words of a header that never ends is its body.
class MessageSplitter final : public ReasoningSplitter {
 public:
  explicit MessageSplitter(const ReplyFormat& format)
      : format_(&format),
        syntax_(format.reasoning_syntax.get()),
        markers_(syntax_->markers()),
        state_(format.reasoning),
        is_prose_(state_ == ReasoningState::kClosed) {}

  void push(char byte, bool may_mark, Parts& parts) override {
    marker_ += byte;
    if (may_mark && is_tag(markers_, marker_))
      return take_marker(std::exchange(marker_, {}), parts);
    if (may_mark && starts_tag(markers_, marker_)) return;
    const std::string text = std::exchange(marker_, {});
    add(text[0], parts);
    for (const char later : std::string_view(text).substr(1)) push(later, may_mark, parts);
  }

  void finish(bool is_cut_short, Parts& parts) override {
    for (const char byte : std::exchange(marker_, {})) add(byte, parts);
    if (!is_in_header()) return;
    // The last word of a header that a limit has cut may be the start of a known one.
    if (is_cut_short && (has_marker_ || holds(header_, kRecipient))) {
      header_.erase(header_.find_last_of(kSpaces) + 1);
    }
    release_header(parts);
  }

  [[nodiscard]] ReasoningState state() const override { return state_; }

 private:
  [[nodiscard]] bool is_in_header() const { return state_ == ReasoningState::kUndecided; }

  void take_marker(const std::string& marker, Parts& parts) {
    if (marker == kMessageBody) {
      if (is_in_header()) begin_body(syntax_->messages->route(words_of(header_), *format_), parts);
      return;
    }
    const bool is_end = marker == syntax_->close;
    if (is_in_header() && is_end) release_header(parts);
    if (!is_in_header()) {
      parts.ends_message = true;
      state_ = ReasoningState::kUndecided;
      header_.clear();
      has_marker_ = false;
    }
    if (is_end) return;
    has_marker_ = true;
    add(' ', parts);
  }

  void add(char byte, Parts& parts) {
    if (!is_in_header()) return add_to_body(byte, parts);
    header_ += byte;
    if (has_marker_ && trim_spaces(header_) == kMessageRole) header_.clear();
    const std::string_view text = trim_spaces(header_);
    const bool may_be_header = has_marker_ || text.starts_with(kRecipient) ||
                               kRecipient.starts_with(text) || kMessageRole.starts_with(text);
    if (!may_be_header || header_.size() > kMaxLabelBytes) release_header(parts);
  }

  void add_to_body(char byte, Parts& parts) {
    const bool is_reasoning = state_ == ReasoningState::kOpen;
    std::string& part = is_reasoning ? parts.reasoning : parts.answer;
    if (std::exchange(is_at_text_start_, false) &&
        std::exchange(is_reasoning ? has_reasoning_ : has_content_, true)) {
      part += "\n\n";
    }
    part += byte;
    parts.is_prose = is_prose_;
  }

  void begin_body(Route route, Parts& parts) {
    state_ = route.is_reasoning ? ReasoningState::kOpen : ReasoningState::kClosed;
    is_prose_ = route.is_prose;
    is_at_text_start_ = route.tool.empty();
    parts.call = std::move(route.tool);
  }

  /// Takes a header that has no kMessageBody for a header and a body.
  void release_header(Parts& parts) {
    const std::string header = std::exchange(header_, {});
    std::vector<std::string_view> words = words_of(header);
    const auto is_known = [&](std::string_view word) {
      return word.starts_with(kRecipient) ||
             (has_marker_ &&
              (word == kMessageRole || is_tag(syntax_->messages->header_words, word)));
    };
    const auto first_of_body = std::ranges::find_if_not(words, is_known);
    std::string_view body;
    if (first_of_body != words.end()) {
      body = header;
      if (has_marker_ || first_of_body != words.begin()) {
        body.remove_prefix(first_of_body->data() - header.data());
      }
      // A channel's name may have run into the text.
      words.erase(first_of_body + (has_marker_ ? 1 : 0), words.end());
    }
    begin_body(body.empty() ? Route() : syntax_->messages->route(words, *format_), parts);
    for (const char byte : body) add_to_body(byte, parts);
  }

  const ReplyFormat* format_;
  const ReasoningSyntax* syntax_;
  std::vector<std::string_view> markers_;
  ReasoningState state_;
  bool is_prose_;
  std::string marker_;             ///< the start of one
  std::string header_;             ///< with a space for each marker
  bool has_marker_ = false;        ///< whether the header has one
  bool is_at_text_start_ = false;  ///< a blank line parts it from an earlier message's text
  bool has_reasoning_ = false;
  bool has_content_ = false;
};

}  // namespace

std::unique_ptr<ReasoningSplitter> make_message_splitter(const ReplyFormat& format) {
  return std::make_unique<MessageSplitter>(format);
}

}  // namespace thinbit
