// Finds reasoning that stands between two tags.
#include <array>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"
#include "chat/reasoning_splitter.h"

namespace thinbit {
namespace {

/// The white space that sets the tags off is dropped with them.
class TagSplitter final : public ReasoningSplitter {
 public:
  explicit TagSplitter(const ReplyFormat& format)
      : syntax_(format.reasoning_syntax.get()), state_(format.reasoning) {
    if (syntax_ != nullptr && syntax_->ends_at_call && format.dialect) {
      call_opening_ = format.dialect->opening();
    }
  }

  void push(char byte, bool may_mark, Parts& parts) override {
    const std::array tags = awaited(may_mark);
    tag_ += byte;
    if (is_tag(tags, tag_)) return take_tag(parts);
    if (starts_tag(tags, tag_)) return;
    const std::string text = std::exchange(tag_, {});
    add(text[0], parts);
    for (const char later : std::string_view(text).substr(1)) push(later, may_mark, parts);
  }

  void finish(bool /*is_cut_short*/, Parts& parts) override {
    for (const char byte : std::exchange(tag_, {})) add(byte, parts);
    if (state_ != ReasoningState::kUndecided) return;
    state_ = ReasoningState::kClosed;
    parts.answer += std::exchange(spaces_, {});
  }

  [[nodiscard]] ReasoningState state() const override { return state_; }

 private:
  [[nodiscard]] bool is_open() const { return state_ == ReasoningState::kOpen; }

  /// The tags that count now; any may be empty.
  [[nodiscard]] std::array<std::string_view, 3> awaited(bool may_mark) const {
    if (syntax_ == nullptr) return {};
    const std::string_view label = awaits_label_ ? syntax_->label : std::string_view();
    if (!may_mark) return {label};
    if (is_open()) return {label, syntax_->close, call_opening_};
    if (syntax_->reopens) return {syntax_->open, syntax_->close};
    if (state_ == ReasoningState::kUndecided) return {syntax_->open};
    return {};
  }

  void take_tag(Parts& parts) {
    const std::string tag = std::exchange(tag_, {});
    awaits_label_ = tag == syntax_->open;
    if (tag == syntax_->label) return;
    spaces_.clear();
    drops_newlines_ = is_open();
    state_ = awaits_label_ ? ReasoningState::kOpen : ReasoningState::kClosed;
    if (tag == call_opening_) parts.answer += tag;
  }

  void add(char byte, Parts& parts) {
    if (state_ == ReasoningState::kClosed) {
      drops_newlines_ &= byte == '\n';
      if (!drops_newlines_) parts.answer += byte;
    } else if (is_one_of(byte, kSpaces)) {
      if (has_reasoned_ || !is_open()) spaces_ += byte;
    } else {
      has_reasoned_ |= is_open();
      awaits_label_ = false;
      if (!is_open()) state_ = ReasoningState::kClosed;
      (is_open() ? parts.reasoning : parts.answer).append(std::exchange(spaces_, {})) += byte;
    }
  }

  const ReasoningSyntax* syntax_;
  std::string_view call_opening_;  ///< if it ends the reasoning
  ReasoningState state_;
  bool awaits_label_ = false;
  bool has_reasoned_ = false;
  bool drops_newlines_ = false;
  std::string spaces_;  ///< held back, and before tag_
  std::string tag_;     ///< the start of an awaited tag
};

}  // namespace

std::unique_ptr<ReasoningSplitter> make_splitter(const ReplyFormat& format) {
  if (format.reasoning_syntax && format.reasoning_syntax->messages) {
    return make_message_splitter(format);
  }
  return std::make_unique<TagSplitter>(format);
}

}  // namespace thinbit
