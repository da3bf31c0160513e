#include "chat/reply_parser.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "chat/answer_parser.h"
#include "chat/reasoning_splitter.h"
#include "chat/reply_format.h"
#include "tokenizer/text_decoder.h"

namespace thinbit {
namespace {

using Kind = ReplyDelta::Kind;

/// The calls that some reasoning ends with, which have only white space between them.
std::string_view last_calls(std::string_view reasoning, const Dialect& dialect) {
  std::size_t begin = reasoning.size();
  while (trim_spaces(reasoning.substr(0, begin)).ends_with(dialect.closing())) {
    const std::size_t open = reasoning.substr(0, begin).rfind(dialect.opening());
    if (open == std::string_view::npos) break;
    begin = open;
  }
  return reasoning.substr(begin);
}

}  // namespace

void check_stop_strings(const std::vector<std::string>& stop) {
  if (stop.size() > kMaxStopStrings) {
    fail("there are {} stop strings; the limit is {}", stop.size(), kMaxStopStrings);
  }
  for (const std::string& each : stop) {
    if (each.size() > kMaxStopBytes) {
      fail("a stop string has {} bytes; the limit is {}", each.size(), kMaxStopBytes);
    }
  }
}

class ReplyParser::State {
 public:
  State(Tokenizer tokenizer, std::shared_ptr<const ReplyFormat> format)
      : format_(std::move(format)),
        tokenizer_(std::move(tokenizer)),
        decoder_(tokenizer_, {.continues_text = format_->continues_text}),
        splitter_(make_splitter(*format_)),
        answer_(*format_, out_) {}

  std::vector<ReplyDelta> push(TokenId token) {
    if (std::ranges::binary_search(tokenizer_.end_tokens(), token)) return {};
    const bool was_reasoning = splitter_->state() == ReasoningState::kOpen;
    push_text(decoder_.push(token));
    if (tokenizer_.is_control(token) && format_->is_marker(tokenizer_.bytes(token))) {
      push_text(decoder_.flush());
      push_text(tokenizer_.bytes(token), /*is_control=*/true);
    }
    if (was_reasoning || splitter_->state() == ReasoningState::kOpen) ++reasoning_tokens_;
    return std::exchange(out_.deltas, {});
  }

  std::vector<ReplyDelta> finish(Ending ending) {
    push_text(decoder_.flush());
    ReasoningSplitter::Parts parts;
    splitter_->finish(ending == Ending::kCutShort, parts);
    hand_on(parts);
    answer_.finish(ending);
    if (ending == Ending::kComplete && !answer_.has_answer()) recover_calls();
    return std::exchange(out_.deltas, {});
  }

  [[nodiscard]] bool done() const { return answer_.done(); }
  [[nodiscard]] const Reply& reply() const { return out_.reply; }
  [[nodiscard]] std::size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void push_text(std::string_view text, bool is_control = false) {
    for (const char byte : text) {
      ReasoningSplitter::Parts parts;
      const bool may_mark = format_->markers_are_tokens ? is_control : !answer_.is_in_value();
      splitter_->push(byte, may_mark, parts);
      hand_on(parts);
    }
  }

  void hand_on(const ReasoningSplitter::Parts& parts) {
    // Raw reasoning gets its tags back, including one that was the prompt's.
    const bool needs_tags =
        format_->raw_reasoning &&
        (splitter_->state() == ReasoningState::kOpen || !parts.reasoning.empty());
    if (answer_.done()) return;
    if (std::exchange(is_between_tags_, needs_tags) != needs_tags) {
      out_.add(Kind::kContent, needs_tags ? "<think>\n" : kEndOfReasoning);
    }
    out_.add(format_->raw_reasoning ? Kind::kContent : Kind::kReasoning, parts.reasoning);
    if (format_->dialect != nullptr) reasoning_ += parts.reasoning;
    if (!parts.call.empty()) answer_.begin_message_to(parts.call);
    parts.is_prose ? answer_.push_prose(parts.answer) : answer_.push(parts.answer);
    if (parts.ends_message) answer_.end_message();
  }

  /// A model whose reasoning ends with calls, and which says no more, meant those calls.
  void recover_calls() {
    if (format_->dialect == nullptr || !format_->dialect->is_tagged()) return;
    ReplyWriter found;
    AnswerParser parser(*format_, found);
    parser.push(last_calls(reasoning_, *format_->dialect));
    parser.finish(Ending::kComplete);
    const std::vector<ToolCall>& calls = found.reply.tool_calls;
    const auto is_offered = [&](const ToolCall& call) {
      return format_->tools.contains(call.name);
    };
    const bool has_prose = !trim_spaces(found.reply.content).empty();
    if (has_prose || found.reply.has_incomplete_call || !std::ranges::all_of(calls, is_offered))
      return;
    for (const ToolCall& call : calls) {
      out_.add(Kind::kToolCall, call.name);
      out_.add(Kind::kToolArguments, call.arguments);
    }
  }

  std::shared_ptr<const ReplyFormat> format_;
  Tokenizer tokenizer_;
  TextDecoder decoder_;
  std::unique_ptr<ReasoningSplitter> splitter_;
  ReplyWriter out_;
  AnswerParser answer_;
  std::string reasoning_;  ///< kept if it may end with calls
  bool is_between_tags_ = false;
  std::size_t reasoning_tokens_ = 0;
};

ReplyParser::ReplyParser(Tokenizer tokenizer, std::shared_ptr<const ReplyFormat> format)
    : state_(std::make_unique<State>(std::move(tokenizer), std::move(format))) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

std::vector<ReplyDelta> ReplyParser::push(TokenId token) { return state_->push(token); }
std::vector<ReplyDelta> ReplyParser::finish(Ending ending) { return state_->finish(ending); }
bool ReplyParser::done() const { return state_->done(); }
const Reply& ReplyParser::reply() const { return state_->reply(); }
std::size_t ReplyParser::reasoning_tokens() const { return state_->reasoning_tokens(); }

}  // namespace thinbit
