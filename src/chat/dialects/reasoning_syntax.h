#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/dialects/dialect.h"

namespace thinbit {

// A reply of several messages writes each as kMessageStart, a header, kMessageBody and the body.
// The prompt has the first one's start and role.
inline constexpr std::string_view kMessageStart = "<|start|>";
inline constexpr std::string_view kMessageRole = "assistant";
inline constexpr std::string_view kMessageBody = "<|message|>";
inline constexpr std::string_view kRecipient = "to=";

/// Where a message's body belongs.
struct Route {
  bool is_reasoning = false;
  bool is_prose = false;  ///< whether it is for the user, so that calls in it are only quoted
  std::string tool;       ///< the recipient of a message that is a call
};

/// A reply that is a series of messages, whose headers tell reasoning from content and calls.
struct MessageSyntax {
  std::vector<std::string_view> header_markers;
  std::vector<std::string_view> header_words;  ///< besides the role and a recipient
  Route (*route)(std::span<const std::string_view> words, const ReplyFormat& format) = nullptr;
  /// The headers of an answer, through kMessageBody, with the usual one first.
  std::vector<std::string> answer_headers;
  std::string preamble_header;  ///< the header of content that calls follow
  grammar::Expr (*write_call_header)(const std::string& tool) = nullptr;
};

/// How a model sets its reasoning apart.
struct ReasoningSyntax {
  /// The tags around it; with messages, the header of its message and the marker that ends any.
  std::string open, close;
  std::string label;  ///< a word that follows `open`
  /// What is written for the model to open its reasoning, and to end it.
  std::string opening, ending;
  bool ends_at_call = false;  ///< whether a call ends it too
  bool reopens = false;       ///< whether more may follow content
  /// Whether the model reasons unless the prompt holds empty reasoning, which no template writes.
  bool is_always_on = false;
  std::optional<MessageSyntax> messages;
  std::string_view effort_variable = "reasoning_effort";
  /// The efforts that the model knows, ascending, if its template takes any word.
  std::vector<ReasoningEffort> efforts;

  [[nodiscard]] std::vector<std::string_view> markers() const;
};

/// The syntax that the template writes, if it knows of reasoning.
[[nodiscard]] std::optional<ReasoningSyntax> find_reasoning_syntax(const TemplateSample& sample);

// Each gives its syntax if the template writes it.
[[nodiscard]] std::optional<ReasoningSyntax> find_harmony_reasoning(const TemplateSample& sample);
[[nodiscard]] std::optional<ReasoningSyntax> find_muse_reasoning(const TemplateSample& sample);
[[nodiscard]] std::optional<ReasoningSyntax> find_gemma4_reasoning(const TemplateSample& sample);
[[nodiscard]] std::optional<ReasoningSyntax> find_mistral_reasoning(const TemplateSample& sample);

/// The syntax of messages, where `header` opens one of reasoning and `end` closes any.
[[nodiscard]] ReasoningSyntax reasoning_in_messages(const std::string& header,
                                                    const std::string& end, MessageSyntax messages);

}  // namespace thinbit
