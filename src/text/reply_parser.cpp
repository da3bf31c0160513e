#include "text/reply_parser.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "text/chat/call_reader.h"
#include "text/chat/reasoning_splitter.h"
#include "text/chat/reply_format.h"
#include "text/json_text.h"
#include "text/text_decoder.h"

// Every stage takes one byte at a time, so none can depend on how tokens divide the text.
namespace thinbit {
namespace {

using Kind = ReplyDelta::Kind;

/// Keeps the reply, and the deltas that have not been collected.
class ReplyWriter {
 public:
  void add(Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (kind == Kind::kReasoning) reply.reasoning += text;
    if (kind == Kind::kContent) reply.content += text;
    if (kind == Kind::kToolCall) reply.tool_calls.push_back({.name = std::string(text)});
    if (kind == Kind::kToolArguments) reply.tool_calls.back().arguments += text;
    if (deltas.empty() || deltas.back().kind != kind || kind == Kind::kToolCall) {
      const bool is_call = kind == Kind::kToolCall || kind == Kind::kToolArguments;
      deltas.push_back({.kind = kind, .call = is_call ? reply.tool_calls.size() - 1 : 0});
    }
    deltas.back().text += text;
  }

  Reply reply;
  std::vector<ReplyDelta> deltas;
};

/// Divides what follows the reasoning into content and calls, and watches for stop strings.
class AnswerParser {
 public:
  AnswerParser(const ReplyFormat& format, ReplyWriter& writer) : format_(&format), out_(&writer) {}

  void push(std::string_view text) {
    for (const char byte : text) push(byte);
  }

  void finish(ReplyParser::Ending ending) {
    if (done()) return;
    if (call_ && has_name_ && ending == ReplyParser::Ending::kCutShort) return;
    if (call_) end_call();
    if (!is_after_call_) release();
    out_->add(Kind::kContent, std::exchange(maybe_stop_, {}));
  }

  [[nodiscard]] bool done() const {
    return out_->reply.stop || (format_->single_call && is_after_call_);
  }
  /// Whether anything but white space has come.
  [[nodiscard]] bool has_answer() const { return has_content_ || !out_->reply.tool_calls.empty(); }

 private:
  void push(char byte) {
    if (done()) return;
    if (call_) return push_in_call(byte);
    const bool may_call =
        format_->tool_form != ToolForm::kNone && (format_->calls_after_content || !has_content_);
    if (!may_call) return add_content(byte);

    const bool is_bare = format_->tool_form == ToolForm::kBareJson;
    if (tag_.empty()) {
      const bool is_debris = is_after_call_ && is_one_of(byte, "},;");
      if (is_one_of(byte, kSpaces) || is_debris) {
        if (!is_debris) held_ += byte;
        return;
      }
      if (is_bare && byte == '{') {
        call_ = make_call_reader(*format_);
        return push_in_call(byte);
      }
      if (is_bare || byte != '<') {
        release();
        return add_content(byte);
      }
    }
    tag_ += byte;
    if (tag_ == kCallOpen) {
      held_ += std::exchange(tag_, {});
      call_ = make_call_reader(*format_);
    } else if (is_after_call_ && tag_ == kCallClose) {
      tag_.clear();
      held_.clear();
    } else if (!kCallOpen.starts_with(tag_) && !(is_after_call_ && kCallClose.starts_with(tag_))) {
      tag_.pop_back();
      release();
      push(byte);
    }
  }

  void push_in_call(char byte) {
    std::string arguments;
    const CallReader::Step step = call_->push(byte, arguments);
    if (!has_name_ && !call_->name().empty()) {
      has_name_ = true;
      held_.clear();
      out_->add(Kind::kContent, std::exchange(maybe_stop_, {}));
      out_->add(Kind::kToolCall, call_->name());
    }
    out_->add(Kind::kToolArguments, arguments);
    if (step == CallReader::Step::kOver) {
      end_call();
      push(byte);
    } else if (!has_name_) {
      held_ += byte;
    }
  }

  void end_call() {
    if (std::exchange(has_name_, false)) {
      std::string arguments;
      call_->close(arguments);
      out_->add(Kind::kToolArguments, arguments);
      is_after_call_ = true;
    } else {
      release();
    }
    call_.reset();
  }

  /// What was held back was content after all.
  void release() {
    is_after_call_ = false;
    for (const char byte : held_) add_content(byte);
    for (const char byte : tag_) add_content(byte);
    held_.clear();
    tag_.clear();
  }

  void add_content(char byte) {
    if (out_->reply.stop) return;
    has_content_ |= !is_one_of(byte, kSpaces);
    maybe_stop_ += byte;
    const std::string_view text = maybe_stop_;
    std::string_view found;
    for (const std::string& stop : format_->stop) {
      if (stop.size() > found.size() && text.ends_with(stop)) found = stop;
    }
    if (!found.empty()) {
      out_->add(Kind::kContent, text.substr(0, text.size() - found.size()));
      out_->reply.stop = found;
      maybe_stop_.clear();
      return;
    }
    std::size_t safe = 0;
    const auto may_start = [&](const std::string& stop) {
      return stop.starts_with(text.substr(safe));
    };
    while (safe < text.size() && std::ranges::none_of(format_->stop, may_start)) ++safe;
    out_->add(Kind::kContent, text.substr(0, safe));
    maybe_stop_.erase(0, safe);
  }

  const ReplyFormat* format_;
  ReplyWriter* out_;
  std::string held_;  ///< white space that may precede a call, and a call that has no name yet
  std::string tag_;   ///< the start of a tag, after held_
  std::string maybe_stop_;
  std::unique_ptr<CallReader> call_;
  bool has_name_ = false;
  bool has_content_ = false;
  bool is_after_call_ = false;
};

/// The last calls in some reasoning that are closed and have only white space between them.
std::string_view last_calls(std::string_view reasoning) {
  constexpr auto kAbsent = std::string_view::npos;
  const std::size_t last_close = reasoning.rfind(kCallClose);
  if (last_close == kAbsent) return {};
  const std::size_t end = last_close + kCallClose.size();
  std::size_t begin = end;
  while (trim_spaces(reasoning.substr(0, begin)).ends_with(kCallClose)) {
    const std::size_t open = reasoning.substr(0, begin).rfind(kCallOpen);
    if (open == kAbsent) break;
    begin = open;
  }
  return reasoning.substr(begin, end - begin);
}

std::shared_ptr<const ReplyFormat> completion_format(std::vector<std::string> stop) {
  check_stop_strings(stop);
  return std::make_shared<const ReplyFormat>(
      ReplyFormat{.continues_text = true, .stop = std::move(stop)});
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
        splitter_(format_->reasoning),
        answer_(*format_, out_) {}

  std::vector<ReplyDelta> push(TokenId token) {
    if (std::ranges::binary_search(tokenizer_.end_tokens(), token)) return {};
    const bool was_reasoning = splitter_.state() == ReasoningState::kOpen;
    push_text(decoder_.push(token));
    if (tokenizer_.is_control(token) && is_tag_token(tokenizer_, token)) {
      push_text(decoder_.flush().append(tokenizer_.bytes(token)));
    }
    if (was_reasoning || splitter_.state() == ReasoningState::kOpen) ++reasoning_tokens_;
    return std::exchange(out_.deltas, {});
  }

  std::vector<ReplyDelta> finish(Ending ending) {
    push_text(decoder_.flush());
    ReasoningSplitter::Parts parts;
    splitter_.finish(parts);
    hand_on(parts);
    answer_.finish(ending);
    if (ending == Ending::kComplete && !answer_.has_answer()) recover_calls();
    return std::exchange(out_.deltas, {});
  }

  [[nodiscard]] bool done() const { return answer_.done(); }
  [[nodiscard]] const Reply& reply() const { return out_.reply; }
  [[nodiscard]] std::size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void push_text(std::string_view text) {
    for (const char byte : text) {
      ReasoningSplitter::Parts parts;
      splitter_.push(byte, parts);
      hand_on(parts);
    }
  }

  void hand_on(const ReasoningSplitter::Parts& parts) {
    // Raw reasoning gets its tags back, including one that was the prompt's.
    const bool needs_tags = format_->raw_reasoning && splitter_.state() == ReasoningState::kOpen;
    if (std::exchange(is_between_tags_, needs_tags) != needs_tags) {
      out_.add(Kind::kContent, needs_tags ? "<think>\n" : kEndOfReasoning);
    }
    out_.add(format_->raw_reasoning ? Kind::kContent : Kind::kReasoning, parts.reasoning);
    answer_.push(parts.answer);
  }

  /// A model that calls a tool while reasoning, and says no more, meant the call.
  void recover_calls() {
    const Reply& reply = out_.reply;
    ReplyWriter found;
    AnswerParser parser(*format_, found);
    parser.push(last_calls(format_->raw_reasoning ? reply.content : reply.reasoning));
    parser.finish(Ending::kComplete);
    for (const ToolCall& call : found.reply.tool_calls) {
      if (!format_->tools.contains(call.name)) continue;
      out_.add(Kind::kToolCall, call.name);
      out_.add(Kind::kToolArguments, call.arguments);
    }
  }

  std::shared_ptr<const ReplyFormat> format_;
  Tokenizer tokenizer_;
  TextDecoder decoder_;
  ReasoningSplitter splitter_;
  ReplyWriter out_;
  AnswerParser answer_;
  bool is_between_tags_ = false;
  std::size_t reasoning_tokens_ = 0;
};

ReplyParser::ReplyParser(Tokenizer tokenizer, std::vector<std::string> stop)
    : ReplyParser(std::move(tokenizer), completion_format(std::move(stop))) {}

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
