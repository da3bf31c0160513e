#include "chat/answer_parser.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/call_forms.h"
#include "chat/dialects/tags.h"

namespace thinbit {

using Kind = ReplyDelta::Kind;

void ReplyWriter::add(Kind kind, std::string_view text) {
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

void AnswerParser::push(std::string_view text) {
  for (const char byte : text) push(byte);
}

void AnswerParser::push_prose(std::string_view text) {
  if (done() || text.empty()) return;
  held_ = text;  // in place of what trailed an earlier message's call
  tag_.clear();
  release();
}

void AnswerParser::begin_message_to(std::string tool) {
  if (done() || !format_->dialect || dialect().make_reader) return;
  call_ = make_arguments_reader(std::move(tool));
  announce_call();
}

void AnswerParser::end_message() {
  if (done()) return;
  if (call_) end_call(false);
  if (!is_after_call_) release();
}

void AnswerParser::finish(ReplyParser::Ending ending) {
  if (done()) return;
  if (call_ && ending == ReplyParser::Ending::kComplete && tag_.empty()) end_call(false);
  if (is_announced_) out_->reply.has_incomplete_call = true;
  if (done()) return;
  if (!is_after_call_ || call_) release();
  out_->add(Kind::kContent, std::exchange(maybe_stop_, {}));
}

bool AnswerParser::done() const {
  const Reply& reply = out_->reply;
  return reply.stop || reply.has_incomplete_call || (format_->single_call && is_after_call_);
}

bool AnswerParser::is_in_value() const {
  return call_ ? call_->is_in_value() : format_->has_response_format && has_content_;
}

void AnswerParser::push(char byte) {
  if (done()) return;
  if (call_) return push_in_call(byte);
  const bool may_call = format_->dialect &&
                        (!has_content_ || (dialect().is_tagged() && !format_->has_response_format));
  if (may_call) return push_outside_call(byte);
  is_after_call_ = false;
  add_content(byte);
}

void AnswerParser::push_outside_call(char byte) {
  if (tag_.empty()) {
    const bool is_in_list = is_in_section_ && dialect().is_list;
    if (is_after_call_ && (is_one_of(byte, "},;") || (is_in_list && byte == ']'))) return;
    if (is_one_of(byte, kSpaces) || (is_in_list && !is_after_call_ && byte == '[')) {
      held_ += byte;
      return;
    }
    if (byte == '{' && (dialect().is_bare || (is_in_section_ && dialect().open.empty()))) {
      call_ = dialect().make_reader(*format_);
      return push_to_reader(byte);
    }
  }
  const std::array all = dialect().tags();
  const auto tags = std::span(all).first(is_after_call_ ? all.size() : Dialect::kOpeningTags);
  tag_ += byte;
  if (is_tag(tags, tag_)) return take_tag();
  if (starts_tag(tags, tag_)) return;
  const std::string rest = tag_.substr(1);
  tag_.resize(1);
  release();
  push(rest);
}

void AnswerParser::push_in_call(char byte) {
  if (tag_.empty() && (call_->name().empty() || call_->is_in_value())) return push_to_reader(byte);
  const std::array tags = dialect().tags();
  tag_ += byte;
  if (is_tag(tags, tag_)) {
    const std::string tag = std::exchange(tag_, {});
    end_call(true);
    push(tag);
  } else if (!starts_tag(tags, tag_)) {
    const std::string text = std::exchange(tag_, {});
    push_to_reader(text[0]);
    push(std::string_view(text).substr(1));
  }
}

void AnswerParser::push_to_reader(char byte) {
  if (!call_->push(byte, arguments_)) {
    end_call(false);
    return push(byte);
  }
  if (!is_announced_) held_ += byte;
  if (lacks_open_tag_) {
    const bool is_foreign = !call_->name().empty() && !format_->tools.contains(call_->name());
    if (is_foreign || call_->is_broken()) end_call(false);
  } else if (!call_->name().empty()) {
    announce_call();
  }
}

void AnswerParser::take_tag() {
  const std::string tag = std::exchange(tag_, {});
  if (tag == dialect().close || tag == dialect().section_close) {
    is_in_section_ &= tag == dialect().close;
    return held_.clear();
  }
  if (tag == dialect().section_open) {
    is_in_section_ = true;
    is_after_call_ = false;
  } else {
    call_ = dialect().make_reader(*format_);
    lacks_open_tag_ = tag == dialect().inner_open;
    if (lacks_open_tag_) return push(tag);
  }
  held_ += tag;
}

void AnswerParser::announce_call() {
  if (!std::exchange(is_announced_, true)) {
    held_.clear();
    out_->add(Kind::kContent, std::exchange(maybe_stop_, {}));
    out_->add(Kind::kToolCall, call_->name());
  }
  out_->add(Kind::kToolArguments, std::exchange(arguments_, {}));
}

void AnswerParser::end_call(bool by_tag) {
  const bool is_whole = !call_->name().empty() && call_->close(by_tag, arguments_);
  if (is_whole || is_announced_) {
    announce_call();
    out_->reply.has_incomplete_call = !is_whole;
    is_after_call_ = true;
  } else {
    release();
  }
  call_.reset();
  arguments_.clear();
  is_announced_ = lacks_open_tag_ = false;
}

/// What was held back was content after all.
void AnswerParser::release() {
  is_after_call_ = is_in_section_ = false;
  for (const char byte : held_) add_content(byte);
  for (const char byte : tag_) add_content(byte);
  held_.clear();
  tag_.clear();
}

void AnswerParser::add_content(char byte) {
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

}  // namespace thinbit
