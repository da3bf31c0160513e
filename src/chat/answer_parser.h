#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/dialects/dialect.h"
#include "chat/reply_format.h"
#include "chat/reply_parser.h"

namespace thinbit {

/// Keeps a reply, and the deltas that have not been collected.
struct ReplyWriter {
  void add(ReplyDelta::Kind kind, std::string_view text);

  Reply reply;
  std::vector<ReplyDelta> deltas;
};

/// Divides what follows the reasoning into content and calls, and watches for stop strings. It
/// takes one byte at a time, so nothing can depend on how tokens divide the text.
class AnswerParser {
 public:
  /// Both arguments must outlive this.
  AnswerParser(const ReplyFormat& format, ReplyWriter& writer) : format_(&format), out_(&writer) {}

  void push(std::string_view text);
  /// Adds content that is not searched for calls. It must not come within a message that is.
  void push_prose(std::string_view text);
  /// Begins a message whose header names `tool`.
  void begin_message_to(std::string tool);
  void end_message();
  void finish(ReplyParser::Ending ending);

  [[nodiscard]] bool done() const;
  /// Whether anything but white space has come.
  [[nodiscard]] bool has_answer() const { return has_content_ || !out_->reply.tool_calls.empty(); }
  /// Whether a marker that came next would be part of a value, or of a response format's text.
  [[nodiscard]] bool is_in_value() const;

 private:
  [[nodiscard]] const Dialect& dialect() const { return *format_->dialect; }
  void push(char byte);
  void push_outside_call(char byte);
  void push_in_call(char byte);
  void push_to_reader(char byte);
  void take_tag();
  void announce_call();
  void end_call(bool by_tag);
  void release();
  void add_content(char byte);

  const ReplyFormat* format_;
  ReplyWriter* out_;
  std::string held_;  ///< white space that may precede a call, and a call not yet announced
  std::string tag_;   ///< the start of a tag, after held_
  std::string maybe_stop_;
  std::unique_ptr<CallReader> call_;
  std::string arguments_;        ///< arguments of call_ that are yet to be written
  bool lacks_open_tag_ = false;  ///< such a call may be prose, so it is announced only when whole
  bool is_in_section_ = false;
  bool is_announced_ = false;
  bool has_content_ = false;
  bool is_after_call_ = false;
};

}  // namespace thinbit
