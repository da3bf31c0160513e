// Muse's messages: ` to=self<|message|>...<|eom|>` for reasoning, `to=user` for the answer,
// `to=commentary` for content before calls, and `to=NAME` around <atem:function_calls><atem:invoke
// name="NAME">... for a call.
#include <algorithm>

#include "chat/dialects/call_forms.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"

namespace thinbit {
namespace {

constexpr const char* kAnswerHeader = " to=user<|message|>";
constexpr const char* kCommentaryHeader = " to=commentary<|message|>";

Route route_muse(std::span<const std::string_view> words, const ReplyFormat& format) {
  const auto word = std::ranges::find_if(
      words, [](std::string_view each) { return each.starts_with(kRecipient); });
  if (word == words.end()) return {};
  const std::string_view recipient = word->substr(kRecipient.size());
  if (recipient == "self") return {.is_reasoning = true};
  const bool is_for_user = recipient == "user" || recipient == "commentary";
  if (is_for_user && !format.tools.contains(recipient)) return {.is_prose = true};
  return {.tool = std::string(recipient)};
}

grammar::Expr write_muse_call_header(const std::string& tool) {
  return grammar::literal(" to=" + tool + std::string(kMessageBody));
}

}  // namespace

std::optional<Dialect> find_muse(const TemplateSample& sample) {
  if (!holds(sample.one_call, R"(<atem:invoke name="probe">)")) return std::nullopt;
  return invoke_dialect("muse", "<atem:function_calls>", "atem:");
}

std::optional<ReasoningSyntax> find_muse_reasoning(const TemplateSample& sample) {
  if (!holds(sample.answer, kAnswerHeader)) return std::nullopt;
  ReasoningSyntax syntax = reasoning_in_messages(
      " to=self<|message|>", "<|eom|>",
      {.route = route_muse,
       .answer_headers = {kAnswerHeader, std::string(kMessageBody)},
       .preamble_header =
           holds(sample.source, kCommentaryHeader) ? kCommentaryHeader : kAnswerHeader,
       .write_call_header = write_muse_call_header});
  using enum ReasoningEffort;
  syntax.efforts = {kMinimal, kLow, kMedium, kHigh};
  if (holds(sample.source, "reasoning_strength")) {  // Glimmer's, and not Spark's
    syntax.effort_variable = "reasoning_strength";
    syntax.efforts = {kLow, kMedium, kHigh, kXHigh};
  }
  return syntax;
}

}  // namespace thinbit
